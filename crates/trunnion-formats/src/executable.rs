//! Identifies the format and length of device code.

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};

use crate::amd::{Bundle, Isa};
use crate::flatbuffer::Table;
use crate::nvidia::{Fatbin, ptx};
use crate::{Error, Result, native};

/// NVIDIA's portable assembly, as text.
pub const PTX: &str = "cuda-ptx";
/// Machine code for one NVIDIA architecture.
pub const CUBIN: &str = "cuda-cubin";
/// PTX and cubins for several NVIDIA architectures.
pub const FATBIN: &str = "cuda-fatbin";
/// Code objects for several AMD architectures. A bare code object's format is its [`Isa`].
pub const OFFLOAD_BUNDLE: &str = "clang-offload-bundle";
/// A SPIR-V module, of shaders or of kernels.
pub const SPIRV: &str = "spirv";

/// The size of the header that the compiler puts before a GPU executable's FlatBuffer.
const CONTAINER_HEADER_LEN: usize = 64;

/// The format and length of an executable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// IREE's name for the format, such as `cuda-nvptx-fb`. For AMD code it is the ISA's name.
    pub format: String,
    /// The executable's length, which may be less than that of the bytes that it was read from.
    pub len: usize,
}

/// Returns the format and length of the executable at the start of `bytes`.
pub fn identify(bytes: &[u8]) -> Result<Identity> {
    let format = match bytes.get(..4) {
        Some(b"\x7fELF") => return identify_elf(bytes),
        Some(b"CDA1") => native::CUDA_FORMAT,
        Some(b"HIP1") => native::HIP_FORMAT,
        Some(b"AMD1") => container_root(bytes)?.string(0)?,
        Some(b"VKE1") => crate::vulkan::format(container_root(bytes)?)?,
        _ => return identify_bare(bytes),
    };
    Ok(Identity { format: format.into(), len: CONTAINER_HEADER_LEN + container(bytes)?.len() })
}

/// Identifies the non-ELF images of vendors' compilers. The length is that of `bytes`, because each
/// format's own parser finds its end.
fn identify_bare(bytes: &[u8]) -> Result<Identity> {
    let format = match bytes.get(..4) {
        Some([0x03, 0x02, 0x23, 0x07]) => SPIRV,
        _ if bytes.starts_with(&Fatbin::MAGIC) => FATBIN,
        _ if Bundle::has_magic(bytes) => OFFLOAD_BUNDLE,
        _ if ptx::Header::read(bytes).is_ok() => PTX,
        _ => {
            return Err(Error::new(
                "not an executable: expected PTX, a cubin, a fatbin, a code object, an offload \
                 bundle, SPIR-V, or an executable from iree-compile",
            ));
        }
    };
    Ok(Identity { format: format.into(), len: bytes.len() })
}

/// Returns the root FlatBuffer table of an IREE GPU executable.
pub(crate) fn container_root(bytes: &[u8]) -> Result<Table<'_>> {
    Table::root(container(bytes)?)
}

fn container(bytes: &[u8]) -> Result<&[u8]> {
    let (header, rest) = bytes
        .split_first_chunk::<CONTAINER_HEADER_LEN>()
        .ok_or_else(|| cut_short(CONTAINER_HEADER_LEN as u64, bytes))?;
    let version: u32 = bytemuck::pod_read_unaligned(&header[4..8]);
    if version != 0 {
        return Err(Error::new(format!(
            "the executable's container has version {version}, and only version 0 is known"
        )));
    }
    let len: u64 = bytemuck::pod_read_unaligned(&header[8..16]);
    rest.read_bytes_at(0, len)
        .map_err(|()| cut_short(len.saturating_add(CONTAINER_HEADER_LEN as u64), bytes))
}

fn identify_elf(bytes: &[u8]) -> Result<Identity> {
    let damaged =
        |error| Error::new(format!("not a complete 64-bit little-endian ELF file: {error}"));
    let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
    header.endian().map_err(damaged)?;
    let segments = header.program_headers(LE, bytes).map_err(damaged)?;
    let sections = header.section_headers(LE, bytes).map_err(damaged)?;

    let tables = [
        (0, size_of_val(header) as u64),
        (header.e_phoff(LE), size_of_val(segments) as u64),
        (header.e_shoff(LE), size_of_val(sections) as u64),
    ];
    let end = tables
        .into_iter()
        .chain(segments.iter().map(|segment| segment.file_range(LE)))
        .chain(sections.iter().filter_map(|section| section.file_range(LE)))
        .fold(0, |end: u64, (start, len)| end.max(start.saturating_add(len)));
    if end > bytes.len() as u64 {
        return Err(cut_short(end, bytes));
    }

    let mut linkage = "embedded";
    for segment in segments {
        let entries = segment.dynamic(LE, bytes).map_err(damaged)?.unwrap_or_default();
        if entries.iter().any(|entry| entry.d_tag(LE) == elf::DT_NEEDED) {
            linkage = "system";
        }
    }
    let format = match header.e_machine(LE) {
        _ if crate::intel::is_native_binary(header) => crate::intel::NATIVE_BINARY.into(),
        elf::EM_X86_64 => format!("{linkage}-elf-x86_64"),
        elf::EM_AARCH64 => format!("{linkage}-elf-arm_64"),
        elf::EM_RISCV => format!("{linkage}-elf-riscv_64"),
        elf::EM_AMDGPU => Isa::of_header(header)?.to_string(),
        elf::EM_CUDA => CUBIN.into(),
        other => return Err(Error::new(format!("the ELF file is for unknown machine {other}"))),
    };
    Ok(Identity { format, len: end as usize })
}

fn cut_short(needed: u64, bytes: &[u8]) -> Error {
    Error::new(format!("the executable is cut short: it has {} of {needed} bytes", bytes.len()))
}
