//! The simulator's native binary format. Like Intel's, it is an ELF file with the SPIR-V in a
//! section.

use std::hash::{DefaultHasher, Hash, Hasher};

use trunnion_formats::spirv;

use crate::gpu::{self, GpuModel};

/// `EM_INTELGT`.
const MACHINE: u16 = 205;
const HEADER_LEN: usize = 64;
const SECTION_HEADER_LEN: usize = 64;
const STRINGS: u32 = 3;
const CODE: u32 = 1;
const SPIRV: u32 = 0xFF00_0009;
const NAMES: &[u8; 24] = b"\0.shstrtab\0.text\0.spv\0\0\0";

/// The file offset of the `.text` section, which holds the large-buffers flag and a checksum.
const TEXT: usize = HEADER_LEN + 4 * SECTION_HEADER_LEN + NAMES.len();
const TEXT_LEN: usize = 16;

/// The contents of a native binary.
#[derive(Clone, Hash)]
pub struct Source {
    pub device_id: u32,
    pub supports_large_buffers: bool,
    /// The SPIR-V, with its specialization constants already applied.
    pub words: Vec<u32>,
}

impl Source {
    pub fn to_native(&self) -> Vec<u8> {
        let mut out = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        out.extend([1, MACHINE, 1, 0].map(u16::to_le_bytes).as_flattened());
        out.extend([0, 0, HEADER_LEN].map(usize::to_le_bytes).as_flattened());
        let sizes = [0, 0, HEADER_LEN, 0, 0, SECTION_HEADER_LEN, 4, 1];
        out.extend(sizes.map(|size| (size as u16).to_le_bytes()).as_flattened());
        let sections = [
            (0, 0, 0, 0),
            (1, STRINGS, TEXT - NAMES.len(), NAMES.len()),
            (11, CODE, TEXT, TEXT_LEN),
            (17, SPIRV, TEXT + TEXT_LEN, 4 * self.words.len()),
        ];
        for (name, kind, start, len) in sections {
            out.extend([name, kind].map(u32::to_le_bytes).as_flattened());
            out.extend([0, 0, start, len, 0, 0, 0].map(usize::to_le_bytes).as_flattened());
        }
        let mut checksum = DefaultHasher::new();
        (self, gpu::is_current()).hash(&mut checksum);
        let text = [self.supports_large_buffers.into(), checksum.finish()];
        out.extend(NAMES.iter().chain(text.map(u64::to_le_bytes).as_flattened()));
        out.extend(self.words.iter().flat_map(|word| word.to_le_bytes()));
        out
    }

    /// Parses a binary. Returns `None` unless the binary is intact, and was created for this GPU by
    /// the same simulated driver version.
    pub fn from_native(bytes: &[u8], gpu: &GpuModel) -> Option<Self> {
        let words = spirv::words(bytes.get(TEXT + TEXT_LEN..)?).ok()?;
        let source = Self { device_id: gpu.id, supports_large_buffers: bytes[TEXT] != 0, words };
        (source.to_native() == bytes).then_some(source)
    }
}
