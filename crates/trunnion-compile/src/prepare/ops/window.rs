//! The sliding window that convolution and pooling share. A *tap* is one position within the
//! window's kernel.

use super::*;

/// How a window moves along one spatial axis.
#[derive(Clone, Copy)]
pub struct WindowAxis<'a> {
    pub kernel: Scalar<'a>,
    pub stride: i64,
    pub dilation: i64,
    /// The padding before the input.
    pub before: Scalar<'a>,
    /// The padding after the input.
    pub after: Scalar<'a>,
}

impl<'a> WindowAxis<'a> {
    /// Returns the number of input positions that the dilated kernel spans.
    pub fn span(&self) -> Scalar<'a> {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Returns the position of a window's tap in the unpadded input.
    pub fn source(&self, window: Scalar<'a>, tap: Scalar<'a>) -> Scalar<'a> {
        window * self.stride + tap * self.dilation - self.before
    }

    /// Splits `total` padding between the two ends. An odd element goes at the end for
    /// `SAME_UPPER`, and at the start for every other mode.
    pub fn pad_by(&mut self, total: Scalar<'a>, auto_pad: &str) {
        self.before = if auto_pad == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        self.after = total - self.before;
    }
}

pub struct Window<'a> {
    pub axes: Vec<WindowAxis<'a>>,
    pub auto_pad: &'static str,
}

/// Returns an attribute that must have `count` values of at least `least`. Each value defaults to
/// `least`.
pub fn per_axis<'a>(n: &Node<'_, 'a>, name: &'a str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = n
        .ints(name)?
        .filter(|values| !values.is_empty())
        .map_or(vec![least; count], <[i64]>::to_vec);
    let is_valid = values.len() == count
        && values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
    ensure!(
        is_valid,
        InvalidData,
        "{name} must be {count} values of at least {least}, not {values:?}"
    );
    Ok(values)
}

impl<'a> Window<'a> {
    /// Reads the attributes for a kernel of this shape.
    pub fn new(n: &Node<'_, 'a>, kernel: &[Scalar<'a>]) -> Result<Self> {
        let b = n.b;
        let rank = kernel.len();
        ensure!(rank > 0, InvalidData, "the kernel has no spatial dimensions");
        if let Some(stated) = n.ints("kernel_shape")? {
            b.require_shape(kernel, &b.indices(stated), "the kernel")?;
        }
        b.require(b.all(kernel.iter().map(|size| size.gt(0))), "the kernel is empty")?;
        b.require_valid_shape(kernel)?;
        let strides = per_axis(n, "strides", rank, 1)?;
        let dilations = per_axis(n, "dilations", rank, 1)?;
        let auto_pad =
            n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])?;
        let pads = per_axis(n, "pads", 2 * rank, 0)?;
        let pad = |at: usize| b.index(if auto_pad == "VALID" { 0 } else { pads[at] });
        let axis = |d: usize| WindowAxis {
            kernel: kernel[d].resolved(),
            stride: strides[d],
            dilation: dilations[d],
            before: pad(d),
            after: pad(rank + d),
        };
        Ok(Self { axes: (0..rank).map(axis).collect(), auto_pad })
    }

    pub fn kernel(&self) -> Vec<Scalar<'a>> {
        self.axes.iter().map(|axis| axis.kernel).collect()
    }

    /// Applies automatic padding, and returns the number of windows along each axis of an image.
    /// With `rounds_up`, the last window may extend past the padding.
    pub fn slide_over(&mut self, image: &[Scalar<'a>], rounds_up: bool) -> Result<Vec<Scalar<'a>>> {
        let rank = self.axes.len();
        ensure!(
            image.len() == rank,
            InvalidData,
            "the input has {} spatial dimensions, but the kernel has {rank}",
            image.len()
        );
        let mut counts = Vec::new();
        for (axis, &size) in self.axes.iter_mut().zip(image) {
            if self.auto_pad.starts_with("SAME") {
                let count = size.div_ceil(axis.stride);
                axis.pad_by(((count - 1) * axis.stride + axis.span() - size).max(0), self.auto_pad);
                counts.push(count);
                continue;
            }
            let slack = axis.before + size + axis.after - axis.span()
                + if rounds_up { axis.stride - 1 } else { 0 };
            size.b.require(slack.ge(0), "the kernel is larger than the padded input")?;
            let count = slack / axis.stride + 1;
            // A window must start before the padding at the end.
            counts.push(if rounds_up {
                count - ((count - 1) * axis.stride).ge(size + axis.before)
            } else {
                count
            });
        }
        Ok(counts)
    }

    /// Returns the index of a window's tap in the unpadded input.
    pub fn source(&self, window: &[Scalar<'a>], tap: &[Scalar<'a>]) -> Vec<Scalar<'a>> {
        self.axes
            .iter()
            .zip(window)
            .zip(tap)
            .map(|((axis, &window), &tap)| axis.source(window, tap))
            .collect()
    }

    /// Pads the spatial dimensions of `x`, so that `counts` windows fit exactly.
    pub fn padded(
        &self,
        x: &Tensor<'a>,
        counts: &[Scalar<'a>],
        value: Scalar<'a>,
    ) -> Result<Tensor<'a>> {
        let mut before = vec![x.b.index(0); 2];
        let mut after = vec![x.b.index(0); 2];
        for ((axis, &size), &count) in self.axes.iter().zip(&x.shape[2..]).zip(counts) {
            let missing = (count - 1) * axis.stride + axis.span() - size - axis.before;
            before.push(axis.before);
            // Extra elements at the end are harmless, and removing them would cost a copy.
            after.push(if missing.known().is_some() {
                missing.max(axis.after)
            } else {
                axis.after
            });
        }
        slicing::crop_and_pad(x, &before, &after, &x.b.fill(&[], value))
    }
}
