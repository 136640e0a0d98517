//! A typed builder for the MLIR of one kernel.
//!
//! An operation without side effects is emitted once, in the outermost loop that has its operands.
//! So a template can restate an address or a loop-invariant value wherever it needs one.

mod arithmetic;
mod cluster;
mod control;
mod functions;
mod indices;
mod local;
mod memory;
mod ptx;
mod team;
mod types;

use std::collections::{BTreeSet, HashMap};

pub use cluster::MAX_CLUSTER_SIZE;
pub use local::{SHARED_BLOCK, SHARED_BLOCK_TYPE};
pub use memory::{Bound, Memory};
pub use team::{MAX_UNROLLED_STEPS, Team, WARP_SIZE};
pub use types::Type;

use super::buffer::Buffer;
use super::index::Index;
use super::machine::Machine;
use crate::mlir::AtomId;

/// Stands for the pipeline layout, which is known once all variants of a kernel are built.
pub const LAYOUT: &str = "<layout>";

/// The cost of a kernel that cannot be emitted as asked. A template then tries another form.
pub const IMPOSSIBLE: f64 = f64::INFINITY;

/// Stands for the number of an output's binding, which follows those of all the inputs.
pub fn output_binding(output: usize) -> String {
    format!("<output {output}>")
}

/// A scalar or a vector in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(usize);

#[derive(Clone)]
struct ValueInfo {
    element: Type,
    form: Form,
    /// The depth of the scope that defines the value.
    depth: usize,
}

#[derive(Clone)]
enum Form {
    /// An MLIR scalar, or an MLIR vector of several lanes.
    Named { name: String, lanes: i64 },
    /// A vector on a GPU, whose threads compute each lane with a scalar instruction anyway.
    Scalars(Vec<Value>),
}

/// The function's body, or a loop or a branch inside it.
#[derive(Clone)]
struct Scope {
    text: String,
    /// The stores that follow the text. A GPU's assembler moves no load above a store, so the
    /// loads of an unrolled loop would otherwise wait for each other.
    ending: String,
    /// The result of each operation that may be reused.
    results: HashMap<String, Value>,
    /// How often the scope is expected to run in one thread.
    frequency: f64,
    /// No operation is moved out of the scope at this depth, since it runs conditionally.
    floor: usize,
    /// The count of values when the scope began.
    first_value: usize,
}

/// The arguments of a dispatch, which all variants of its kernel share.
#[derive(Clone, Default)]
pub struct Interface {
    pub inputs: Vec<Buffer>,
    /// The host values in the push constants, and whether each is the upper 32 bits.
    pub constants: Vec<(AtomId, bool)>,
    /// The host values that choose a variant and its grid.
    pub workload: Vec<AtomId>,
    /// The sizes that must fit in the kernel's indices.
    pub sizes: BTreeSet<Index>,
}

#[derive(Clone)]
pub struct Kernel {
    pub machine: Machine,
    pub interface: Interface,
    /// The size of a workgroup. It is 1 on a CPU.
    pub threads: i64,
    /// How many workgroups must fit on a multiprocessor, which limits a thread's registers.
    pub resident_workgroups: i64,
    /// The workgroups of a cluster, which are adjacent in the grid.
    pub cluster_size: i64,
    /// An estimate of the instructions that one thread executes.
    pub cost: f64,
    pub local_bytes: i64,
    index_type: Type,
    /// Set for the code that computes a grid on the host.
    is_host_code: bool,
    values: Vec<ValueInfo>,
    scopes: Vec<Scope>,
    /// The value of each `Atom::Variable`.
    variables: Vec<Value>,
    /// The bounds outside which a loaded value is zero.
    zero_outside: HashMap<Value, Vec<Bound>>,
    /// Where each vector comes from that was loaded from a buffer without a mask.
    whole_loads: HashMap<Value, memory::Load>,
    has_async_copies: bool,
    /// While this is the current depth, operations without a result go to [`Scope::ending`].
    deferring_depth: Option<usize>,
}

impl Kernel {
    pub fn new(machine: Machine, index_type: Type, interface: Interface) -> Self {
        let body = Scope {
            text: String::new(),
            ending: String::new(),
            results: HashMap::new(),
            frequency: 1.0,
            floor: 0,
            first_value: 0,
        };
        Self {
            machine,
            interface,
            threads: 1,
            resident_workgroups: 1,
            cluster_size: 1,
            cost: 0.0,
            local_bytes: 0,
            index_type,
            is_host_code: false,
            values: Vec::new(),
            scopes: vec![body],
            variables: Vec::new(),
            zero_outside: HashMap::new(),
            whole_loads: HashMap::new(),
            has_async_copies: false,
            deferring_depth: None,
        }
    }

    /// A builder for code that the host runs. Its arguments are `%workload0` and so on.
    pub fn for_host(machine: Machine, interface: Interface) -> Self {
        Self { is_host_code: true, ..Self::new(machine, Type::I64, interface) }
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.scopes[0].text, self.scopes[0].ending)
    }

    /// The cost of what `build` would emit. The kernel stays unchanged.
    pub fn probe(&self, build: impl FnOnce(&mut Self)) -> f64 {
        let mut trial = self.clone();
        trial.cost = 0.0;
        build(&mut trial);
        trial.cost
    }

    pub fn element(&self, value: Value) -> Type {
        self.values[value.0].element
    }

    pub fn lanes(&self, value: Value) -> i64 {
        match &self.values[value.0].form {
            Form::Named { lanes, .. } => *lanes,
            Form::Scalars(lanes) => lanes.len() as i64,
        }
    }

    /// The MLIR name of a scalar, or of a vector on a CPU.
    pub fn name(&self, value: Value) -> String {
        match &self.values[value.0].form {
            Form::Named { name, .. } => name.clone(),
            Form::Scalars(lanes) => self.name(lanes[0]),
        }
    }

    fn type_of(&self, value: Value) -> String {
        self.element(value).text(self.lanes(value))
    }

    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn add_value(&mut self, element: Type, form: Form, depth: usize) -> Value {
        self.values.push(ValueInfo { element, form, depth });
        Value(self.values.len() - 1)
    }

    fn fresh(&mut self, element: Type, lanes: i64, depth: usize) -> Value {
        let name = format!("%t{}", self.values.len());
        self.add_value(element, Form::Named { name, lanes }, depth)
    }

    /// Adds the cost of instructions in the current scope.
    pub fn charge(&mut self, instructions: f64) {
        self.cost += instructions * self.scopes[self.depth()].frequency;
    }

    /// Emits an operation without a result.
    pub fn effect(&mut self, operation: &str) {
        self.charge(1.0);
        let depth = self.depth();
        if self.deferring_depth == Some(depth) {
            self.scopes[depth].ending += &format!("{operation}\n");
        } else {
            self.write(depth, operation);
        }
    }

    fn write(&mut self, depth: usize, line: &str) {
        self.scopes[depth].text += line;
        self.scopes[depth].text += "\n";
    }

    /// Emits an operation at this point, even if the same one precedes it.
    pub fn emit(&mut self, element: Type, lanes: i64, operation: &str) -> Value {
        let value = self.fresh(element, lanes, self.depth());
        self.effect(&format!("{} = {operation}", self.name(value)));
        value
    }

    /// Emits an operation that depends only on its `operands`, and that cannot fault.
    pub fn pure(
        &mut self,
        element: Type,
        lanes: i64,
        operation: String,
        operands: &[Value],
    ) -> Value {
        if let Some(known) = self.find(&operation).filter(|&it| self.element(it) == element) {
            return known;
        }
        let needed = operands.iter().map(|operand| self.values[operand.0].depth).max();
        let depth = needed.map_or(0, |needed| needed.max(self.scopes[self.depth()].floor));
        let value = self.fresh(element, lanes, depth);
        self.write(depth, &format!("{} = {operation}", self.name(value)));
        self.scopes[depth].results.insert(operation, value);
        if !operands.is_empty() {
            self.cost += self.scopes[depth].frequency;
        }
        value
    }

    fn find(&self, key: &str) -> Option<Value> {
        self.scopes.iter().find_map(|scope| scope.results.get(key).copied())
    }

    /// Returns what `build` emitted for the same key earlier, if that value is still in scope.
    fn once(&mut self, key: String, build: impl FnOnce(&mut Self) -> Value) -> Value {
        self.find(&key).unwrap_or_else(|| {
            let value = build(self);
            let depth = self.depth();
            self.scopes[depth].results.insert(key, value);
            value
        })
    }

    /// Whether code at this point may use a value, whose loop or branch may have ended.
    pub fn is_in_scope(&self, value: Value) -> bool {
        let scope = self.scopes.get(self.values[value.0].depth);
        scope.is_some_and(|scope| scope.first_value <= value.0)
    }
}
