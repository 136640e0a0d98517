//! Gathers the elements of a strided array into dense, row-major order.

use trunnion::{Error, ErrorKind, Result};
use trunnion_hal::cancel;

const RUNS_BETWEEN_CHECKS: usize = 1 << 12;

/// The layout of an array that is not dense. A *run* is a sequence of elements that are adjacent
/// in memory and already in row-major order.
pub struct Strides {
    /// The length and the step in bytes of each axis, outermost first. Axes that lie within a run
    /// are omitted.
    axes: Vec<(usize, isize)>,
    /// The length of each run in bytes.
    run: usize,
    /// The offset of the first element within the span. It is nonzero if a step is negative.
    pub first: usize,
    /// The number of bytes from the array's lowest address to its highest.
    pub span: usize,
}

pub enum Layout {
    /// Row-major, with no gaps.
    Dense,
    Strided(Strides),
}

impl Layout {
    /// `strides` are in elements of `width` bytes. Returns `None` if the array would span more than
    /// `isize::MAX` bytes.
    pub fn from_strides(shape: &[usize], strides: &[i64], width: usize) -> Option<Self> {
        if shape.contains(&0) {
            return Some(Self::Dense);
        }
        let mut axes = Vec::new();
        let mut run = width;
        let mut first = 0usize;
        let mut span = width;
        for (&count, &stride) in shape.iter().zip(strides).rev().filter(|(count, _)| **count > 1) {
            // CuPy divides a negative step by the width as if the step were unsigned. The wrapping
            // multiplication recovers the step.
            let step = (stride as isize).wrapping_mul(width as isize);
            let reach = step.unsigned_abs().checked_mul(count - 1)?;
            span = span.checked_add(reach).filter(|&span| span <= isize::MAX as usize)?;
            first += if step < 0 { reach } else { 0 };
            if axes.is_empty() && step == run as isize {
                run *= count;
            } else {
                axes.insert(0, (count, step));
            }
        }
        Some(if axes.is_empty() {
            Self::Dense
        } else {
            Self::Strided(Strides { axes, run, first, span })
        })
    }
}

impl Strides {
    /// Copies the elements, `len` bytes in all, out of `spanned`, which is the array's whole span.
    pub fn gather(&self, spanned: &[u8], len: usize) -> Result<Vec<u8>> {
        let mut dense = Vec::new();
        dense.try_reserve_exact(len).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format_args!("the host cannot allocate {len} bytes"))
        })?;
        // A run length that is a compile-time constant avoids a call to `memcpy` for each element.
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

/// Calls `take` with the offset of each run, in row-major order. `unchecked` counts the runs since
/// the last cancellation check.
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
