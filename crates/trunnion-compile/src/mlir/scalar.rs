//! Scalars and their arithmetic.

use std::fmt::{self, Display};
use std::ops;

use super::builder::Ssa;
use super::instruction::{Instruction, Operator};
use super::symbolic::{Atom, AtomId, Expression, Range, Symbols};
use super::{Builder, Element};

/// A number or a condition. Arithmetic on floats narrower than 32 bits returns `f32`, and the right
/// operand is converted to the type of the left operand.
#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    pub b: &'a Builder,
    pub element: Element,
    pub(super) source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// A constant integer or condition, within the range of the scalar's type.
    Integer(i128),
    /// A constant float, rounded to the scalar's type.
    Float(f64),
    /// An expression that the host computes at run time. Never a constant.
    Symbolic(Expression),
    /// A value that is computed inside a kernel.
    Kernel(Ssa),
}

/// A scalar, or a literal that takes the type of the other operand.
pub trait Operand<'a>: Copy {
    fn to_scalar(self, b: &'a Builder, element: Element) -> Scalar<'a>;
}

impl<'a> Operand<'a> for Scalar<'a> {
    fn to_scalar(self, _: &'a Builder, element: Element) -> Self {
        self.cast(element)
    }
}

impl<'a> Operand<'a> for i64 {
    fn to_scalar(self, b: &'a Builder, element: Element) -> Scalar<'a> {
        b.integer(element, self.into())
    }
}

impl<'a> Operand<'a> for f64 {
    fn to_scalar(self, b: &'a Builder, element: Element) -> Scalar<'a> {
        b.float(element, self)
    }
}

impl Builder {
    pub(super) fn scalar(&self, element: Element, source: Source) -> Scalar<'_> {
        Scalar { b: self, element, source }
    }

    pub fn index(&self, value: i64) -> Scalar<'_> {
        self.integer(Element::Index, value.into())
    }

    pub fn indices(&self, values: &[i64]) -> Vec<Scalar<'_>> {
        values.iter().map(|&value| self.index(value)).collect()
    }

    pub fn boolean(&self, value: bool) -> Scalar<'_> {
        self.integer(Element::Bool, value.into())
    }

    /// Returns `value` as a constant of any type. The value wraps if an integer type cannot hold
    /// it.
    pub fn integer(&self, element: Element, value: i128) -> Scalar<'_> {
        if element.is_float() {
            return self.float(element, value as f64);
        }
        let (least, greatest) = element.integer_range();
        let wrapped = value.wrapping_sub(least).rem_euclid(greatest - least + 1) + least;
        self.scalar(element, Source::Integer(wrapped))
    }

    /// Returns `value` as a constant of any type. For an integer type, the value is truncated.
    pub fn float(&self, element: Element, value: f64) -> Scalar<'_> {
        let rounded = match element {
            Element::F64 => value,
            Element::F32 => f64::from(value as f32),
            Element::F16 => half::f16::from_f32(value as f32).into(),
            Element::Bf16 => half::bf16::from_f32(value as f32).into(),
            _ => {
                let wide = if element.is_float() { Element::F32 } else { Element::F64 };
                return self.float(wide, value).cast(element);
            }
        };
        self.scalar(element, Source::Float(rounded))
    }

    pub fn zero(&self, element: Element) -> Scalar<'_> {
        self.integer(element, 0)
    }

    pub fn product<'a>(&'a self, factors: &[Scalar<'a>]) -> Scalar<'a> {
        factors.iter().fold(self.index(1), |product, &factor| product * factor)
    }

    pub fn all<'a>(&'a self, conditions: impl IntoIterator<Item = Scalar<'a>>) -> Scalar<'a> {
        conditions.into_iter().fold(self.boolean(true), |all, condition| all & condition)
    }

    /// Wraps an `index` value that the host has computed, and that is known to lie within `range`.
    pub(super) fn variable(&self, value: Ssa, range: Range) -> Scalar<'_> {
        let expression = self.symbols.borrow_mut().of_atom(Atom::Variable(value, range));
        self.symbolic(Element::Index, expression)
    }

    pub(super) fn symbolic(&self, element: Element, expression: Expression) -> Scalar<'_> {
        match self.symbols.borrow().as_constant(expression) {
            Some(value) => self.integer(element, value.into()),
            None => self.scalar(element, Source::Symbolic(expression)),
        }
    }

    /// Emits an operation with one result inside the kernel body.
    pub(super) fn compute(
        &self,
        element: Element,
        operator: Operator,
        operands: &[Scalar<'_>],
    ) -> Scalar<'_> {
        let names: Vec<_> = operands.iter().map(|operand| operand.ssa().to_string()).collect();
        let text =
            operator.text(&names, &operands[0].element.scalar_type(), &element.scalar_type());
        let result = self.kernel_operation(1, text)[0];
        let operands = operands.iter().map(|operand| operand.term()).collect();
        self.record(Instruction::Compute { result, element, operator, operands });
        self.scalar(element, Source::Kernel(result))
    }

    /// The terms of a host expression: each is a coefficient, and factors with their ranges.
    pub fn terms_of(&self, expression: Expression) -> Vec<(i64, Vec<(AtomId, Range)>)> {
        let symbols = self.symbols.borrow();
        let factors = |atoms: &[AtomId]| {
            atoms.iter().map(|&atom| (atom, symbols.atom_range(atom))).collect::<Vec<_>>()
        };
        let terms = symbols.polynomial(expression).iter();
        terms.map(|(atoms, &coefficient)| (coefficient, factors(atoms))).collect()
    }

    /// The host value of one factor of an expression.
    pub fn atom(&self, atom: AtomId) -> Scalar<'_> {
        let definition = self.symbols.borrow().atom(atom).clone();
        let expression = self.symbols.borrow_mut().of_atom(definition);
        self.symbolic(Element::Index, expression)
    }

    /// Returns the low or the high 32 bits of a host integer, as an `i32` for a push constant.
    pub fn push_constant(&self, value: Scalar<'_>, is_high: bool) -> Ssa {
        let mut wide = self.host_operation(format_args!(
            "arith.index_cast {} : index to i64",
            value.on_host_index()
        ));
        if is_high {
            let shift = self.host_operation("arith.constant 32 : i64");
            wide = self.host_operation(format_args!("arith.shrui {wide}, {shift} : i64"));
        }
        self.host_operation(format_args!("arith.trunci {wide} : i64 to i32"))
    }
}

pub(super) const MINIMUM: [&str; 3] = ["minimumf", "minsi", "minui"];
pub(super) const MAXIMUM: [&str; 3] = ["maximumf", "maxsi", "maxui"];

type Symbolic = fn(&mut Symbols, Expression, Expression) -> Expression;

impl<'a> Scalar<'a> {
    /// Returns the value if this scalar is a constant integer or condition.
    pub fn known(self) -> Option<i64> {
        match self.source {
            Source::Integer(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// Returns the value as a float if this scalar is a constant of any type.
    pub fn known_float(self) -> Option<f64> {
        match self.source {
            Source::Integer(value) => Some(value as f64),
            Source::Float(value) => Some(value),
            _ => None,
        }
    }

    /// Whether this scalar is known, while compiling, to equal `value`.
    pub fn is(self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// Whether this condition is known, while compiling, to hold.
    pub fn is_true(self) -> bool {
        self.is(1)
    }

    /// Whether two integers are known to be equal for all inputs.
    pub fn same(self, other: Self) -> bool {
        self.resolved().source == other.resolved().source
    }

    /// Converts `value` to this scalar's type.
    pub fn like(self, value: impl Operand<'a>) -> Self {
        value.to_scalar(self.b, self.element)
    }

    /// Returns this scalar, simplified with the equalities that earlier checks have proved.
    pub fn resolved(self) -> Self {
        match (self.source, self.expression()) {
            (Source::Symbolic(_), Some(resolved)) => self.b.symbolic(self.element, resolved),
            _ => self,
        }
    }

    /// The expression of a dimension or an offset, which are host integers.
    pub(super) fn unresolved_expression(self) -> Expression {
        match self.source {
            Source::Symbolic(expression) => expression,
            _ => self.b.symbols.borrow_mut().constant(self.known().unwrap_or(0)),
        }
    }

    /// Computes a host integer among the host operations, as an `index`.
    pub fn on_host_index(self) -> Ssa {
        self.b.emit(self.unresolved_expression())
    }

    pub(super) fn expression(self) -> Option<Expression> {
        let mut symbols = self.b.symbols.borrow_mut();
        match self.source {
            Source::Symbolic(expression) => Some(symbols.resolve(expression)),
            _ => Some(symbols.constant(self.known()?)),
        }
    }

    /// Returns the MLIR value, and emits the operations that compute it if necessary.
    pub(super) fn ssa(self) -> Ssa {
        let b = self.b;
        let name = self.element.scalar_type();
        let constant = |literal: fmt::Arguments<'_>| {
            b.kernel_operation(1, format_args!("arith.constant {literal} : {name}"))[0]
        };
        match self.source {
            Source::Kernel(value) => value,
            Source::Integer(value) => constant(format_args!("{value}")),
            Source::Float(_) => constant(format_args!("{:#X}", self.bits().unwrap_or(0))),
            Source::Symbolic(expression) => match self.element {
                Element::Index => b.emit(expression),
                Element::Bool => b.emit_condition(expression),
                _ => {
                    let index = b.emit(expression);
                    b.host_operation(format_args!("arith.index_cast {index} : index to {name}"))
                }
            },
        }
    }

    /// The bit pattern of a constant.
    pub(super) fn bits(self) -> Option<u64> {
        Some(match (self.source, self.element) {
            (Source::Integer(value), _) => value as u64,
            (Source::Float(value), Element::F16) => half::f16::from_f64(value).to_bits().into(),
            (Source::Float(value), Element::Bf16) => half::bf16::from_f64(value).to_bits().into(),
            (Source::Float(value), Element::F32) => (value as f32).to_bits().into(),
            (Source::Float(value), _) => value.to_bits(),
            _ => return None,
        })
    }

    pub fn widened(self) -> Self {
        self.cast(self.element.widened())
    }

    fn operands(self, other: impl Operand<'a>) -> (Self, Self) {
        let left = self.widened().resolved();
        (left, left.like(other).resolved())
    }

    /// Combines two host values into a host value of type `element`. Returns `None` if the result
    /// may not fit in `element`, because host expressions are 64-bit and do not wrap at a narrower
    /// width.
    fn on_host(self, other: Self, element: Element, combine: Symbolic) -> Option<Self> {
        let a = self.expression()?;
        let b = other.expression()?;
        let combined = combine(&mut self.b.symbols.borrow_mut(), a, b);
        self.b.symbolic(Element::Index, combined).host_cast(element)
    }

    /// Applies a binary operation: folded for constants, on the host if possible, and otherwise in
    /// the kernel. `names` are the `arith` operations for floats, signed integers and unsigned
    /// integers.
    fn arithmetic(
        (a, b): (Self, Self),
        names: [&'static str; 3],
        on_floats: fn(f64, f64) -> f64,
        on_integers: fn(i128, i128) -> i128,
        on_host: Option<Symbolic>,
    ) -> Self {
        let builder = a.b;
        let element = a.element;
        match (a.source, b.source) {
            (Source::Float(x), Source::Float(y)) => builder.float(element, on_floats(x, y)),
            (Source::Integer(x), Source::Integer(y)) => builder.integer(element, on_integers(x, y)),
            _ => on_host.and_then(|combine| a.on_host(b, element, combine)).unwrap_or_else(|| {
                let operator = Operator::Plain(a.pick(names));
                builder.compute(element, operator, &[a, b]).derived_from(&[a, b])
            }),
        }
    }

    pub(super) fn pick(self, [float, signed, unsigned]: [&str; 3]) -> &str {
        match self.element {
            element if element.is_float() => float,
            element if element.is_unsigned() => unsigned,
            _ => signed,
        }
    }

    /// Returns the minimum, or NaN if either operand is NaN.
    pub fn min(self, other: impl Operand<'a>) -> Self {
        let on_floats = |x: f64, y: f64| if x.is_nan() || x < y { x } else { y };
        Self::arithmetic(self.operands(other), MINIMUM, on_floats, i128::min, Some(Symbols::min))
    }

    /// Returns the maximum, or NaN if either operand is NaN.
    pub fn max(self, other: impl Operand<'a>) -> Self {
        let on_floats = |x: f64, y: f64| if x.is_nan() || x > y { x } else { y };
        Self::arithmetic(self.operands(other), MAXIMUM, on_floats, i128::max, Some(Symbols::max))
    }

    pub fn clamp(self, least: impl Operand<'a>, greatest: impl Operand<'a>) -> Self {
        self.max(least).min(greatest)
    }

    /// Divides and rounds up. `self` must be a non-negative integer, and `divisor` must be
    /// positive.
    pub fn div_ceil(self, divisor: impl Operand<'a>) -> Self {
        (self + divisor - 1) / divisor
    }

    pub fn abs(self) -> Self {
        match self.element {
            element if element.is_float() => self.float_function("math.absf", f64::abs),
            element if element.is_unsigned() => self,
            _ => self.max(-self),
        }
    }

    /// Applies the unary MLIR float operation `name`. `fold` computes the same function for a
    /// constant.
    pub(super) fn float_function(self, name: &'static str, fold: fn(f64) -> f64) -> Self {
        let x = self.widened();
        match x.source {
            Source::Float(value) => x.like(fold(value)),
            _ => x.b.compute(x.element, Operator::Plain(name), &[x]).derived_from(&[x]),
        }
    }

    fn compare(
        (a, b): (Self, Self),
        predicates: [&'static str; 3],
        holds: fn(std::cmp::Ordering) -> bool,
        on_host: Symbolic,
    ) -> Self {
        match (a.source, b.source) {
            (Source::Float(x), Source::Float(y)) => {
                a.b.boolean(x.partial_cmp(&y).is_some_and(holds))
            }
            (Source::Integer(x), Source::Integer(y)) => a.b.boolean(holds(x.cmp(&y))),
            _ => a.on_host(b, Element::Bool, on_host).unwrap_or_else(|| {
                let name = a.pick(["cmpf", "cmpi", "cmpi"]);
                a.b.compute(Element::Bool, Operator::Compare(name, a.pick(predicates)), &[a, b])
            }),
        }
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        Self::compare(self.operands(other), ["oeq", "eq", "eq"], |o| o.is_eq(), Symbols::equal)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Self {
        !self.eq(other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        Self::compare(self.operands(other), ["olt", "slt", "ult"], |o| o.is_lt(), Symbols::less)
    }

    pub fn le(self, other: impl Operand<'a>) -> Self {
        Self::compare(
            self.operands(other),
            ["ole", "sle", "ule"],
            |o| o.is_le(),
            |symbols, a, b| {
                let one = symbols.constant(1);
                let greater = symbols.less(b, a);
                symbols.subtract(one, greater)
            },
        )
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        let (a, b) = self.operands(other);
        b.lt(a)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        let (a, b) = self.operands(other);
        b.le(a)
    }

    /// Whether an integer is a valid position in a dimension.
    pub fn is_within(self, dimension: Self) -> Self {
        self.ge(0) & self.lt(dimension)
    }

    pub fn is_nan(self) -> Self {
        let x = self.widened();
        match x.source {
            Source::Float(value) => x.b.boolean(value.is_nan()),
            Source::Kernel(_) if x.element.is_float() => {
                x.b.compute(Element::Bool, Operator::Compare("cmpf", "uno"), &[x, x])
            }
            _ => x.b.boolean(false),
        }
    }

    /// Returns `if_true` where this condition holds, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        let a = if_true;
        let b = if_true.like(if_false);
        if let Some(condition) = self.resolved().known() {
            return if condition == 1 { a } else { b };
        }
        if let (Some(condition), Some(x), Some(y)) =
            (self.expression(), a.expression(), b.expression())
        {
            if x == y {
                return a;
            }
            let selected = self.b.symbols.borrow_mut().of_atom(Atom::Select(condition, x, y));
            return self.b.symbolic(a.element, selected);
        }
        self.b.compute(a.element, Operator::Select, &[self, a, b])
    }

    /// Returns `options[self]`, or the last option if this integer is out of range.
    pub fn choose(self, options: &[Self]) -> Self {
        let cases = options.iter().copied().enumerate().rev();
        let chosen =
            cases.reduce(|(_, rest), (at, option)| (at, self.eq(at as i64).select(option, rest)));
        chosen.map_or(self, |(_, chosen)| chosen)
    }
}

/// Implements an operator. `$identity` is the integer right operand that leaves the left unchanged.
macro_rules! operator {
    (
        $trait:ident::$method:ident,
        $names:expr, $floats:expr, $integers:expr, $host:expr, $identity:expr
    ) => {
        impl<'a, T: Operand<'a>> ops::$trait<T> for Scalar<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let (a, b) = self.operands(other);
                if b.known().is_some() && b.known() == $identity {
                    return a;
                }
                Self::arithmetic((a, b), $names, $floats, $integers, $host)
            }
        }
    };
}

const NOT_ON_FLOATS: fn(f64, f64) -> f64 = |_, _| f64::NAN;

operator!(
    Add::add,
    ["addf", "addi", "addi"],
    |x, y| x + y,
    |x, y| x + y,
    Some(Symbols::add),
    Some(0)
);
operator!(
    Sub::sub,
    ["subf", "subi", "subi"],
    |x, y| x - y,
    |x, y| x - y,
    Some(Symbols::subtract),
    Some(0)
);
operator!(
    Mul::mul,
    ["mulf", "muli", "muli"],
    |x, y| x * y,
    i128::wrapping_mul,
    Some(Symbols::multiply),
    Some(1)
);
// In a kernel, an integer divisor must not be zero, and a shift amount must be less than the type's
// width.
operator!(
    Div::div,
    ["divf", "divsi", "divui"],
    |x, y| x / y,
    |x, y| x.checked_div(y).unwrap_or(0),
    Some(Symbols::divide),
    Some(1)
);
operator!(
    Rem::rem,
    ["remf", "remsi", "remui"],
    |x, y| x % y,
    |x, y| x.checked_rem(y).unwrap_or(0),
    Some(remainder),
    None
);
operator!(Shl::shl, ["shli"; 3], NOT_ON_FLOATS, |x, y| x.wrapping_shl(y as u32), None, Some(0));
operator!(
    Shr::shr,
    ["shrsi", "shrsi", "shrui"],
    NOT_ON_FLOATS,
    |x, y| x.wrapping_shr(y as u32),
    None,
    Some(0)
);

fn remainder(symbols: &mut Symbols, a: Expression, b: Expression) -> Expression {
    let quotient = symbols.divide(a, b);
    let multiple = symbols.multiply(quotient, b);
    symbols.subtract(a, multiple)
}

/// Implements a bitwise operator. On conditions, the host computes it with `$host`.
macro_rules! bitwise {
    ($trait:ident::$method:ident, $name:expr, $host:expr) => {
        impl<'a, T: Operand<'a>> ops::$trait<T> for Scalar<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let on_host = (self.element == Element::Bool).then_some::<Symbolic>($host);
                let on_integers = <i128 as ops::$trait>::$method;
                Self::arithmetic(
                    self.operands(other),
                    [$name; 3],
                    NOT_ON_FLOATS,
                    on_integers,
                    on_host,
                )
            }
        }
    };
}

bitwise!(BitAnd::bitand, "andi", Symbols::min);
bitwise!(BitOr::bitor, "ori", Symbols::max);
bitwise!(BitXor::bitxor, "xori", |symbols, a, b| {
    let either = symbols.max(a, b);
    let both = symbols.min(a, b);
    symbols.subtract(either, both)
});

impl ops::Not for Scalar<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

impl ops::Neg for Scalar<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.element.is_float() {
            self.float_function("arith.negf", |x| -x)
        } else {
            self.like(0) - self
        }
    }
}

/// Formats a dimension for a message or an MLIR type: its value if constant, and otherwise `?`.
impl Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(value) => write!(f, "{value}"),
            None => f.write_str("?"),
        }
    }
}
