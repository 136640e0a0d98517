//! Reads numpy's `.npy` and `.npz` files, and writes `.npy`.
//!
//! numpy's signed integers are read as the signed types (`si32`). numpy has no type codes for the
//! types of `ml_dtypes`: `bf16` and `f8E5M2` can still be recognised in a file, and the others are
//! read as opaque bytes.

mod archive;
mod header;
mod layout;

use std::io;

use bytes::Bytes;

use crate::cursor::Cursor;
use crate::{Array, Error, Result, TensorType, zip};
use header::Header;

/// Iterates over the arrays of a file: those concatenated in an `.npy`, or the members of an
/// `.npz`.
///
/// An array shares the file's bytes unless it must be inflated, transposed or byte-swapped. The
/// iteration ends after the first error.
#[derive(Debug)]
pub struct Reader(Source);

#[derive(Debug)]
enum Source {
    Appended { file: Bytes, position: u64 },
    Archive(std::vec::IntoIter<zip::Entry>),
    Failed,
}

impl Reader {
    /// Creates a reader, detecting `.npy` or `.npz` from the file's contents.
    pub fn new(file: Bytes) -> Result<Self> {
        if zip::is_archive(&file) {
            return Ok(Self(Source::Archive(zip::entries(&file)?.into_iter())));
        }
        header::expect_magic(&file)?;
        Ok(Self(Source::Appended { file, position: 0 }))
    }
}

impl Iterator for Reader {
    type Item = Result<Array>;

    fn next(&mut self) -> Option<Self::Item> {
        let array = match &mut self.0 {
            Source::Appended { file, position } if *position < file.len() as u64 => {
                read_array(file, position)
            }
            Source::Archive(members) => {
                let member = members.next()?;
                let array = archive::unpack(&member).and_then(|file| read_array(&file, &mut 0));
                array.map_err(|error| error.within(format_args!("member {:?}", member.name)))
            }
            _ => return None,
        };
        Some(array.inspect_err(|_| self.0 = Source::Failed))
    }
}

pub(crate) fn has_magic(head: &[u8]) -> bool {
    zip::is_archive(head) || header::expect_magic(head).is_ok()
}

fn read_array(file: &Bytes, position: &mut u64) -> Result<Array> {
    let mut cursor = Cursor::new(file, *position);
    let header = Header::read(&mut cursor)?;
    let len = TensorType { element_type: header.element_type, shape: &header.shape }.byte_len()?;
    let data = layout::normalize(file.slice_ref(cursor.take(len as u64)?), &header)?;
    *position = cursor.position();
    Array::new(header.element_type, header.shape, data)
}

/// Returns the header and the data that [`write()`] would write. The data is shared with `array`.
pub fn encode(array: &Array) -> Result<[Bytes; 2]> {
    Ok([header::encode(array.tensor_type())?.into(), array.data().clone()])
}

/// Writes one array. Several arrays written to one file can be read by repeated `numpy.load` calls.
///
/// `bf16` is written as `ml_dtypes` writes it. numpy loads `bf16` and the 8-bit floats as raw
/// bytes, which `.view(...)` can reinterpret. For an array that numpy cannot represent, this
/// returns `InvalidInput` and writes nothing.
pub fn write(array: &Array, mut out: impl io::Write) -> io::Result<()> {
    let invalid = |error: Error| io::Error::new(io::ErrorKind::InvalidInput, error);
    encode(array).map_err(invalid)?.iter().try_for_each(|part| out.write_all(part))
}
