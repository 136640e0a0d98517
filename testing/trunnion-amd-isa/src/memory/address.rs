//! Computes each lane's address for global, flat, scratch and buffer instructions.

use crate::scalar::ScalarSource;
use crate::syntax::{Location, Operand, Statement};
use crate::vector::OperandType;
use crate::wave::Wave;
use crate::{Arch, FaultResult, PRIVATE_APERTURE, unsupported};

/// An instruction's address operands. A lane's address is the sum of the parts that are present.
pub struct Address {
    /// A vector register of offsets or, if `is_wide`, the first of a pair that holds full
    /// addresses.
    per_lane: Option<usize>,
    is_wide: bool,
    uniform: ScalarSource,
    offset: i64,
    space: Space,
}

enum Space {
    /// Only a flat address may be in the LDS or private aperture.
    Global {
        is_flat: bool,
    },
    Scratch,
    /// Holds the first scalar register of the buffer descriptor.
    Buffer(u8, Arch),
}

/// The resolved address of each lane.
pub struct Addresses {
    pub lanes: [u64; 64],
    /// For a buffer instruction, the end of the buffer. Past the end, loads return 0 and stores are
    /// dropped.
    pub end: Option<u64>,
    pub has_apertures: bool,
}

impl Address {
    /// Decodes the address from `operands`, which exclude the instruction's data operands.
    pub fn new(s: &mut Statement<'_>, family: &str, operands: &[Operand]) -> FaultResult<Self> {
        let off = Operand::at(Location::Off, 0);
        let (per_lane, uniform, space) = match (family, operands) {
            ("flat", &[lanes]) => (lanes, off, Space::Global { is_flat: true }),
            ("global", &[lanes, base]) => (lanes, base, Space::Global { is_flat: false }),
            ("scratch", &[lanes, base]) => (lanes, base, Space::Scratch),
            ("buffer", &[lanes, descriptor, offset]) if s.flag("offen") || lanes == off => {
                (lanes, offset, Space::Buffer(descriptor.scalar()?, s.context.arch))
            }
            _ => return unsupported("this addressing mode"),
        };
        Ok(Self {
            per_lane: per_lane.vector().ok(),
            is_wide: per_lane.count == 2,
            uniform: ScalarSource::new(uniform, OperandType::B32)?,
            offset: s.number("offset")?.unwrap_or(0),
            space,
        })
    }

    #[inline(always)]
    pub fn resolve(&self, wave: &Wave) -> FaultResult<Addresses> {
        let low = self.per_lane.map_or([0; 64], |register| wave.gather(register));
        let uniform = self.uniform.get(wave);
        let in_32_bits = |base: u64, more: u64| {
            let more = more.wrapping_add_signed(self.offset) as u32;
            low.map(|low| base + u64::from(low.wrapping_add(more)))
        };
        Ok(match self.space {
            Space::Global { is_flat } => {
                let base = uniform.wrapping_add_signed(self.offset);
                let mut lanes = low.map(|low| base.wrapping_add(low.into()));
                if let Some(register) = self.per_lane.filter(|_| self.is_wide) {
                    for (address, high) in lanes.iter_mut().zip(wave.gather(register + 1)) {
                        *address = address.wrapping_add(u64::from(high) << 32);
                    }
                }
                Addresses { lanes, end: None, has_apertures: is_flat }
            }
            Space::Scratch => Addresses {
                lanes: in_32_bits(PRIVATE_APERTURE, uniform),
                end: None,
                has_apertures: true,
            },
            Space::Buffer(descriptor, arch) => {
                let (base, size) = raw_buffer(wave, descriptor, arch)?;
                // Hardware leaves the scalar offset out of the range check, so the offset moves the
                // end of the buffer too.
                let base = base + uniform;
                Addresses {
                    lanes: in_32_bits(base, 0),
                    end: Some(base + size),
                    has_apertures: false,
                }
            }
        })
    }
}

/// Returns the base address and the size in bytes from a raw buffer's descriptor.
fn raw_buffer(wave: &Wave, descriptor: u8, arch: Arch) -> FaultResult<(u64, u64)> {
    let first = wave.pair(descriptor);
    let size = wave.scalar(descriptor + 2);
    let flags = wave.scalar(descriptor + 3);
    let is_swizzled = first >> 63 != 0 || flags & 1 << 23 != 0;
    let is_raw = arch == Arch::Gfx942 || first >> 48 == 0 && flags >> 28 & 3 == 3;
    if is_swizzled || !is_raw {
        return unsupported(format!("the buffer descriptor {first:#x}, {size:#x}, {flags:#x}"));
    }
    Ok((first & !(!0 << 48), size.into()))
}

impl Addresses {
    /// Returns the mask of the `active` lanes whose access of `bytes` bytes is in range.
    #[inline(always)]
    pub fn in_range(&self, active: u64, bytes: usize) -> u64 {
        self.end.map_or(active, |end| active & self.below((end + 1).saturating_sub(bytes as u64)))
    }

    /// Returns the mask of the lanes whose addresses are less than `limit`.
    #[inline(always)]
    pub fn below(&self, limit: u64) -> u64 {
        // Fast path: nearly always every lane is below the limit, and this test vectorises.
        let signs = |all, &address: &u64| all & address.wrapping_sub(limit) & !address;
        if self.lanes.iter().fold(u64::MAX, signs) >> 63 == 1 {
            return u64::MAX;
        }
        self.lanes.iter().rfold(0, |mask, &address| mask << 1 | u64::from(address < limit))
    }
}
