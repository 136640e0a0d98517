//! The address that each lane of a global, flat, scratch or buffer instruction goes to.

use crate::scalar::Value;
use crate::syntax::{Operand, Place, Statement};
use crate::vector::Kind;
use crate::wave::Wave;
use crate::{Chip, Outcome, PRIVATE_APERTURE, unsupported};

/// The sum of the parts that are there.
pub struct Address {
    /// A register of offsets, or with `is_wide` a pair of whole addresses.
    per_lane: Option<usize>,
    is_wide: bool,
    uniform: Value,
    offset: i64,
    space: Space,
}

enum Space {
    /// Only a flat address may be in the LDS or private aperture.
    Global {
        is_flat: bool,
    },
    Scratch,
    /// With the first register of its descriptor.
    Buffer(u8, Chip),
}

/// Where the lanes go.
pub struct Addresses {
    pub lanes: [u64; 64],
    /// For a buffer, the address where it ends. Past it, loads give 0 and stores do nothing.
    pub end: Option<u64>,
    pub has_apertures: bool,
}

impl Address {
    /// `operands` are those that are not data.
    pub fn new(s: &mut Statement<'_>, family: &str, operands: &[Operand]) -> Outcome<Self> {
        let off = Operand::at(Place::Off, 0);
        let (per_lane, uniform, space) = match (family, operands) {
            ("flat", &[lanes]) => (lanes, off, Space::Global { is_flat: true }),
            ("global", &[lanes, base]) => (lanes, base, Space::Global { is_flat: false }),
            ("scratch", &[lanes, base]) => (lanes, base, Space::Scratch),
            ("buffer", &[lanes, descriptor, offset]) if s.flag("offen") || lanes == off => {
                (lanes, offset, Space::Buffer(descriptor.scalar()?, s.site.chip))
            }
            _ => return unsupported("this way of addressing"),
        };
        Ok(Self {
            per_lane: per_lane.vector().ok(),
            is_wide: per_lane.count == 2,
            uniform: Value::new(uniform, Kind::B32)?,
            offset: s.number("offset")?.unwrap_or(0),
            space,
        })
    }

    #[inline(always)]
    pub fn resolve(&self, wave: &Wave) -> Outcome<Addresses> {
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
            Space::Buffer(descriptor, chip) => {
                let (base, size) = raw_buffer(wave, descriptor, chip)?;
                // The range check does not see the scalar offset.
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

/// The base and the size in bytes.
fn raw_buffer(wave: &Wave, descriptor: u8, chip: Chip) -> Outcome<(u64, u64)> {
    let (first, size, flags) =
        (wave.pair(descriptor), wave.scalar(descriptor + 2), wave.scalar(descriptor + 3));
    let is_swizzled = first >> 63 != 0 || flags & 1 << 23 != 0;
    let is_raw = chip == Chip::Gfx942 || first >> 48 == 0 && flags >> 28 & 3 == 3;
    if is_swizzled || !is_raw {
        return unsupported(format!("the buffer descriptor {first:#x}, {size:#x}, {flags:#x}"));
    }
    Ok((first & !(!0 << 48), size.into()))
}

impl Addresses {
    /// Those of the `active` lanes that can access `bytes` bytes.
    #[inline(always)]
    pub fn in_range(&self, active: u64, bytes: usize) -> u64 {
        self.end.map_or(active, |end| active & self.below((end + 1).saturating_sub(bytes as u64)))
    }

    /// The lanes whose addresses are less than `limit`.
    #[inline(always)]
    pub fn below(&self, limit: u64) -> u64 {
        // Nearly always all are, and this way of finding that out vectorises.
        let signs = |all, &address: &u64| all & address.wrapping_sub(limit) & !address;
        if self.lanes.iter().fold(u64::MAX, signs) >> 63 == 1 {
            return u64::MAX;
        }
        self.lanes.iter().rfold(0, |mask, &address| mask << 1 | u64::from(address < limit))
    }
}
