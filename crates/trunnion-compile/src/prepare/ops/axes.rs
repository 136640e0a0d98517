//! Lists of axes, which a model may compute at run time. Only a list's length must be static.

use super::*;

pub struct Axes<'a> {
    b: &'a Builder,
    rank: usize,
    /// The axes, which are distinct and in `0..rank`.
    positions: Vec<Scalar<'a>>,
}

impl<'a> Axes<'a> {
    pub fn new(b: &'a Builder, axes: &[Scalar<'a>], rank: usize) -> Result<Self> {
        let mut positions = Vec::<Scalar<'a>>::new();
        ensure!(
            axes.len() <= rank,
            InvalidData,
            "{} axes are listed for {rank} dimensions",
            axes.len()
        );
        for &axis in axes {
            let position = axis.lt(0).select(axis + rank as i64, axis);
            b.require(
                position.is_within(b.index(rank as i64)),
                format_args!("an axis is out of range for {rank} dimensions"),
            )?;
            b.require(
                b.all(positions.iter().map(|other| other.ne(position))),
                "an axis is listed twice",
            )?;
            positions.push(position);
        }
        Ok(Self { b, rank, positions })
    }

    /// Uses `axes` if given, and otherwise the first `count` axes.
    pub fn or_first(
        b: &'a Builder,
        axes: Option<Vec<Scalar<'a>>>,
        count: usize,
        rank: usize,
    ) -> Result<Self> {
        Self::new(
            b,
            &axes.unwrap_or_else(|| (0..count as i64).map(|axis| b.index(axis)).collect()),
            rank,
        )
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Returns the axes if they are all constants.
    pub fn known(&self) -> Option<Vec<usize>> {
        self.positions.iter().map(|axis| Some(axis.known()? as usize)).collect()
    }

    pub fn contains(&self, axis: usize) -> Scalar<'a> {
        !self.b.all(self.positions.iter().map(|position| position.ne(axis as i64)))
    }

    /// Expands `values`, which has one entry per listed axis, to one entry per dimension. An
    /// unlisted dimension gets `default(axis)`.
    pub fn spread(
        &self,
        values: &[Scalar<'a>],
        default: impl Fn(usize) -> Scalar<'a>,
    ) -> Result<Vec<Scalar<'a>>> {
        ensure!(
            values.len() == self.len(),
            InvalidData,
            "{} values are given for {} axes",
            values.len(),
            self.len()
        );
        let value_for = |axis: usize| {
            let listed = self.positions.iter().zip(values);
            listed.fold(default(axis), |other, (position, &value)| {
                position.eq(axis as i64).select(value, other)
            })
        };
        Ok((0..self.rank).map(value_for).collect())
    }

    /// Returns the number of unlisted dimensions before `axis`.
    fn others_before(&self, axis: usize) -> Scalar<'a> {
        self.positions
            .iter()
            .fold(self.b.index(axis as i64), |count, position| count - position.lt(axis as i64))
    }

    /// For a list of one axis, returns the product of the dimensions before the axis, the axis's
    /// dimension, and the product of the dimensions after it.
    pub fn split_shape(&self, shape: &[Scalar<'a>]) -> [Scalar<'a>; 3] {
        [Scalar::gt, Scalar::eq, Scalar::lt].map(|compare: fn(Scalar<'a>, i64) -> Scalar<'a>| {
            let sizes = (0..)
                .zip(shape)
                .map(|(axis, &size)| compare(self.positions[0], axis).select(size, 1));
            self.b.product(&sizes.collect::<Vec<_>>())
        })
    }

    /// Returns `shape` without these axes.
    pub fn remove_from(&self, shape: &[Scalar<'a>]) -> Vec<Scalar<'a>> {
        let size_at = |target: usize| {
            (target..=target + self.len()).fold(shape[target], |other, axis| {
                (!self.contains(axis) & self.others_before(axis).eq(target as i64))
                    .select(shape[axis], other)
            })
        };
        (0..self.rank - self.len()).map(size_at).collect()
    }

    /// Returns `shape` with a dimension of 1 inserted at each of these axes.
    pub fn insert_into(&self, shape: &[Scalar<'a>]) -> Vec<Scalar<'a>> {
        let size_at = |axis| {
            self.contains(axis).select(self.b.index(1), self.others_before(axis).choose(shape))
        };
        (0..self.rank).map(size_at).collect()
    }
}

/// Checks and resolves the constant axes of an attribute.
pub fn resolve_axes(b: &Builder, axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    Ok(Axes::new(b, &b.indices(axes), rank)?.known().unwrap_or_default())
}
