//! Verifies, translates and runs IREE's bytecode, for trunnion.
