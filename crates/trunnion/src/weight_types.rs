//! Checks that stored weights have the types, shapes and sizes that a module expects.

use std::collections::HashMap;

use trunnion_formats::TensorType;
use trunnion_formats::metadata::Weight;
use trunnion_formats::parameters::{Contents, Entry, Format};
use trunnion_hal::{ensure, error};

use crate::scopes::Source;
use crate::{ElementType, Error, Module, Result, file};

/// The tool that wrote a file may pad an untyped entry to its alignment, which is at most a page.
const MAX_PADDING_LEN: usize = 4096;

/// Checks each weight of `source` that `module` uses. A missing weight is not reported until the
/// module tries to read it.
pub(crate) fn check(source: &Source, module: &Module) -> Result<()> {
    let mut declared: HashMap<&str, Vec<&Weight>> = HashMap::new();
    let weights = module.0.metadata.iter().flat_map(|metadata| &metadata.weights);
    for weight in weights.filter(|weight| weight.scope == source.scope) {
        declared.entry(&weight.name).or_default().push(weight);
    }
    for entry in source.index.entries().iter().filter(|it| !source.converted.contains_key(&it.name))
    {
        let whole_len = module.weight_reads().whole_len(&source.scope, &entry.name);
        match (declared.get(entry.name.as_str()), whole_len) {
            // A model may declare one weight with several types.
            (Some(types), _) => ensure!(
                types.iter().any(|weight| fits(entry, source.index.format(), weight, whole_len)),
                InvalidData,
                "{} expects the weight {:?} to be {}, but in {} it is {}; convert the weight, or \
                 compile the model for these weights",
                module.0.label,
                entry.name,
                tensor_type(types[0]),
                source.label,
                stored_type(entry).unwrap_or_else(|| untyped(entry, types[0]))
            ),
            (None, Some(len)) if !has_len(entry, len) => {
                return Err(wrong_size(source, entry, len));
            }
            (None, _) => {}
        }
    }
    Ok(())
}

fn tensor_type(weight: &Weight) -> TensorType<'_> {
    TensorType { element_type: weight.element_type, shape: &weight.shape }
}

/// Returns whether a stored entry matches the weight that the module expects. `whole_len` is the
/// size that the bytecode reads, which may differ from the type's size under a storage encoding.
fn fits(entry: &Entry, format: Format, expected: &Weight, whole_len: Option<u64>) -> bool {
    let wanted = expected.element_type;
    let has_size = || {
        let len = whole_len.or(wanted.byte_len(&expected.shape).map(|len| len as u64));
        len.is_some_and(|len| has_len(entry, len))
    };
    // Files store elements that are narrower than a byte packed into wider integers.
    let is_packed = wanted.byte_width().is_none();
    match (entry.element_type, &entry.shape) {
        (Some(stored), _) if is_packed => is_integer(stored) && has_size(),
        (Some(stored), Some(shape)) => {
            is_same_type(stored, wanted, format) && is_same_shape(shape, &expected.shape, format)
        }
        // A module unpacks quantised blocks itself, from a tensor of integers.
        _ if entry.encoding.is_some() => is_integer(wanted) && has_size(),
        _ => has_size(),
    }
}

/// Returns `si`, `ui` or `i` for a signed, unsigned or signless integer type.
fn signedness(element_type: ElementType) -> Option<&'static str> {
    let name = element_type.to_string();
    let is_number = element_type != ElementType::BOOL;
    ["si", "ui", "i"].into_iter().find(|prefix| is_number && name.starts_with(prefix))
}

fn is_integer(element_type: ElementType) -> bool {
    signedness(element_type).is_some()
}

fn is_same_type(stored: ElementType, wanted: ElementType, format: Format) -> bool {
    // GGUF has only signed integer types, and uses them for unsigned integers and booleans too.
    let sign_is_unknown = signedness(wanted) == Some("i") || format == Format::Gguf;
    stored == wanted || sign_is_unknown && stored.is_compatible_with(wanted)
}

fn is_same_shape(stored: &[usize], wanted: &[usize], format: Format) -> bool {
    // ggml does not keep outer dimensions of 1, and has no scalars.
    let inner =
        |shape: &[usize]| shape.iter().copied().skip_while(|&len| len == 1).collect::<Vec<_>>();
    stored == wanted || format == Format::Gguf && inner(stored) == inner(wanted)
}

/// Returns whether the entry has exactly `len` bytes. An entry without a shape may also have
/// trailing zero padding.
fn has_len(entry: &Entry, len: u64) -> bool {
    match (entry.contents.byte_len().checked_sub(len), &entry.contents) {
        (Some(0), _) => true,
        (Some(extra), Contents::Data(data))
            if entry.shape.is_none() && extra < MAX_PADDING_LEN as u64 =>
        {
            let mut padding = vec![0; extra as usize];
            file::copy(&mut padding, &data[len as usize..]);
            padding.iter().all(|&byte| byte == 0)
        }
        _ => false,
    }
}

/// Builds the error for a weight whose size does not match the `len` bytes that the module reads.
pub(crate) fn wrong_size(source: &Source, entry: &Entry, len: u64) -> Error {
    error!(
        InvalidData,
        "the module reads {len} bytes of the weight {:?}, which has {}{} in {}; were these weights \
         made for another model, or with another element type?",
        entry.name,
        entry.contents.byte_len(),
        stored_type(entry).map(|stored| format!(" as {stored}")).unwrap_or_default(),
        source.label
    )
}

fn untyped(entry: &Entry, expected: &Weight) -> String {
    let needed = tensor_type(expected).byte_len().unwrap_or(usize::MAX);
    format!("{} bytes of no stated type, and not {needed}", entry.contents.byte_len())
}

/// Formats an entry's type, such as `2x3xf32` or `4096x4096xQ4_0`, if the file records one.
fn stored_type(entry: &Entry) -> Option<String> {
    let element_type = entry.element_type.map(|it| it.to_string()).or(entry.encoding.clone())?;
    let dimensions = entry.shape.iter().flatten().map(|dimension| format!("{dimension}x"));
    Some(dimensions.chain([element_type]).collect())
}
