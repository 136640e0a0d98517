//! Reads ONNX files, and walks their graphs.

mod data;
mod model;
mod node;
mod proto;
mod scope;
mod shapes;
mod unsupported;

pub use data::element_of;
pub use model::Model;
pub use node::{Node, resolve_axis};
pub use proto::ValueInfo;
pub use scope::{Scope, Value};
pub use shapes::{FixedShapes, dimension_names};
