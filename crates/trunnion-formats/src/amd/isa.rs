//! The AMD GPU architecture that code targets, and whether a GPU can run that code.

use std::fmt;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;

use crate::{Error, Result};

/// Each architecture's number in `e_flags`, its name, and the generic target whose code it also
/// runs.
const ARCHITECTURES: &[(u8, &str, &str)] = &[
    (0x2c, "gfx900", "gfx9-generic"),
    (0x2d, "gfx902", "gfx9-generic"),
    (0x2e, "gfx904", "gfx9-generic"),
    (0x2f, "gfx906", "gfx9-generic"),
    (0x30, "gfx908", ""),
    (0x31, "gfx909", "gfx9-generic"),
    (0x3f, "gfx90a", ""),
    (0x32, "gfx90c", "gfx9-generic"),
    (0x40, "gfx940", ""),
    (0x4b, "gfx941", ""),
    (0x4c, "gfx942", "gfx9-4-generic"),
    (0x4f, "gfx950", "gfx9-4-generic"),
    (0x33, "gfx1010", "gfx10-1-generic"),
    (0x34, "gfx1011", "gfx10-1-generic"),
    (0x35, "gfx1012", "gfx10-1-generic"),
    (0x42, "gfx1013", "gfx10-1-generic"),
    (0x36, "gfx1030", "gfx10-3-generic"),
    (0x37, "gfx1031", "gfx10-3-generic"),
    (0x38, "gfx1032", "gfx10-3-generic"),
    (0x39, "gfx1033", "gfx10-3-generic"),
    (0x3e, "gfx1034", "gfx10-3-generic"),
    (0x3d, "gfx1035", "gfx10-3-generic"),
    (0x45, "gfx1036", "gfx10-3-generic"),
    (0x41, "gfx1100", "gfx11-generic"),
    (0x46, "gfx1101", "gfx11-generic"),
    (0x47, "gfx1102", "gfx11-generic"),
    (0x44, "gfx1103", "gfx11-generic"),
    (0x43, "gfx1150", "gfx11-generic"),
    (0x4a, "gfx1151", "gfx11-generic"),
    (0x55, "gfx1152", "gfx11-generic"),
    (0x58, "gfx1153", "gfx11-generic"),
    (0x48, "gfx1200", "gfx12-generic"),
    (0x4e, "gfx1201", "gfx12-generic"),
    (0x49, "gfx1250", ""),
    (0x51, "gfx9-generic", ""),
    (0x5f, "gfx9-4-generic", ""),
    (0x52, "gfx10-1-generic", ""),
    (0x53, "gfx10-3-generic", ""),
    (0x54, "gfx11-generic", ""),
    (0x59, "gfx12-generic", ""),
];

const OS_ABI_HSA: u8 = 64;

/// An architecture or a generic target, with the `sramecc` and `xnack` modes that a GPU is in or
/// that code requires. Code that does not specify a mode runs in either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Isa {
    chip: String,
    sramecc: Option<bool>,
    xnack: Option<bool>,
}

impl Isa {
    /// Parses a name such as `gfx1100`, `gfx11-generic` or `gfx942:sramecc+:xnack-`, with or
    /// without HSA's prefix `amdgcn-amd-amdhsa--`.
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("amdgcn-amd-amdhsa--").unwrap_or(name).split(':');
        let chip = parts.next()?;
        let number = chip.strip_prefix("gfx")?;
        if number.is_empty() || !number.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') {
            return None;
        }
        let mut isa = Self { chip: chip.into(), sramecc: None, xnack: None };
        for part in parts {
            let mode = match part.strip_suffix(['+', '-'])? {
                "sramecc" => &mut isa.sramecc,
                "xnack" => &mut isa.xnack,
                _ => return None,
            };
            if mode.replace(part.ends_with('+')).is_some() {
                return None;
            }
        }
        Some(isa)
    }

    /// Reads the target from the ELF flags, because the name in a code object's metadata varies
    /// between compilers.
    pub(crate) fn of_header(header: &FileHeader64<LE>) -> Result<Self> {
        let ident = header.e_ident();
        let flags = header.e_flags(LE).0;
        if ident.os_abi.0 != OS_ABI_HSA {
            return Err(Error::new(
                "the code object is not for HSA; build it for amdgcn-amd-amdhsa",
            ));
        }
        let version = u32::from(ident.abi_version) + 2;
        if !(4..=6).contains(&version) {
            return Err(Error::new(format!(
                "the code object has version {version}, and only 4 to 6 are known"
            )));
        }
        let chip = match ARCHITECTURES.iter().find(|&&(number, ..)| number == flags as u8) {
            Some(&(_, name, _)) => name.into(),
            None => format!("gfx-unknown-{:#04x}", flags as u8),
        };
        // Each mode has two bits, whose values mean unsupported, any, off and on.
        let mode = |shift: u32| (flags >> shift & 2 != 0).then_some(flags >> shift & 1 != 0);
        Ok(Self { chip, xnack: mode(8), sramecc: mode(10) })
    }

    /// Returns the architecture's name, without the modes.
    pub fn chip(&self) -> &str {
        &self.chip
    }

    /// Returns whether a GPU with this ISA can run `code`. The installed ROCm may still be too old
    /// to load code for a generic target.
    pub fn runs(&self, code: &Self) -> bool {
        let is_of_family = ARCHITECTURES
            .iter()
            .any(|&(_, chip, generic)| chip == self.chip && generic == code.chip);
        (self.chip == code.chip || is_of_family) && self.has_modes_of(code)
    }

    /// Returns whether a GPU with this ISA is in the modes that `code` requires.
    pub fn has_modes_of(&self, code: &Self) -> bool {
        let suits = |has, needs: Option<bool>| needs.is_none() || needs == has;
        suits(self.sramecc, code.sramecc) && suits(self.xnack, code.xnack)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.chip)?;
        for (name, mode) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(is_on) = mode {
                write!(f, ":{name}{}", if is_on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}
