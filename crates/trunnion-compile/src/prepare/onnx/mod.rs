//! Reads ONNX files, and walks their graphs.

mod data;
mod model;
mod node;
mod proto;
mod scope;

pub use data::element_of;
pub use model::Model;
pub use node::{Node, resolve_axis};
pub use scope::{Scope, Value};
