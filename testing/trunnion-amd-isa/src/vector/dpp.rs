//! Data-parallel primitives (DPP): modifiers that read the first source from another lane.

use crate::FaultResult;
use crate::syntax::Statement;
use crate::wave::Wave;

pub struct Dpp {
    /// The source lane of each lane, or `None` if the source is out of range.
    from: [Option<u8>; 64],
    /// The lanes that `row_mask` and `bank_mask` allow to write.
    allowed: u64,
    /// Whether a lane with no valid source reads 0. Otherwise that lane is disabled.
    reads_zero: bool,
    reads_inactive: bool,
}

/// Returns a lane's source lane, given the modifier's values.
type Pattern = fn(i64, &[i64]) -> Option<i64>;

const PATTERNS: [(&str, Pattern); 15] = [
    ("quad_perm", |lane, by| Some(lane & !3 | by.get(lane as usize % 4)?)),
    ("dpp8", |lane, by| Some(lane & !7 | by.get(lane as usize % 8)?)),
    ("row_shl", |lane, by| (lane % 16 + by[0] < 16).then_some(lane + by[0])),
    ("row_shr", |lane, by| (lane % 16 >= by[0]).then_some(lane - by[0])),
    ("row_ror", |lane, by| Some(lane & !15 | (lane - by[0]) & 15)),
    ("row_share", |lane, by| Some(lane & !15 | by[0])),
    ("row_newbcast", |lane, by| Some(lane & !15 | by[0])),
    ("row_xmask", |lane, by| Some(lane ^ by[0])),
    ("row_mirror", |lane, _| Some(lane ^ 15)),
    ("row_half_mirror", |lane, _| Some(lane ^ 7)),
    ("row_bcast", |lane, by| (lane > by[0]).then_some((lane & !by[0]) - 1)),
    ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
    ("wave_shr", |lane, _| (lane > 0).then_some(lane - 1)),
    ("wave_rol", |lane, _| Some((lane + 1) & 63)),
    ("wave_ror", |lane, _| Some((lane - 1) & 63)),
];

impl Dpp {
    pub fn take(s: &mut Statement<'_>) -> FaultResult<Option<Box<Self>>> {
        for (name, pattern) in PATTERNS {
            let values =
                if name.ends_with("mirror") { s.flag(name).then(Vec::new) } else { s.list(name)? };
            let Some(values) = values else { continue };
            let rows = s.number("row_mask")?.unwrap_or(0xf);
            let banks = s.number("bank_mask")?.unwrap_or(0xf);
            let is_allowed = |lane: &i64| rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1 == 1;
            return Ok(Some(Box::new(Self {
                from: std::array::from_fn(|lane| {
                    pattern(lane as i64, &values).map(|from| from as u8)
                }),
                allowed: (0..64).filter(is_allowed).fold(0, |mask, lane| mask | 1 << lane),
                reads_zero: s.flag("bound_ctrl") || name == "dpp8",
                reads_inactive: s.flag("fi"),
            })));
        }
        Ok(None)
    }

    /// Permutes a register in place, and returns the lanes that may write.
    pub fn permute(&self, wave: &mut Wave, register: usize) -> u64 {
        let values = wave.gather(register);
        let readable = if self.reads_inactive { u64::MAX } else { wave.exec() };
        let mut enabled = self.allowed;
        for lane in 0..wave.lanes() {
            let from = self.from[lane].filter(|from| readable >> from & 1 == 1);
            *wave.lane_mut(register, lane) = from.map_or(0, |from| values[usize::from(from)]);
            enabled &= !(u64::from(from.is_none() && !self.reads_zero) << lane);
        }
        enabled
    }
}
