//! What `trunnion compile` records about a module, because the runtime cannot learn it from the
//! bytecode.
//!
//! The metadata is a JSON object, stored as the module's `iree.reflection` attribute [`KEY`]:
//!
//! ```json
//! {"version": 1,
//!  "functions": [{"name": "main",
//!                 "inputs": [{"name": "ids", "type": "tensor<?xi64>", "access": "read",
//!                             "dimension_names": ["batch"]}],
//!                 "outputs": [{"name": "y", "type": "tensor<?x4xui8>"}]}],
//!  "weights": [{"scope": "model", "name": "w", "element_type": "f16", "shape": [2, 3]}],
//!  "weights_file": "model.safetensors",
//!  "kernels": [{"name": "generated_product_0", "generated": true,
//!               "node": "MatMul node \"query\"", "nodes": 6}]}
//! ```
//!
//! A reader ignores fields that it does not know, so an optional field can be added within a
//! version. A change that an older reader must not ignore needs a new version.

use serde::{Deserialize, Serialize};

use crate::{ElementType, Error, Result};

/// The name of the module attribute that holds the metadata.
pub const KEY: &str = "trunnion.metadata";

/// The version that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The description of one module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The exported functions.
    pub functions: Vec<Function>,
    /// The external weights that the source declares. A weight that the source declares with
    /// several types is listed once for each, and one that the module never reads may be listed.
    pub weights: Vec<Weight>,
    /// The name, without its directory, of the file that the compiler saved the weights in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights_file: Option<String>,
    /// The kernels that a call dispatches, if the source is an ONNX model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<Kernel>,
}

/// The part of an ONNX model that a kernel computes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The kernel's name.
    pub name: String,
    /// Whether trunnion generated the kernel. Otherwise IREE's compiler did.
    #[serde(rename = "generated")]
    pub is_generated: bool,
    /// The first node that the kernel runs for, as error messages name it: `MatMul node "query"`.
    /// A kernel that fuses several nodes runs for its main node.
    #[serde(rename = "node", skip_serializing_if = "Option::is_none")]
    pub first_node: Option<String>,
    /// How many nodes the kernel runs for. Nodes that need the same code share one kernel.
    #[serde(rename = "nodes")]
    pub node_count: usize,
}

/// The description of one exported function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// The function's exported name.
    pub name: String,
    /// One entry for each parameter, including the fences of a fenced function.
    pub inputs: Vec<Input>,
    /// One entry for each result.
    pub outputs: Vec<Port>,
}

/// An input or an output, as the source model declares it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The name in the source, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The type in MLIR's syntax, with its signedness: `tensor<?x4xui8>`. The module's elements are
    /// narrower if it was compiled with a flag that demotes them.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub source_type: Option<String>,
    /// The name of each dimension, outermost first. Empty if no dimension has a name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dimension_names: Vec<Option<String>>,
}

/// An input, and what a call does with its memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// The name and the type.
    #[serde(flatten)]
    pub port: Port,
    /// What a call does with the input's memory.
    pub access: Access,
}

/// What a call does with the memory of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// The call only reads the memory, and keeps no reference to it.
    Read,
    /// The call does not write the memory, but may return it or store it in a global.
    Retain,
    /// The call may write the memory, although the program does not declare that.
    Write,
    /// The program declares that the call writes the memory.
    DeclaredWrite,
}

/// A weight that a module reads from an external file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    /// The parameter scope that the weight belongs to. It may be empty.
    pub scope: String,
    /// The weight's name in that scope.
    pub name: String,
    /// The type of each element, as the module reads it.
    #[serde(with = "element_name")]
    pub element_type: ElementType,
    /// The dimensions, outermost first.
    pub shape: Vec<usize>,
}

impl Metadata {
    /// Parses the value of the attribute [`KEY`].
    ///
    /// A later version is an error, because ignoring its contents could miss a declared write.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let damaged = |cause| Error::new(format!("the module's metadata is damaged: {cause}"));
        let Header { version } = serde_json::from_str(text).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::new(format!(
                "the module has metadata of version {version}, and this release of trunnion reads \
                 version {VERSION}; upgrade trunnion, or compile the model again with this release"
            )));
        }
        serde_json::from_str(text).map_err(damaged)
    }

    /// Finds a kernel by the name that it has in a loaded executable. For some targets, the
    /// compiler replaces the punctuation in that name with underscores.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        let plain = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'_' };
        self.kernels.iter().find(|it| it.name.bytes().map(plain).eq(name.bytes().map(plain)))
    }

    /// Returns the value to store in the attribute [`KEY`].
    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self);
        json["version"] = VERSION.into();
        json.to_string()
    }
}

/// Stores an element type by its name.
mod element_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::ElementType;

    pub fn serialize<S: Serializer>(element: &ElementType, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(element)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<ElementType, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Released modules hold text like this, so it must always be readable.
    const VERSION_1: &str = r#"{"version": 1, "added_later": true,
        "functions": [{"name": "main", "outputs": [{"type": "tensor<2xui8>"}],
                       "inputs": [{"name": "a\"b", "access": "declared_write"}]}],
        "weights": [{"scope": "", "name": "w", "element_type": "bf16", "shape": [2, 3]}]}"#;

    #[test]
    fn version_1_is_read_and_written() {
        let metadata = Metadata::parse(VERSION_1).unwrap();
        let Function { inputs, outputs, .. } = &metadata.functions[0];
        assert_eq!(inputs[0].port.name.as_deref(), Some("a\"b"));
        assert_eq!(inputs[0].access, Access::DeclaredWrite);
        assert_eq!(outputs[0].source_type.as_deref(), Some("tensor<2xui8>"));
        assert_eq!(metadata.weights[0].element_type, ElementType::BF16);
        assert_eq!((&metadata.weights_file, metadata.kernels.len()), (&None, 0));
        assert_eq!(Metadata::parse(&metadata.to_json()), Ok(metadata));
    }

    #[test]
    fn a_kernel_is_found_by_its_name_in_ptx() {
        let text = r#"{"version": 1, "functions": [], "weights": [],
            "kernels": [{"name": "main$async_dispatch_1", "generated": false, "nodes": 0}]}"#;
        let metadata = Metadata::parse(text).unwrap();
        assert_eq!(metadata.kernel("main_async_dispatch_1"), metadata.kernels.first());
        assert_eq!(metadata.kernel("main_async_dispatch_10"), None);
        assert_eq!(Metadata::parse(&metadata.to_json()), Ok(metadata));
    }

    #[test]
    fn a_later_or_damaged_version_is_rejected() {
        let message = |text| Metadata::parse(text).unwrap_err().to_string();
        assert!(message(r#"{"version": 2, "functions": 7}"#).contains("upgrade trunnion"));
        assert!(message(r#"{"version": 1, "functions": 7}"#).contains("damaged"));
    }
}
