//! Finds the FlatBuffer in a module file, or reports what other kind of file it is.

use std::collections::HashMap;

use bytes::Bytes;

use super::WeightChecksums;
use crate::stream::HEAD_LEN;
use crate::{Error, Result, flatbuffer, parameters, zip};

const IDENTIFIER: &[u8] = b"IREE";
const SIZE_PREFIX_LEN: usize = 4;
const EXTERNAL_DATA_ALIGNMENT: usize = 64;
const COMPILE: &str = "iree-compile model.mlir -o model.vmfb --iree-hal-target-device=local \
    --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=host";
const OR_TRUNNION_COMPILE: &str =
    "; or let `trunnion compile FILE` choose the flags for this machine";

/// The parts of a module file.
pub(super) struct Container<'a> {
    pub(super) flatbuffer: &'a [u8],
    /// The file offset that the offsets of external data are relative to.
    pub(super) external_base: usize,
    /// The name of each zip entry, by the file offset of its data.
    pub(super) names: HashMap<usize, String>,
    pub(super) weight_checksums: Option<WeightChecksums>,
}

impl<'a> Container<'a> {
    pub(super) fn open(file: &'a Bytes) -> Result<Self> {
        let entries = if zip::is_archive(file) { zip::entries(file)? } else { Vec::new() };
        let names: HashMap<_, _> = (entries.iter())
            .filter(|entry| !entry.stored.is_empty())
            .map(|entry| (entry.stored.as_ptr().addr() - file.as_ptr().addr(), entry.name.clone()))
            .collect();
        let prefix = names.keys().copied().min().unwrap_or(0);
        let (size, rest) = file
            .get(prefix..)
            .and_then(<[u8]>::split_first_chunk::<SIZE_PREFIX_LEN>)
            .filter(|(_, rest)| flatbuffer::identifier(rest) == Some(IDENTIFIER))
            .ok_or_else(|| not_a_module(file))?;
        let size = u32::from_le_bytes(*size) as usize;
        let end = prefix + SIZE_PREFIX_LEN + size;
        Ok(Self {
            flatbuffer: rest.get(..size).ok_or_else(|| cut_short(file, end))?,
            external_base: end.next_multiple_of(EXTERNAL_DATA_ALIGNMENT),
            names,
            weight_checksums: (zip::is_archive(file))
                .then(|| WeightChecksums::verify_code(entries))
                .transpose()?,
        })
    }
}

pub(crate) fn has_magic(head: &[u8]) -> bool {
    let bare = head.get(SIZE_PREFIX_LEN..).and_then(flatbuffer::identifier);
    zip::is_archive(head) || bare == Some(IDENTIFIER)
}

pub(super) fn cut_short(file: &[u8], needed: usize) -> Error {
    Error::new(format!(
        "the module is cut short: it has {} bytes and needs {needed}; copy or compile it again",
        file.len()
    ))
}

fn not_a_module(file: &[u8]) -> Error {
    let head = file.get(..HEAD_LEN).unwrap_or(file);
    let compile = format!("compile it first, as with `{COMPILE}`{OR_TRUNNION_COMPILE}");
    let expected = "expected the output of `iree-compile`".into();
    let (what, advice) = match head {
        [] => return Error::new("the file is empty; expected a module from `iree-compile`"),
        // Weights are tested first, because a safetensors file may start with any bytes.
        _ if parameters::Format::of(head).is_ok() => {
            ("a file of weights", "give it as the parameters of a module".into())
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a numpy array", "give it as an input".into()),
        [0x7F, b'E', b'L', b'F', ..] => (
            "a native library or program",
            "IREE's native modules, which are libraries, cannot be loaded".into(),
        ),
        [b'M', b'L', 0xEF, b'R', ..] => ("MLIR bytecode", compile),
        // An ONNX `ModelProto` starts with its IR version, and then one of its strings or its
        // graph.
        [0x08, 1..=0x7F, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A | 0x42, ..] => {
            ("an ONNX model", "compile it with `trunnion compile model.onnx`".into())
        }
        _ if head.starts_with(b"version https://git-lfs") => {
            ("a Git LFS pointer", "fetch its file with `git lfs pull`".into())
        }
        _ if head.trim_ascii_start().starts_with(b"<") => {
            ("a web page", "download it again".into())
        }
        _ if looks_like_mlir(head) => ("MLIR text", compile),
        _ if zip::is_archive(head) => ("a zip archive of something else", expected),
        _ if head.len() < 12 => return cut_short(file, 12),
        _ => ("some other kind of file", expected),
    };
    Error::new(format!("this is {what}, not a compiled module (.vmfb); {advice}"))
}

fn looks_like_mlir(head: &[u8]) -> bool {
    // Zero bytes are skipped so that text saved as UTF-16 is recognized too.
    let text: String = head.iter().filter(|&&byte| byte != 0).map(|&b| char::from(b)).collect();
    let is_text = !text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace());
    let keywords = ["module {", "module @", "module attributes", ".func ", "affine_map<", "= loc("];
    is_text && keywords.iter().any(|keyword| text.contains(keyword))
}
