//! Reads the values of `--input` and `--expected_output`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use trunnion::{Device, ElementType, Signature, Tensor, Value, ValueKind, ValueType};
use trunnion_formats::stream::{self, Expected};
use trunnion_formats::{Array, TensorType, npy, text};

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// A value from the command line, in host memory.
pub enum HostValue {
    Null,
    /// A rank-0 array of the scalar type that the function declares.
    Number(Array),
    Tensor(Array),
    Buffer(Array),
}

impl HostValue {
    /// Converts the value to a function input on `device`. `kind` is the input's declared kind.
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

/// Decodes a number from little-endian bytes, where an empty slice means zero. Returns
/// [`Value::Null`] if `kind` is not a number.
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

/// Splits `text` at its first `=`. The second part is `None` if there is no `=`.
pub fn split_at_equals(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// The name of an input, and its value.
pub type NamedValue<'s> = (&'s str, HostValue);

/// If `spec` is `NAME=VALUE`, returns the input's position, its name and the value's text.
fn split_name<'a, 's>(
    spec: &'a [u8],
    signature: &'s Signature,
) -> Result<Option<(usize, &'s str, &'a [u8])>> {
    let split = |index| {
        let name = signature.input_name(index)?;
        Some((index, name, spec.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
    };
    // A name may contain `=`, so several names can match.
    let found = (0..signature.inputs().len()).filter_map(split).max_by_key(|it| it.1.len());
    if let (None, (prefix, Some(value))) = (found, split_at_equals(spec)) {
        let prefix = String::from_utf8_lossy(prefix);
        let is_word = prefix.starts_with(|first: char| first.is_alphabetic() || first == '_');
        let has_whole_value = value.starts_with(b"@") || value.contains(&b'=');
        if is_word && has_whole_value && text::parse_type(&prefix).is_err() {
            // The prefix is no type, so it is a misspelled name, and this lookup fails.
            signature.input_index(&prefix)?;
        }
    }
    Ok(found)
}

/// Reads one list of values. Remembers its position in each file, for `+FILE` and `*FILE`.
#[derive(Default)]
pub struct Reader {
    arrays: HashMap<PathBuf, npy::Reader>,
    raw: HashMap<PathBuf, File>,
}

impl Reader {
    /// Parses `specs` against the declared `types`. The caller checks the number of values. `noun`
    /// names a value in error messages, as in "input 0".
    pub fn read(
        &mut self,
        specs: &[OsString],
        types: &[ValueType],
        noun: &str,
    ) -> Result<Vec<HostValue>> {
        let mut values = Vec::new();
        for spec in specs {
            self.read_spec(spec.as_bytes().trim_ascii(), types, &mut values)
                .with_context(|| format!("{noun} {}", values.len()))?;
        }
        Ok(values)
    }

    /// Like [`read`](Self::read), for the inputs of a function. Returns the values that were given
    /// by position, and those that were given as `NAME=VALUE`.
    pub fn read_inputs<'s>(
        &mut self,
        specs: &[OsString],
        signature: &'s Signature,
    ) -> Result<(Vec<HostValue>, Vec<NamedValue<'s>>)> {
        let types = signature.inputs();
        let mut leading = Vec::new();
        let mut named = Vec::new();
        for spec in specs.iter().map(|spec| spec.as_bytes().trim_ascii()) {
            let Some((index, name, value)) = split_name(spec, signature)? else {
                self.read_spec(spec, types, &mut leading)
                    .with_context(|| signature.input_label(leading.len()).to_string())?;
                continue;
            };
            let label = || signature.input_label(index).to_string();
            let mut values = Vec::new();
            self.read_spec(value, &types[index..=index], &mut values).with_context(label)?;
            ensure!(values.len() == 1, "{}: expected one array, found {}", label(), values.len());
            named.extend(values.pop().map(|value| (name, value)));
        }
        Ok((leading, named))
    }

    /// Returns a warning for each raw file that was only partly read, which suggests a wrong type.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.raw.iter().filter_map(|(path, mut file)| {
            let used = file.stream_position().ok()?;
            let len = file.metadata().ok()?.len();
            let path = path.display();
            (used < len).then(|| format!("only {used} of the {len} bytes of {path} were read"))
        })
    }

    fn read_spec(
        &mut self,
        spec: &[u8],
        types: &[ValueType],
        values: &mut Vec<HostValue>,
    ) -> Result<()> {
        let number_at = |index: usize| number_type(types.get(index)?.kind());
        let number_type = number_at(values.len());
        let value = match spec {
            [] => {
                bail!("the value is empty; expected a value such as 2x2xf32=1,2,3,4 or @FILE.npy")
            }
            b"(null)" | b"(ignored)" => HostValue::Null,
            [b'*', path @ ..] => {
                while let Some(array) = self.next_array(as_path(path), false)? {
                    values.push(to_host_value(array, number_at(values.len()))?);
                }
                return Ok(());
            }
            [mark @ (b'@' | b'+'), path @ ..] => {
                let path = as_path(path);
                let array = self.next_array(path, *mark == b'@')?.ok_or_else(|| {
                    let path = path.display();
                    anyhow!("{path} has no more arrays; @{path} reads the file from the start")
                })?;
                to_host_value(array, number_type)?
            }
            [b'&', tensor @ ..] => match to_host_value(self.tensor(tensor)?, number_type)? {
                HostValue::Tensor(array) => HostValue::Buffer(array),
                _ => bail!("the function has a number here, not a buffer; remove the &"),
            },
            _ => match number_type {
                Some(number_type) if !spec.contains(&b'=') => {
                    HostValue::Number(parse_number(&String::from_utf8_lossy(spec), number_type)?)
                }
                // A surplus value has no declared type. The caller reports the wrong count.
                None if values.len() >= types.len() => HostValue::Null,
                _ => to_host_value(self.tensor(spec)?, number_type)?,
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
                |error| {
                    if is_named_numpy(path) {
                        error.into()
                    } else {
                        anyhow!("{error}; to read raw bytes, specify their type: 2x2xf32=@FILE")
                    }
                },
            )
        };
        let mut next = || -> Result<_> {
            Ok(resume(&mut self.arrays, path, from_start, open)?.next().transpose()?)
        };
        next().with_context(|| format!("cannot read {}", path.display()))
    }

    fn next_bytes(
        &mut self,
        path: &Path,
        from_start: bool,
        tensor_type: TensorType,
    ) -> Result<Vec<u8>> {
        let name = path.display();
        let len = tensor_type.byte_len()?;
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
            "a {tensor_type} tensor takes {len} bytes, but {name} has only {}{}",
            bytes.len(),
            if from_start { "" } else { " more" }
        );
        Ok(bytes)
    }
}

fn is_named_numpy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "npy" || extension == "npz")
}

/// Returns the reader for `path` at its previous position. Opens a new reader if there is none yet,
/// or if `from_start` is true.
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

/// Wraps `array` as a tensor, or as a number if the function declares a scalar of `number_type`.
fn to_host_value(array: Array, number_type: Option<ElementType>) -> Result<HostValue> {
    let Some(number_type) = number_type else { return Ok(HostValue::Tensor(array)) };
    let given = array.element_type();
    ensure!(
        array.shape().is_empty()
            && given.bit_width() == number_type.bit_width()
            && given.is_compatible_with(number_type),
        "the function has one {number_type} here, not a {} tensor; write just the number",
        array.tensor_type()
    );
    Ok(HostValue::Number(Array::new(number_type, [], array.data().clone())?))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
