//! Reads a module's needs and entry points. It does not validate the code.

use spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionParameterAttribute, LinkageType, Op, StorageClass,
};

use super::index::{Index, Variable};
use super::types::Type;
use super::words::{Id, Instruction, damaged};
use crate::kernel::ParameterKind;
use crate::{Error, Result};

/// What a module says about itself. Specialization constants count with their defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// The version of SPIR-V, as major and minor.
    pub version: (u8, u8),
    /// What the device must be able to do. `Debug` prints the specification's names.
    pub capabilities: Vec<Capability>,
    /// The extensions of SPIR-V that it uses.
    pub extensions: Vec<String>,
    /// Its compute shaders or kernels. Entry points for graphics are left out.
    pub entry_points: Vec<EntryPoint>,
    /// The names of the variables in global memory that it exports.
    pub globals: Vec<String>,
}

/// A compute shader, or an OpenCL-style kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryPoint {
    /// The name that finds it.
    pub name: String,
    /// The threads of a workgroup along each axis, none of them 0. Only a kernel may leave it open.
    pub workgroup_size: Option<[u32; 3]>,
    /// The subgroup size that a kernel demands.
    pub subgroup_size: Option<u32>,
    /// The bytes of the workgroup variables that it uses.
    pub workgroup_memory: u64,
    /// What it is given.
    pub interface: Interface,
}

/// What an [`EntryPoint`] is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interface {
    /// For Vulkan.
    Shader {
        /// The buffers that it uses, by set and then by binding, each once.
        descriptors: Vec<Descriptor>,
        /// Where its push constants end, in bytes.
        push_constant_len: u64,
    },
    /// For Level Zero and OpenCL.
    Kernel {
        /// Its parameters, in order.
        parameters: Vec<Parameter>,
    },
}

/// Where a shader finds one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Descriptor {
    /// The descriptor set.
    pub set: u32,
    /// The binding's number in that set.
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
        /// Its bytes, padding included.
        size: u64,
        /// Whether it is an integer, a float, or some other value.
        kind: ParameterKind,
    },
    /// An image, a sampler, a pipe or a queue.
    Opaque,
}

impl Module {
    /// Reads the module whose [`words`](super::words()) these are.
    pub fn inspect(words: &[u32]) -> Result<Self> {
        Self::of(&Index::new(words)?)
    }

    pub fn of(index: &Index) -> Result<Self> {
        let model = index.each(Op::MemoryModel).next();
        let [addressing] = model.ok_or_else(|| damaged("it has no memory model"))?.first()?;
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
            globals: index.each(Op::Decorate).filter_map(|mark| global(index, mark)).collect(),
        })
    }
}

/// The name of the variable that a decoration exports, if that is what it does.
fn global(index: &Index, mark: &Instruction) -> Option<String> {
    let &[id, decoration, .., linkage] = mark.operands else { return None };
    let is_export =
        decoration == Decoration::LinkageAttributes as u32 && linkage == LinkageType::Export as u32;
    let is_global = index.variables.get(&id)?.class == Some(StorageClass::CrossWorkgroup);
    mark.string(2).ok().filter(|_| is_export && is_global)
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
        let interface = match is_shader {
            true => shader(index, variables.iter())?,
            false => kernel(index, function)?,
        };
        let workgroup_size = workgroup_size(index, function)?;
        if is_shader && workgroup_size.is_none() {
            return Err(damaged("it has no workgroup size"));
        }
        let shared = variables.values().filter(|v| v.class == Some(StorageClass::Workgroup));
        Ok(Some(EntryPoint {
            name: name.clone(),
            workgroup_size,
            subgroup_size: mode(index, function, ExecutionMode::SubgroupSize)
                .and_then(|operands| operands.first().copied()),
            workgroup_memory: shared.fold(0, |sum, variable| {
                index.types.room(variable.pointee).size.saturating_add(sum)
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

/// The constants that are a function's workgroup size, unless that is given by literals.
pub(super) fn size_constants<'a>(index: &Index<'a>, function: Id) -> Option<&'a [Id]> {
    // A constant that is marked as the workgroup size overrides the execution mode.
    let marked = index.each(Op::Decorate).find_map(|instruction| {
        let ([id], marks) = instruction.split().ok()?;
        let is_size = marks == [Decoration::BuiltIn as u32, BuiltIn::WorkgroupSize as u32];
        index.constants.get(&id).filter(|_| is_size)?.operands.get(2..)
    });
    marked.or_else(|| mode(index, function, ExecutionMode::LocalSizeId))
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
        _ => Err(Error::new("its workgroup size is not three constants above 0")),
    }
}

fn shader<'v>(
    index: &Index,
    variables: impl Iterator<Item = (&'v Id, &'v Variable)>,
) -> Result<Interface> {
    let (mut descriptors, mut push_constant_len) = (Vec::new(), 0);
    for (&id, &variable) in variables {
        if variable.class == Some(StorageClass::PushConstant) {
            push_constant_len = index.types.room(variable.pointee).extent.max(push_constant_len);
        }
        descriptors.extend(descriptor(index, id, variable)?);
    }
    descriptors.sort_unstable();
    descriptors.dedup();
    Ok(Interface::Shader { descriptors, push_constant_len })
}

/// The descriptor behind a shader's variable, if it has one.
pub fn descriptor(index: &Index, id: Id, variable: Variable) -> Result<Option<Descriptor>> {
    use StorageClass::{StorageBuffer, Uniform, UniformConstant};
    if !matches!(variable.class, Some(StorageBuffer | Uniform | UniformConstant)) {
        return Ok(None);
    }
    let number = |decoration| {
        let missing = || damaged(format_args!("the variable %{id} has no {decoration:?}"));
        index.decorations.value(id, decoration).ok_or_else(missing)
    };
    let (set, binding) = (number(Decoration::DescriptorSet)?, number(Decoration::Binding)?);
    let is_block = matches!(index.types.get(variable.pointee)?, Type::Struct { .. });
    let kind = match variable.class {
        // Before version 1.3, this is how a storage buffer is written.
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
        Parameter::Value { size: index.types.room(type_id).size, kind }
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
