//! What the CPU drivers do beyond the HAL's contract, which the conformance suite holds.

#![cfg(feature = "cpu")]

mod calls;
mod loader;
mod pages;
mod pool;
mod processor;
mod rig;
mod workers;
