//! The stream backend and its CUDA calls, on a fake of NVIDIA's library.

mod executables;
mod failures;
mod fake;
mod interop;
mod own;
mod recent;
mod replay;
mod rig;
mod routes;
mod uploads;
mod waiting;
