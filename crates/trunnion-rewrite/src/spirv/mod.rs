//! Rewrites of SPIR-V: repairs of `iree-compile`'s output, and adaptations to a driver's ABI.

pub mod addresses;
mod barriers;
mod declarations;
mod fold;
mod isolate;
pub mod kernels;
mod patch;
mod uniform;

pub use barriers::add_missing_barriers;
pub use fold::{fold_grid, folded_grid};
pub use isolate::isolate;
pub use patch::{repair, specialize, specialize_by};
