//! GGUF: typed key-value pairs, a description of each tensor, and then their aligned data.

use bytes::Bytes;

use super::{Contents, Entry, damaged, in_parameter, name};
use crate::array::MAX_RANK;
use crate::cursor::{Cursor, range};
use crate::element::element_count;
use crate::{ElementType, Error, Result, fallible};

const DEFAULT_ALIGNMENT: u32 = 32;
const MAX_ARRAY_DEPTH: u32 = 16;

const VALUE_U32: u32 = 4;
const VALUE_STRING: u32 = 8;
const VALUE_ARRAY: u32 = 9;

struct Tensor {
    name: String,
    shape: Vec<usize>,
    ggml_type: u32,
    offset: u64,
}

pub(super) fn entries(head: &[u8], file: &Bytes) -> Result<Vec<Entry>> {
    let mut cursor = Cursor::new(head, 4);
    match cursor.read::<u32>()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            return Err(Error::new("the file is big-endian; convert it with gguf-convert-endian"));
        }
        version => return Err(Error::new(format!("the version is {version}; expected 2 or 3"))),
    }
    let [tensor_count, pair_count] = cursor.read::<[u64; 2]>()?;
    let alignment = read_alignment(&mut cursor, pair_count)?;
    let tensors = fallible::collect((0..tensor_count).map(|_| Tensor::read(&mut cursor)))?;
    let data_start = cursor.position().next_multiple_of(alignment.into());

    let entry = |tensor: Tensor| {
        let (element_type, data) =
            tensor.locate(file, data_start, alignment).map_err(in_parameter(&tensor.name))?;
        let contents = Contents::Data(file.slice_ref(data));
        let encoding = quantised_block(tensor.ggml_type).map(|(name, _)| name.into());
        Ok(Entry { name: tensor.name, contents, element_type, encoding, shape: Some(tensor.shape) })
    };
    fallible::collect(tensors.into_iter().map(entry))
}

fn string<'a>(cursor: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let len = cursor.read()?;
    cursor.take(len)
}

/// Skips the key-value pairs, and returns the only value that affects where tensors are: the
/// alignment.
fn read_alignment(cursor: &mut Cursor<'_>, pair_count: u64) -> Result<u32> {
    let mut alignment = DEFAULT_ALIGNMENT;
    for _ in 0..pair_count {
        let key = string(cursor)?;
        let value_type = cursor.read()?;
        if key == b"general.alignment" {
            alignment = cursor.read()?;
            if value_type != VALUE_U32 || !alignment.is_power_of_two() {
                return Err(damaged("general.alignment is not a uint32 that is a power of two"));
            }
        } else {
            skip_values(cursor, value_type, 1, 0)?;
        }
    }
    Ok(alignment)
}

fn skip_values(cursor: &mut Cursor<'_>, value_type: u32, count: u64, depth: u32) -> Result<()> {
    let size = match value_type {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        VALUE_STRING => return (0..count).try_for_each(|_| string(cursor).map(drop)),
        VALUE_ARRAY if depth == MAX_ARRAY_DEPTH => {
            return Err(damaged(format_args!("arrays nest over {MAX_ARRAY_DEPTH} deep")));
        }
        VALUE_ARRAY => {
            return (0..count).try_for_each(|_| {
                let item_type = cursor.read()?;
                let len = cursor.read()?;
                skip_values(cursor, item_type, len, depth + 1)
            });
        }
        _ => return Err(damaged(format_args!("a value has the unknown type {value_type}"))),
    };
    cursor.take(count.saturating_mul(size)).map(drop)
}

impl Tensor {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let name = name(string(cursor)?)?;
        let rank = cursor.read::<u32>()?;
        if rank as usize > MAX_RANK {
            return Err(damaged(format_args!("{name:?} claims {rank} dimensions")));
        }
        let dimension = |_| Ok(usize::try_from(cursor.read::<u64>()?).unwrap_or(usize::MAX));
        let mut shape: Vec<usize> = (0..rank).map(dimension).collect::<Result<_>>()?;
        // The file has the innermost dimension first.
        shape.reverse();
        Ok(Self { name, shape, ggml_type: cursor.read()?, offset: cursor.read()? })
    }

    fn locate<'a>(
        &self,
        file: &'a [u8],
        data_start: u64,
        alignment: u32,
    ) -> Result<(Option<ElementType>, &'a [u8])> {
        let Self { shape, ggml_type, offset, .. } = self;
        let element_type = plain_type(*ggml_type);
        let plain_block = element_type.and_then(ElementType::byte_width).map(|size| (1, size));
        let (block_elements, block_bytes) =
            plain_block.or_else(|| Some(quantised_block(*ggml_type)?.1)).ok_or_else(|| {
                Error::new(format!(
                    "the ggml type {ggml_type} is unknown; convert the model to a common type, \
                     such as F16 or Q8_0"
                ))
            })?;
        let len = element_count(shape)
            .filter(|_| shape.last().unwrap_or(&1).is_multiple_of(block_elements))
            .and_then(|count| (count / block_elements).checked_mul(block_bytes))
            .ok_or_else(|| {
                damaged(format_args!(
                    "the shape {shape:?} is too large, or its rows are not whole blocks of \
                     {block_elements}"
                ))
            })?;
        if !offset.is_multiple_of(alignment.into()) {
            return Err(damaged(format_args!("the offset {offset} is not aligned to {alignment}")));
        }
        Ok((element_type, range(file, data_start.saturating_add(*offset), len as u64)?))
    }
}

fn plain_type(ggml_type: u32) -> Option<ElementType> {
    Some(match ggml_type {
        0 => ElementType::F32,
        1 => ElementType::F16,
        24 => ElementType::SI8,
        25 => ElementType::SI16,
        26 => ElementType::SI32,
        27 => ElementType::SI64,
        28 => ElementType::F64,
        30 => ElementType::BF16,
        _ => return None,
    })
}

/// Returns a quantized type's name, and the number of elements and of bytes in one block.
fn quantised_block(ggml_type: u32) -> Option<(&'static str, (usize, usize))> {
    Some(match ggml_type {
        2 => ("Q4_0", (32, 18)),
        3 => ("Q4_1", (32, 20)),
        6 => ("Q5_0", (32, 22)),
        7 => ("Q5_1", (32, 24)),
        8 => ("Q8_0", (32, 34)),
        9 => ("Q8_1", (32, 40)),
        10 => ("Q2_K", (256, 84)),
        11 => ("Q3_K", (256, 110)),
        12 => ("Q4_K", (256, 144)),
        13 => ("Q5_K", (256, 176)),
        14 => ("Q6_K", (256, 210)),
        15 => ("Q8_K", (256, 292)),
        16 => ("IQ2_XXS", (256, 66)),
        17 => ("IQ2_XS", (256, 74)),
        18 => ("IQ3_XXS", (256, 98)),
        19 => ("IQ1_S", (256, 50)),
        20 => ("IQ4_NL", (32, 18)),
        21 => ("IQ3_S", (256, 110)),
        22 => ("IQ2_S", (256, 82)),
        23 => ("IQ4_XS", (256, 136)),
        29 => ("IQ1_M", (256, 56)),
        34 => ("TQ1_0", (256, 54)),
        35 => ("TQ2_0", (256, 66)),
        39 => ("MXFP4", (32, 17)),
        40 => ("NVFP4", (64, 36)),
        41 => ("Q1_0", (128, 18)),
        _ => return None,
    })
}
