//! The CPU and GPU drivers of trunnion.
