//! Builds the graph from the definitions of the function's statements.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::{EmptyRows, Graph, Map, Meaning, NodeId, Op, Origin};
use crate::generate::index::{Atom, Index, select};
use crate::generate::kernel::Type;
use crate::generate::machine::Machine;
use crate::mlir::{
    Access, Body, Builder, Constant, Definition, Expression, Idiom, Instruction, LoopBounds,
    Operator, Reducer, Source, Ssa, Statement, TensorRef, Term, visit_instructions,
};

/// The most tensors that one node reads. Each may be a buffer of the node's kernel.
const MAX_SOURCES: usize = 12;

pub struct Importer<'b> {
    b: &'b Builder,
    pub graph: Graph,
    /// The node of each statement that a generated kernel can compute.
    pub nodes: HashMap<Ssa, NodeId>,
    inputs: HashMap<(TensorRef, usize), NodeId>,
    /// Finds a constant by the address of its data, and by its type.
    constants: HashMap<(usize, Type, Vec<Index>), NodeId>,
    /// The statement that is being imported.
    pub(super) origin: Origin,
}

/// Converts a host expression.
fn index_of(b: &Builder, expression: Expression) -> Index {
    b.terms_of(expression).into_iter().fold(0.into(), |sum: Index, (coefficient, factors)| {
        let factors = factors.into_iter().map(|(id, range)| Atom::Host(id, range));
        sum + factors.fold(Index::from(coefficient), |product, atom| product * atom)
    })
}

/// The index that `accesses` select, given each loop's counter.
pub(super) fn accessed(accesses: &[Access], counters: &[Index]) -> Vec<Index> {
    let entry = |access: &Access| {
        access
            .0
            .iter()
            .fold(Index::from(0), |sum, &(position, step)| sum + &counters[position] * step)
    };
    accesses.iter().map(entry).collect()
}

/// The counter of each loop, in the coordinates of a node whose axes are the loops in `order`.
pub(super) fn counters_in(order: &[usize], extents: &[Index]) -> Vec<Index> {
    let mut counters = vec![Index::from(0); extents.len()];
    for (&position, coordinate) in order.iter().zip(Index::coordinates(&select(extents, order))) {
        counters[position] = coordinate;
    }
    counters
}

impl<'b> Importer<'b> {
    /// Imports the statements, which must be in order.
    pub fn import<'s>(
        b: &'b Builder,
        machine: Machine,
        mut statements: impl Iterator<Item = (Ssa, &'s Statement)>,
    ) -> Option<Self> {
        let origin_of = |(value, statement): (Ssa, &Statement)| Origin {
            statement: value,
            section: statement.section,
            subject: statement.subject,
        };
        let first = statements.next()?;
        let mut importer = Self {
            b,
            graph: Graph {
                machine,
                small_windows: HashMap::new(),
                nodes: Vec::new(),
                meanings: HashMap::new(),
            },
            nodes: HashMap::new(),
            inputs: HashMap::new(),
            constants: HashMap::new(),
            origin: origin_of(first),
        };
        for (value, statement) in [first].into_iter().chain(statements) {
            importer.origin = origin_of((value, statement));
            if let Some(node) = importer.statement(statement) {
                importer.nodes.insert(value, node);
            }
        }

        importer.graph.demote_narrow_products();
        Some(importer)
    }

    /// The dimensions of a tensor as its MLIR type has them.
    pub fn declared_shape(&self, tensor: &TensorRef) -> Vec<Index> {
        tensor.shape.iter().map(|&size| index_of(self.b, size)).collect()
    }

    fn index(&self, expression: Expression) -> Index {
        index_of(self.b, self.b.resolve_in(self.origin.section, expression))
    }

    fn indices(&self, expressions: &[Expression]) -> Vec<Index> {
        expressions.iter().map(|&expression| self.index(expression)).collect()
    }

    pub(super) fn extents(&self, loops: &[LoopBounds]) -> Vec<Index> {
        loops.iter().map(|bounds| self.index(bounds.extent)).collect()
    }

    /// The node for an operand, with the dimensions as the current statement knows them.
    pub(super) fn operand(&mut self, tensor: &TensorRef) -> Option<NodeId> {
        let element = Type::of(tensor.element)?;
        let shape = self.indices(&tensor.shape);
        let origin = self.origin;
        let Some(&node) = self.nodes.get(&tensor.value) else {
            let input = self.inputs.entry((tensor.clone(), origin.section));
            let op = Op::Input(tensor.clone());
            return Some(*input.or_insert_with(|| self.graph.add(op, element, shape, origin)));
        };
        Some(if self.graph[node].shape == shape { node } else { self.alias(node, &shape) })
    }

    /// The same elements, with other expressions for the same dimensions.
    fn alias(&mut self, node: NodeId, shape: &[Index]) -> NodeId {
        self.graph.view(node, Index::coordinates(shape), shape, self.origin)
    }

    fn statement(&mut self, statement: &Statement) -> Option<NodeId> {
        let (result, definition) = statement.definition.as_ref()?;
        let element = Type::of(result.element)?;
        let shape = self.indices(&result.shape);
        let origin = self.origin;
        let node = match definition {
            Definition::Constant(constant) => self.constant(constant, element, shape),
            Definition::Reshape(source) => {
                let source = self.operand(source)?;
                if self.graph[source].shape.len() == shape.len() {
                    self.alias(source, &shape)
                } else {
                    self.graph.reshape(source, &shape, origin)
                }
            }
            Definition::Slice { source, offsets, steps } => {
                let source = self.operand(source)?;
                let axes = Index::coordinates(&shape).into_iter().zip(self.indices(steps));
                let index =
                    axes.zip(self.indices(offsets)).map(|((i, step), start)| i * step + start);
                self.graph.view(source, index.collect(), &shape, origin)
            }
            Definition::Pieces { parts, background } if parts.len() <= MAX_SOURCES => {
                let parts = parts
                    .iter()
                    .map(|(it, offsets)| Some((self.operand(it)?, self.indices(offsets))));
                let parts = parts.collect::<Option<_>>()?;
                let background = match background {
                    Some(tensor) => Some(self.operand(tensor)?),
                    None => None,
                };
                self.graph.add(Op::Pieces { parts, background }, element, shape, origin)
            }
            Definition::Pieces { .. } => return None,
            Definition::Nest { loops, reads, reducer, body } => {
                self.nest(loops, reads, *reducer, body, element)?
            }
            Definition::Product { loops, reads } => {
                let product = self.product(loops, reads, element)?;
                self.graph.reshape(product, &shape, origin)
            }
        };
        let meaning = statement.idiom.as_ref().and_then(|idiom| self.meaning(idiom));
        self.graph.meanings.extend(meaning.map(|meaning| (node, meaning)));
        Some(node)
    }

    fn meaning(&mut self, idiom: &Idiom) -> Option<Meaning> {
        match idiom {
            Idiom::Softmax { scores, axis, hides_empty_rows } => Some(Meaning::Softmax {
                scores: self.operand(scores)?,
                axis: *axis,
                empty_rows: if *hides_empty_rows { EmptyRows::Zero } else { EmptyRows::Nan },
            }),
            Idiom::NanToZero(source) => self.operand(source).map(Meaning::NanToZero),
            Idiom::IsNan(_) => None,
        }
    }

    fn constant(&mut self, constant: &Constant, element: Type, shape: Vec<Index>) -> NodeId {
        let origin = self.origin;
        let op = Op::Constant(constant.clone());
        let Constant::Embedded(data) = constant else {
            return self.graph.add(op, element, shape, origin);
        };
        if let Some(bits) = data.splat() {
            return self.graph.add(Op::Fill(bits), element, shape, origin);
        }
        let known = self.constants.entry((data.id(), element, shape.clone()));
        *known.or_insert_with(|| self.graph.add(op, element, shape, origin))
    }

    fn nest(
        &mut self,
        loops: &[LoopBounds],
        reads: &[(TensorRef, Vec<Access>)],
        reducer: Option<Reducer>,
        body: &Body,
        element: Type,
    ) -> Option<NodeId> {
        let origin = self.origin;
        let extents = self.extents(loops);
        let mut order: Vec<_> = (0..loops.len()).collect();
        order.sort_by_key(|&position| loops[position].is_reduction);
        let shape = select(&extents, &order);
        let counters = counters_in(&order, &extents);
        let reads = reads
            .iter()
            .map(|(it, accesses)| Some((self.operand(it)?, accessed(accesses, &counters))));
        let reads: Vec<_> = reads.collect::<Option<_>>()?;
        let copied = body.arguments.iter().position(|&it| body.result.source == Source::Kernel(it));
        if let (Some(position), None) = (copied, reducer) {
            let (source, index) = reads[position].clone();
            return Some(self.graph.view(source, index, &shape, origin));
        }
        if let (Some(bits), None) = (body.result.bits, reducer) {
            return Some(self.graph.add(Op::Fill(bits), element, shape, origin));
        }
        if let (
            [(source, index)],
            [
                Instruction::Compute {
                    operator: Operator::Convert(name @ ("extsi" | "extui")),
                    ..
                },
            ],
            None,
        ) = (&reads[..], &body.instructions[..], reducer)
            && body.arguments.first().is_some_and(|&argument| {
                body.instructions[0].operands()[0].source == Source::Kernel(argument)
            })
        {
            let source = self.graph.view(*source, index.clone(), &shape, origin);
            return Some(self.graph.add(
                Op::Extend { source, is_signed: *name == "extsi" },
                element,
                shape,
                origin,
            ));
        }
        let accumulator = reducer.map(|reducer| super::reduction::exact_identity(reducer, element));
        let mut map = Map {
            body: body.clone(),
            reads,
            gathers: Vec::new(),
            counters,
            hosts: HashMap::new(),
            accumulator,
        };
        self.add_free_values(&mut map, body)?;
        let node = self.graph.add(Op::Map(Rc::new(map)), element, shape, origin);
        let kept = loops.iter().filter(|bounds| !bounds.is_reduction).count();
        Some(reducer.map_or(node, |reducer| self.graph.reduce(node, kept, reducer, origin)))
    }

    /// Finds the tensors and the host values that a body uses. Returns `None` if it uses a type or
    /// a value that a generated kernel cannot have.
    fn add_free_values(&mut self, map: &mut Map, body: &Body) -> Option<()> {
        let mut defined: HashSet<Ssa> = body.arguments.iter().copied().collect();
        defined.extend(map.accumulator.map(|_| body.accumulator));
        let mut terms: Vec<Term> = vec![body.result];
        let mut gathered = Vec::new();
        visit_instructions(&body.instructions, &mut |instruction| {
            terms.extend(instruction.operands());
            match instruction {
                Instruction::Compute { result, element, .. } => {
                    defined.extend(Type::of(*element).map(|_| result));
                }
                Instruction::Counter { result, .. } => _ = defined.insert(*result),
                Instruction::Extract { result, tensor, .. } => {
                    defined.insert(*result);
                    gathered.push(tensor);
                }
                Instruction::Loop(inner) => {
                    defined.insert(inner.counter);
                    defined.extend(inner.carried.iter().flat_map(|it| [it.current, it.result]));
                }
            }
        });
        for term in terms {
            Type::of(term.element)?;
            match term.source {
                Source::Kernel(value) => _ = defined.get(&value)?,
                Source::Symbolic(expression) => {
                    _ = map.hosts.insert(expression, self.index(expression))
                }
                Source::Integer(_) | Source::Float(_) => {}
            }
        }
        for tensor in gathered {
            map.gathers.push((tensor.value, self.operand(tensor)?));
        }
        let sources = map.reads.iter().map(|it| it.0).chain(map.gathers.iter().map(|it| it.1));
        let sources = sources.map(|it| self.graph.below_views(it, &self.graph[it].coordinates()).0);
        (sources.collect::<HashSet<_>>().len() <= MAX_SOURCES).then_some(())
    }
}
