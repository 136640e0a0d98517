//! Reads the values of `--input` and `--expected_output`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use trunnion::{Device, ElementType, Tensor, Value, ValueKind, ValueType};
use trunnion_formats::stream::{self, Expected};
use trunnion_formats::{Array, TensorType, npy, text};

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// A value from the command line, in host memory.
pub enum Given {
    Null,
    /// Has no dimensions, and the type that the function declares.
    Number(Array),
    Tensor(Array),
    Buffer(Array),
}

impl Given {
    /// As an input of the kind `kind`, for which it was read.
    pub fn upload(&self, kind: ValueKind, device: &Device) -> Result<Value> {
        Ok(match self {
            Self::Tensor(array) => {
                Tensor::from_bytes(device, array.element_type(), array.shape(), array.data())?
                    .into()
            }
            Self::Buffer(array) => device.upload(array.data())?.into(),
            Self::Number(array) => number(kind, array.data()),
            Self::Null => number(kind, &[]),
        })
    }
}

/// The number with these little-endian bytes, where none mean zero, or null for an object.
fn number(kind: ValueKind, bytes: &[u8]) -> Value {
    let bits = bytes.iter().rfold(0, |bits: u64, &byte| bits << 8 | u64::from(byte));
    match kind {
        ValueKind::I32 => Value::I32(bits as i32),
        ValueKind::I64 => Value::I64(bits as i64),
        ValueKind::F32 => Value::F32(f32::from_bits(bits as u32)),
        ValueKind::F64 => Value::F64(f64::from_bits(bits)),
        _ => Value::Null,
    }
}

fn number_type(kind: ValueKind) -> Option<ElementType> {
    match kind {
        ValueKind::I32 => Some(ElementType::I32),
        ValueKind::I64 => Some(ElementType::I64),
        ValueKind::F32 => Some(ElementType::F32),
        ValueKind::F64 => Some(ElementType::F64),
        _ => None,
    }
}

fn parse_number(word: &str, number_type: ElementType) -> trunnion_formats::Result<Array> {
    match number_type {
        ElementType::I32 => Array::from_slice([], &[text::parse_scalar::<i32>(word)?]),
        ElementType::I64 => Array::from_slice([], &[text::parse_scalar::<i64>(word)?]),
        ElementType::F32 => Array::from_slice([], &[text::parse_scalar::<f32>(word)?]),
        _ => Array::from_slice([], &[text::parse_scalar::<f64>(word)?]),
    }
}

/// What comes before the first `=`, and what comes after it if there is one.
pub fn split_at_equals(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// Reads one list of values, and keeps its place in each file that they come from.
#[derive(Default)]
pub struct Reader {
    arrays: HashMap<PathBuf, npy::Reader>,
    raw: HashMap<PathBuf, File>,
}

impl Reader {
    /// Reads values for `types`, though there may be more or fewer. Errors call each one `noun`.
    pub fn read(
        &mut self,
        specs: &[OsString],
        types: &[ValueType],
        noun: &str,
    ) -> Result<Vec<Given>> {
        let mut values = Vec::new();
        for spec in specs {
            self.read_spec(spec.as_bytes().trim_ascii(), types, &mut values)
                .with_context(|| format!("{noun} {}", values.len()))?;
        }
        Ok(values)
    }

    /// A warning for each raw file that was not read to its end, which hints at a wrong type.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.raw.iter().filter_map(|(path, mut file)| {
            let (used, len) = (file.stream_position().ok()?, file.metadata().ok()?.len());
            let path = path.display();
            (used < len).then(|| format!("only {used} of the {len} bytes of {path} were read"))
        })
    }

    fn read_spec(
        &mut self,
        spec: &[u8],
        types: &[ValueType],
        values: &mut Vec<Given>,
    ) -> Result<()> {
        let number_at = |index: usize| number_type(types.get(index)?.kind());
        let number_type = number_at(values.len());
        let value = match spec {
            [] => bail!("it is empty; expected a value such as 2x2xf32=1,2,3,4 or @FILE.npy"),
            b"(null)" | b"(ignored)" => Given::Null,
            [b'*', path @ ..] => {
                while let Some(array) = self.next_array(as_path(path), false)? {
                    values.push(fitted(array, number_at(values.len()))?);
                }
                return Ok(());
            }
            [mark @ (b'@' | b'+'), path @ ..] => {
                let path = as_path(path);
                let array = self.next_array(path, *mark == b'@')?.ok_or_else(|| {
                    let path = path.display();
                    anyhow!("{path} has no more arrays; @{path} reads it from the start")
                })?;
                fitted(array, number_type)?
            }
            [b'&', tensor @ ..] => match fitted(self.tensor(tensor)?, number_type)? {
                Given::Tensor(array) => Given::Buffer(array),
                _ => bail!("the function has a number here, not a buffer; remove the &"),
            },
            _ => match number_type {
                Some(number_type) if !spec.contains(&b'=') => {
                    Given::Number(parse_number(&String::from_utf8_lossy(spec), number_type)?)
                }
                // With no type to go by, the count is what is wrong, and the caller says so.
                None if values.len() >= types.len() => Given::Null,
                _ => fitted(self.tensor(spec)?, number_type)?,
            },
        };
        values.push(value);
        Ok(())
    }

    fn tensor(&mut self, spec: &[u8]) -> Result<Array> {
        if let (prefix, Some([mark @ (b'@' | b'+'), path @ ..])) = split_at_equals(spec) {
            let (element_type, shape) = text::parse_type(&String::from_utf8_lossy(prefix))?;
            let tensor_type = TensorType { element_type, shape: &shape };
            let bytes = self.next_bytes(as_path(path), *mark == b'@', tensor_type)?;
            return Ok(Array::new(element_type, shape, bytes)?);
        }
        text::parse_array(&String::from_utf8_lossy(spec)).map_err(|error| match as_path(spec) {
            path if path.is_file() => anyhow!("to read a file, write @{}", path.display()),
            _ => error.into(),
        })
    }

    fn next_array(&mut self, path: &Path, from_start: bool) -> Result<Option<Array>> {
        let open = || {
            npy::Reader::new(stream::read(File::open(path)?, Expected::Arrays)?.into()).map_err(
                |error| match is_named_numpy(path) {
                    true => error.into(),
                    false => anyhow!("{error}; for raw bytes, give their type: 2x2xf32=@FILE"),
                },
            )
        };
        let mut next = || -> Result<_> {
            Ok(resume(&mut self.arrays, path, from_start, open)?.next().transpose()?)
        };
        next().with_context(|| format!("cannot read {}", path.display()))
    }

    fn next_bytes(&mut self, path: &Path, from_start: bool, of: TensorType) -> Result<Vec<u8>> {
        let (name, len) = (path.display(), of.byte_len()?);
        let mut bytes = Vec::new();
        resume(&mut self.raw, path, from_start, || Ok(File::open(path)?))
            .and_then(|file| Ok(file.take(len as u64).read_to_end(&mut bytes)?))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            !bytes.starts_with(NPY_MAGIC) && !is_named_numpy(path),
            "{name} is a numpy file, which states its own shape and type; write just @{name}"
        );
        ensure!(
            bytes.len() == len,
            "a {of} tensor takes {len} bytes, but {name} has only {}{}",
            bytes.len(),
            if from_start { "" } else { " more" }
        );
        Ok(bytes)
    }
}

fn is_named_numpy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "npy" || extension == "npz")
}

/// The file as it was left, or else newly opened.
fn resume<'a, T>(
    files: &'a mut HashMap<PathBuf, T>,
    path: &Path,
    from_start: bool,
    open: impl FnOnce() -> Result<T>,
) -> Result<&'a mut T> {
    Ok(match files.entry(path.into()) {
        Entry::Occupied(entry) if !from_start => entry.into_mut(),
        entry => entry.insert_entry(open()?).into_mut(),
    })
}

/// A tensor, or the number that it holds where the function has one of `number_type`.
fn fitted(array: Array, number_type: Option<ElementType>) -> Result<Given> {
    let Some(number_type) = number_type else { return Ok(Given::Tensor(array)) };
    let given = array.element_type();
    ensure!(
        array.shape().is_empty()
            && given.bit_width() == number_type.bit_width()
            && given.is_compatible_with(number_type),
        "the function has one {number_type} here, not a {} tensor; write just the number",
        array.tensor_type()
    );
    Ok(Given::Number(Array::new(number_type, [], array.data().clone())?))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
