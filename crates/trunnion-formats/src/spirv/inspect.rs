//! Reads a module's requirements and entry points, without validating its code.

use spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionParameterAttribute, LinkageType, Op, StorageClass,
};

use super::index::{Index, Variable};
use super::types::Type;
use super::words::{Id, Instruction, damaged};
use crate::kernel::ParameterKind;
use crate::{Error, Result};

/// A summary of a module. Specialization constants are taken at their default values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// The version of SPIR-V, as major and minor.
    pub version: (u8, u8),
    /// The capabilities that the device must have. `Debug` prints the specification's names.
    pub capabilities: Vec<Capability>,
    /// The SPIR-V extensions that the module uses.
    pub extensions: Vec<String>,
    /// The compute shaders or kernels. Graphics entry points are omitted.
    pub entry_points: Vec<EntryPoint>,
    /// The names of the exported variables in global memory.
    pub globals: Vec<String>,
}

/// A compute shader, or an OpenCL-style kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryPoint {
    /// The entry point's name.
    pub name: String,
    /// The threads per workgroup along each axis, never 0. Always `Some` for a shader; a kernel may
    /// leave the size to its launch.
    pub workgroup_size: Option<[u32; 3]>,
    /// The subgroup size that a kernel requires.
    pub subgroup_size: Option<u32>,
    /// The total size in bytes of the workgroup variables that the entry point uses.
    pub workgroup_memory: u64,
    /// The entry point's inputs.
    pub interface: Interface,
}

/// The inputs of an [`EntryPoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interface {
    /// A Vulkan compute shader.
    Shader {
        /// The buffers that the shader uses, sorted by set and then binding, without duplicates.
        descriptors: Vec<Descriptor>,
        /// The offset in bytes of the end of the shader's push constants.
        push_constant_len: u64,
    },
    /// A Level Zero or OpenCL kernel.
    Kernel {
        /// The kernel's parameters, in order.
        parameters: Vec<Parameter>,
    },
}

/// The descriptor through which a shader accesses one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Descriptor {
    /// The descriptor set.
    pub set: u32,
    /// The binding number within the set.
    pub binding: u32,
    /// The descriptor's type.
    pub kind: DescriptorKind,
}

/// The type of a [`Descriptor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DescriptorKind {
    /// A storage buffer.
    Storage,
    /// A uniform buffer.
    Uniform,
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// The 64-bit address of global or constant memory.
    Buffer,
    /// Workgroup memory, of a size that the launch chooses.
    WorkgroupMemory,
    /// A scalar, a vector or a struct.
    Value {
        /// The size in bytes, including padding.
        size: u64,
        /// Whether the value is an integer, a float or something else.
        kind: ParameterKind,
    },
    /// An image, a sampler, a pipe or a queue.
    Opaque,
}

impl Module {
    /// Summarizes a module, given its [`words`](super::words()).
    pub fn inspect(words: &[u32]) -> Result<Self> {
        Self::of(&Index::new(words)?)
    }

    /// Summarizes a module that is already indexed.
    pub fn of(index: &Index) -> Result<Self> {
        let model = index.each(Op::MemoryModel).next();
        let [addressing] =
            model.ok_or_else(|| damaged("the module has no memory model"))?.first()?;
        if addressing == AddressingModel::Physical32 as u32 {
            return Err(Error::new("the SPIR-V has 32-bit pointers; compile it for spir64"));
        }
        let capability = |instruction: &Instruction| {
            let [number] = instruction.first()?;
            Capability::from_u32(number)
                .ok_or_else(|| Error::new(format!("the SPIR-V needs unknown capability {number}")))
        };
        let entry_points = index.each(Op::EntryPoint).map(|entry| entry_point(index, entry));
        Ok(Self {
            version: index.header.version,
            capabilities: index.each(Op::Capability).map(capability).collect::<Result<_>>()?,
            extensions: index.each(Op::Extension).map(|op| op.string(0)).collect::<Result<_>>()?,
            entry_points: entry_points.filter_map(Result::transpose).collect::<Result<_>>()?,
            globals: index
                .each(Op::Decorate)
                .filter_map(|decorate| global(index, decorate))
                .collect(),
        })
    }
}

/// Returns the name of the global variable that an `OpDecorate` exports, if it exports one.
fn global(index: &Index, decorate: &Instruction) -> Option<String> {
    let &[id, decoration, .., linkage] = decorate.operands else { return None };
    let is_export =
        decoration == Decoration::LinkageAttributes as u32 && linkage == LinkageType::Export as u32;
    let is_global = index.variables.get(&id)?.class == Some(StorageClass::CrossWorkgroup);
    decorate.string(2).ok().filter(|_| is_export && is_global)
}

fn entry_point(index: &Index, instruction: &Instruction) -> Result<Option<EntryPoint>> {
    let [model, function] = instruction.first()?;
    let is_shader = match ExecutionModel::from_u32(model) {
        Some(ExecutionModel::GLCompute) => true,
        Some(ExecutionModel::Kernel) => false,
        _ => return Ok(None),
    };
    let name = instruction.string(2)?;
    let read = || {
        let variables = index.variables_used_by(function)?;
        let interface =
            if is_shader { shader(index, variables.iter())? } else { kernel(index, function)? };
        let workgroup_size = workgroup_size(index, function)?;
        if is_shader && workgroup_size.is_none() {
            return Err(damaged("the shader has no workgroup size"));
        }
        let shared = variables.values().filter(|v| v.class == Some(StorageClass::Workgroup));
        Ok(Some(EntryPoint {
            name: name.clone(),
            workgroup_size,
            subgroup_size: mode(index, function, ExecutionMode::SubgroupSize)
                .and_then(|operands| operands.first().copied()),
            workgroup_memory: shared.fold(0, |sum, variable| {
                index.types.layout(variable.pointee).size.saturating_add(sum)
            }),
            interface,
        }))
    };
    read().map_err(|error| error.within(format_args!("entry point {name:?}")))
}

fn mode<'a>(index: &Index<'a>, function: Id, mode: ExecutionMode) -> Option<&'a [u32]> {
    let mut modes = index.each(Op::ExecutionMode).chain(index.each(Op::ExecutionModeId));
    modes.find_map(|instruction| instruction.operands.strip_prefix(&[function, mode as u32]))
}

/// Returns the ids of the constants that hold a function's workgroup size, or `None` if the size is
/// absent or given as literals.
pub(super) fn size_constants<'a>(index: &Index<'a>, function: Id) -> Option<&'a [Id]> {
    // A constant decorated as the `WorkgroupSize` built-in overrides the execution mode.
    let decorated = index.each(Op::Decorate).find_map(|instruction| {
        let ([id], decoration) = instruction.split().ok()?;
        let is_size = decoration == [Decoration::BuiltIn as u32, BuiltIn::WorkgroupSize as u32];
        index.constants.get(&id).filter(|_| is_size)?.operands.get(2..)
    });
    decorated.or_else(|| mode(index, function, ExecutionMode::LocalSizeId))
}

fn workgroup_size(index: &Index, function: Id) -> Result<Option<[u32; 3]>> {
    let size = match size_constants(index, function) {
        Some(ids) => ids.iter().map(|&id| u32::try_from(index.integer(id)?).ok()).collect(),
        None => match mode(index, function, ExecutionMode::LocalSize) {
            Some(literals) => Some(literals.to_vec()),
            None => return Ok(None),
        },
    };
    match size.as_deref() {
        Some(&[x, y, z]) if x.min(y).min(z) > 0 => Ok(Some([x, y, z])),
        _ => Err(Error::new("the workgroup size is not three positive constants")),
    }
}

fn shader<'v>(
    index: &Index,
    variables: impl Iterator<Item = (&'v Id, &'v Variable)>,
) -> Result<Interface> {
    let mut descriptors = Vec::new();
    let mut push_constant_len = 0;
    for (&id, &variable) in variables {
        if variable.class == Some(StorageClass::PushConstant) {
            push_constant_len = index.types.layout(variable.pointee).extent.max(push_constant_len);
        }
        descriptors.extend(descriptor(index, id, variable)?);
    }
    descriptors.sort_unstable();
    descriptors.dedup();
    Ok(Interface::Shader { descriptors, push_constant_len })
}

/// Returns the descriptor that a shader's variable is bound to, or `None` if its storage class has
/// no descriptors.
pub fn descriptor(index: &Index, id: Id, variable: Variable) -> Result<Option<Descriptor>> {
    use StorageClass::{StorageBuffer, Uniform, UniformConstant};
    if !matches!(variable.class, Some(StorageBuffer | Uniform | UniformConstant)) {
        return Ok(None);
    }
    let number = |decoration| {
        let missing = || damaged(format_args!("the variable %{id} has no {decoration:?}"));
        index.decorations.value(id, decoration).ok_or_else(missing)
    };
    let set = number(Decoration::DescriptorSet)?;
    let binding = number(Decoration::Binding)?;
    let is_block = matches!(index.types.get(variable.pointee)?, Type::Struct { .. });
    let kind = match variable.class {
        // Before SPIR-V 1.3, a storage buffer is declared as a `Uniform` with `BufferBlock`.
        Some(Uniform) if index.decorations.has(variable.pointee, Decoration::BufferBlock) => {
            DescriptorKind::Storage
        }
        Some(Uniform) if is_block => DescriptorKind::Uniform,
        Some(StorageBuffer) if is_block => DescriptorKind::Storage,
        _ => {
            return Err(Error::new(format!(
                "binding {binding} of set {set} is an image, a sampler or an array of descriptors, \
                 and only single buffers are supported"
            )));
        }
    };
    Ok(Some(Descriptor { set, binding, kind }))
}

fn kernel(index: &Index, function: Id) -> Result<Interface> {
    let declared = index.function(function)?.iter();
    let parameters = declared.filter(|instruction| instruction.op() == Some(Op::FunctionParameter));
    let parameters = parameters.map(|instruction| parameter(index, instruction));
    Ok(Interface::Kernel { parameters: parameters.collect::<Result<_>>()? })
}

fn parameter(index: &Index, instruction: &Instruction) -> Result<Parameter> {
    let [type_id, id] = instruction.first()?;
    let value = |type_id| {
        let kind = match index.types.get(type_id) {
            Ok(Type::Int { .. }) => ParameterKind::Integer,
            Ok(Type::Float { .. }) => ParameterKind::Float,
            _ => ParameterKind::Value,
        };
        Parameter::Value { size: index.types.layout(type_id).size, kind }
    };
    let mut attributes = index.decorations.all(id, None, Decoration::FuncParamAttr);
    let is_by_value = attributes.any(|words| words == [FunctionParameterAttribute::ByVal as u32]);
    Ok(match index.types.get(type_id)? {
        Type::Pointer { pointee, .. } if is_by_value => value(pointee),
        Type::Pointer { class: Some(StorageClass::Workgroup), .. } => Parameter::WorkgroupMemory,
        Type::Pointer { class: Some(StorageClass::Function) | None, .. } => {
            return Err(damaged(format_args!("the parameter %{id} points to private memory")));
        }
        Type::Pointer { .. } => Parameter::Buffer,
        Type::Void | Type::Other(_) => Parameter::Opaque,
        _ => value(type_id),
    })
}
