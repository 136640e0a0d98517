//! Tensors, weights and flags.

use trunnion::Bytes;
use trunnion_formats::compare::first_mismatch;
use trunnion_formats::parameters::Index;
use trunnion_formats::text::{parse_array, parse_scalar, parse_type, print_array};
use trunnion_formats::{Array, npy};

use crate::{Outcome, attempt};

/// Prints an array, compares it with itself, and round-trips it through `.npy`.
fn exercise(array: &Array) {
    assert!(print_array(array, 16).to_string().starts_with(&array.tensor_type().to_string()));
    assert_eq!(first_mismatch(array, array, |_| Some((1e-4, 1e-5))), None);
    let mut saved = Vec::new();
    if npy::write(array, &mut saved).is_ok() {
        let again = npy::Reader::new(saved.into()).unwrap().next().unwrap().unwrap();
        assert_eq!((again.shape(), again.data()), (array.shape(), array.data()));
    }
}

/// Fuzzes `.npy` and `.npz` files.
pub fn numpy(bytes: &[u8]) -> Outcome {
    for array in npy::Reader::new(Bytes::copy_from_slice(bytes))? {
        exercise(&array?);
    }
    Ok(())
}

/// Fuzzes `.irpa`, `.safetensors` and `.gguf` files.
pub fn weights(bytes: &[u8]) -> Outcome {
    let index = Index::parse(&Bytes::copy_from_slice(bytes))?;
    for entry in index.entries() {
        assert_eq!(index.get(&entry.name).map(|found| &found.name), Some(&entry.name));
        if let (Some(element_type), Some(shape)) = (entry.element_type, &entry.shape) {
            let len = element_type.byte_len(shape).map(|len| len as u64);
            assert_eq!(len, Some(entry.contents.byte_len()));
        }
    }
    Ok(())
}

/// Fuzzes the CLI's syntax for values.
pub fn text(bytes: &[u8]) -> Outcome {
    let text = String::from_utf8_lossy(bytes);
    attempt(parse_scalar::<i64>(&text));
    attempt(parse_scalar::<f32>(&text));
    // Skip large tensors, which a short text such as `999999999xf32=0` may validly describe.
    let declared = parse_type(text.trim().trim_matches('"').split('=').next().unwrap_or_default());
    if !declared.is_ok_and(|(element, shape)| element.byte_len(&shape) > Some(1 << 12)) {
        exercise(&parse_array(&text)?);
    }
    Ok(())
}

pub fn flagfile(bytes: &[u8]) -> Outcome {
    let mut last_line = 0;
    let text = crate::flagfile_syntax::decode(bytes).map_err(|_| "the file is not text")?;
    crate::flagfile_syntax::flags(&text).try_for_each(|flag| {
        assert!(flag.line > std::mem::replace(&mut last_line, flag.line));
        let mut text = flag.name.chars().chain(flag.value.unwrap_or_default().chars());
        assert!(!flag.name.contains('=') && !text.any(|c| "\r\n\0".contains(c)));
        flag.name.starts_with("--").then_some(()).ok_or("the line is not a flag".into())
    })
}
