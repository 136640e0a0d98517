//! The contract that every trunnion driver keeps.
