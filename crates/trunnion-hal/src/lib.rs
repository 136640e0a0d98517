//! Devices, buffers, semaphores and command buffers, for trunnion.
