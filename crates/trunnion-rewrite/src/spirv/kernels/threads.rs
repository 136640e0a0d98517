//! Barriers, atomics and subgroup operations.

use spirv::{GroupOperation, MemorySemantics, Op, Scope};

use super::builder::{INT, LONG, Scalar};
use super::{Result, RewriteError, Rewriter, name_of, unsupported};
use trunnion_formats::Error;
use trunnion_formats::spirv::words::{Id, Instruction};

const ORDERS: MemorySemantics = MemorySemantics::ACQUIRE
    .union(MemorySemantics::RELEASE)
    .union(MemorySemantics::ACQUIRE_RELEASE)
    .union(MemorySemantics::SEQUENTIALLY_CONSISTENT);

impl Rewriter<'_> {
    /// Makes the kernel require the subgroup size that the shader was compiled for. With any other
    /// size, its results would be silently wrong.
    pub(super) fn pin_subgroup_size(&mut self) -> Result<u32> {
        let sizes = self.options.subgroup_sizes;
        let [x, y, z] = self.workgroup_size;
        let fault = match self.pipeline.subgroup_size.or(self.options.subgroup_size) {
            None => "uses subgroup operations, and the size that it assumes is not known".into(),
            Some(size) if !sizes.contains(&size) => {
                format!("was compiled for subgroups of {size}, and the device has only {sizes:?}")
            }
            // Devices differ in how they would group such rows into subgroups.
            Some(size) if !x.is_multiple_of(size) && [y, z] != [1, 1] => {
                format!("has rows of {x} threads, which subgroups of {size} do not divide")
            }
            Some(size) => return Ok(*self.subgroup_size.insert(size)),
        };
        let advice = "compile it for portable Vulkan, with no --iree-vulkan-target";
        Err(RewriteError::Unsupported(Error::new(format!("the shader {fault}; {advice}"))))
    }

    fn scope(&mut self, id: Id, known: &[Scope]) -> Result<Id> {
        let number = self.literal(id)? as u32;
        match Scope::from_u32(number).filter(|scope| known.contains(scope)) {
            Some(Scope::Subgroup) => _ = self.pin_subgroup_size()?,
            Some(_) => {}
            None => {
                return Err(unsupported(format_args!(
                    "the scope {} here",
                    name_of(Scope::from_u32, number)
                )));
            }
        }
        Ok(self.out.number(INT, number.into()))
    }

    fn memory_scope(&mut self, id: Id) -> Result<Id> {
        self.scope(id, &[Scope::Device, Scope::Workgroup, Scope::Subgroup])
    }

    fn semantics(&self, id: Id) -> Result<MemorySemantics> {
        use MemorySemantics as Flags;
        let given = Flags::from_bits_retain(self.literal(id)? as u32);
        // Shaders that use these kinds of memory have already been rejected.
        let absent = Flags::SUBGROUP_MEMORY | Flags::ATOMIC_COUNTER_MEMORY | Flags::IMAGE_MEMORY;
        let kept = ORDERS | Flags::WORKGROUP_MEMORY | Flags::CROSS_WORKGROUP_MEMORY;
        let others = given - kept - absent - Flags::UNIFORM_MEMORY;
        if !others.is_empty() {
            return Err(unsupported(format_args!("the semantics {others:?}")));
        }
        let buffers = if given.contains(Flags::UNIFORM_MEMORY) {
            Flags::CROSS_WORKGROUP_MEMORY
        } else {
            Flags::empty()
        };
        Ok(given & kept | buffers)
    }

    fn semantics_constant(&mut self, id: Id) -> Result<Id> {
        Ok(self.out.number(INT, self.semantics(id)?.bits().into()))
    }

    pub(super) fn synchronize(&mut self, op: Op, instruction: &Instruction) -> Result<()> {
        let operands = match (op, instruction.operands) {
            (Op::ControlBarrier, &[threads, memory, semantics]) => {
                // A GLSL barrier orders workgroup memory, whatever its semantics operand says.
                let mut semantics = self.semantics(semantics)? | MemorySemantics::WORKGROUP_MEMORY;
                if !semantics.intersects(ORDERS) {
                    semantics |= MemorySemantics::ACQUIRE_RELEASE;
                }
                let threads = self.scope(threads, &[Scope::Workgroup, Scope::Subgroup])?;
                vec![
                    threads,
                    self.memory_scope(memory)?,
                    self.out.number(INT, semantics.bits().into()),
                ]
            }
            (Op::MemoryBarrier, &[memory, semantics]) => {
                vec![self.memory_scope(memory)?, self.semantics_constant(semantics)?]
            }
            (Op::AtomicStore, [_, _, _, _]) => self.atomic_operands(instruction.operands, 1)?,
            _ => return Err(instruction.malformed().into()),
        };
        self.out.statement(op, &operands);
        Ok(())
    }

    pub(super) fn atomic(&mut self, op: Op, type_id: Id, operands: &[u32]) -> Result<Option<Id>> {
        use Op::*;
        let semantics_count = match (op, operands.len()) {
            (AtomicLoad | AtomicIIncrement | AtomicIDecrement, 3) => 1,
            (
                AtomicExchange | AtomicIAdd | AtomicISub | AtomicSMin | AtomicUMin | AtomicSMax
                | AtomicUMax | AtomicAnd | AtomicOr | AtomicXor,
                4,
            ) => 1,
            (AtomicCompareExchange, 6) => 2,
            _ => return Ok(None),
        };
        let operands = self.atomic_operands(operands, semantics_count)?;
        Ok(Some(self.out.compute(op, self.shape(type_id)?, &operands)))
    }

    /// Translates an atomic's operands: a pointer, a scope, `semantics_count` semantics, and then
    /// the values.
    fn atomic_operands(&mut self, operands: &[Id], semantics_count: usize) -> Result<Vec<Id>> {
        let (pointer, shape) = self.atomic_pointer(operands[0])?;
        if shape == LONG {
            self.out.require(spirv::Capability::Int64Atomics);
        }
        let mut new = vec![pointer, self.memory_scope(operands[1])?];
        let (semantics, values) = operands[2..].split_at(semantics_count);
        for &semantics in semantics {
            new.push(self.semantics_constant(semantics)?);
        }
        Ok([new, self.all_plain(values)?].concat())
    }

    /// Translates a subgroup operation. In a kernel as in a shader, only active threads take part.
    pub(super) fn subgroup_operation(
        &mut self,
        op: Op,
        type_id: Id,
        operands: &[u32],
    ) -> Result<Option<Id>> {
        use Op::*;
        const CLUSTERED: u32 = GroupOperation::ClusteredReduce as u32;
        let is_arithmetic = matches!(
            op,
            GroupNonUniformIAdd
                | GroupNonUniformFAdd
                | GroupNonUniformIMul
                | GroupNonUniformFMul
                | GroupNonUniformSMin
                | GroupNonUniformUMin
                | GroupNonUniformFMin
                | GroupNonUniformSMax
                | GroupNonUniformUMax
                | GroupNonUniformFMax
                | GroupNonUniformBitwiseAnd
                | GroupNonUniformBitwiseOr
                | GroupNonUniformBitwiseXor
        );
        let (capability, operation, value, last) = match (op, operands) {
            (_, &[_, operation @ 0..CLUSTERED, value]) if is_arithmetic => {
                (spirv::Capability::GroupNonUniformArithmetic, Some(operation), value, None)
            }
            (_, &[_, CLUSTERED, value, size]) if is_arithmetic => {
                (spirv::Capability::GroupNonUniformClustered, Some(CLUSTERED), value, Some(size))
            }
            (GroupNonUniformShuffle | GroupNonUniformShuffleXor, &[_, value, from]) => {
                (spirv::Capability::GroupNonUniformShuffle, None, value, Some(from))
            }
            (GroupNonUniformShuffleUp | GroupNonUniformShuffleDown, &[_, value, by]) => {
                (spirv::Capability::GroupNonUniformShuffleRelative, None, value, Some(by))
            }
            (GroupNonUniformElect, &[scope]) => {
                self.out.require(spirv::Capability::GroupNonUniform);
                let scope = self.scope(scope, &[Scope::Subgroup])?;
                return Ok(Some(self.out.compute(op, self.shape(type_id)?, &[scope])));
            }
            _ => return Ok(None),
        };
        self.out.require(spirv::Capability::GroupNonUniform);
        self.out.require(capability);
        let scope = self.scope(operands[0], &[Scope::Subgroup])?;
        let (value, shape) = self.shaped(value)?;
        if shape.scalar == Scalar::Bool {
            return Err(unsupported("a boolean operand"));
        }
        let last = last
            .map(|id| self.shaped(id))
            .transpose()?
            .map(|(id, shape)| self.out.resize(id, shape, INT));
        // A kernel has these operations only for scalars.
        let mut lanes = self.out.lanes(value, shape);
        for lane in &mut lanes {
            let operands = [&[scope], operation.as_slice(), &[*lane], last.as_slice()].concat();
            *lane = self.out.compute(op, shape.lane(), &operands);
        }
        Ok(Some(self.out.join_lanes(shape, &lanes)))
    }
}
