//! Converts stored weights to the wider float type that a module reads, which changes no value.

use std::collections::HashMap;

use bytes::Bytes;
use half::{bf16, f16};
use trunnion_formats::metadata::Weight;
use trunnion_formats::parameters::{Contents, Entry};

use crate::file::{self, Pages};
use crate::scopes::Source;
use crate::{ElementType as Type, Module, Result};

/// How many elements are read from the file at a time.
const CHUNK_LEN: usize = 1 << 16;

/// Converts elements from its first argument into its second.
type Converter = fn(&[u8], &mut [u8]);

/// Returns `None` unless `to` is a wider float type that has every value of `from`.
fn converter(from: Type, to: Type) -> Option<Converter> {
    macro_rules! convert {
        ($from:ty => $to:ty) => {
            |source, target| {
                for (source, target) in source.as_chunks().0.iter().zip(target.as_chunks_mut().0) {
                    *target = <$to>::from(<$from>::from_le_bytes(*source)).to_le_bytes();
                }
            }
        };
    }
    Some(match (from, to) {
        (Type::F16, Type::F32) => convert!(f16 => f32),
        (Type::F16, Type::F64) => convert!(f16 => f64),
        (Type::BF16, Type::F32) => convert!(bf16 => f32),
        (Type::BF16, Type::F64) => convert!(bf16 => f64),
        (Type::F32, Type::F64) => convert!(f32 => f64),
        _ => return None,
    })
}

/// Returns the weights of `source` to widen, with their new types. Every declaration of such a
/// weight must agree, so nothing is widened if a module does not record its weights' types.
pub(crate) fn plan(source: &Source, modules: &[Module]) -> HashMap<String, Type> {
    let mut declared: HashMap<&str, Vec<&Weight>> = HashMap::new();
    for module in modules {
        let Some(metadata) = &module.0.metadata else { return HashMap::new() };
        for weight in metadata.weights.iter().filter(|weight| weight.scope == source.scope) {
            declared.entry(&weight.name).or_default().push(weight);
        }
    }
    let widened = |entry: &Entry| {
        let weights = declared.get(&*entry.name)?;
        let to = weights.first()?.element_type;
        converter(entry.element_type?, to)?;
        let agrees =
            |it: &&Weight| it.element_type == to && entry.shape.as_ref() == Some(&it.shape);
        let has_data = matches!(entry.contents, Contents::Data(_));
        (has_data && weights.iter().all(agrees)).then(|| (entry.name.clone(), to))
    };
    source.index.entries().iter().filter_map(widened).collect()
}

/// Widens the elements of `data`, which may be a placeholder for a part of a file.
pub(crate) fn convert(data: &Bytes, from: Type, to: Type) -> Result<Bytes> {
    let Some(convert) = converter(from, to) else { return Ok(data.clone()) };
    let [from_len, to_len] = [from, to].map(|element| element.bit_width() / 8);
    let mut buffer = vec![0; data.len().min(CHUNK_LEN * from_len)];
    let pages = Pages::filled(data.len() / from_len * to_len, |all| {
        let chunks = data.chunks(CHUNK_LEN * from_len).zip(all.chunks_mut(CHUNK_LEN * to_len));
        for (source, target) in chunks {
            let buffer = &mut buffer[..source.len()];
            file::copy(buffer, source);
            convert(buffer, target);
        }
    })?;
    Ok(pages.bytes())
}
