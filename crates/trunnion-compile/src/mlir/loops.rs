//! Loop nests over tensors, which become `linalg` operations, and loops inside their bodies.

use super::builder::joined;
use super::instruction::{self, Carried, InnerLoop, Instruction};
use super::scalar::Source;
use super::statement::{Definition, loop_bounds};
use super::tensor::{Data, is_empty};
use super::uniform::protect_terms;
use super::{Builder, Combiner, Element, Scalar, Tensor};
use crate::Result;

/// A loop nest with at most this many iterations is folded, if its operands are host values.
const MAX_FOLDED: i64 = 1024;

/// The maximum size of a folded tensor that contains non-constant host values. Each such value
/// becomes a kernel argument.
const MAX_SYMBOLIC: usize = 32;

/// A loop inside a kernel with at most this many iterations is unrolled, so that it vectorizes.
const MAX_UNROLLED: i64 = 9;

#[derive(Clone, Copy)]
pub struct Loop<'a> {
    pub extent: Scalar<'a>,
    /// How the iterations of a reduction combine. `None` for a parallel loop.
    pub combiner: Option<Combiner>,
}

impl<'a> Loop<'a> {
    pub fn parallel(shape: &[Scalar<'a>]) -> Vec<Self> {
        shape.iter().map(|&extent| Self { extent, combiner: None }).collect()
    }

    fn is_reduction(&self) -> bool {
        self.combiner.is_some()
    }
}

/// An index along one axis of an operand: a sum of loop counters, each times a constant.
#[derive(Clone, Default)]
pub struct Access(pub Vec<(usize, i64)>);

impl Access {
    pub fn of_loop(position: usize) -> Self {
        Self(vec![(position, 1)])
    }

    pub fn identity(rank: usize) -> Vec<Self> {
        (0..rank).map(Self::of_loop).collect()
    }

    fn evaluate<'a>(&self, b: &'a Builder, counters: &[Scalar<'a>]) -> Scalar<'a> {
        self.0.iter().fold(b.index(0), |sum, &(position, factor)| sum + counters[position] * factor)
    }
}

/// A tensor, and the element that each iteration reads.
pub type Read<'t, 'a> = (&'t Tensor<'a>, Vec<Access>);

/// Computes an output element from the loop counters, the elements read, and the output element's
/// current value.
type Body<'f, 'a> = &'f dyn Fn(&[Scalar<'a>], &[Scalar<'a>], Scalar<'a>) -> Scalar<'a>;

fn affine_map(rank: usize, accesses: &[Access]) -> String {
    let results = accesses.iter().map(|access| {
        let terms = access.0.iter().map(|(position, factor)| format!("d{position} * {factor} + "));
        terms.collect::<String>() + "0"
    });
    format!("affine_map<({}) -> ({})>", joined((0..rank).map(|d| format!("d{d}"))), joined(results))
}

fn result_shape<'a>(loops: &[Loop<'a>]) -> Vec<Scalar<'a>> {
    loops.iter().filter(|l| !l.is_reduction()).map(|l| l.extent.resolved()).collect()
}

impl<'a> Builder {
    /// Returns a tensor whose elements `value` computes from their indices.
    pub fn generate(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        value: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
    ) -> Tensor<'a> {
        self.loop_nest(element, &Loop::parallel(shape), &[], None, &|index, _, _| value(index))
    }

    pub(super) fn generate_on_device(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        value: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
    ) -> Tensor<'a> {
        self.emit_nest(element, &Loop::parallel(shape), &[], None, &|index, _, _| value(index))
    }

    /// Like [`generate`](Self::generate), but returns `None` unless the host can compute all the
    /// elements.
    pub(super) fn generate_on_host(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        value: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
    ) -> Option<Tensor<'a>> {
        self.fold_nest(element, &Loop::parallel(shape), &[], None, &|index, _, _| value(index))
    }

    pub fn fill(&'a self, shape: &[Scalar<'a>], value: Scalar<'a>) -> Tensor<'a> {
        self.generate(value.element, shape, |_| value)
    }

    /// Applies a function to the elements of tensors, which are broadcast against each other.
    pub fn map<const N: usize>(
        &'a self,
        element: Element,
        inputs: [&Tensor<'a>; N],
        value: impl Fn([Scalar<'a>; N]) -> Scalar<'a>,
    ) -> Result<Tensor<'a>> {
        self.map_indexed(element, inputs, |_, elements| value(elements))
    }

    /// Like [`map`](Self::map), but `value` also receives the index of the result element.
    pub fn map_indexed<const N: usize>(
        &'a self,
        element: Element,
        inputs: [&Tensor<'a>; N],
        value: impl Fn(&[Scalar<'a>], [Scalar<'a>; N]) -> Scalar<'a>,
    ) -> Result<Tensor<'a>> {
        let shape = self.broadcast_shapes(&inputs.map(|input| &input.shape[..]))?;
        let inputs = inputs.map(|input| input.with_known_broadcast(&shape));
        let reads = inputs.each_ref().map(|input| (input, input.broadcast_accesses(&shape)));
        let body: Body<'_, 'a> =
            &|index, elements, _| value(index, std::array::from_fn(|i| elements[i]));
        Ok(self.loop_nest(element, &Loop::parallel(&shape), &reads, None, body))
    }

    /// Runs `body` in a loop nest, which is folded if possible and otherwise becomes a
    /// `linalg.generic`.
    ///
    /// The result has a dimension for each parallel loop, and its elements start as `initial`. The
    /// counter of each reduction loop must appear alone in some access, from which `linalg` infers
    /// the loop's extent.
    pub fn loop_nest(
        &'a self,
        element: Element,
        loops: &[Loop<'a>],
        reads: &[Read<'_, 'a>],
        initial: Option<Scalar<'a>>,
        body: Body<'_, 'a>,
    ) -> Tensor<'a> {
        let folded = self.fold_nest(element, loops, reads, initial, body);
        folded.unwrap_or_else(|| self.emit_nest(element, loops, reads, initial, body))
    }

    fn fold_nest(
        &'a self,
        element: Element,
        loops: &[Loop<'a>],
        reads: &[Read<'_, 'a>],
        initial: Option<Scalar<'a>>,
        body: Body<'_, 'a>,
    ) -> Option<Tensor<'a>> {
        let extents: Vec<_> = loops.iter().map(|l| l.extent.resolved()).collect();
        let shape = result_shape(loops);
        let count = |sizes: &[Scalar<'a>]| {
            let product = sizes
                .iter()
                .try_fold(1_i64, |product, size| Some(product.saturating_mul(size.known()?)));
            product.filter(|&count| count <= MAX_FOLDED)
        };
        let mut values = vec![initial.unwrap_or(self.index(0)); count(&shape)? as usize];
        let iterations = if values.is_empty() { 0 } else { count(&extents)? };
        for iteration in 0..iterations {
            let counters = self.unravel(self.index(iteration), &extents);
            let parallel = counters.iter().zip(loops).filter(|(_, l)| !l.is_reduction());
            let position = self.ravel(&parallel.map(|(&i, _)| i).collect::<Vec<_>>(), &shape);
            let value = &mut values[position.known()? as usize];
            let read = |(tensor, accesses): &Read<'_, 'a>| {
                tensor.at(&accesses
                    .iter()
                    .map(|access| access.evaluate(self, &counters))
                    .collect::<Vec<_>>())
            };
            let compute = || {
                body(&counters, &reads.iter().map(read).collect::<Vec<_>>(), *value).cast(element)
            };
            *value = Some(self.kernel(true, compute).1).filter(|value| value.is_on_host())?;
        }
        let symbolic = values.iter().any(|value| matches!(value.source, Source::Symbolic(_)));
        (!symbolic || values.len() <= MAX_SYMBOLIC).then(|| Tensor {
            b: self,
            element,
            shape,
            data: Data::Host(values.into()),
        })
    }

    fn emit_nest(
        &'a self,
        element: Element,
        loops: &[Loop<'a>],
        reads: &[Read<'_, 'a>],
        initial: Option<Scalar<'a>>,
        body: Body<'_, 'a>,
    ) -> Tensor<'a> {
        let shape = result_shape(loops);
        let output = self.output(element, &shape, initial);
        if loops.iter().any(|l| l.extent.resolved().is(0)) {
            return output;
        }
        // A tensor that holds a single host value is inlined into the body, where the operator can
        // specialize on the value.
        let is_operand = |tensor: &Tensor<'a>| tensor.host_value().is_none() || initial.is_some();
        let operands: Vec<_> = reads.iter().filter(|(tensor, _)| is_operand(tensor)).collect();
        let references =
            operands.iter().map(|(tensor, accesses)| (tensor.reference(), accesses.clone()));
        let references = references.collect();
        let (code, (arguments, result)) = self.kernel(false, || {
            let mut arguments = Vec::new();
            let mut argument = |element: Element, varies| {
                let value = self.new_ssa();
                self.mark_varying(value, varies);
                arguments.push((value, element.stored()));
                self.scalar(element.stored(), Source::Kernel(value)).cast(element)
            };
            let elements = reads.iter().map(|(tensor, _)| match tensor.host_value() {
                Some(value) if !is_operand(tensor) => value,
                _ => argument(tensor.element, tensor.varies() && !tensor.size().is(1)),
            });
            let elements: Vec<_> = elements.collect();
            let so_far = argument(element, false);
            let counter = |position| {
                let result =
                    self.kernel_operation(1, format_args!("linalg.index {position} : index"))[0];
                self.record(Instruction::Counter { result, position });
                self.scalar(Element::Index, Source::Kernel(result))
            };
            let counters: Vec<_> = (0..loops.len()).map(counter).collect();
            let result = body(&counters, &elements, so_far).cast(element).cast(element.stored());
            let kind = result.element.scalar_type();
            self.kernel_operation(0, format_args!("linalg.yield {} : {kind}", result.ssa()));
            (arguments, result)
        });

        let parallel = (0..loops.len()).filter(|&d| !loops[d].is_reduction()).map(Access::of_loop);
        let maps = operands.iter().map(|(_, accesses)| affine_map(loops.len(), accesses));
        let maps = joined(maps.chain([affine_map(loops.len(), &parallel.collect::<Vec<_>>())]));
        let kinds = joined(
            loops.iter().map(|l| if l.is_reduction() { "\"reduction\"" } else { "\"parallel\"" }),
        );
        let name = format!("generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}");
        let mut inputs: Vec<_> = operands.iter().map(|(tensor, _)| (*tensor).clone()).collect();
        if loops.iter().any(|l| matches!(l.combiner, Some(Combiner::Sum | Combiner::Product))) {
            protect_terms(&mut inputs);
        }
        let declared =
            arguments.iter().map(|(name, kind)| format!("{name}: {}", kind.scalar_type()));
        let region = format!("{{\n^bb0({}):\n{}}}", joined(declared), code.text);
        let tensor = self.linalg(&name, &inputs, &output, &region);
        self.mark_varying(tensor.ssa(), result.varies() || initial.is_some());

        let combiner = loops.iter().find_map(|it| it.combiner);
        let reducer =
            combiner.zip(initial).and_then(|(it, initial)| it.reducer(initial.cast(element)));
        let mut arguments: Vec<_> = arguments.into_iter().map(|(name, _)| name).collect();
        if let Some(accumulator) =
            arguments.pop().filter(|_| reducer.is_some() == initial.is_some())
        {
            let instructions = code.instructions;
            let body =
                instruction::Body { arguments, accumulator, instructions, result: result.term() }
                    .pruned();
            let nest =
                Definition::Nest { loops: loop_bounds(loops), reads: references, reducer, body };
            self.define(tensor.reference(), nest);
        }
        tensor
    }

    /// Returns the destination tensor of a `linalg` operation, filled with `initial` if there is
    /// one.
    fn output(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        initial: Option<Scalar<'a>>,
    ) -> Tensor<'a> {
        let empty = self.empty(element, shape);
        let Some(initial) = initial.filter(|_| !is_empty(shape)) else { return empty };
        let initial = initial.cast(element.stored());
        let name = format!("fill ins({} : {})", initial.ssa(), initial.element.scalar_type());
        self.linalg(&name, &[], &empty, "")
    }

    fn linalg(
        &'a self,
        name: &str,
        inputs: &[Tensor<'a>],
        output: &Tensor<'a>,
        region: &str,
    ) -> Tensor<'a> {
        // A fill is never isolated, so that it fuses with the reduction that it initializes.
        let is_isolated = !self.may_fuse() && !name.starts_with("fill");
        let values = joined(
            inputs
                .iter()
                .map(|input| if is_isolated { input.behind_barrier() } else { input.ssa() }),
        );
        let types = joined(inputs.iter().map(|input| input.mlir_type()));
        let ins =
            if inputs.is_empty() { String::new() } else { format!("ins({values} : {types})") };
        let outs = output.ssa();
        let kind = output.mlir_type();
        let operation = format!("linalg.{name} {ins} outs({outs} : {kind}) {region} -> {kind}");
        let result = self.on_device(output.element, &output.shape, self.statement(operation));
        if is_isolated {
            self.on_device(result.element, &result.shape, result.behind_barrier())
        } else {
            result
        }
    }

    /// Emits a named `linalg` operation that sums products, such as `matmul`. `name` includes the
    /// operation's attributes. The result has the widened type of the inputs.
    pub fn sum_of_products(
        &'a self,
        name: &str,
        inputs: [&Tensor<'a>; 2],
        shape: &[Scalar<'a>],
    ) -> Tensor<'a> {
        let element = inputs[0].element.widened();
        let shape: Vec<_> = shape.iter().map(|size| size.resolved()).collect();
        let mut inputs = inputs.map(Tensor::resolved);
        let output = self.output(element, &shape, Some(self.zero(element)));
        if is_empty(&shape) || inputs.iter().any(|input| is_empty(&input.shape)) {
            return output;
        }
        protect_terms(&mut inputs);
        let result = self.linalg(name, &inputs, &output, "");
        self.mark_varying(result.ssa(), true);
        result
    }

    /// Emits a loop inside a kernel, which updates `values` for each step in `0..count`.
    pub fn fold<const N: usize>(
        &'a self,
        count: Scalar<'a>,
        mut values: [Scalar<'a>; N],
        update: impl Fn(Scalar<'a>, [Scalar<'a>; N]) -> [Scalar<'a>; N],
    ) -> [Scalar<'a>; N] {
        let elements = values.map(|value| value.element);
        let step = |counter, values| {
            let next = update(counter, values);
            std::array::from_fn(|i| next[i].cast(elements[i]))
        };
        // Nested loops share one unrolling limit, so that the code does not grow exponentially.
        let is_folding = self.is_folding.get();
        let limit = if is_folding { MAX_FOLDED } else { MAX_UNROLLED / self.unroll_factor.get() };
        if let Some(count) = count.resolved().known().filter(|&count| count <= limit) {
            let outer_factor = self.unroll_factor.get();
            self.unroll_factor.set(outer_factor.saturating_mul(count.max(1)));
            let should_continue = || !is_folding || !self.has_kernel_code();
            let mut counter = 0;
            while counter < count && (counter == 0 || should_continue()) {
                values = step(self.index(counter), values);
                counter += 1;
            }
            self.unroll_factor.set(outer_factor);
            // If folding was abandoned part way, the values are incomplete and must not be mistaken
            // for constants.
            let unknown =
                |value: Scalar<'a>| self.scalar(value.element, Source::Kernel(self.new_ssa()));
            return if counter < count { values.map(unknown) } else { values };
        }

        let count = count.to_index();
        let [zero, end, one] = [self.index(0), count, self.index(1)].map(Scalar::ssa);
        let counter = self.new_ssa();
        let carried = values.map(|_| self.new_ssa());
        let types = joined(elements.map(Element::scalar_type));
        let starts = joined((0..N).map(|i| format!("{} = {}", carried[i], values[i].ssa())));
        let (code, next) = self.region(|| {
            let values =
                std::array::from_fn(|i| self.scalar(elements[i], Source::Kernel(carried[i])));
            let next: [Scalar<'a>; N] =
                step(self.scalar(Element::Index, Source::Kernel(counter)), values);
            self.kernel_operation(
                0,
                format_args!("scf.yield {} : {types}", joined(next.map(Scalar::ssa))),
            );
            next
        });
        let header = format!(
            "scf.for {counter} = {zero} to {end} step {one} iter_args({starts}) -> ({types})"
        );
        let results = self.kernel_operation(N, format_args!("{header} {{\n{}}}", code.text));
        let carried = (0..N).map(|i| Carried {
            initial: values[i].term(),
            current: carried[i],
            next: next[i].term(),
            result: results[i],
        });
        let carried = carried.collect();
        self.record(Instruction::Loop(InnerLoop {
            count: count.term(),
            counter,
            carried,
            body: code.instructions,
        }));
        std::array::from_fn(|i| self.scalar(elements[i], Source::Kernel(results[i])))
    }

    /// Emits a loop inside a kernel over every index of `shape`.
    pub fn fold_over<const N: usize>(
        &'a self,
        shape: &[Scalar<'a>],
        values: [Scalar<'a>; N],
        update: impl Fn(&[Scalar<'a>], [Scalar<'a>; N]) -> [Scalar<'a>; N],
    ) -> [Scalar<'a>; N] {
        self.fold(self.product(shape), values, |position, values| {
            update(&self.unravel(position, shape), values)
        })
    }

    /// Returns the sum of `term` over every index of `shape`, computed inside a kernel.
    pub fn sum_over(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        term: impl Fn(&[Scalar<'a>]) -> Scalar<'a>,
    ) -> Scalar<'a> {
        self.fold_over(shape, [self.zero(element.widened())], |index, [sum]| [sum + term(index)])[0]
    }
}

impl<'a> Tensor<'a> {
    /// Applies a function to each element.
    pub fn map(&self, element: Element, value: impl Fn(Scalar<'a>) -> Scalar<'a>) -> Self {
        let read = (self, Access::identity(self.rank()));
        self.b
            .loop_nest(element, &Loop::parallel(&self.shape), &[read], None, &|_, x, _| value(x[0]))
    }

    pub fn cast(&self, element: Element) -> Self {
        if element == self.element { self.clone() } else { self.map(element, |x| x) }
    }

    pub fn widened(&self) -> Self {
        self.cast(self.element.widened())
    }
}
