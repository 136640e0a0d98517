//! Makes strided elements dense.

use trunnion::{Error, ErrorKind, Result};
use trunnion_hal::cancel;

const RUNS_BETWEEN_CHECKS: usize = 1 << 12;

/// Where the elements of an array that is not dense lie, within the bytes that they span.
pub struct Strides {
    /// The count and the step in bytes of each axis, outermost first, but for those within a run.
    axes: Vec<(usize, isize)>,
    /// How many bytes lie together in the right order.
    run: usize,
    /// The offset of the first element, which is not 0 if a step is negative.
    pub first: usize,
    /// From the lowest byte to the highest.
    pub span: usize,
}

pub enum Layout {
    /// Row-major, with no gaps.
    Dense,
    Strided(Strides),
}

impl Layout {
    /// `strides` count elements of `width` bytes. Gives `None` if no memory could be laid out so.
    pub fn of(shape: &[usize], strides: &[i64], width: usize) -> Option<Self> {
        if shape.contains(&0) {
            return Some(Self::Dense);
        }
        let (mut axes, mut run, mut first, mut span) = (Vec::new(), width, 0usize, width);
        for (&count, &stride) in shape.iter().zip(strides).rev().filter(|(count, _)| **count > 1) {
            // CuPy divides a negative step by the width as if it were unsigned, which this undoes.
            let step = (stride as isize).wrapping_mul(width as isize);
            let reach = step.unsigned_abs().checked_mul(count - 1)?;
            span = span.checked_add(reach).filter(|&span| span <= isize::MAX as usize)?;
            first += if step < 0 { reach } else { 0 };
            match axes.is_empty() && step == run as isize {
                true => run *= count,
                false => axes.insert(0, (count, step)),
            }
        }
        Some(match axes.is_empty() {
            true => Self::Dense,
            false => Self::Strided(Strides { axes, run, first, span }),
        })
    }
}

impl Strides {
    /// The `len` bytes of the elements, out of those that they span.
    pub fn gather(&self, spanned: &[u8], len: usize) -> Result<Vec<u8>> {
        let mut dense = Vec::new();
        dense.try_reserve_exact(len).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format_args!("the host cannot allocate {len} bytes"))
        })?;
        // A length that is known here spares a call of `memcpy` for each element.
        match self.run {
            1 => visit(&self.axes, self.first, &mut 0, &mut |at| dense.push(spanned[at])),
            2 => {
                visit(&self.axes, self.first, &mut 0, &mut |at| dense.extend(&spanned[at..at + 2]))
            }
            4 => {
                visit(&self.axes, self.first, &mut 0, &mut |at| dense.extend(&spanned[at..at + 4]))
            }
            8 => {
                visit(&self.axes, self.first, &mut 0, &mut |at| dense.extend(&spanned[at..at + 8]))
            }
            run => visit(&self.axes, self.first, &mut 0, &mut |at| {
                dense.extend(&spanned[at..at + run])
            }),
        }?;
        Ok(dense)
    }
}

/// Gives `take` the offset of each run, in order. `unchecked` counts the runs since the last look
/// for an interrupt.
fn visit(
    axes: &[(usize, isize)],
    start: usize,
    unchecked: &mut usize,
    take: &mut impl FnMut(usize),
) -> Result<()> {
    let Some((&(count, step), inner)) = axes.split_first() else { return Ok(()) };
    let offset = |index: usize| start.wrapping_add_signed(index as isize * step);
    if !inner.is_empty() {
        return (0..count).try_for_each(|index| visit(inner, offset(index), unchecked, take));
    }
    for first in (0..count).step_by(RUNS_BETWEEN_CHECKS) {
        let indices = first..count.min(first + RUNS_BETWEEN_CHECKS);
        *unchecked += indices.len();
        indices.map(offset).for_each(&mut *take);
        if *unchecked >= RUNS_BETWEEN_CHECKS {
            *unchecked = 0;
            cancel::check()?;
        }
    }
    Ok(())
}
