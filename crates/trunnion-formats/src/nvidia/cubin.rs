//! Cubins: ELF files in which the section `.nv.info.NAME` describes the parameters of the kernel
//! `NAME`.

use std::collections::HashMap;
use std::fmt::Display;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::ptx::Architecture;
use crate::cursor::Cursor;
use crate::executable::identify;
use crate::kernel::{Declaration, Library, Parameter, ParameterKind};
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"\x7fELF";

/// Set in the `st_other` of a function that is a kernel.
const ENTRY: u8 = 0x10;

/// The format of an attribute whose 16-bit field is the length of a value that follows.
const FORMAT_SIZED: u8 = 4;

const REQUIRED_THREADS: u8 = 0x10;
const PARAMETER: u8 = 0x17;
/// Replaces `PARAMETER` when a kernel's parameters exceed 4 KiB.
const LARGE_PARAMETER: u8 = 0x45;

/// The PTX state spaces of a pointer that can point to a buffer.
const GLOBAL_OR_GENERIC: [u32; 2] = [4, 5];

fn damaged(what: impl Display) -> Error {
    Error::new(format!("the cubin is damaged: {what}"))
}

fn header(bytes: &[u8]) -> Result<&FileHeader64<LE>> {
    let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
    if header.e_machine(LE) != elf::EM_CUDA {
        return Err(Error::new("not a cubin: the ELF file is not for NVIDIA's GPUs"));
    }
    Ok(header)
}

pub(super) fn architecture(bytes: &[u8]) -> Result<Architecture> {
    let header = header(bytes)?;
    let [low, high, ..] = header.e_flags(LE).0.to_le_bytes();
    // The architecture and flag bytes were swapped in ABI version 8.
    let (number, flags) = if header.e_ident.abi_version < 8 { (low, high) } else { (high, low) };
    let architecture = Architecture::new((number / 10).into(), (number % 10).into());
    Ok(if flags & 8 != 0 { architecture.exactly() } else { architecture })
}

pub(super) fn read(bytes: &[u8]) -> Result<Library<'_>> {
    let header = header(bytes)?;
    if header.e_type(LE) != elf::ET_EXEC {
        return Err(Error::new("the cubin is not linked; compile it without -rdc, or use nvlink"));
    }
    let bytes = &bytes[..identify(bytes)?.len];
    let sections = header.sections(LE, bytes).map_err(damaged)?;
    let mut infos = HashMap::new();
    for section in sections.iter() {
        let name = sections.section_name(LE, section).map_err(damaged)?;
        if section.sh_link(LE) as usize >= sections.len() {
            return Err(damaged(format_args!("{} links to no section", name.escape_ascii())));
        }
        infos.extend(name.strip_prefix(b".nv.info.").map(|kernel| (kernel, section)));
    }

    let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(damaged)?;
    let mut kernels = Vec::new();
    let mut globals = Vec::new();
    for (index, symbol) in symbols.enumerate() {
        let name = symbols.symbol_name(LE, symbol).map_err(damaged)?;
        let Some(section) = symbols.symbol_section(LE, symbol, index).map_err(damaged)? else {
            continue;
        };
        let section =
            sections.section(section).and_then(|section| sections.section_name(LE, section));
        let section = section.map_err(damaged)?;
        let text = String::from_utf8_lossy(name).into_owned();
        if symbol.st_type() == elf::STT_FUNC && symbol.st_other().0 & ENTRY != 0 {
            let info =
                infos.remove(name).ok_or_else(|| Error::new("the .nv.info section is missing"));
            let kernel =
                info.and_then(|info| kernel(&text, info.data(LE, bytes).map_err(damaged)?));
            kernels.push(kernel.map_err(|e| damaged(e.within(format_args!("kernel {text:?}"))))?);
        } else if symbol.st_type() == elf::STT_OBJECT
            && (section.starts_with(b".nv.global") || section == b".nv.constant3")
            && !text.starts_with('$')
        {
            globals.push(text);
        }
    }
    Ok(Library { code: bytes.into(), kernels, globals })
}

fn kernel(name: &str, info: &[u8]) -> Result<Declaration> {
    let mut attributes = Cursor::new(info, 0);
    let mut numbered = Vec::new();
    let mut workgroup_size = None;
    while attributes.position() < info.len() as u64 {
        let (format, attribute, len): (u8, u8, u16) =
            (attributes.read()?, attributes.read()?, attributes.read()?);
        if format != FORMAT_SIZED {
            continue;
        }
        let mut value = Cursor::new(attributes.take(len.into())?, 0);
        match attribute {
            REQUIRED_THREADS => workgroup_size = Some(value.read()?),
            PARAMETER | LARGE_PARAMETER => numbered.push(parameter(attribute, value)?),
            _ => {}
        }
    }
    numbered.sort_by_key(|&(ordinal, _)| ordinal);
    if !numbered.iter().enumerate().all(|(index, &(ordinal, _))| index == usize::from(ordinal)) {
        return Err(Error::new("the parameters are not numbered consecutively from 0"));
    }
    let parameters = numbered.into_iter().map(|(_, parameter)| parameter).collect();
    Ok(Declaration {
        name: name.into(),
        parameters,
        workgroup_size,
        max_threads: None,
        shared_memory: None,
    })
}

fn parameter(attribute: u8, mut value: Cursor<'_>) -> Result<(u16, Parameter)> {
    let (_, ordinal, offset, bits): (u32, u16, u16, u32) =
        (value.read()?, value.read()?, value.read()?, value.read()?);
    let (len, pointee) = match attribute {
        PARAMETER => (bits >> 18, bits),
        _ => (bits & 0xFFFF, bits >> 16),
    };
    let is_buffer = len == 8 && GLOBAL_OR_GENERIC.contains(&(pointee >> 8 & 0xF));
    let kind = match 1_usize.checked_shl(pointee & 0xFF).filter(|_| is_buffer) {
        Some(alignment) => ParameterKind::Buffer { alignment, is_written: false },
        None => ParameterKind::Unknown,
    };
    Ok((ordinal, Parameter { kind, offset: offset.into(), len: len as usize }))
}
