//! Native binaries for Intel GPUs, as `ocloc` produces them.

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

use crate::{Error, Result};

/// The format name of a native binary. Only Intel's driver can determine which GPU one targets.
pub const NATIVE_BINARY: &str = "intel-gpu-elf";

const EM_INTELGT: u16 = 205;
/// The ELF file types that identify binaries from older compilers, which do not set `EM_INTELGT`.
const ET_OPENCL_EXECUTABLE: u16 = 0xFF04;
const ET_ZEBIN_EXE: u16 = 0xFF12;
const SHT_SPIRV: u32 = 0xFF00_0009;

pub(crate) fn is_native_binary(header: &FileHeader64<LE>) -> bool {
    header.e_machine(LE).0 == EM_INTELGT
        || matches!(header.e_type(LE).0, ET_OPENCL_EXECUTABLE | ET_ZEBIN_EXE)
}

/// Returns the SPIR-V that a native binary was compiled from, if the binary includes it.
pub fn embedded_spirv(binary: &[u8]) -> Result<Option<&[u8]>> {
    let read = || {
        let sections = FileHeader64::<LE>::parse(binary)?.section_headers(LE, binary)?;
        let spirv = sections.iter().find(|section| section.sh_type(LE).0 == SHT_SPIRV);
        spirv.map(|section| section.data(LE, binary)).transpose()
    };
    read().map_err(|error| Error::new(format!("the native binary is damaged: {error}")))
}
