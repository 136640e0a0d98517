//! Division of indices, simplified by the bounds of their terms.

use std::collections::{BTreeMap, BTreeSet};

use super::{Atom, Index};

/// Long division stops after this many steps, which only loses a simplification.
const MAX_STEPS: usize = 64;

impl Index {
    /// The term of the highest degree.
    fn leading(&self) -> Option<(&[Atom], i64)> {
        self.terms().max_by_key(|&(atoms, _)| (atoms.len(), atoms))
    }

    /// The quotient, if it is a polynomial.
    pub fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        let (lead_atoms, lead_coefficient) = divisor.leading()?;
        let mut quotient = Self::from(0);
        let mut rest = self.clone();
        for _ in 0..MAX_STEPS {
            let Some((atoms, coefficient)) = rest.leading() else { return Some(quotient) };
            let mut atoms = atoms.to_vec();
            for atom in lead_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            if coefficient.checked_rem(lead_coefficient)? != 0 {
                return None;
            }
            let term = Self::sum([(atoms, coefficient / lead_coefficient)]);
            rest = rest - &term * divisor;
            quotient = quotient + term;
        }
        None
    }

    /// Each product of atoms that vary in a dispatch, with its uniform coefficient.
    fn coefficients(&self) -> BTreeMap<Vec<Atom>, Self> {
        let mut coefficients = BTreeMap::<_, Self>::new();
        for (atoms, coefficient) in self.terms() {
            let (uniform, varying) = atoms.iter().cloned().partition(Atom::is_uniform);
            let sum = coefficients.entry(varying).or_default();
            *sum = &*sum + Self::sum([(uniform, coefficient)]);
        }
        coefficients
    }

    /// Returns `a` and `b` with `self = a * unit + b`, where `a` has all the terms that it can.
    fn split(&self, unit: &Self) -> (Self, Self) {
        let mut multiple = Self::from(0);
        for (atoms, coefficient) in self.coefficients() {
            let quotient = match (coefficient.known(), unit.known()) {
                (Some(constant), Some(unit)) if atoms.is_empty() => {
                    constant.checked_div_euclid(unit).map(Self::from)
                }
                _ => coefficient.divided_exactly(unit),
            };
            if let Some(quotient) = quotient {
                multiple = multiple + quotient * Self::sum([(atoms, 1)]);
            }
        }
        let rest = self - &multiple * unit;
        (multiple, rest)
    }

    /// The quotient and the remainder. Wherever they are used, this value must not be negative,
    /// and the divisor must be uniform and positive.
    pub fn div_rem(&self, divisor: &Self) -> (Self, Self) {
        if divisor.is(1) || divisor.is(0) {
            return (self.clone(), 0.into());
        }
        for form in std::iter::successors(Some(self.clone()), Self::unwrapped) {
            let (quotient, rest) = form.split(divisor);
            if rest.is_within(divisor) {
                return (quotient, rest);
            }
            // For `b < unit`, `(a * unit + b) / (n * unit)` is `a / n`.
            let units: BTreeSet<_> = form.coefficients().into_values().collect();
            let mut units: Vec<_> =
                units.into_iter().filter(|unit| !unit.is(1) && unit.range().0 >= 0).collect();
            units.sort_by_key(|unit| -unit.estimate());
            for unit in units {
                let Some(count) = divisor.divided_exactly(&unit) else { continue };
                let (multiple, rest) = form.split(&unit);
                if rest.is_within(&unit) {
                    let (quotient, remainder) = multiple.div_rem(&count);
                    return (quotient, remainder * unit + rest);
                }
            }
        }
        let value = self.expanded();
        let (whole, rest) = Some(value.split(divisor))
            .filter(|(_, rest)| rest.range().0 >= 0)
            .unwrap_or((0.into(), value));
        let quotient = Self::from(match rest.as_atom() {
            Some(Atom::Quotient(dividend, first)) => {
                Atom::Quotient(dividend.clone(), first * divisor)
            }
            _ => Atom::Quotient(rest.clone(), divisor.clone()),
        });
        let remainder = rest - &quotient * divisor;
        (whole + quotient, remainder.bounded(divisor))
    }

    /// The quotient of a uniform value that is not negative, rounded up.
    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).div_rem(&divisor.into()).0
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Atom, Index, ravel, unravel};

    fn sizes(values: &[i64]) -> Vec<Index> {
        values.iter().map(|&value| value.into()).collect()
    }

    #[test]
    fn a_chain_of_reshapes_has_the_address_of_the_first_shape() {
        let start = sizes(&[6, 35, 4]);
        let coordinates = Index::coordinates(&start);
        let mut position = ravel(&coordinates, &start);
        for shape in [&[8, 105][..], &[2, 3, 7, 20], &[840], &[5, 1, 168]].map(sizes) {
            position = ravel(&unravel(&position, &shape), &shape);
        }
        assert_eq!(position.expanded(), ravel(&coordinates, &start));
    }

    #[test]
    fn simplified_division_agrees_with_integer_division() {
        let shape = sizes(&[5, 6, 4]);
        let [a, b, c] = &Index::coordinates(&shape)[..] else { unreachable!() };
        for (scales, offset) in [([24, 4, 1], 0), ([8, 2, 1], 3), ([7, 12, -1], 3), ([0, 16, 4], 9)]
        {
            let dividend = a * scales[0] + b * scales[1] + c * scales[2] + offset;
            for (first, second) in (1..26).flat_map(|first| (1..9).map(move |it| (first, it))) {
                let (quotient, remainder) = dividend.div_rem(&first.into());
                let again = [quotient, remainder].map(|part| part.div_rem(&second.into()));
                for position in 0..120 {
                    let leaf = |atom: &Atom| match atom {
                        Atom::Coordinate { axis, .. } => {
                            [position / 24, position / 4 % 6, position % 4][*axis]
                        }
                        _ => unreachable!(),
                    };
                    let value = dividend.evaluate(&leaf);
                    for (part, (q, r)) in [value / first, value % first].into_iter().zip(&again) {
                        assert_eq!(q.evaluate(&leaf), part / second);
                        assert_eq!(r.evaluate(&leaf), part % second);
                    }
                }
            }
        }
    }

    #[test]
    fn an_aligned_vector_stays_consecutive_through_a_reshape() {
        let vector = &Index::coordinates(&sizes(&[24]))[0] * 16 + Index::lane(16);
        let [head, feature] = &unravel(&vector, &sizes(&[12, 32]))[..] else { unreachable!() };
        assert_eq!(head.lanes(), 1);
        assert!(feature.expanded().first_of_consecutive().unwrap().is_multiple_of(16));
        assert_eq!(unravel(&vector, &sizes(&[16, 24]))[0].lanes(), 16);
    }
}
