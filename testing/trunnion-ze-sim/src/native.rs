//! Native binaries. As Intel's are, each is an ELF file that has its SPIR-V in a section.

use std::hash::{DefaultHasher, Hash, Hasher};

use trunnion_formats::spirv;

use crate::chip::{self, Chip};

const MACHINE: u16 = 205;
const HEADER_LEN: usize = 64;
const SECTION_HEADER_LEN: usize = 64;
const STRINGS: u32 = 3;
const CODE: u32 = 1;
const SPIRV: u32 = 0xFF00_0009;
const NAMES: &[u8; 24] = b"\0.shstrtab\0.text\0.spv\0\0\0";

/// Where the section `.text` is, which holds a checksum and a flag.
const TEXT: usize = HEADER_LEN + 4 * SECTION_HEADER_LEN + NAMES.len();
const TEXT_LEN: usize = 16;

/// All that a native binary holds.
#[derive(Clone, Hash)]
pub struct Source {
    pub chip: u32,
    pub takes_large_buffers: bool,
    /// With its specialization constants set.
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
        (self, chip::is_current()).hash(&mut checksum);
        let text = [self.takes_large_buffers.into(), checksum.finish()];
        out.extend(NAMES.iter().chain(text.map(u64::to_le_bytes).as_flattened()));
        out.extend(self.words.iter().flat_map(|word| word.to_le_bytes()));
        out
    }

    /// Takes only a whole binary that this version of the driver made for this chip.
    pub fn from_native(bytes: &[u8], chip: &Chip) -> Option<Self> {
        let words = spirv::words(bytes.get(TEXT + TEXT_LEN..)?).ok()?;
        let source = Self { chip: chip.id, takes_large_buffers: bytes[TEXT] != 0, words };
        (source.to_native() == bytes).then_some(source)
    }
}
