//! `RNN`, `GRU`, `LSTM`, and ONNX Runtime's `DynamicQuantizeLSTM`.

use super::elementwise::{Function, activation};
use super::indexing::{Indices, reverse_prefixes, sequence_lengths};
use super::matrix::product;
use super::quantization::{Quantized, scaled_product};
use super::*;

/// IREE's compiler copies the outputs so far in each iteration of a loop. So an inner loop collects
/// this many steps, and only the outer loop copies the whole sequence.
const CHUNK_STEPS: i64 = 32;

/// One direction's `[features, gates * hidden]` weights for the input or for the state.
enum Weights<'a> {
    Floats(Tensor<'a>),
    /// Each operand that these weights multiply is quantized first.
    Bytes(Quantized<'a>),
}

impl<'a> Weights<'a> {
    /// Returns the weights in input 1 or 2, for each direction.
    fn read(
        n: &Node<'_, 'a>,
        input: usize,
        directions: i64,
        [features, width]: [Scalar<'a>; 2],
    ) -> Result<Vec<Self>> {
        let b = n.b;
        let name = if input == 1 { "W" } else { "R" };
        let count = b.index(directions);
        let each = (0..directions).map(|direction| b.index(direction));
        if n.operator() != QUANTIZED_LSTM {
            let all = n.like(input, &n.input(0)?)?.widened();
            b.require_shape(&all.shape, &[count, width, features], name)?;
            return Ok(each
                .map(|at| Self::Floats(all.index_along(0, at).transpose(&[1, 0])))
                .collect());
        }
        let all = n.typed(input, |element| element.is_integer() && element.bits() == 8)?;
        let scales = n.floats(6 + 2 * input)?;
        let zero_points = n.like(7 + 2 * input, &all)?;
        b.require_shape(&all.shape, &[count, features, width], name)?;
        for parameter in [&scales, &zero_points] {
            let expected = &[count, width][..parameter.rank().clamp(1, 2)];
            b.require_shape(&parameter.shape, expected, "a scale or zero point")?;
        }
        let of_direction = |at| {
            Self::Bytes(Quantized {
                values: all.index_along(0, at),
                scale: scales.index_along(0, at),
                zero_point: Some(zero_points.index_along(0, at)),
            })
        };
        Ok(each.map(of_direction).collect())
    }

    fn multiply(&self, x: &Tensor<'a>) -> Result<Tensor<'a>> {
        match self {
            Self::Floats(weights) => product(x, weights),
            Self::Bytes(weights) => scaled_product(&Quantized::by_range(x)?, weights),
        }
    }

    /// Returns the weights of `count` columns.
    fn columns(&self, start: Scalar<'a>, count: Scalar<'a>) -> Result<Self> {
        match self {
            Self::Floats(weights) => Ok(Self::Floats(weights.slice_along(1, start, count))),
            Self::Bytes(_) => Err(error!(Unsupported, "only an LSTM may have quantized weights")),
        }
    }
}

const QUANTIZED_LSTM: &str = "DynamicQuantizeLSTM";

/// The weights and functions of one direction.
struct Cell<'c, 'a> {
    hidden: Scalar<'a>,
    recurrence: &'c Weights<'a>,
    recurrence_bias: Tensor<'a>,
    /// An LSTM's `[3 * hidden]` weights for its cell state.
    peepholes: Option<Tensor<'a>>,
    activations: &'c [Function<'a>],
    clip: Option<f64>,
    /// A GRU's `linear_before_reset`, or an LSTM's `input_forget`.
    variant: bool,
}

impl<'a> Cell<'_, 'a> {
    fn activate(&self, function: usize, x: Scalar<'a>) -> Scalar<'a> {
        self.activations[function](self.clip.map_or(x, |limit| x.clamp(-limit, limit)))
    }

    /// Returns the slice of a tensor's last axis that belongs to a gate.
    fn gate(&self, x: &Tensor<'a>, gate: i64) -> Tensor<'a> {
        x.slice_along(x.rank() - 1, self.hidden * gate, self.hidden)
    }

    /// Returns the next state. `input` is this step's input times the input weights, plus the input
    /// bias.
    fn step(
        &self,
        operator: &str,
        input: &Tensor<'a>,
        state: &[Tensor<'a>],
    ) -> Result<Vec<Tensor<'a>>> {
        let b = input.b;
        let element = input.element;
        let h = &state[0];
        let add = |x: &Tensor<'a>, y: &Tensor<'a>| b.map(element, [x, y], |[x, y]| x + y);
        let recurrent = add(&self.recurrence.multiply(h)?, &self.recurrence_bias)?;
        let sums = add(input, &recurrent)?;
        let gate = |index| self.gate(&sums, index);
        match operator {
            "RNN" => Ok(vec![sums.map(element, |x| self.activate(0, x))]),
            "GRU" => {
                let reset = |x: &Tensor<'a>| {
                    b.map(element, [&gate(1), x], |[r, x]| self.activate(0, r) * x)
                };
                let candidate = if self.variant {
                    reset(&self.gate(&recurrent, 2))?
                } else {
                    add(
                        &self
                            .recurrence
                            .columns(self.hidden * 2, self.hidden)?
                            .multiply(&reset(h)?)?,
                        &self.gate(&self.recurrence_bias, 2),
                    )?
                };
                Ok(vec![b.map(
                    element,
                    [&gate(0), &self.gate(input, 2), &candidate, h],
                    |[z, x, candidate, h]| {
                        let z = self.activate(0, z);
                        (-z + 1) * self.activate(1, x + candidate) + z * h
                    },
                )?])
            }
            _ => {
                let with_peephole = |index, c: &Tensor<'a>| match &self.peepholes {
                    Some(weights) => b.map(
                        element,
                        [&gate(index), &self.gate(weights, index), c],
                        |[x, weight, c]| x + weight * c,
                    ),
                    None => Ok(gate(index)),
                };
                let c = &state[1];
                let c = b.map(
                    element,
                    [&with_peephole(0, c)?, &with_peephole(2, c)?, &gate(3), c],
                    |[i, f, g, c]| {
                        let i = self.activate(0, i);
                        (if self.variant { -i + 1 } else { self.activate(0, f) }) * c
                            + i * self.activate(1, g)
                    },
                )?;
                let h = b.map(element, [&with_peephole(1, &c)?, &c], |[o, c]| {
                    self.activate(0, o) * self.activations[2](c)
                })?;
                Ok(vec![h, c])
            }
        }
    }

    /// Runs forward over `[time, batch, gates * hidden]` inputs. Returns the outputs of all steps,
    /// followed by the final state.
    fn run(
        &self,
        operator: &str,
        inputs: &Tensor<'a>,
        state: &[Tensor<'a>],
        lengths: Option<&Indices<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        let b = inputs.b;
        let steps = inputs.shape[0];
        let chunk = |start, count, state: &[_]| {
            self.run_chunk(operator, inputs, start, count, state, lengths)
        };
        if steps.le(CHUNK_STEPS).is(1) {
            return chunk(b.index(0), steps, state);
        }
        let outputs = b.fill(&[steps, inputs.shape[1], self.hidden], b.zero(inputs.element));
        b.repeat(steps.gt(0), &[&[outputs], state].concat(), |counter, carried| {
            let start = counter * CHUNK_STEPS;
            let mut next = chunk(start, (steps - start).clamp(0, CHUNK_STEPS), &carried[1..])?;
            next[0] = carried[0].with_slice(&[start, b.index(0), b.index(0)], &next[0]);
            Ok(((start + CHUNK_STEPS).lt(steps), next))
        })
    }

    /// Like [`run`](Self::run), for `steps` steps from `start` on.
    fn run_chunk(
        &self,
        operator: &str,
        inputs: &Tensor<'a>,
        start: Scalar<'a>,
        steps: Scalar<'a>,
        state: &[Tensor<'a>],
        lengths: Option<&Indices<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        let b = inputs.b;
        let element = inputs.element;
        let outputs = b.fill(&[steps, inputs.shape[1], self.hidden], b.zero(element));
        b.repeat(steps.gt(0), &[&[outputs], state].concat(), |step, carried| {
            let time = start + step;
            let mut next = self.step(operator, &inputs.index_along(0, time), &carried[1..])?;
            let mut output = next[0].clone();
            // A sequence that has ended outputs zeros, and keeps its state.
            if let Some(lengths) = lengths {
                let is_active = |index: &[Scalar<'a>]| time.lt(lengths.at(&index[..1]));
                output = b.map_indexed(element, [&output], |index, [new]| {
                    is_active(index).select(new, 0)
                })?;
                for (new, old) in next.iter_mut().zip(&carried[1..]) {
                    *new = b.map_indexed(element, [new, old], |index, [new, old]| {
                        is_active(index).select(new, old)
                    })?;
                }
            }
            next.insert(
                0,
                carried[0].with_slice(&[step, b.index(0), b.index(0)], &output.unsqueeze(0)),
            );
            Ok(((step + 1).lt(steps), next))
        })
    }
}

fn activations<'a>(
    n: &Node<'_, 'a>,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Function<'a>>> {
    let mut names = n.texts("activations")?;
    if names.is_empty() {
        names = defaults.repeat(directions).into_iter().map(String::from).collect();
    }
    ensure!(
        names.len() >= defaults.len() * directions,
        InvalidData,
        "too few activations are listed"
    );
    let mut alphas = n.float_list("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = n.float_list("activation_beta")?.unwrap_or_default().iter();
    let mut parameter = |name, default| {
        Ok(f64::from(
            *if name == "alpha" { alphas.next() } else { betas.next() }.unwrap_or(&default),
        ))
    };
    let mut function = |name: &String| -> Result<Function<'a>> {
        Ok(match &**name {
            "Relu" => Box::new(|x| x.max(0)),
            "Affine" | "ScaledTanh" => {
                let alpha = parameter("alpha", 0.0)?;
                let beta = parameter("beta", 0.0)?;
                let is_affine = name == "Affine";
                Box::new(
                    move |x| if is_affine { x * alpha + beta } else { (x * beta).tanh() * alpha },
                )
            }
            _ => activation(name, &mut parameter)?
                .ok_or_else(|| error!(Unsupported, "the activation {name:?} is not supported"))?,
        })
    };
    names.iter().map(&mut function).collect()
}

pub fn recurrent<'a>(n: &Node<'_, 'a>) -> Result<Vec<Tensor<'a>>> {
    let b = n.b;
    let operator = n.operator();
    let original = n.floats(0)?;
    let (gates, defaults, state_count, variant): (_, &[_], _, _) = match operator {
        "RNN" => (1, &["Tanh"], 1, false),
        "GRU" => (3, &["Sigmoid", "Tanh"], 1, n.flag("linear_before_reset", false)?),
        _ => (4, &["Sigmoid", "Tanh", "Tanh"], 2, n.flag("input_forget", false)?),
    };
    let is_batch_first = n.flag("layout", false)?;
    let swap_layout = |x: Tensor<'a>| {
        x.dimensions::<3>().map(|_| if is_batch_first { x.move_axis(1, 0) } else { x.clone() })
    };
    let reversals: &[_] = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let x = swap_layout(original.widened())?;
    let directions = b.index(reversals.len() as i64);
    let [steps, batch, features] = x.dimensions()?;
    let hidden = n.input(2)?.dimensions::<3>()?[if operator == QUANTIZED_LSTM { 1 } else { 2 }];
    if let Some(stated) = n.optional_int("hidden_size")? {
        b.require_equal(hidden, b.index(stated), "hidden_size does not match the weights")?;
    }
    let hidden = hidden.resolved();
    let zero = b.zero(x.element);
    let width = hidden * gates;
    // Each operand must have `shape` after its leading direction axis. A missing operand is zeros.
    let operand = |given: Option<Tensor<'a>>, name, shape: &[Scalar<'a>]| {
        let shape = [&[directions], shape].concat();
        let tensor = given.map_or_else(|| b.fill(&shape, zero), |tensor| tensor.widened());
        b.require_shape(&tensor.shape, &shape, name).map(|()| tensor)
    };
    let weights = Weights::read(n, 1, reversals.len() as i64, [features, width])?;
    let recurrence = Weights::read(n, 2, reversals.len() as i64, [hidden, width])?;
    let biases = operand(n.optional_like(3, &original)?, "B", &[width * 2])?;
    let lengths = n.optional(4)?.map(|_| sequence_lengths(n, 4, batch, steps)).transpose()?;
    let initial_state = |index| {
        operand(
            n.optional_like(index, &original)?.map(swap_layout).transpose()?,
            "an initial state",
            &[batch, hidden],
        )
    };
    let initial = (5..5 + state_count).map(initial_state).collect::<Result<Vec<_>>>()?;
    let peepholes = if state_count == 2 { n.optional_like(7, &original)? } else { None };
    let peepholes = peepholes.map(|given| operand(Some(given), "P", &[hidden * 3])).transpose()?;
    let activations = activations(n, defaults, reversals.len())?;
    let clip = n.optional_float("clip")?;

    let mut results = vec![Vec::new(); 1 + state_count];
    for (direction, &is_reversed) in reversals.iter().enumerate() {
        let of_direction = |tensor: &Tensor<'a>| tensor.index_along(0, b.index(direction as i64));
        let bias = |half: i64| of_direction(&biases).slice_along(0, width * half, width);
        let oriented = |x: &Tensor<'a>| match &lengths {
            _ if !is_reversed => x.clone(),
            Some(lengths) => reverse_prefixes(x, 1, 0, lengths),
            None => x.reverse(0),
        };
        let cell = Cell {
            hidden,
            recurrence: &recurrence[direction],
            recurrence_bias: bias(1),
            peepholes: peepholes.as_ref().map(of_direction),
            activations: &activations[direction * defaults.len()..],
            clip,
            variant,
        };
        let inputs = weights[direction].multiply(&oriented(&x))?;
        let inputs = b.map(x.element, [&inputs, &bias(0)], |[x, bias]| x + bias)?;
        let outputs = cell.run(
            operator,
            &inputs,
            &initial.iter().map(of_direction).collect::<Vec<_>>(),
            lengths.as_ref(),
        )?;
        results[0].push(oriented(&outputs[0]).unsqueeze(1));
        for (all, state) in results[1..].iter_mut().zip(&outputs[1..]) {
            // ONNX Runtime returns zeros for an empty sequence.
            let has_steps = |index: &[Scalar<'a>]| {
                lengths.as_ref().map_or(steps, |lengths| lengths.at(&index[..1])).gt(0)
            };
            all.push(
                b.map_indexed(x.element, [state], |index, [x]| has_steps(index).select(x, 0))?
                    .unsqueeze(0),
            );
        }
    }
    let join = |(index, parts): (usize, &Vec<Tensor<'a>>)| {
        let axis = usize::from(index == 0);
        let joined = b.concatenate(parts, axis)?.cast(original.element);
        Ok(if is_batch_first { joined.move_axis(axis + 1, 0) } else { joined })
    };
    results.iter().enumerate().map(join).collect()
}
