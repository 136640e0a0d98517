//! Collects the text of a function, and decides where each operation goes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Display};

use super::ConstantData;
use super::checks::DeviceCheck;
use super::instruction::Instruction;
use super::statement::{Placeholder, Statement};
use super::symbolic::{Atom, AtomId, Expression, Symbols};

/// The name of an MLIR value. A value's operands have smaller names than the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ssa(pub(super) u32);

impl Ssa {
    /// The values that some MLIR text may refer to.
    pub fn mentioned_in(text: &str) -> impl Iterator<Item = Self> {
        text.split("%v").skip(1).filter_map(|rest| {
            let digits = rest.split(|next: char| !next.is_ascii_digit()).next()?;
            digits.parse().ok().map(Self)
        })
    }
}

impl Display for Ssa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%v{}", self.0)
    }
}

/// A block that the host runs: the function's body, a branch or a loop's body.
///
/// IREE ends a command buffer at each check on the host. So the checks are placed at the start of
/// the block, or directly after the device read that they depend on, and the tensor operations
/// follow without interruption. A *section* is one such run of host operations followed by tensor
/// operations.
#[derive(Default)]
pub(super) struct Block {
    /// The text of the sections before the latest read from the device.
    finished: String,
    /// The current section's shape arithmetic and checks.
    host: String,
    /// The current section's tensor operations.
    pub tensors: String,
    /// The current section's number, which is unique in the function.
    pub section: usize,
    /// The expressions that this block has already computed.
    emitted: HashMap<Expression, Ssa>,
    emitted_atoms: HashMap<AtomId, Ssa>,
    /// The conditions that this block already checks.
    pub required: HashSet<Expression>,
    pub device_checks: Vec<DeviceCheck>,
}

/// A kernel body, or the body of a loop inside one, both as text and as typed instructions.
#[derive(Default)]
pub(super) struct Region {
    pub text: String,
    pub instructions: Vec<Instruction>,
}

/// Selects the subjects (see [`Builder::set_subject`]) whose operations IREE's compiler must not
/// fuse with other operations.
#[derive(Clone)]
pub enum Unfused {
    /// The subjects that appear in this text, which is typically the compiler's error message.
    NamedIn(String),
    All,
}

/// The state of the function under construction, shared by all its scalars and tensors.
pub struct Builder {
    /// Whether the target supports `f64` arithmetic.
    pub has_float64: bool,
    unfused: Unfused,
    pub(super) symbols: RefCell<Symbols>,
    /// The open host blocks, outermost first.
    blocks: RefCell<Vec<Block>>,
    /// The kernel body under construction, and the loops that are open inside it.
    regions: RefCell<Vec<Region>>,
    pub statements: RefCell<BTreeMap<Ssa, Statement>>,
    /// For each section, the equalities that hold when its tensor operations run.
    sections: RefCell<Vec<HashMap<AtomId, Expression>>>,
    /// Set while a kernel body is evaluated at constant indices, in an attempt to fold it.
    pub(super) is_folding: Cell<bool>,
    /// The product of the trip counts of the unrolled loops that are open.
    pub(super) unroll_factor: Cell<i64>,
    /// The number of host loops that have been built.
    pub(super) loop_count: Cell<usize>,
    value_count: Cell<u32>,
    /// Every subject that has been set, in order. Each operation has the subject that was current
    /// when it was emitted as its MLIR location, so that the compiler's errors name the subject.
    pub(super) subjects: RefCell<Vec<String>>,
    /// The data of the constants that are too large to write inline.
    pub(super) resources: RefCell<Vec<ConstantData>>,
    /// The tensors and kernel values that IREE's compiler cannot prove to be the same for every
    /// element. See the `uniform` module.
    pub(super) varying: RefCell<HashSet<Ssa>>,
    /// The text of the module's global variables.
    pub(super) globals: RefCell<String>,
}

impl Builder {
    pub fn new(has_float64: bool, unfused: Unfused) -> Self {
        Self {
            has_float64,
            unfused,
            symbols: RefCell::default(),
            blocks: RefCell::new(vec![Block::default()]),
            regions: RefCell::default(),
            statements: RefCell::default(),
            sections: RefCell::new(vec![HashMap::new()]),
            is_folding: Cell::new(false),
            unroll_factor: Cell::new(1),
            loop_count: Cell::new(0),
            value_count: Cell::new(0),
            subjects: RefCell::new(vec!["the model".into()]),
            resources: RefCell::default(),
            varying: RefCell::default(),
            globals: RefCell::default(),
        }
    }

    /// Sets the *subject*: the part of the model that the following operations and checks belong
    /// to, such as `Add node "sum"`. Error messages start with the subject.
    pub fn set_subject(&self, subject: &str) {
        self.subjects.borrow_mut().push(subject.into());
    }

    pub fn subject_count(&self) -> usize {
        self.subjects.borrow().len()
    }

    pub fn subject(&self) -> String {
        self.subjects.borrow().last().cloned().unwrap_or_default()
    }

    /// The subject at a position that a [`Statement`] records.
    pub fn subject_at(&self, position: usize) -> String {
        self.subjects.borrow()[position].clone()
    }

    pub(super) fn may_fuse(&self) -> bool {
        matches!(&self.unfused, Unfused::NamedIn(text) if !text.contains(&self.subject()))
    }

    pub(super) fn new_ssa(&self) -> Ssa {
        Ssa(self.value_count.replace(self.value_count.get() + 1))
    }

    pub(super) fn with_block<T>(&self, access: impl FnOnce(&mut Block) -> T) -> T {
        access(self.blocks.borrow_mut().last_mut().expect("the function's block is never closed"))
    }

    pub(super) fn line(&self, results: &[Ssa], operation: impl Display) -> String {
        let assignment = if results.is_empty() { String::new() } else { joined(results) + " = " };
        format!("{assignment}{operation} loc(#subject{})\n", self.subjects.borrow().len() - 1)
    }

    /// Emits an operation on tensors that must run even if none of its `count` results is used.
    pub(super) fn tensor_operation(&self, count: usize, operation: impl Display) -> Vec<Ssa> {
        let results: Vec<_> = (0..count).map(|_| self.new_ssa()).collect();
        let line = self.line(&results, operation);
        self.with_block(|block| block.tensors += &line);
        results
    }

    /// Emits an operation inside the kernel body, with `count` results.
    pub(super) fn kernel_operation(&self, count: usize, operation: impl Display) -> Vec<Ssa> {
        let results: Vec<_> = (0..count).map(|_| self.new_ssa()).collect();
        let line = self.line(&results, operation);
        match self.regions.borrow_mut().last_mut() {
            Some(region) => region.text += &line,
            None => self.with_block(|block| block.tensors += &line),
        }
        results
    }

    /// Records the typed form of the latest kernel operation.
    pub(super) fn record(&self, instruction: Instruction) {
        if let Some(region) = self.regions.borrow_mut().last_mut() {
            region.instructions.push(instruction);
        }
    }

    pub(super) fn host_statement(&self, operation: impl Display) {
        let line = self.line(&[], operation);
        self.with_block(|block| block.host += &line);
    }

    pub(super) fn host_operation(&self, operation: impl Display) -> Ssa {
        let result = self.new_ssa();
        self.host_statement(format_args!("{result} = {operation}"));
        result
    }

    /// Starts a new section, whose host operations can use the results of all earlier tensor
    /// operations.
    pub(super) fn finish_section(&self) {
        let next = self.new_section();
        let ended = self.with_block(|block| {
            let section = std::mem::replace(&mut block.section, next);
            block.host += &Placeholder::HostCode { section }.line();
            block.finished.extend([&mut block.host, &mut block.tensors].map(std::mem::take));
            section
        });
        self.sections.borrow_mut()[ended] = self.symbols.borrow().equalities.clone();
    }

    fn new_section(&self) -> usize {
        let mut sections = self.sections.borrow_mut();
        sections.push(HashMap::new());
        sections.len() - 1
    }

    /// Simplifies an expression by what the checks of a finished section have proved.
    pub fn resolve_in(&self, section: usize, expression: Expression) -> Expression {
        let mut symbols = self.symbols.borrow_mut();
        let equalities = &mut self.sections.borrow_mut()[section];
        std::mem::swap(&mut symbols.equalities, equalities);
        let resolved = symbols.resolve(expression);
        std::mem::swap(&mut symbols.equalities, equalities);
        resolved
    }

    /// Returns the host operations that `build` emits, for a [`Placeholder::HostCode`] of the
    /// finished function. They rely on no other host operation but the dynamic dimensions.
    pub fn host_code<T>(&self, build: impl FnOnce() -> T) -> (String, T) {
        self.symbols.borrow_mut().equalities.clear();
        self.blocks.replace(vec![Block::default()]);
        let result = build();
        (self.with_block(|block| std::mem::take(&mut block.host)), result)
    }

    /// Returns the kernel operations that `build` emits.
    pub(super) fn region<T>(&self, build: impl FnOnce() -> T) -> (Region, T) {
        self.regions.borrow_mut().push(Region::default());
        let result = build();
        (self.regions.borrow_mut().pop().unwrap_or_default(), result)
    }

    /// Whether the kernel body has emitted any operation, in which case the body cannot be folded.
    pub(super) fn has_kernel_code(&self) -> bool {
        self.regions.borrow().iter().any(|region| !region.text.is_empty())
    }

    /// Returns the separate kernel body that `build` emits. May be called while another
    /// kernel body is under construction.
    pub(super) fn kernel<T>(&self, is_folding: bool, build: impl FnOnce() -> T) -> (Region, T) {
        let outer = self.regions.take();
        let was_folding = self.is_folding.replace(is_folding);
        let built = self.region(build);
        self.is_folding.set(was_folding);
        self.regions.replace(outer);
        built
    }

    /// Returns the text of the nested host block that `build` emits. Equalities that the block's
    /// checks prove are forgotten when the block ends.
    pub(super) fn block<T>(&self, build: impl FnOnce() -> T) -> (String, T) {
        let equalities = self.symbols.borrow().equalities.clone();
        self.blocks.borrow_mut().push(Block { section: self.new_section(), ..Block::default() });
        let result = build();
        let text = self.take_text();
        self.blocks.borrow_mut().pop();
        self.symbols.borrow_mut().equalities = equalities;
        (text, result)
    }

    pub(super) fn take_text(&self) -> String {
        self.finish_section();
        self.with_block(|block| std::mem::take(&mut block.finished))
    }

    /// Calls `find` on each open block, outermost first, and returns the first result.
    pub(super) fn find_in_blocks<T>(&self, find: impl Fn(&Block) -> Option<T>) -> Option<T> {
        self.blocks.borrow().iter().find_map(find)
    }

    pub(super) fn host_constant(&self, value: i64) -> Ssa {
        self.host_operation(format_args!("arith.constant {value} : index"))
    }

    /// Computes an expression on the host, as an `index`.
    pub(super) fn emit(&self, expression: Expression) -> Ssa {
        if let Some(value) = self.find_in_blocks(|block| block.emitted.get(&expression).copied()) {
            return value;
        }
        // Atoms are emitted oldest first, so that a long chain of atoms does not cause deep
        // recursion.
        let is_emitted =
            |atom| self.find_in_blocks(|block| block.emitted_atoms.get(&atom).copied()).is_some();
        let needed = self.symbols.borrow().atoms_below(expression, is_emitted);
        for atom in needed {
            self.emit_atom(atom);
        }
        let polynomial = self.symbols.borrow().polynomial(expression).clone();
        let terms = polynomial.into_iter().filter_map(|(atoms, coefficient)| {
            let is_needed = coefficient != 1 || atoms.is_empty();
            let factors = atoms.into_iter().map(|atom| self.emit_atom(atom));
            let factors = factors.chain(is_needed.then(|| self.host_constant(coefficient)));
            factors.reduce(|a, b| self.host_operation(format_args!("arith.muli {a}, {b} : index")))
        });
        let sum =
            terms.reduce(|a, b| self.host_operation(format_args!("arith.addi {a}, {b} : index")));
        let value = sum.unwrap_or_else(|| self.host_constant(0));
        self.with_block(|block| block.emitted.insert(expression, value));
        value
    }

    /// Computes a condition on the host, as an `i1`.
    pub(super) fn emit_condition(&self, condition: Expression) -> Ssa {
        self.host_compare("ne", self.emit(condition), self.host_constant(0))
    }

    fn host_compare(&self, predicate: &str, a: Ssa, b: Ssa) -> Ssa {
        self.host_operation(format_args!("arith.cmpi {predicate}, {a}, {b} : index"))
    }

    fn emit_atom(&self, id: AtomId) -> Ssa {
        if let Some(value) = self.find_in_blocks(|block| block.emitted_atoms.get(&id).copied()) {
            return value;
        }
        let binary =
            |name, a, b| self.host_operation(format_args!("arith.{name} {a}, {b} : index"));
        let select = |condition, a, b| {
            self.host_operation(format_args!("arith.select {condition}, {a}, {b} : index"))
        };
        let compare = |predicate, a, b| {
            let holds = self.host_compare(predicate, self.emit(a), self.emit(b));
            select(holds, self.host_constant(1), self.host_constant(0))
        };
        let atom = self.symbols.borrow().atom(id).clone();
        let value = match atom {
            Atom::Variable(value, _) => value,
            Atom::Product(a, b) => binary("muli", self.emit(a), self.emit(b)),
            Atom::Quotient(a, b) => {
                let divisor = self.emit(b);
                let is_zero = self.host_compare("eq", divisor, self.host_constant(0));
                binary("divsi", self.emit(a), select(is_zero, self.host_constant(1), divisor))
            }
            Atom::Min(a, b) => binary("minsi", self.emit(a), self.emit(b)),
            Atom::Max(a, b) => binary("maxsi", self.emit(a), self.emit(b)),
            Atom::Less(a, b) => compare("slt", a, b),
            Atom::Equal(a, b) => compare("eq", a, b),
            Atom::Select(c, a, b) => select(self.emit_condition(c), self.emit(a), self.emit(b)),
            Atom::Broadcast(members) => {
                let one = self.host_constant(1);
                members.into_iter().fold(one, |common, member| {
                    select(self.host_compare("eq", common, one), self.emit(member), common)
                })
            }
        };
        self.with_block(|block| block.emitted_atoms.insert(id, value));
        value
    }
}

pub fn joined(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
