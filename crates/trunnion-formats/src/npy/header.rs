//! The header of an `.npy` array: a Python dictionary of its type, order and shape.

use crate::array::MAX_RANK;
use crate::cursor::Cursor;
use crate::element::kind;
use crate::{ElementType, Error, Result, TensorType};

const MAGIC: &[u8] = b"\x93NUMPY";

/// numpy pads a header so that the data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// The longest header accepted, which bounds the copy made to decode one. Only a structured dtype
/// needs more.
const MAX_LEN: usize = 1 << 20;

/// numpy's type codes, without the byte-order character.
const NAMED_TYPES: [(&str, ElementType); 14] = [
    ("b1", ElementType::BOOL),
    ("i1", ElementType::SI8),
    ("i2", ElementType::SI16),
    ("i4", ElementType::SI32),
    ("i8", ElementType::SI64),
    ("u1", ElementType::UI8),
    ("u2", ElementType::UI16),
    ("u4", ElementType::UI32),
    ("u8", ElementType::UI64),
    ("f2", ElementType::F16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
    ("c8", ElementType::COMPLEX64),
    ("c16", ElementType::COMPLEX128),
];

pub(super) struct Header {
    pub element_type: ElementType,
    pub shape: Vec<usize>,
    pub big_endian: bool,
    pub fortran_order: bool,
}

pub(super) fn expect_magic(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(MAGIC) {
        return Ok(());
    }
    Err(Error::new(format!(
        "expected an array as numpy.save writes it, which starts \"{}\", but found \"{}\"",
        MAGIC.escape_ascii(),
        bytes[..bytes.len().min(MAGIC.len())].escape_ascii()
    )))
}

impl Header {
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        expect_magic(cursor.take(MAGIC.len() as u64)?)?;
        let len = match cursor.read::<[u8; 2]>()? {
            [1, 0] => cursor.read::<u16>()?.into(),
            [2 | 3, 0] => cursor.read::<u32>()?.into(),
            [major, minor] => {
                return Err(Error::new(format!(
                    "the .npy format is {major}.{minor}; expected 1.0, 2.0 or 3.0"
                )));
            }
        };
        let text = cursor.take(len)?;
        if text.len() > MAX_LEN {
            return Err(Error::new(format!(
                "the .npy header has {len} bytes, and the limit is {MAX_LEN}"
            )));
        }
        let text = String::from_utf8_lossy(text);
        let (dtype, fortran_order, shape) = Literal(&text).dictionary().ok_or_else(|| {
            let is_record = text.contains("[(");
            Error::new(if is_record {
                "the array has a structured dtype; save each field as an array of its own".into()
            } else {
                format!(
                    "the .npy header is damaged: expected descr, fortran_order and a shape of at \
                     most {MAX_RANK} dimensions, but found {:?}",
                    text.trim_end().chars().take(200).collect::<String>()
                )
            })
        })?;
        let element_type = element_type(dtype)?;
        let big_endian = dtype.starts_with('>') && element_type.kind() != kind::OPAQUE;
        Ok(Self { element_type, shape, big_endian, fortran_order })
    }
}

fn element_type(dtype: &str) -> Result<ElementType> {
    let name = dtype.strip_prefix(['<', '>', '|', '=']).unwrap_or(dtype);
    if let Some(&(_, named)) = NAMED_TYPES.iter().find(|&&(known, _)| known == name) {
        return Ok(named);
    }
    let raw_size = name.strip_prefix('V').and_then(|size| size.parse::<u8>().ok());
    let holds = match (dtype, raw_size, name.chars().next()) {
        // These two codes come from `ml_dtypes`. numpy's own raw bytes have no byte order: `|V2`.
        ("<V2" | ">V2", ..) => return Ok(ElementType::BF16),
        ("<f1", ..) => return Ok(ElementType::F8_E5M2),
        (_, Some(size @ 1..32), _) => return Ok(ElementType::new(kind::OPAQUE, 8 * size)),
        (.., Some('O')) => "Python objects",
        (.., Some('U' | 'S' | 'T')) => "strings",
        (.., Some('M' | 'm')) => "dates or durations",
        _ => "elements of an unsupported type",
    };
    Err(Error::new(format!(
        "the array holds {holds} (dtype {dtype:?}); convert it to numbers before saving it, as with \
         .astype(numpy.float32)"
    )))
}

/// The unparsed remainder of a Python literal.
struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        let (string, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        Some(string)
    }

    fn dimension(&mut self) -> Option<usize> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        // Python 2 wrote long integers as `3L`.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        digits.parse().ok()
    }

    /// Parses comma-separated items between brackets. A trailing comma is allowed.
    fn items(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(open).then_some(())?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.eat(close).then_some(());
            }
        }
        Some(())
    }

    fn shape(&mut self) -> Option<Vec<usize>> {
        let mut shape = Vec::new();
        self.items(["(", ")"], |literal| {
            shape.push(literal.dimension()?);
            (shape.len() <= MAX_RANK).then_some(())
        })?;
        Some(shape)
    }

    fn dictionary(mut self) -> Option<(&'a str, bool, Vec<usize>)> {
        let mut dtype = None;
        let mut fortran_order = None;
        let mut shape = None;
        self.items(["{", "}"], |literal| {
            match literal.string().filter(|_| literal.eat(":"))? {
                "descr" => dtype = Some(literal.string()?),
                "fortran_order" if literal.eat("True") => fortran_order = Some(true),
                "fortran_order" if literal.eat("False") => fortran_order = Some(false),
                "shape" => shape = Some(literal.shape()?),
                _ => return None,
            }
            Some(())
        })?;
        self.0.trim().is_empty().then_some((dtype?, fortran_order?, shape?))
    }
}

fn dtype(element_type: ElementType) -> Option<String> {
    let size = element_type.byte_width()?;
    let labelled = match element_type.kind() {
        kind::SIGNLESS => ElementType::new(kind::SIGNED, element_type.bit_width() as u8),
        _ => element_type,
    };
    Some(match NAMED_TYPES.iter().find(|&&(_, named)| named == labelled) {
        Some((name, _)) => format!("{}{name}", if size == 1 { '|' } else { '<' }),
        None if element_type == ElementType::BF16 => "<V2".into(),
        None => format!("|V{size}"),
    })
}

/// Encodes everything that precedes the data, in format 1.0.
pub(super) fn encode(tensor_type: TensorType<'_>) -> Result<Vec<u8>> {
    let TensorType { element_type, shape } = tensor_type;
    let dtype = dtype(element_type).filter(|_| shape.len() <= MAX_RANK).ok_or_else(|| {
        Error::new(format!(
            "an .npy file cannot hold a {tensor_type} tensor, as it takes elements of whole bytes \
             and at most {MAX_RANK} dimensions; write the raw bytes instead"
        ))
    })?;
    let dimensions = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({dimensions}{comma}), }}");
    let prefix_len = MAGIC.len() + 4;
    let total_len = (prefix_len + text.len() + 1).next_multiple_of(ALIGNMENT);
    let text_len = (total_len - prefix_len) as u16;
    let mut header = [MAGIC, &[1, 0], &text_len.to_le_bytes(), text.as_bytes()].concat();
    header.resize(total_len - 1, b' ');
    header.push(b'\n');
    Ok(header)
}
