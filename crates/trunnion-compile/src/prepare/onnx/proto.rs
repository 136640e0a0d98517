//! The messages and fields of `onnx.proto` that inference needs.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct ModelProto {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<FunctionProto>,
}

#[derive(Message)]
pub struct OperatorSet {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct FunctionProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<OperatorSet>,
    #[prost(string, tag = "10")]
    pub domain: String,
    /// The attributes that have defaults.
    #[prost(message, repeated, tag = "11")]
    pub attribute_proto: Vec<AttributeProto>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
    #[prost(bytes = "bytes", repeated, tag = "15")]
    pub sparse_initializer: Vec<Bytes>,
}

impl GraphProto {
    /// Returns the inputs that a caller passes. Older files also list their weights as inputs, and
    /// those are skipped.
    pub fn run_time_inputs(&self) -> impl Iterator<Item = &ValueInfo> {
        let weights: HashSet<_> = self.initializer.iter().map(|w| &w.name).collect();
        self.input.iter().filter(move |input| !weights.contains(&input.name))
    }

    /// Returns the values that a scatter updates, directly or after reshapes, such as a KV cache.
    pub fn updated_values(&self) -> HashSet<&str> {
        let mut updated = HashSet::new();
        for node in self.node.iter().rev() {
            let is_reshape = ["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"]
                .contains(&&*node.op_type);
            let feeds_update =
                is_reshape && node.output.iter().any(|name| updated.contains(&**name));
            if feeds_update || node.op_type.contains("Scatter") {
                updated.extend(node.input.first().map(String::as_str));
            }
        }
        updated
    }

    /// Returns the values that only layers with learned weights use: the operands of products,
    /// convolutions, normalizations and recurrent layers, and the biases that are added to
    /// products.
    pub fn learned_values(&self) -> HashSet<&str> {
        const PRODUCTS: [&str; 7] =
            ["Conv", "ConvTranspose", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm", "MatMul"];
        const OTHER_LAYERS: [&str; 4] = ["GRU", "LSTM", "PRelu", "RNN"];
        let mut products = HashSet::new();
        let mut learned = HashSet::new();
        let mut others = HashSet::new();
        for node in &self.node {
            let operator = &*node.op_type;
            let is_product = PRODUCTS.contains(&operator);
            let is_layer = is_product
                || OTHER_LAYERS.contains(&operator)
                || operator.ends_with("Normalization")
                || operator == "Add" && node.input.iter().any(|name| products.contains(name));
            let users = if is_layer { &mut learned } else { &mut others };
            users.extend(node.input.iter().map(String::as_str));
            products.extend(node.output.iter().filter(|_| is_product));
        }
        &learned - &others
    }
}

#[derive(Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

impl NodeProto {
    /// Identifies the node in a message. Many exporters leave nodes unnamed, so such a node is
    /// identified by its first output.
    pub fn quoted_name(&self) -> String {
        match (&*self.name, self.output.first()) {
            ("", Some(output)) => format!("for {output:?}"),
            (name, _) => format!("{name:?}"),
        }
    }
}

#[derive(Message)]
pub struct AttributeProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub f: f32,
    #[prost(int64, tag = "3")]
    pub i: i64,
    #[prost(bytes = "bytes", tag = "4")]
    pub s: Bytes,
    #[prost(message, optional, tag = "5")]
    pub t: Option<TensorProto>,
    #[prost(message, optional, tag = "6")]
    pub g: Option<GraphProto>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub strings: Vec<Bytes>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// In a function's body, the name of the function's attribute that supplies the value.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
}

/// The values of [`AttributeProto::kind`].
#[derive(Clone, Copy, Debug)]
pub enum AttributeKind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

#[derive(Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    /// 1 if the data is in another file.
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub value_type: Option<TypeProto>,
}

impl ValueInfo {
    /// `None` for a sequence, a map or an optional value.
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.value_type.as_ref()?.tensor_type.as_ref()
    }
}

#[derive(Message)]
pub struct TypeProto {
    #[prost(message, optional, tag = "1")]
    pub tensor_type: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<Dimension>,
}

#[derive(Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub dim_value: Option<i64>,
    #[prost(string, tag = "2")]
    pub dim_param: String,
}
