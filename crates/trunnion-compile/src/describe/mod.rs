//! The `describe` stage: records in a lowered module what the runtime cannot learn from bytecode.

mod access;
mod kernels;
mod source;

use std::ops::Range;

use trunnion_formats::metadata::{self, Access, Function, Input, Metadata, Port};

pub(crate) use access::Uses;

use crate::error::error;
use crate::ir::{self, Operation};
use crate::{Options, Result, Source};

/// Adds the metadata to the text that the `lower` stage printed for `source`.
pub(crate) fn describe(lowered: &mut String, source: &Source, options: &Options) -> Result<()> {
    let module = Operation::parse_module(lowered)?;
    let reads_weights =
        module.descendants().iter().any(|it| it.name.starts_with("stream.cmd.parameter."));
    let weights_file = options.weights.as_ref().and_then(|path| path.file_name());
    let metadata = Metadata {
        functions: functions(&module, source, options)?,
        weights: if reads_weights { source::weights(source, options)? } else { Vec::new() },
        weights_file: weights_file.map(|name| name.to_string_lossy().into_owned()),
        kernels: match source {
            Source::Onnx(_) => kernels::kernels(&module),
            Source::File(_) => Vec::new(),
        },
    };
    let (span, tail) = with_metadata(&module, &metadata);
    lowered.replace_range(span, &tail);
    Ok(())
}

fn functions(module: &Operation, source: &Source, options: &Options) -> Result<Vec<Function>> {
    let all: Vec<_> = module.children().filter(|it| it.name == "util.func").collect();
    let uses = Uses::new(&all);
    let mut torch_ports = None;
    let mut described = Vec::new();
    for (index, function) in all.iter().enumerate() {
        if function.attribute("sym_visibility").is_some_and(|it| it != "\"public\"") {
            continue;
        }
        let unexpected = || error!(Failed, "the compiler printed a function without a signature");
        let name = function.symbol().ok_or_else(unexpected)?;
        let (parameters, results) = function.function_type().ok_or_else(unexpected)?;
        let Ports { inputs, mut outputs } = match (source, declared_ports(function)) {
            (Source::Onnx(prepared), _) => {
                Ports { inputs: prepared.inputs.clone(), outputs: prepared.outputs.clone() }
            }
            (_, Some(ports)) => ports,
            // Only PyTorch's pipeline generates entry points that have no declaration.
            (Source::File(path), None) if function.attribute("iree.abi.stub").is_some() => {
                let known = match &torch_ports {
                    Some(known) => known,
                    None => torch_ports.insert(source::torch_ports(path, options)?),
                };
                known.get(name.trim_end_matches("$async")).cloned().unwrap_or_default()
            }
            _ => Ports::default(),
        };
        outputs.resize(results.len(), Port::default());
        let mut ports = inputs.into_iter();
        let inputs = function.arguments().iter().zip(parameters).map(|(parameter, value_type)| {
            let has_memory = value_type.starts_with('!') && value_type != "!hal.fence";
            let access = if has_memory { uses.access(index, parameter) } else { Access::Read };
            // An ONNX model declares no writes. `prepare` marks an input as consumed only so that a
            // caller can donate it.
            let is_added_by_prepare =
                matches!(source, Source::Onnx(_)) && access == Access::DeclaredWrite;
            let access = if is_added_by_prepare { Access::Write } else { access };
            Input { port: ports.next().unwrap_or_default(), access }
        });
        described.push(Function { name, inputs: inputs.collect(), outputs });
    }
    Ok(described)
}

/// The inputs and the outputs of one function.
#[derive(Clone, Default)]
struct Ports {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// Returns the entries of an operation's `iree.reflection` dictionary.
fn reflection<'a>(operation: &Operation<'a>) -> Vec<&'a str> {
    let dictionary = operation.attribute("iree.reflection").and_then(ir::enclosed);
    dictionary.map(ir::split_list).unwrap_or_default()
}

/// Parses the function's ABI declaration, such as
/// `sync func @f(%x: tensor<2xi8> {iree.abi.encoding = tensor<2xui8>}) -> (%y: f32)`.
fn declared_ports(function: &Operation) -> Option<Ports> {
    let declaration = ir::unquote(ir::entry(reflection(function), "iree.abi.declaration")?);
    let (inputs, outputs) = ir::signature(&declaration[declaration.find('(')?..])?;
    let port = |item: &str| {
        let (name, rest) = item.strip_prefix('%')?.split_once(": ")?;
        let (declared, attributes) = rest.split_at(rest.find(" {").unwrap_or(rest.len()));
        let attributes = ir::enclosed(attributes.trim_start()).map(ir::split_list);
        // StableHLO's pipeline makes integers signless, and keeps the source type in this
        // attribute.
        let encoding = attributes.and_then(|entries| ir::entry(entries, "iree.abi.encoding"));
        Some(Port {
            name: Some(name.into()),
            source_type: Some(encoding.unwrap_or(declared).into()),
            dimension_names: Vec::new(),
        })
    };
    Some(Ports {
        inputs: inputs.into_iter().map(port).collect::<Option<_>>()?,
        outputs: outputs.into_iter().map(port).collect::<Option<_>>()?,
    })
}

/// Returns the span of the module's attributes and type, and replacement text that adds the
/// metadata.
fn with_metadata(module: &Operation, metadata: &Metadata) -> (Range<usize>, String) {
    let metadata_entry = format!("{} = {}", metadata::KEY, ir::quote(&metadata.to_json()));
    let mut entries = reflection(module);
    entries.retain(|entry| !entry.starts_with(metadata::KEY));
    entries.push(&metadata_entry);
    let dictionary = format!("iree.reflection = {{{}}}", entries.join(", "));

    let (mut attributes, rest) = module.trailing_attributes();
    attributes.retain(|entry| !entry.starts_with("iree.reflection = "));
    attributes.push(&dictionary);
    (module.tail_span.clone(), format!(" {{{}}}{rest}", attributes.join(", ")))
}
