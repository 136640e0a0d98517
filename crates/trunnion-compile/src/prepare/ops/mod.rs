//! ONNX's operators, each written once for all opsets, element types and targets.
//!
//! By convention, `n` is the [`Node`] that is being lowered, and `b` is the [`Builder`]. Builder
//! calls emit MLIR as they run, so the order of evaluation determines the order of the operations
//! and checks.

mod attention;
mod axes;
mod control;
mod convolution;
mod creation;
mod detection;
mod einsum;
mod elementwise;
mod indexing;
mod loss;
mod matrix;
mod microsoft;
mod normalization;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod slicing;
mod sorting;
mod text;
mod window;

use super::onnx::{Node, Value, element_of, resolve_axis};
use crate::Result;
use crate::error::{ensure, error};
use crate::mlir::{Access, Builder, Combiner, Element, Loop, Scalar, Tensor};

/// Emits a node, and returns its outputs. Trailing outputs that the node omits may be missing.
pub fn lower<'a>(n: &Node<'_, 'a>) -> Result<Vec<Value<'a>>> {
    let tensors = match (n.domain(), n.operator()) {
        ("" | "ai.onnx", "Identity" | "Optional" | "OptionalGetElement") => {
            return sequence::pass_through(n);
        }
        (
            "" | "ai.onnx",
            "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert"
            | "SplitToSequence",
        ) => {
            return Ok(vec![Value::Sequence(sequence::make(n)?)]);
        }
        ("" | "ai.onnx", "Loop") => return control::repeat(n),
        ("" | "ai.onnx", _) => with_several_outputs(n)?,
        ("com.microsoft", _) => microsoft::lower(n)?,
        _ => return Err(unsupported_operator()),
    };
    Ok(values(tensors))
}

fn values<'a>(tensors: impl IntoIterator<Item = Tensor<'a>>) -> Vec<Value<'a>> {
    tensors.into_iter().map(Value::Tensor).collect()
}

fn with_several_outputs<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    match n.operator() {
        "Attention" => attention::attention(n),
        "BatchNormalization" => normalization::batch(n),
        "Dropout" => random::dropout(n),
        "DynamicQuantizeLinear" => quantization::dynamic_quantize(n),
        "GRU" | "LSTM" | "RNN" => recurrent::recurrent(n),
        "If" => control::branch(n),
        "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization" => {
            normalization::layer(n)
        }
        "MaxPool" => pooling::max(n),
        "Scan" => control::scan(n),
        "SoftmaxCrossEntropyLoss" => loss::cross_entropy(n),
        "Split" => slicing::split(n),
        "TopK" => sorting::top_k(n),
        "Unique" => sorting::unique(n),
        _ => Ok(vec![with_one_output(n)?]),
    }
}

fn with_one_output<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    match n.operator() {
        "AffineGrid" => sampling::affine_grid(n),
        "ArgMax" => reduction::arg_extreme(n, Combiner::Max),
        "ArgMin" => reduction::arg_extreme(n, Combiner::Min),
        "AveragePool" => pooling::average(n),
        "Bernoulli" => random::bernoulli(n),
        "BlackmanWindow" | "HammingWindow" | "HannWindow" => signal::window(n),
        "CenterCropPad" => slicing::center_crop_pad(n),
        "Col2Im" => convolution::col2im(n),
        "Compress" => sorting::compress(n),
        "Concat" => slicing::concat(n),
        "ConcatFromSequence" => sequence::concat(n),
        "Constant" => creation::constant(n),
        "ConstantOfShape" => creation::constant_of_shape(n),
        "Conv" => convolution::conv(n),
        "ConvInteger" => quantization::conv_integer(n),
        "ConvTranspose" => convolution::conv_transpose(n),
        "CumProd" => reduction::cumulative(n, Combiner::Product),
        "CumSum" => reduction::cumulative(n, Combiner::Sum),
        "DFT" => signal::dft(n),
        "DeformConv" => sampling::deform_conv(n),
        "DepthToSpace" => shape::depth_to_space(n),
        "DequantizeLinear" => quantization::dequantize(n),
        "Det" => matrix::determinant(n),
        "Einsum" => einsum::einsum(n),
        "Expand" => shape::expand(n),
        "EyeLike" => creation::eye_like(n),
        "Flatten" => shape::flatten(n),
        "Gather" => indexing::gather(n),
        "GatherElements" => indexing::gather_elements(n),
        "GatherND" => indexing::gather_nd(n),
        "Gemm" => matrix::gemm(n),
        "GlobalAveragePool" | "GlobalLpPool" | "GlobalMaxPool" => pooling::global(n),
        "GridSample" => sampling::grid_sample(n),
        "GroupNormalization" => normalization::group(n),
        "Hardmax" | "LogSoftmax" | "Softmax" => normalization::softmax_family(n),
        "InstanceNormalization" => normalization::instance(n),
        "LRN" => normalization::local_response(n),
        "LpNormalization" => normalization::lp(n),
        "LpPool" => pooling::lp(n),
        "MatMul" => matrix::matmul(n),
        "MatMulInteger" => quantization::matmul_integer(n),
        "MaxUnpool" => pooling::unpool(n),
        "MeanVarianceNormalization" => normalization::mean_variance(n),
        "MelWeightMatrix" => signal::mel_weights(n),
        "Multinomial" => random::multinomial(n),
        "NegativeLogLikelihoodLoss" => loss::negative_log_likelihood(n),
        "NonMaxSuppression" => detection::non_max_suppression(n),
        "NonZero" => sorting::non_zero(n),
        "OneHot" => creation::one_hot(n),
        "OptionalHasElement" => {
            Ok(n.b.fill(&[], n.b.boolean(!matches!(n.value(0), Value::Absent))))
        }
        "Pad" => slicing::pad(n),
        "QLinearConv" => quantization::qlinear_conv(n),
        "QLinearMatMul" => quantization::qlinear_matmul(n),
        "QuantizeLinear" => quantization::quantize(n),
        "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike" => {
            random::random(n)
        }
        "Range" => creation::range(n),
        "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceMax"
        | "ReduceMean" | "ReduceMin" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => {
            reduction::reduce(n)
        }
        "Reshape" => shape::reshape(n),
        "Resize" | "Upsample" => resize::resize(n),
        "ReverseSequence" => indexing::reverse_sequence(n),
        "RoiAlign" => detection::roi_align(n),
        "RotaryEmbedding" => attention::rotary_embedding(n),
        "STFT" => signal::stft(n),
        "Scatter" | "ScatterElements" => indexing::scatter_elements(n),
        "ScatterND" => indexing::scatter_nd(n),
        "SequenceAt" => sequence::at(n),
        "SequenceLength" => sequence::length(n),
        "Shape" => shape::shape(n),
        "Size" => Ok(n.b.fill(&[], n.input(0)?.size().cast(Element::I64))),
        "Slice" => slicing::slice(n),
        "SpaceToDepth" => shape::space_to_depth(n),
        "Squeeze" => shape::squeeze(n),
        "TensorScatter" => indexing::tensor_scatter(n),
        "TfIdfVectorizer" => text::tf_idf(n),
        "Tile" => shape::tile(n),
        "Transpose" => shape::transpose(n),
        "Trilu" => matrix::triangle(n),
        "Unsqueeze" => shape::unsqueeze(n),
        _ => elementwise::lower(n),
    }
}

/// How [`lower`] rejects an operator that it does not know. It does so before it reads any input or
/// attribute.
pub const UNKNOWN_OPERATOR: &str = "this operator is not supported";

fn unsupported_operator() -> crate::Error {
    error!(Unsupported, "{UNKNOWN_OPERATOR}")
}
