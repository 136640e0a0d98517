//! Pooling over windows and over whole images.

use super::indexing::Indices;
use super::window::Window;
use super::*;

pub fn global<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let x = n.floats(0)?;
    x.require_rank_at_least(2)?;
    let axes: Vec<_> = (2..x.rank()).collect();
    let result = match n.operator() {
        "GlobalAveragePool" => x.mean(&axes),
        "GlobalMaxPool" => x.reduce(&axes, Combiner::Max),
        _ => reduction::lp_norm(&x, &axes, n.positive("p", Some(2))?),
    };
    Ok(result.cast(x.element))
}

/// A window that slides over the spatial dimensions of a tensor.
struct Pool<'a> {
    x: Tensor<'a>,
    window: Window<'a>,
    shape: Vec<Scalar<'a>>,
}

impl<'a> Pool<'a> {
    fn new(n: &Node<'_, 'a>, x: Tensor<'a>) -> Result<Self> {
        x.require_rank_at_least(3)?;
        let mut window = Window::new(n, &n.b.indices(n.required_ints("kernel_shape")?))?;
        let counts = window.slide_over(&x.shape[2..], n.flag("ceil_mode", false)?)?;
        n.b.require(n.b.product(&x.shape[2..]).gt(0), "the input has an empty spatial dimension")?;
        let shape = [&x.shape[..2], &counts].concat();
        n.b.require_valid_shape(&shape)?;
        Ok(Self { x, window, shape })
    }

    /// Folds over the input indices that the window at `index` covers, which may lie in the
    /// padding.
    fn fold<const N: usize>(
        &self,
        index: &[Scalar<'a>],
        initial: [Scalar<'a>; N],
        update: impl Fn(&[Scalar<'a>], [Scalar<'a>; N]) -> [Scalar<'a>; N],
    ) -> [Scalar<'a>; N] {
        self.x.b.fold_over(&self.window.kernel(), initial, |tap, values| {
            update(&[&index[..2], &self.window.source(&index[2..], tap)].concat(), values)
        })
    }

    fn sum(&self, index: &[Scalar<'a>], term: impl Fn(Scalar<'a>) -> Scalar<'a>) -> Scalar<'a> {
        let zero = self.x.b.zero(self.x.element.widened());
        self.fold(index, [zero], |source, [sum]| [sum + term(self.x.at_or(source, zero))])[0]
    }
}

pub fn max<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let pool = Pool::new(n, n.numbers(0)?)?;
    let x = &pool.x;
    let is_column_major = n.flag("storage_order", false)?;
    let lowest = Combiner::Max.identity(b, x.element.widened());
    let values = b.generate(x.element, &pool.shape, |index| {
        pool.fold(index, [lowest], |source, [max]| [max.max(x.at_or(source, lowest))])[0]
    });
    if !n.has_output(1) {
        return Ok(vec![values]);
    }
    let positions = b.generate(Element::I64, &pool.shape, |index| {
        pool.fold(index, [lowest, b.index(-1)], |source, [max, position]| {
            let value = x.at_clamped(source).widened();
            let is_better = x.contains(source) & (value.gt(max) | position.lt(0));
            let mut source = source.to_vec();
            let mut shape = x.shape.clone();
            if is_column_major {
                source[2..].reverse();
                shape[2..].reverse();
            }
            [is_better.select(value, max), is_better.select(b.ravel(&source, &shape), position)]
        })[1]
    });
    Ok(vec![values, positions])
}

pub fn average<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    average_of(n, n.floats(0)?)
}

pub fn average_of<'a>(n: &Node<'_, 'a>, x: Tensor<'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let pool = Pool::new(n, x)?;
    let counts_padding = n.flag("count_include_pad", false)?;
    Ok(b.generate(pool.x.element, &pool.shape, |index| {
        let taps_along = |(d, axis): (usize, &window::WindowAxis<'a>)| {
            let size = pool.x.shape[2 + d];
            let (start, end) =
                if counts_padding { (-axis.before, size + axis.after) } else { (b.index(0), size) };
            let taps_before = |limit: Scalar<'a>| {
                (limit - axis.source(index[2 + d], b.index(0)))
                    .max(0)
                    .div_ceil(axis.dilation)
                    .min(axis.kernel)
            };
            taps_before(end) - taps_before(start)
        };
        let counts: Vec<_> = pool.window.axes.iter().enumerate().map(taps_along).collect();
        pool.sum(index, |x| x) / b.product(&counts).max(1)
    }))
}

pub fn lp<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let pool = Pool::new(n, n.floats(0)?)?;
    let p = n.positive("p", Some(2))?;
    Ok(n.b.generate(pool.x.element, &pool.shape, |index| {
        pool.sum(index, |x| x.abs().pow(p)).pow(1.0 / p as f64)
    }))
}

pub fn unpool<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let indices = n.input(1)?;
    let window = Window::new(n, &b.indices(n.required_ints("kernel_shape")?))?;
    ensure!(
        x.rank() == window.axes.len() + 2,
        InvalidData,
        "the kernel does not match the input's rank"
    );
    b.require_shape(&indices.shape, &x.shape, "the indices")?;
    let sizes =
        window.axes.iter().zip(&x.shape[2..]).map(|(axis, &count)| {
            (count - 1) * axis.stride + axis.span() - axis.before - axis.after
        });
    let inferred: Vec<_> = x.shape[..2].iter().copied().chain(sizes).collect();
    let shape = n.optional(2)?.map_or(Ok(inferred), |shape| shape.read())?;
    b.require_valid_shape(&shape)?;
    let indices = Indices::check_non_negative(n, 1, indices.flatten(), b.product(&shape))?;
    let positions = b.generate(Element::I64, indices.shape(), |index| indices.at(index));
    Ok(b.fill(&[b.product(&shape)], b.zero(x.element))
        .scatter(&positions, &x.flatten(), None)
        .reshape(&shape))
}
