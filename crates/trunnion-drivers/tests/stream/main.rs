//! The stream backend and its CUDA calls, on a fake of NVIDIA's library.

mod executables;
mod failures;
mod fake;
mod replay;
mod rig;
mod waiting;
