//! Integer expressions in a function's dynamic dimensions.
//!
//! Expressions are polynomials in normal form, so that equal dimensions are usually known to be
//! equal when the model is compiled. That removes most broadcasts and checks, and lets a reshape
//! keep the dimensions that it does not change. A condition is an expression that is 0 or 1.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use super::builder::Ssa;

/// The upper bound on any dimension. No machine can address more elements.
pub const MAX_DIMENSION: i64 = 1 << 48;

/// A product with more terms than this, or of a higher degree, is left unexpanded, which bounds the
/// size of expressions.
const MAX_TERMS: usize = 64;

/// The id of an interned [`Polynomial`]. Equal polynomials have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expression(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AtomId(usize);

/// Maps each term, a sorted product of atoms, to its nonzero coefficient.
pub type Polynomial = BTreeMap<Vec<AtomId>, i64>;

/// The least and the greatest possible value.
pub type Range = (i64, i64);

/// A part of an expression that is not a sum or an expanded product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A value of type `index` on the host.
    Variable(Ssa, Range),
    Product(Expression, Expression),
    /// Rounds toward zero. A divisor of zero counts as one.
    Quotient(Expression, Expression),
    Min(Expression, Expression),
    Max(Expression, Expression),
    Less(Expression, Expression),
    Equal(Expression, Expression),
    Select(Expression, Expression, Expression),
    /// The broadcast size of dimensions that are each known to equal either that size or 1.
    Broadcast(BTreeSet<Expression>),
}

struct Interner<T> {
    items: Vec<T>,
    ids: HashMap<T, usize>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ids: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    fn intern(&mut self, item: T) -> usize {
        *self.ids.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

/// The table of all expressions and atoms in a function.
#[derive(Default)]
pub struct Symbols {
    polynomials: Interner<Polynomial>,
    atoms: Interner<Atom>,
    atom_ranges: Vec<Range>,
    /// Maps an atom to the expression that an earlier check has proved it to equal.
    pub equalities: HashMap<AtomId, Expression>,
}

impl Symbols {
    pub fn polynomial(&self, expression: Expression) -> &Polynomial {
        &self.polynomials.items[expression.0]
    }

    pub fn atom(&self, atom: AtomId) -> &Atom {
        &self.atoms.items[atom.0]
    }

    pub fn atom_range(&self, atom: AtomId) -> Range {
        self.atom_ranges[atom.0]
    }

    fn sum_of(&mut self, terms: impl IntoIterator<Item = (Vec<AtomId>, i64)>) -> Expression {
        let mut polynomial = Polynomial::new();
        for (mut atoms, coefficient) in terms {
            atoms.sort_unstable();
            let sum = polynomial.entry(atoms).or_default();
            *sum = sum.wrapping_add(coefficient);
        }
        polynomial.retain(|_, coefficient| *coefficient != 0);
        Expression(self.polynomials.intern(polynomial))
    }

    pub fn constant(&mut self, value: i64) -> Expression {
        self.sum_of([(Vec::new(), value)])
    }

    pub fn of_atom(&mut self, atom: Atom) -> Expression {
        let range = self.range_of_atom(&atom);
        let id = AtomId(self.atoms.intern(atom));
        if id.0 == self.atom_ranges.len() {
            self.atom_ranges.push(range);
        }
        match self.equalities.get(&id) {
            Some(&equal) => self.resolve(equal),
            None => self.sum_of([(vec![id], 1)]),
        }
    }

    pub fn as_constant(&self, expression: Expression) -> Option<i64> {
        let polynomial = self.polynomial(expression);
        polynomial.keys().all(Vec::is_empty).then(|| polynomial.values().sum())
    }

    fn as_atom(&self, expression: Expression) -> Option<AtomId> {
        let polynomial = self.polynomial(expression);
        let (atoms, &coefficient) = polynomial.first_key_value()?;
        (polynomial.len() == 1 && atoms.len() == 1 && coefficient == 1).then(|| atoms[0])
    }

    /// Returns the atoms that an expression depends on, oldest first. The search skips the atoms
    /// for which `is_done` holds, and does not descend into them.
    pub fn atoms_below(
        &self,
        expression: Expression,
        is_done: impl Fn(AtomId) -> bool,
    ) -> BTreeSet<AtomId> {
        let mut found = BTreeSet::new();
        let mut pending = vec![expression];
        while let Some(expression) = pending.pop() {
            let atoms = self.polynomial(expression).keys().flatten();
            for &id in atoms.filter(|&&id| !is_done(id) && found.insert(id)) {
                match *self.atom(id) {
                    Atom::Variable(..) => {}
                    Atom::Product(a, b)
                    | Atom::Quotient(a, b)
                    | Atom::Min(a, b)
                    | Atom::Max(a, b)
                    | Atom::Less(a, b)
                    | Atom::Equal(a, b) => pending.extend([a, b]),
                    Atom::Select(condition, a, b) => pending.extend([condition, a, b]),
                    Atom::Broadcast(ref members) => pending.extend(members),
                }
            }
        }
        found
    }

    /// Replaces each atom that is known to equal something simpler.
    pub fn resolve(&mut self, expression: Expression) -> Expression {
        let mut atoms = self.polynomial(expression).keys().flatten();
        if !atoms.any(|atom| self.equalities.contains_key(atom)) {
            return expression;
        }
        let mut sum = self.constant(0);
        for (atoms, coefficient) in self.polynomial(expression).clone() {
            let mut product = self.constant(coefficient);
            for atom in atoms {
                let factor = self.of_atom(self.atom(atom).clone());
                product = self.multiply(product, factor);
            }
            sum = self.add(sum, product);
        }
        sum
    }

    /// Records that two resolved expressions are equal. Only an atom that is newer than every atom
    /// on the other side is replaced, so no replacement refers to itself.
    pub fn learn_equal(&mut self, a: Expression, b: Expression) {
        for (replaced, kept) in [(a, b), (b, a)] {
            let newest_kept = self.polynomial(kept).keys().flatten().max().copied();
            if let Some(atom) = self.as_atom(replaced).filter(|&atom| Some(atom) > newest_kept) {
                self.equalities.insert(atom, kept);
            }
        }
    }

    pub fn add(&mut self, a: Expression, b: Expression) -> Expression {
        let terms = self.polynomial(a).clone().into_iter().chain(self.polynomial(b).clone());
        self.sum_of(terms)
    }

    pub fn subtract(&mut self, a: Expression, b: Expression) -> Expression {
        let minus_one = self.constant(-1);
        let negated = self.multiply(b, minus_one);
        self.add(a, negated)
    }

    pub fn multiply(&mut self, a: Expression, b: Expression) -> Expression {
        let left = self.polynomial(a);
        let right = self.polynomial(b);
        let degree = |p: &Polynomial| p.keys().map(Vec::len).max().unwrap_or(0);
        let is_scaling = degree(left) == 0 || degree(right) == 0;
        if !is_scaling && (left.len() * right.len()).max(degree(left) + degree(right)) > MAX_TERMS {
            return self.of_atom(Atom::Product(a, b));
        }
        let pairs = left.iter().flat_map(|l| right.iter().map(move |r| (l, r)));
        let terms = pairs.map(|((x, p), (y, q))| ([&x[..], y].concat(), p.wrapping_mul(*q)));
        self.sum_of(terms.collect::<Vec<_>>())
    }

    pub fn divide(&mut self, a: Expression, b: Expression) -> Expression {
        match self.exact_quotient(a, b) {
            Some(terms) => self.sum_of(terms),
            None => self.of_atom(Atom::Quotient(a, b)),
        }
    }

    fn exact_quotient(&self, a: Expression, b: Expression) -> Option<Vec<(Vec<AtomId>, i64)>> {
        let divisor = self.polynomial(b);
        let (atoms, &coefficient) = divisor.first_key_value().filter(|_| divisor.len() == 1)?;
        let divide = |(term, factor): (&Vec<AtomId>, &i64)| {
            let mut rest = term.clone();
            for atom in atoms {
                rest.remove(rest.iter().position(|other| other == atom)?);
            }
            (factor.checked_rem(coefficient)? == 0).then(|| (rest, factor / coefficient))
        };
        self.polynomial(a).iter().map(divide).collect()
    }

    pub fn min(&mut self, a: Expression, b: Expression) -> Expression {
        self.ordered(a, b).map_or_else(|| self.of_atom(Atom::Min(a.min(b), a.max(b))), |o| o.0)
    }

    pub fn max(&mut self, a: Expression, b: Expression) -> Expression {
        self.ordered(a, b).map_or_else(|| self.of_atom(Atom::Max(a.min(b), a.max(b))), |o| o.1)
    }

    pub fn less(&mut self, a: Expression, b: Expression) -> Expression {
        if self.is_at_most(b, a) {
            self.constant(0)
        } else if self.difference(b, a).0 > 0 {
            self.constant(1)
        } else {
            self.of_atom(Atom::Less(a, b))
        }
    }

    pub fn equal(&mut self, a: Expression, b: Expression) -> Expression {
        match self.difference(a, b) {
            (0, 0) => self.constant(1),
            (least, greatest) if least > 0 || greatest < 0 => self.constant(0),
            _ => self.of_atom(Atom::Equal(a.min(b), a.max(b))),
        }
    }

    pub fn broadcast(&mut self, a: Expression, b: Expression) -> Expression {
        let mut members = BTreeSet::new();
        for side in [a, b] {
            match self.as_atom(side).map(|atom| self.atom(atom)) {
                Some(Atom::Broadcast(inner)) => members.extend(inner),
                _ => members.extend([side]),
            }
        }
        self.of_atom(Atom::Broadcast(members))
    }

    /// Returns the two expressions as `(lesser, greater)`, if their order is known.
    fn ordered(&mut self, a: Expression, b: Expression) -> Option<(Expression, Expression)> {
        [(a, b), (b, a)].into_iter().find(|&(low, high)| self.is_at_most(low, high))
    }

    fn is_at_most(&mut self, a: Expression, b: Expression) -> bool {
        let atom = |side| self.as_atom(side).map(|atom| self.atom(atom));
        matches!(atom(a), Some(&Atom::Min(x, y)) if x == b || y == b)
            || matches!(atom(b), Some(&Atom::Max(x, y)) if x == a || y == a)
            || self.difference(b, a).0 >= 0
    }

    /// The range of `a - b`, computed so that extreme constants do not wrap.
    fn difference(&self, a: Expression, b: Expression) -> (i128, i128) {
        let mut terms = BTreeMap::<&[AtomId], i128>::new();
        for (side, sign) in [(a, 1), (b, -1)] {
            for (atoms, &coefficient) in self.polynomial(side) {
                *terms.entry(atoms).or_default() += sign * i128::from(coefficient);
            }
        }
        self.range_of_terms(terms.into_iter())
    }

    pub fn range(&self, expression: Expression) -> Range {
        let terms = self.polynomial(expression).iter().map(|(atoms, &c)| (&atoms[..], c.into()));
        saturated(self.range_of_terms(terms))
    }

    fn range_of_terms<'t>(
        &self,
        terms: impl Iterator<Item = (&'t [AtomId], i128)>,
    ) -> (i128, i128) {
        terms.fold((0, 0), |sum, (atoms, coefficient)| {
            let ranges = atoms.iter().map(|atom| self.atom_ranges[atom.0]);
            let atoms = ranges.fold((1, 1), |a, b| saturated(product(widened(a), widened(b))));
            let term = product(widened(atoms), (coefficient, coefficient));
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        })
    }

    fn range_of_atom(&self, atom: &Atom) -> Range {
        let hull = |a: Range, b: Range| (a.0.min(b.0), a.1.max(b.1));
        let both = |a, b| (self.range(a), self.range(b));
        match *atom {
            Atom::Variable(_, range) => range,
            Atom::Product(a, b) => {
                saturated(product(widened(self.range(a)), widened(self.range(b))))
            }
            Atom::Quotient(a, b) => match both(a, b) {
                (a, (least, greatest)) if least == greatest && least > 0 => {
                    (a.0 / least, a.1 / least)
                }
                (a, b) if b.0 >= 0 => hull(a, (0, 0)),
                _ => (i64::MIN, i64::MAX),
            },
            Atom::Min(a, b) => {
                let (a, b) = both(a, b);
                (a.0.min(b.0), a.1.min(b.1))
            }
            Atom::Max(a, b) => {
                let (a, b) = both(a, b);
                (a.0.max(b.0), a.1.max(b.1))
            }
            Atom::Less(..) | Atom::Equal(..) => (0, 1),
            Atom::Select(_, a, b) => hull(self.range(a), self.range(b)),
            Atom::Broadcast(_) => (0, MAX_DIMENSION),
        }
    }
}

fn widened(range: Range) -> (i128, i128) {
    (range.0.into(), range.1.into())
}

fn saturated(range: (i128, i128)) -> Range {
    let clamp = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    (clamp(range.0), clamp(range.1))
}

fn product(a: (i128, i128), b: (i128, i128)) -> (i128, i128) {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
    corners.into_iter().fold((i128::MAX, i128::MIN), |range, x| (range.0.min(x), range.1.max(x)))
}
