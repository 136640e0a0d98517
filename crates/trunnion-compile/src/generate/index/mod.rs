//! Integer polynomials for sizes, coordinates and addresses.
//!
//! Views, reshapes and tiling all compose as arithmetic on these. In the normal form, a chain of
//! reshapes cancels into a plain strided address, and it can be read off whether the lanes of a
//! vector access consecutive elements.

mod divide;

use std::collections::{BTreeMap, BTreeSet};
use std::ops;
use std::rc::Rc;

use crate::mlir::AtomId;

/// What a cost model assumes for a dynamic dimension.
const TYPICAL_DIMENSION: i64 = 64;

/// A sum of terms. Each term is a sorted product of atoms with a nonzero coefficient.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(Rc<BTreeMap<Vec<Atom>, i64>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// A value that the host computes for each call, with its least and greatest value.
    Host(AtomId, (i64, i64)),
    /// One coordinate of a tensor, which is below the size. [`Index::substitute`] replaces it.
    Coordinate { axis: usize, size: Index },
    /// A value of a kernel, from `start` to below `end`. With several `lanes`, it is a vector.
    Variable { id: usize, start: i64, end: Index, lanes: i64 },
    /// The position in a vector of this many lanes.
    Lane(i64),
    /// The quotient of two values that are not negative, rounded down.
    Quotient(Index, Index),
    /// The first value, which is known to be from 0 to below the second wherever it is used.
    Bounded(Index, Index),
}

impl Atom {
    /// Whether the atom has one value for a whole dispatch.
    fn is_uniform(&self) -> bool {
        match self {
            Self::Host(..) => true,
            Self::Quotient(a, b) => a.is_uniform() && b.is_uniform(),
            _ => false,
        }
    }

    pub fn lanes(&self) -> i64 {
        match self {
            Self::Host(..) | Self::Coordinate { .. } => 1,
            Self::Variable { lanes, .. } | Self::Lane(lanes) => *lanes,
            Self::Quotient(value, _) | Self::Bounded(value, _) => value.lanes(),
        }
    }

    fn range(&self) -> (i128, i128) {
        match self {
            Self::Host(_, (least, greatest)) => ((*least).into(), (*greatest).into()),
            Self::Coordinate { size: end, .. } | Self::Bounded(_, end) => (0, end.range().1 - 1),
            Self::Variable { start, end, .. } => ((*start).into(), end.range().1 - 1),
            Self::Lane(count) => (0, (count - 1).into()),
            Self::Quotient(a, b) => (0, a.range().1.max(0) / b.range().0.max(1)),
        }
    }

    /// A uniform value that the atom does not exceed.
    fn greatest(&self) -> Option<Index> {
        match self {
            _ if self.is_uniform() => Some(self.clone().into()),
            Self::Host(..) => None,
            Self::Coordinate { size: end, .. }
            | Self::Bounded(_, end)
            | Self::Variable { end, .. } => Some(end - 1),
            Self::Lane(count) => Some((count - 1).into()),
            Self::Quotient(dividend, divisor) => {
                let greatest = dividend.greatest()?;
                match (greatest.known(), divisor.known()) {
                    (Some(a), Some(b)) => a.checked_div(b).map(Index::from),
                    _ => Some((&greatest + 1).divided_exactly(divisor).map_or(greatest, |q| q - 1)),
                }
            }
        }
    }
}

impl Index {
    fn sum(terms: impl IntoIterator<Item = (Vec<Atom>, i64)>) -> Self {
        let mut polynomial = BTreeMap::<_, i64>::new();
        for (mut atoms, coefficient) in terms {
            atoms.sort_unstable();
            let sum = polynomial.entry(atoms).or_default();
            *sum = sum.wrapping_add(coefficient);
        }
        polynomial.retain(|_, coefficient| *coefficient != 0);
        Self(Rc::new(polynomial))
    }

    /// The position in a vector.
    pub fn lane(lanes: i64) -> Self {
        if lanes == 1 { 0.into() } else { Atom::Lane(lanes).into() }
    }

    /// The index of a general element of a tensor with this shape.
    pub fn coordinates(shape: &[Self]) -> Vec<Self> {
        let coordinate = |(axis, size): (usize, &Self)| {
            if size.is(1) { 0.into() } else { Atom::Coordinate { axis, size: size.clone() }.into() }
        };
        shape.iter().enumerate().map(coordinate).collect()
    }

    pub fn product<'i>(factors: impl IntoIterator<Item = &'i Self>) -> Self {
        factors.into_iter().fold(1.into(), |product, factor| product * factor)
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Atom], i64)> {
        self.0.iter().map(|(atoms, &coefficient)| (&atoms[..], coefficient))
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.0.keys().flatten()
    }

    /// The sum of the terms that `keeps` selects.
    pub fn filter(&self, keeps: impl Fn(&[Atom]) -> bool) -> Self {
        let terms = self.terms().filter(|(atoms, _)| keeps(atoms));
        Self::sum(terms.map(|(atoms, coefficient)| (atoms.to_vec(), coefficient)))
    }

    pub fn known(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.constant_term())
    }

    pub fn constant_term(&self) -> i64 {
        self.0.get(&[][..]).copied().unwrap_or(0)
    }

    pub fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms().next()? {
            ([atom], 1) if self.0.len() == 1 => Some(atom),
            _ => None,
        }
    }

    /// Whether the value depends on a dynamic dimension.
    pub fn mentions_host(&self) -> bool {
        self.atoms().any(|atom| match atom {
            Atom::Host(..) => true,
            Atom::Quotient(a, b) | Atom::Bounded(a, b) => a.mentions_host() || b.mentions_host(),
            _ => false,
        })
    }

    pub fn is_uniform(&self) -> bool {
        self.atoms().all(Atom::is_uniform)
    }

    /// The length of the vector that this index is, or 1 for a scalar.
    pub fn lanes(&self) -> i64 {
        self.atoms().map(Atom::lanes).max().unwrap_or(1)
    }

    /// The value in lane 0, if the other lanes hold the values that follow it.
    pub fn first_of_consecutive(&self) -> Option<Self> {
        let first = self - Self::lane(self.lanes());
        (self.lanes() > 1 && first.lanes() == 1).then_some(first)
    }

    pub fn is_multiple_of(&self, factor: i64) -> bool {
        self.terms().all(|(_, coefficient)| coefficient % factor == 0)
    }

    /// The least and the greatest possible value.
    pub fn range(&self) -> (i128, i128) {
        self.terms().fold((0, 0), |sum: (i128, i128), (atoms, coefficient)| {
            let start = (coefficient.into(), coefficient.into());
            let term = atoms.iter().map(Atom::range).fold(start, |a: (i128, i128), b| {
                let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)];
                let products = corners.map(|(x, y)| x.saturating_mul(y));
                products.into_iter().fold((i128::MAX, i128::MIN), |r, x| (r.0.min(x), r.1.max(x)))
            });
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        })
    }

    /// A uniform value that this index does not exceed.
    fn greatest(&self) -> Option<Self> {
        self.terms().try_fold(Self::from(0), |sum, (atoms, coefficient)| {
            let is_uniform = atoms.iter().all(Atom::is_uniform);
            if !is_uniform && atoms.iter().any(|atom| atom.range().0 < 0) {
                return None;
            }
            if !is_uniform && coefficient < 0 {
                return Some(sum);
            }
            let factors = atoms.iter().map(Atom::greatest).collect::<Option<Vec<_>>>()?;
            Some(sum + Self::product(&factors) * coefficient)
        })
    }

    /// A uniform value that a count does not exceed.
    pub fn upper_bound(&self) -> Self {
        self.greatest().unwrap_or_else(|| i64::MAX.into())
    }

    /// Whether the value is provably from 0 to below `end`.
    pub fn is_within(&self, end: &Self) -> bool {
        self.range().0 >= 0 && self.greatest().is_some_and(|it| (end - 1 - it).range().0 >= 0)
    }

    /// The same value, with the knowledge that it is from 0 to below `end` wherever it is used.
    pub fn bounded(&self, end: &Self) -> Self {
        if end.is(1) {
            0.into()
        } else if self.known().is_some() || self.is_within(end) {
            self.clone()
        } else {
            Atom::Bounded(self.clone(), end.clone()).into()
        }
    }

    fn map_atoms(&self, replace: &dyn Fn(&Atom) -> Self) -> Self {
        let terms = self.terms().map(|(atoms, coefficient)| {
            atoms.iter().fold(Self::from(coefficient), |product, atom| product * replace(atom))
        });
        terms.fold(0.into(), |sum, term| sum + term)
    }

    /// Removes the outermost [`Atom::Bounded`] wrappers, if there are any.
    fn unwrapped(&self) -> Option<Self> {
        self.atoms().any(|atom| matches!(atom, Atom::Bounded(..))).then(|| {
            self.map_atoms(&|atom| match atom {
                Atom::Bounded(value, _) => value.clone(),
                _ => atom.clone().into(),
            })
        })
    }

    /// The normal form, which has no [`Atom::Bounded`].
    pub fn expanded(&self) -> Self {
        std::iter::successors(Some(self.clone()), Self::unwrapped).last().unwrap_or_default()
    }

    /// Replaces each [`Atom::Coordinate`] by its entry in `index`.
    pub fn substitute(&self, index: &[Self]) -> Self {
        self.map_atoms(&|atom| match atom {
            Atom::Coordinate { axis, size } => index[*axis].bounded(size),
            Atom::Quotient(dividend, divisor) => dividend.substitute(index).div_rem(divisor).0,
            Atom::Bounded(value, end) => value.substitute(index).bounded(end),
            _ => atom.clone().into(),
        })
    }

    /// The axes of the coordinates that the value depends on, or `None` if it also depends on a
    /// kernel's variable.
    pub fn axes(&self) -> Option<BTreeSet<usize>> {
        self.expanded().atoms().try_fold(BTreeSet::new(), |mut axes, atom| {
            match atom {
                Atom::Host(..) => {}
                Atom::Coordinate { axis, .. } => _ = axes.insert(*axis),
                Atom::Quotient(value, _) | Atom::Bounded(value, _) => axes.extend(value.axes()?),
                Atom::Variable { .. } | Atom::Lane(_) => return None,
            }
            Some(axes)
        })
    }

    /// Computes the value from those of the atoms that are not quotients.
    pub fn evaluate(&self, leaf: &dyn Fn(&Atom) -> i64) -> i64 {
        let value = |atom: &Atom| match atom {
            Atom::Quotient(a, b) => a.evaluate(leaf) / b.evaluate(leaf).max(1),
            Atom::Bounded(value, _) => value.evaluate(leaf),
            _ => leaf(atom),
        };
        let terms = self.terms().map(|(atoms, coefficient)| {
            atoms.iter().map(value).fold(coefficient, i64::saturating_mul)
        });
        terms.fold(0, i64::saturating_add)
    }

    /// A likely value of a size, for cost models. It is at least 1.
    pub fn estimate(&self) -> i64 {
        let typical = |atom: &Atom| {
            let (least, greatest) = atom.range();
            let guess =
                if matches!(atom, Atom::Host(..)) { TYPICAL_DIMENSION.into() } else { greatest };
            guess.min(greatest).max(least).min(i32::MAX.into()) as i64
        };
        self.evaluate(&typical).max(1)
    }
}

/// Substitutes `index` into each entry of `pattern`.
pub fn substitute_all(pattern: &[Index], index: &[Index]) -> Vec<Index> {
    pattern.iter().map(|entry| entry.substitute(index)).collect()
}

/// The normal form of each entry.
pub fn expand_all(index: &[Index]) -> Vec<Index> {
    index.iter().map(Index::expanded).collect()
}

/// The axes that any entry depends on. See [`Index::axes`].
pub fn axes_of(index: &[Index]) -> Option<BTreeSet<usize>> {
    index.iter().try_fold(BTreeSet::new(), |axes, entry| Some(&axes | &entry.axes()?))
}

/// The row-major position of an element.
pub fn ravel(index: &[Index], shape: &[Index]) -> Index {
    index.iter().zip(shape).fold(0.into(), |position, (i, size)| position * size + i.bounded(size))
}

/// The index of the element at a row-major position.
pub fn unravel(position: &Index, shape: &[Index]) -> Vec<Index> {
    let mut rest = position.bounded(&Index::product(shape));
    let mut index = shape.to_vec();
    for (axis, size) in shape.iter().enumerate().rev() {
        if shape[..axis].iter().all(|outer| outer.is(1)) {
            index[axis] = std::mem::take(&mut rest);
        } else {
            (rest, index[axis]) = rest.div_rem(size);
        }
    }
    index
}

/// The entries at some positions.
pub fn select<T: Clone>(entries: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| entries[position].clone()).collect()
}

impl From<i64> for Index {
    fn from(value: i64) -> Self {
        Self::sum([(Vec::new(), value)])
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self::sum([(vec![atom], 1)])
    }
}

impl From<&Self> for Index {
    fn from(index: &Self) -> Self {
        index.clone()
    }
}

/// Implements an operator for an index and for a reference to one.
macro_rules! operator {
    ($trait:ident::$method:ident, |$a:ident, $b:ident| $body:expr) => {
        impl<T: Into<Index>> ops::$trait<T> for &Index {
            type Output = Index;

            fn $method(self, other: T) -> Index {
                let $a = self;
                let $b: Index = other.into();
                $body
            }
        }

        impl<T: Into<Index>> ops::$trait<T> for Index {
            type Output = Index;

            fn $method(self, other: T) -> Index {
                ops::$trait::$method(&self, other)
            }
        }
    };
}

operator!(Add::add, |a, b| Index::sum(a.terms().chain(b.terms()).map(|(x, p)| (x.to_vec(), p))));
operator!(Sub::sub, |a, b| a + b * -1);
operator!(Mul::mul, |a, b| {
    let pairs = a.terms().flat_map(|left| b.terms().map(move |right| (left, right)));
    Index::sum(pairs.map(|((x, p), (y, q))| ([x, y].concat(), p.wrapping_mul(q))))
});
