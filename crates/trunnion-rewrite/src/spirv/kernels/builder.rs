//! Builds a module with one kernel. Each type and constant is declared once, on first use.

use std::collections::{BTreeSet, HashMap};

use spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, LinkageType,
    MemoryModel, Op, OpenclStd100Op, StorageClass,
};

use trunnion_formats::spirv::words::{Id, emit};

const OPENCL_STD: Id = 1;
const FUNCTION: Id = 2;
const FIRST_PARAMETER: Id = 3;

/// A scalar type if `lanes` is 1, and otherwise a vector type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) scalar: Scalar,
    pub(super) lanes: u32,
}

/// A scalar type, with its width in bits. Integers are signless in a kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    Bool,
    Int(u32),
    Float(u32),
}

pub(super) const BYTE: Shape = Shape { scalar: Scalar::Int(8), lanes: 1 };
pub(super) const INT: Shape = Shape { scalar: Scalar::Int(32), lanes: 1 };
pub(super) const LONG: Shape = Shape { scalar: Scalar::Int(64), lanes: 1 };

impl Shape {
    pub(super) fn bits(self) -> u32 {
        match self.scalar {
            Scalar::Bool => 1,
            Scalar::Int(bits) | Scalar::Float(bits) => bits,
        }
    }

    pub(super) fn lane(self) -> Self {
        Self { lanes: 1, ..self }
    }

    pub(super) fn of_bools(self) -> Self {
        Self { scalar: Scalar::Bool, ..self }
    }
}

#[derive(Default)]
pub(super) struct Builder {
    binding_count: u32,
    constant_count: u32,
    next: Id,
    capabilities: BTreeSet<Capability>,
    inputs: Vec<(BuiltIn, Id)>,
    decorations: Vec<u32>,
    globals: Vec<u32>,
    declared: HashMap<(Op, Vec<u32>), Id>,
    /// The function's variables.
    locals: Vec<u32>,
    /// The stores that initialize the function's variables.
    pub(super) prologue: Vec<u32>,
    /// The function's blocks. The first instruction is an `OpLabel`.
    pub(super) body: Vec<u32>,
}

fn string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(4 * (text.len() / 4 + 1), 0);
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

impl Builder {
    pub(super) fn new(binding_count: usize, constant_count: usize) -> Self {
        let binding_count = binding_count as u32;
        let constant_count = constant_count as u32;
        let next = FIRST_PARAMETER + binding_count + constant_count;
        Self { binding_count, constant_count, next, ..Self::default() }
    }

    pub(super) fn id(&mut self) -> Id {
        self.next += 1;
        self.next - 1
    }

    pub(super) fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
    }

    pub(super) fn needs(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Returns the byte-pointer parameter of the binding at `index`.
    pub(super) fn binding(&self, index: u64) -> Option<Id> {
        (index < self.binding_count.into()).then(|| FIRST_PARAMETER + index as u32)
    }

    /// Returns the parameter of the dispatch constant at `index`.
    pub(super) fn push_constant(&self, index: u64) -> Option<Id> {
        let first = FIRST_PARAMETER + self.binding_count;
        (index < self.constant_count.into()).then(|| first + index as u32)
    }

    /// Declares a type or a constant, unless it already exists. A constant's operands start with
    /// its type.
    pub(super) fn declare(&mut self, op: Op, operands: &[u32]) -> Id {
        let key = (op, operands.to_vec());
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.id();
        let (before, after) = operands.split_at(usize::from(!op.is_type()));
        emit(&mut self.globals, op, &[before, &[id], after].concat());
        self.declared.insert(key, id);
        id
    }

    pub(super) fn shape(&mut self, shape: Shape) -> Id {
        self.capabilities.extend(match shape.scalar {
            Scalar::Int(8) => Some(Capability::Int8),
            Scalar::Int(16) => Some(Capability::Int16),
            Scalar::Int(64) => Some(Capability::Int64),
            Scalar::Float(16) => Some(Capability::Float16),
            Scalar::Float(64) => Some(Capability::Float64),
            _ => None,
        });
        let scalar = match shape.scalar {
            Scalar::Bool => self.declare(Op::TypeBool, &[]),
            Scalar::Int(bits) => self.declare(Op::TypeInt, &[bits, 0]),
            Scalar::Float(bits) => self.declare(Op::TypeFloat, &[bits]),
        };
        if shape.lanes == 1 { scalar } else { self.declare(Op::TypeVector, &[scalar, shape.lanes]) }
    }

    pub(super) fn pointer(&mut self, class: StorageClass, pointee: Id) -> Id {
        self.declare(Op::TypePointer, &[class as u32, pointee])
    }

    pub(super) fn global_pointer(&mut self, pointee: Shape) -> Id {
        let pointee = self.shape(pointee);
        self.pointer(StorageClass::CrossWorkgroup, pointee)
    }

    /// Returns a constant that has the low bits of `bits` in every lane.
    pub(super) fn number(&mut self, shape: Shape, bits: u64) -> Id {
        let lane = self.shape(shape.lane());
        let bits = bits & u64::MAX >> (64 - shape.bits());
        let words = [lane, bits as u32, (bits >> 32) as u32];
        let scalar = self.declare(Op::Constant, &words[..2 + usize::from(shape.bits() == 64)]);
        if shape.lanes == 1 {
            return scalar;
        }
        let mut operands = vec![scalar; 1 + shape.lanes as usize];
        operands[0] = self.shape(shape);
        self.declare(Op::ConstantComposite, &operands)
    }

    pub(super) fn variable(&mut self, class: StorageClass, pointee: Id) -> Id {
        let pointer = self.pointer(class, pointee);
        let id = self.id();
        let section =
            if class == StorageClass::Function { &mut self.locals } else { &mut self.globals };
        emit(section, Op::Variable, &[pointer, id, class as u32]);
        id
    }

    /// Loads a built-in, declaring it in the same way as LLVM's SPIR-V translator does.
    pub(super) fn input(&mut self, built_in: BuiltIn, shape: Shape) -> Id {
        let known = self.inputs.iter().find(|(known, _)| *known == built_in).map(|&(_, id)| id);
        let variable = known.unwrap_or_else(|| {
            let pointee = self.shape(shape);
            let id = self.variable(StorageClass::Input, pointee);
            let mut linkage = vec![id, Decoration::LinkageAttributes as u32];
            linkage.extend(string(&format!("__spirv_BuiltIn{built_in:?}")));
            linkage.push(LinkageType::Import as u32);
            let decoration = [id, Decoration::BuiltIn as u32, built_in as u32];
            for operands in [&linkage[..], &decoration, &[id, Decoration::Constant as u32]] {
                emit(&mut self.decorations, Op::Decorate, operands);
            }
            self.inputs.push((built_in, id));
            id
        });
        self.compute(Op::Load, shape, &[variable])
    }

    pub(super) fn statement(&mut self, op: Op, operands: &[u32]) {
        emit(&mut self.body, op, operands);
    }

    /// Emits an instruction that has a result of type `type_id`, and returns the result's id.
    pub(super) fn value(&mut self, op: Op, type_id: Id, operands: &[u32]) -> Id {
        let id = self.id();
        self.statement(op, &[&[type_id, id], operands].concat());
        id
    }

    pub(super) fn compute(&mut self, op: Op, shape: Shape, operands: &[u32]) -> Id {
        let type_id = self.shape(shape);
        self.value(op, type_id, operands)
    }

    pub(super) fn call(&mut self, function: OpenclStd100Op, shape: Shape, arguments: &[Id]) -> Id {
        self.compute(Op::ExtInst, shape, &[&[OPENCL_STD, function as u32], arguments].concat())
    }

    /// Zero-extends or truncates an integer.
    pub(super) fn resize(&mut self, value: Id, from: Shape, to: Shape) -> Id {
        if from == to { value } else { self.compute(Op::UConvert, to, &[value]) }
    }

    /// Builds a composite by insertion, because older drivers accept `OpCompositeConstruct` only
    /// with constant operands.
    pub(super) fn compose(&mut self, type_id: Id, parts: &[Id]) -> Id {
        let undefined = self.declare(Op::Undef, &[type_id]);
        let insert =
            |whole, (&part, index)| self.value(Op::CompositeInsert, type_id, &[part, whole, index]);
        parts.iter().zip(0..).fold(undefined, insert)
    }

    pub(super) fn lanes(&mut self, value: Id, shape: Shape) -> Vec<Id> {
        let extract = |lane| self.compute(Op::CompositeExtract, shape.lane(), &[value, lane]);
        if shape.lanes == 1 { vec![value] } else { (0..shape.lanes).map(extract).collect() }
    }

    pub(super) fn join_lanes(&mut self, shape: Shape, lanes: &[Id]) -> Id {
        let type_id = self.shape(shape);
        if let [only] = lanes { *only } else { self.compose(type_id, lanes) }
    }

    pub(super) fn finish(
        mut self,
        name: &str,
        [x, y, z]: [u32; 3],
        subgroup_size: Option<u32>,
        may_contract: bool,
    ) -> Vec<u32> {
        let void = self.declare(Op::TypeVoid, &[]);
        let mut signature = vec![void];
        signature.extend(vec![self.global_pointer(BYTE); self.binding_count as usize]);
        signature.extend(vec![self.shape(INT); self.constant_count as usize]);
        let function_type = self.declare(Op::TypeFunction, &signature);
        let start = self.id();

        self.capabilities.extend([Capability::Addresses, Capability::Linkage, Capability::Kernel]);
        self.capabilities.extend(subgroup_size.map(|_| Capability::SubgroupDispatch));
        // Every driver accepts SPIR-V 1.2, but subgroup operations need 1.3.
        let minor = if self.needs(Capability::GroupNonUniform) { 3 } else { 2 };
        let mut out = vec![spirv::MAGIC_NUMBER, 1 << 16 | minor << 8, 0, self.next, 0];
        for &capability in &self.capabilities {
            emit(&mut out, Op::Capability, &[capability as u32]);
        }
        emit(&mut out, Op::ExtInstImport, &[vec![OPENCL_STD], string("OpenCL.std")].concat());
        let model = [AddressingModel::Physical64 as u32, MemoryModel::OpenCL as u32];
        emit(&mut out, Op::MemoryModel, &model);
        let mut entry = [vec![ExecutionModel::Kernel as u32, FUNCTION], string(name)].concat();
        entry.extend(self.inputs.iter().map(|&(_, id)| id));
        emit(&mut out, Op::EntryPoint, &entry);
        let mut mode = |mode: ExecutionMode, operands: &[u32]| {
            emit(&mut out, Op::ExecutionMode, &[&[FUNCTION, mode as u32], operands].concat());
        };
        mode(ExecutionMode::LocalSize, &[x, y, z]);
        if let Some(size) = subgroup_size {
            mode(ExecutionMode::SubgroupSize, &[size]);
        }
        if !may_contract {
            mode(ExecutionMode::ContractionOff, &[]);
        }
        out.extend([self.decorations, self.globals].concat());

        emit(&mut out, Op::Function, &[void, FUNCTION, 0, function_type]);
        for (&type_id, id) in signature[1..].iter().zip(FIRST_PARAMETER..) {
            emit(&mut out, Op::FunctionParameter, &[type_id, id]);
        }
        emit(&mut out, Op::Label, &[start]);
        out.extend([self.locals, self.prologue].concat());
        emit(&mut out, Op::Branch, self.body.get(1..2).unwrap_or_default());
        out.extend(self.body);
        emit(&mut out, Op::FunctionEnd, &[]);
        out
    }
}
