//! Operators that compute each element of their result from the same element of their inputs.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::*;

pub type Function<'a> = Box<dyn Fn(Scalar<'a>) -> Scalar<'a> + 'a>;

pub fn lower<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    if let Some(function) = float_function(n)? {
        let x = n.floats(0)?;
        return Ok(x.map(x.element, |x| function(x.widened())));
    }
    let b = n.b;
    let unary =
        |x: Tensor<'a>, function: &dyn Fn(Scalar<'a>) -> Scalar<'a>| Ok(x.map(x.element, function));
    let binary = |x: Tensor<'a>, function: &dyn Fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>| {
        b.map(x.element, [&x, &second_operand(n, &x)?], |[x, y]| function(x, y))
    };
    let compare = |function: fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>| {
        let x = n.input(0)?;
        b.map(Element::Bool, [&x, &second_operand(n, &x)?], |[x, y]| function(x, y))
    };
    let booleans = || n.typed(0, |e| e == Element::Bool);
    let integers = || n.typed(0, Element::is_integer);
    match n.operator() {
        "Abs" => unary(n.numbers(0)?, &Scalar::abs),
        "Add" => binary(n.numbers(0)?, &|x, y| x + y),
        "And" => binary(booleans()?, &|x, y| x & y),
        "BitCast" => bit_cast(n),
        "BitShift" => {
            let is_left = n.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
            binary(integers()?, &|x, count| shift(x, count, is_left))
        }
        "BitwiseAnd" => binary(integers()?, &|x, y| x & y),
        "BitwiseNot" => unary(integers()?, &|x| !x),
        "BitwiseOr" => binary(integers()?, &|x, y| x | y),
        "BitwiseXor" => binary(integers()?, &|x, y| x ^ y),
        "Cast" => cast(
            n,
            n.element("to")?
                .ok_or_else(|| error!(InvalidData, "the attribute \"to\" is missing"))?,
        ),
        "CastLike" => cast(n, n.input(1)?.element),
        "Ceil" => unary(n.numbers(0)?, &Scalar::ceil),
        "Clip" => clip(n),
        "Div" | "Mod" => divide(n),
        "Equal" => compare(Scalar::eq),
        "Floor" => unary(n.numbers(0)?, &Scalar::floor),
        "GeGLU" => {
            let is_tanh = n.choice("approximate", &["none", "tanh"])? == "tanh";
            gated(n, |x| gelu(x, is_tanh))
        }
        "Greater" => compare(Scalar::gt),
        "GreaterOrEqual" => compare(Scalar::ge),
        "IsInf" => {
            let positive = n.flag("detect_positive", true)?;
            let negative = n.flag("detect_negative", true)?;
            let is_detected = |x: Scalar<'a>| {
                x.eq(f64::INFINITY) & b.boolean(positive)
                    | x.eq(f64::NEG_INFINITY) & b.boolean(negative)
            };
            Ok(n.floats(0)?.map(Element::Bool, is_detected))
        }
        "IsNaN" => {
            let x = n.floats(0)?;
            Ok(x.map(Element::Bool, Scalar::is_nan).marked_as_nan_test(&x))
        }
        "Less" => compare(Scalar::lt),
        "LessOrEqual" => compare(Scalar::le),
        "Max" => combine_all(n, Combiner::Max).map(|(result, element)| result.cast(element)),
        "Mean" => {
            n.floats(0)?;
            combine_all(n, Combiner::Sum)
                .map(|(sum, element)| sum.map(element, |sum| sum / n.input_count() as i64))
        }
        "Min" => combine_all(n, Combiner::Min).map(|(result, element)| result.cast(element)),
        "Mul" => binary(n.numbers(0)?, &|x, y| x * y),
        "Neg" => unary(n.numbers(0)?, &|x| -x),
        "Not" => unary(booleans()?, &|x| !x),
        "Or" => binary(booleans()?, &|x, y| x | y),
        "PRelu" => {
            ensure!(
                n.opset >= 7,
                Unsupported,
                "opsets before 7 are not supported for this operator"
            );
            binary(n.numbers(0)?, &|x, slope| x.lt(0).select(x * slope, x))
        }
        "Pow" => power(n),
        "Relu" => unary(n.numbers(0)?, &|x| x.max(0)),
        "Round" => unary(n.numbers(0)?, &Scalar::round),
        "Shrink" => {
            let bias = n.float("bias", 0.0)?;
            let limit = n.float("lambd", 0.5)?;
            unary(n.numbers(0)?, &|x| {
                let x = if x.element.is_float() { x } else { x.cast(Element::F32) };
                x.lt(-limit).select(x + bias, x.gt(limit).select(x - bias, 0))
            })
        }
        "Sign" => {
            unary(n.numbers(0)?, &|x| x.gt(0).select(x.like(1), x.lt(0).select(x.like(-1), x)))
        }
        "Sub" => binary(n.numbers(0)?, &|x, y| x - y),
        "Sum" => combine_all(n, Combiner::Sum).map(|(sum, element)| sum.cast(element)),
        "SwiGLU" => {
            let alpha = n.float("alpha", 1.0)?;
            gated(n, |x| x * (x * alpha).sigmoid())
        }
        "Where" => {
            let condition = booleans()?;
            let x = n.input(1)?;
            let y = n.like(2, &x)?;
            let chosen =
                b.map(x.element, [&condition, &x, &y], |[condition, x, y]| condition.select(x, y))?;
            Ok(chosen.marked_as_selection(&condition, &x, &y))
        }
        "Xor" => binary(booleans()?, &|x, y| x ^ y),
        _ => Err(unsupported_operator()),
    }
}

/// Returns the scalar function of a unary float operator, or `None` for any other operator.
fn float_function<'a>(n: &Node<'_, 'a>) -> Result<Option<Function<'a>>> {
    if let Some(activation) = activation(n.operator(), |name, default| n.float(name, default))? {
        return Ok(Some(activation));
    }
    Ok(Some(match n.operator() {
        "Acos" => Box::new(Scalar::acos),
        "Acosh" => Box::new(Scalar::acosh),
        "Asin" => Box::new(Scalar::asin),
        "Asinh" => Box::new(Scalar::asinh),
        "Atan" => Box::new(Scalar::atan),
        "Atanh" => Box::new(Scalar::atanh),
        "Celu" => {
            let alpha = n.float("alpha", 1.0)?;
            Box::new(move |x| x.max(0) + ((x / alpha).exp_m1() * alpha).min(0))
        }
        "Cos" => Box::new(Scalar::cos),
        "Cosh" => Box::new(Scalar::cosh),
        "Erf" => Box::new(Scalar::erf),
        "Exp" => Box::new(Scalar::exp),
        "Expm1" => Box::new(Scalar::exp_m1),
        "Gelu" => {
            let is_tanh = n.choice("approximate", &["none", "tanh"])? == "tanh";
            Box::new(move |x| gelu(x, is_tanh))
        }
        "HardSwish" => Box::new(|x| x * (x * (1.0 / 6.0) + 0.5).clamp(0, 1)),
        "Log" => Box::new(Scalar::ln),
        "Log1p" => Box::new(Scalar::ln_1p),
        "Mish" => Box::new(|x| x * x.softplus().tanh()),
        "Reciprocal" => Box::new(Scalar::reciprocal),
        "Selu" => {
            let alpha = n.float("alpha", 1.673_263_2)?;
            let gamma = n.float("gamma", 1.050_701)?;
            Box::new(move |x| x.gt(0).select(x, x.exp_m1() * alpha) * gamma)
        }
        "Sin" => Box::new(Scalar::sin),
        "Sinh" => Box::new(Scalar::sinh),
        "Sqrt" => Box::new(Scalar::sqrt),
        "Swish" => {
            let alpha = n.float("alpha", 1.0)?;
            Box::new(move |x| x * (x * alpha).sigmoid())
        }
        "Tan" => Box::new(Scalar::tan),
        _ => return Ok(None),
    }))
}

/// Returns a function that is both an operator and an activation of recurrent layers, or `None` for
/// any other name. `parameter` receives the name `alpha` or `beta` and a default, and returns the
/// value to use.
pub fn activation<'a>(
    name: &str,
    mut parameter: impl FnMut(&'static str, f32) -> Result<f64>,
) -> Result<Option<Function<'a>>> {
    Ok(Some(match name {
        "Elu" => {
            let alpha = parameter("alpha", 1.0)?;
            Box::new(move |x| x.lt(0).select(x.exp_m1() * alpha, x))
        }
        "HardSigmoid" => {
            let alpha = parameter("alpha", 0.2)?;
            let beta = parameter("beta", 0.5)?;
            Box::new(move |x| (x * alpha + beta).clamp(0, 1))
        }
        "LeakyRelu" => {
            let alpha = parameter("alpha", 0.01)?;
            Box::new(move |x| x.lt(0).select(x * alpha, x))
        }
        "Sigmoid" => Box::new(Scalar::sigmoid),
        "Softplus" => Box::new(Scalar::softplus),
        "Softsign" => Box::new(|x| x / (x.abs() + 1)),
        "Tanh" => Box::new(Scalar::tanh),
        "ThresholdedRelu" => {
            let alpha = parameter("alpha", 1.0)?;
            Box::new(move |x| x.gt(alpha).select(x, 0))
        }
        _ => return Ok(None),
    }))
}

pub fn gelu(x: Scalar<'_>, is_tanh: bool) -> Scalar<'_> {
    let odd = if is_tanh {
        ((x * x * x * 0.044_715 + x) * FRAC_2_PI.sqrt()).tanh()
    } else {
        (x * FRAC_1_SQRT_2).erf()
    };
    x * 0.5 * (odd + 1)
}

fn gated<'a>(n: &Node<'_, 'a>, gate: impl Fn(Scalar<'a>) -> Scalar<'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    let y = n.like(1, &x)?;
    n.b.require_shape(&y.shape, &x.shape, "B")?;
    n.b.map(x.element, [&x, &y], |[x, y]| gate(x.widened()) * y)
}

fn second_operand<'a>(n: &Node<'_, 'a>, first: &Tensor<'a>) -> Result<Tensor<'a>> {
    let mut second = n.like(1, first)?;
    // Before opset 7, the `axis` attribute selects where the second operand aligns with the first.
    if n.opset < 7
        && n.flag("broadcast", false)?
        && let Some(axis) = n.optional_int("axis")?
    {
        while resolve_axis(axis, first.rank())? + second.rank() < first.rank() {
            second = second.unsqueeze(second.rank());
        }
    }
    Ok(second)
}

/// Returns the inputs combined in their widened type, and their original element type.
fn combine_all<'a>(n: &Node<'_, 'a>, combiner: Combiner) -> Result<(Tensor<'a>, Element)> {
    let first = n.numbers(0)?;
    let combine = |so_far: Tensor<'a>, next: &Tensor<'a>| {
        n.b.map(first.element.widened(), [&so_far, next], |[x, y]| combiner.apply(x, y))
    };
    Ok((n.variadic()?[1..].iter().try_fold(first.clone(), combine)?, first.element))
}

fn shift<'a>(x: Scalar<'a>, count: Scalar<'a>, is_left: bool) -> Scalar<'a> {
    let last = i64::from(x.element.bits() - 1);
    let is_valid = count.ge(0) & count.le(last);
    let count = is_valid.select(count, last);
    if is_left {
        is_valid.select(x << count, 0)
    } else {
        is_valid.select(x >> count, x >> count >> 1)
    }
}

fn cast<'a>(n: &Node<'_, 'a>, to: Element) -> Result<Tensor<'a>> {
    // The rounding mode applies only to float8e8m0.
    n.ignore(&["round_mode"]);
    let x = n.input(0)?;
    let saturates = n.flag("saturate", true)?;
    if to.is_float8() && saturates {
        return Ok(x.map(to, |x| x.saturating_cast(to)));
    }
    // Exporters from TensorFlow compute shapes in 32 bits. Checking that the sizes fit lets them
    // remain host values.
    if to == Element::I32 && x.element == Element::I64 && x.has_sizes() {
        let clamped = |size: Scalar<'a>| size.clamp(i64::from(i32::MIN), i64::from(i32::MAX));
        n.b.check_all(&x, |size| clamped(size).eq(size), "a size does not fit in int32")?;
        return Ok(x.map(to, clamped));
    }
    Ok(x.cast(to))
}

fn bit_cast<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let to = element_of(n.required_int("to")?)?;
    let as_byte = |element| if element == Element::Bool { Element::U8 } else { element };
    let x = n.typed(0, |from| as_byte(from).bits() == as_byte(to).bits())?;
    Ok(x.map(to, |x| x.cast(as_byte(x.element)).bitcast(as_byte(to))))
}

fn clip<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let mut x = n.numbers(0)?;
    for (index, name, combiner) in [(1, "min", Combiner::Max), (2, "max", Combiner::Min)] {
        // Without a limit, infinities are still clipped to the largest finite value.
        let largest = if index == 1 { -x.element.float_max() } else { x.element.float_max() };
        let constant = n.optional_float(name)?.or(x.element.is_float().then_some(largest));
        let limit = n
            .optional_like(index, &x)?
            .or(constant.map(|limit| n.b.fill(&[], n.b.float(x.element, limit))));
        if let Some(limit) = limit {
            x =
                n.b.map(x.element, [&x, &limit.scalar()?], |[x, limit]| combiner.apply(x, limit))?;
        }
    }
    Ok(x)
}

fn divide<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.numbers(0)?;
    let y = second_operand(n, &x)?;
    let is_quotient = n.operator() == "Div";
    let follows_divisor = !is_quotient && !n.flag("fmod", false)?;
    if x.element.is_integer() {
        let message =
            format!("{} holds a zero, which is an integer division by zero", n.describe_input(1));
        n.b.check_all(&y, |y| y.ne(0), message)?;
    }
    n.b.map(x.element, [&x, &y], |[x, y]| {
        if is_quotient {
            return if x.element.is_float() { x / y } else { integer_division(x, y).0 };
        }
        let rest =
            if x.element.is_float() { x.float_remainder(y) } else { integer_division(x, y).1 };
        if !follows_divisor {
            return rest;
        }
        let zero = if x.element.is_float() { rest.like(0).with_sign_of(y) } else { rest };
        rest.eq(0).select(zero, (rest.lt(0) ^ y.lt(0)).select(rest + y, rest))
    })
}

/// Returns the quotient and the remainder. Divisors of 0 and -1 are replaced, because processors
/// trap on division by 0 and on the overflow of `MIN / -1`.
pub fn integer_division<'a>(x: Scalar<'a>, y: Scalar<'a>) -> (Scalar<'a>, Scalar<'a>) {
    let negates = if y.element.is_unsigned() { y.b.boolean(false) } else { y.eq(-1) };
    let divisor = (y.eq(0) | negates).select(y.like(1), y);
    (negates.select(-x, x / divisor), x % divisor)
}

fn power<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.numbers(0)?;
    let y = n.numbers(1)?;
    b.map(x.element, [&x, &y], |[x, y]| {
        if x.element.is_float() {
            return x.pow(y);
        }
        if y.element.is_float() {
            return x
                .cast(if b.has_float64 { Element::F64 } else { Element::F32 })
                .pow(y)
                .nearest_whole();
        }
        let bits = y.known().map_or(y.element.bits(), |y| i64::BITS - y.leading_zeros());
        let [product, _, _] =
            b.fold(b.index(bits.into()), [x.like(1), x, y], |_, [product, square, y]| {
                [(y & 1).ne(0).select(product * square, product), square * square, y >> 1]
            });
        // A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
        (y.lt(0) & x.abs().ne(1)).select(x.like(0), product)
    })
}
