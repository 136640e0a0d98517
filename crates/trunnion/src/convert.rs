//! Converts stored weights to the float type that a module reads.

use std::collections::HashMap;

use bytes::Bytes;
use half::{bf16, f16};
use trunnion_formats::metadata::Weight;
use trunnion_formats::parameters::{Contents, Entry};
use trunnion_hal::error;

use crate::file::{self, Pages};
use crate::scopes::Source;
use crate::{ElementType as Type, Module, Result};

/// How many elements are read from the file at a time.
const CHUNK_LEN: usize = 1 << 16;

/// Converts elements from its first argument into its second. Fails with the first value that the
/// new type cannot hold. If the third argument is set, that type may hold a rounded value.
type Converter = fn(&[u8], &mut [u8], bool) -> std::result::Result<(), f64>;

/// Returns `None` unless `from` and `to` are different float types of at least 16 bits.
fn converter(from: Type, to: Type) -> Option<Converter> {
    macro_rules! convert {
        ($from:ty => $to:ty, $round:expr) => {
            |source, target, may_round| {
                for (source, target) in source.as_chunks().0.iter().zip(target.as_chunks_mut().0) {
                    let value = f64::from(<$from>::from_le_bytes(*source));
                    let rounded: $to = $round(value);
                    let is_kept = f64::from(rounded) == value || value.is_nan();
                    if !(is_kept || may_round && rounded.is_finite()) {
                        return Err(value);
                    }
                    *target = rounded.to_le_bytes();
                }
                Ok(())
            }
        };
        // As in PyTorch, an `f64` is rounded to `f32` on its way to a 16-bit type.
        ($from:ty) => {
            match to {
                Type::F16 => convert!($from => f16, |value| f16::from_f32(value as f32)),
                Type::BF16 => convert!($from => bf16, |value| bf16::from_f32(value as f32)),
                Type::F32 => convert!($from => f32, |value| value as f32),
                Type::F64 => convert!($from => f64, |value| value),
                _ => return None,
            }
        };
    }
    Some(match from {
        _ if from == to => return None,
        Type::F16 => convert!(f16),
        Type::BF16 => convert!(bf16),
        Type::F32 => convert!(f32),
        Type::F64 => convert!(f64),
        _ => return None,
    })
}

/// Returns the weights of `source` to convert, with their new types. Every declaration of such a
/// weight must agree, so nothing is converted if a module does not record its weights' types.
pub(crate) fn plan(source: &Source, modules: &[Module]) -> HashMap<String, Type> {
    let mut declared: HashMap<&str, Vec<&Weight>> = HashMap::new();
    for module in modules {
        let Some(metadata) = &module.0.metadata else { return HashMap::new() };
        for weight in metadata.weights.iter().filter(|weight| weight.scope == source.scope) {
            declared.entry(&weight.name).or_default().push(weight);
        }
    }
    let converted = |entry: &Entry| {
        let weights = declared.get(&*entry.name)?;
        let to = weights.first()?.element_type;
        converter(entry.element_type?, to)?;
        let agrees =
            |it: &&Weight| it.element_type == to && entry.shape.as_ref() == Some(&it.shape);
        let has_data = matches!(entry.contents, Contents::Data(_));
        (has_data && weights.iter().all(agrees)).then(|| (entry.name.clone(), to))
    };
    source.index.entries().iter().filter_map(converted).collect()
}

/// Converts the elements of `data`, which may be a placeholder for a part of a file.
pub(crate) fn convert(data: &Bytes, from: Type, to: Type, may_round: bool) -> Result<Bytes> {
    let Some(convert) = converter(from, to) else { return Ok(data.clone()) };
    let [from_len, to_len] = [from, to].map(|element| element.bit_width() / 8);
    let mut buffer = vec![0; data.len().min(CHUNK_LEN * from_len)];
    let mut outcome = Ok(());
    let pages = Pages::filled(data.len() / from_len * to_len, |all| {
        let mut chunks = data.chunks(CHUNK_LEN * from_len).zip(all.chunks_mut(CHUNK_LEN * to_len));
        outcome = chunks.try_for_each(|(source, target)| {
            let buffer = &mut buffer[..source.len()];
            file::copy(buffer, source);
            convert(buffer, target, may_round)
        });
    })?;
    let Err(value) = outcome else { return Ok(pages.bytes()) };
    let (problem, advice) = if may_round {
        ("is out of range for", "")
    } else {
        ("cannot be held exactly by", "allow weights to be rounded, or ")
    };
    Err(error!(
        InvalidData,
        "the {from} value {value:?} {problem} the module's {to}; {advice}compile the model for \
         these weights"
    ))
}
