//! Translates the shader's types and constants, and tracks the replacement of each value.

use spirv::Op;

use super::builder::{LONG, Scalar, Shape};
use super::memory::{Pointer, TableAddress};
use super::{Result, Rewriter, unsupported};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, damaged};

/// The limit on the nesting of types and constants. In a malformed module, one may contain itself.
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// A non-pointer value: its id in the kernel, and its type in the shader.
    Plain { id: Id, type_id: Id },
    /// A pointer, and the shader's type of what it points to.
    Pointer { to: Pointer, pointee: Id },
    /// A partly assembled address of the binding table.
    TableAddress(TableAddress),
}

impl Rewriter<'_> {
    /// Describes a scalar or vector type of the shader.
    pub(super) fn shape(&self, type_id: Id) -> Result<Shape> {
        let (lane, lanes) = match self.index.types.get(type_id)? {
            Type::Vector { element, len: len @ 2..=4 } => (element, len),
            _ => (type_id, 1),
        };
        // An `OpTypeFloat` with a third operand has an encoding other than IEEE 754.
        let is_ieee = || {
            self.index.each(Op::TypeFloat).any(|it| matches!(*it.operands, [id, _] if id == lane))
        };
        let scalar = match self.index.types.get(lane)? {
            Type::Bool => Scalar::Bool,
            Type::Int { bits: bits @ (8 | 16 | 32 | 64) } => Scalar::Int(bits),
            Type::Float { bits: 32 } => Scalar::Float(32),
            Type::Float { bits: bits @ (16 | 64) } if is_ieee() => Scalar::Float(bits),
            other => return Err(unsupported(format_args!("{} here", describe(other)))),
        };
        Ok(Shape { scalar, lanes })
    }

    /// Returns the kernel's type for a type of the shader. The driver chooses its memory layout.
    pub(super) fn translate_type(&mut self, type_id: Id) -> Result<Id> {
        self.translate_nested_type(type_id, 0)
    }

    fn translate_nested_type(&mut self, type_id: Id, depth: u32) -> Result<Id> {
        if let Some(&known) = self.types.get(&type_id) {
            return Ok(known);
        }
        check_depth(depth)?;
        let new = match self.index.types.get(type_id)? {
            Type::Array { element, len: Some(len @ 1..) } => {
                let len = self.out.number(LONG, len);
                let element = self.translate_nested_type(element, depth + 1)?;
                self.out.declare(Op::TypeArray, &[element, len])
            }
            Type::Struct { members } => {
                let members =
                    members.iter().map(|&member| self.translate_nested_type(member, depth + 1));
                let members = members.collect::<Result<Vec<_>>>()?;
                self.out.declare(Op::TypeStruct, &members)
            }
            _ => {
                let shape = self.shape(type_id)?;
                self.out.shape(shape)
            }
        };
        self.types.insert(type_id, new);
        Ok(new)
    }

    pub(super) fn value(&mut self, id: Id) -> Result<Value> {
        if !self.values.contains_key(&id) {
            match self.index.variables.get(&id) {
                Some(&variable) => {
                    let pointer = self.global(id, variable)?;
                    self.values.insert(id, pointer);
                }
                None => _ = self.constant(id, 0)?,
            }
        }
        Ok(self.values[&id])
    }

    pub(super) fn constant(&mut self, source: Id, depth: u32) -> Result<Id> {
        if let Some(&Value::Plain { id, .. }) = self.values.get(&source) {
            return Ok(id);
        }
        check_depth(depth)?;
        let undefined =
            || self.index.each(Op::Undef).find(|it| it.operands.get(1) == Some(&source));
        let constant = self.index.constants.get(&source).or_else(undefined);
        let constant = constant.ok_or_else(|| damaged(format_args!("%{source} is not defined")))?;
        let ([type_id, _], operands) = constant.split()?;
        let kernel_type = self.translate_type(type_id)?;
        let id = match constant.op() {
            Some(Op::Constant | Op::SpecConstant) => {
                let bits = self.index.integer(source).ok_or_else(|| constant.malformed())?;
                self.out.number(self.shape(type_id)?, bits)
            }
            Some(Op::ConstantTrue | Op::SpecConstantTrue) => {
                self.out.declare(Op::ConstantTrue, &[kernel_type])
            }
            Some(Op::ConstantFalse | Op::SpecConstantFalse) => {
                self.out.declare(Op::ConstantFalse, &[kernel_type])
            }
            Some(op @ (Op::ConstantNull | Op::Undef)) => self.out.declare(op, &[kernel_type]),
            Some(Op::ConstantComposite | Op::SpecConstantComposite) => {
                let mut parts = vec![kernel_type];
                for &part in operands {
                    parts.push(self.constant(part, depth + 1)?);
                }
                self.out.declare(Op::ConstantComposite, &parts)
            }
            _ => return Err(unsupported(constant.name())),
        };
        self.values.insert(source, Value::Plain { id, type_id });
        Ok(id)
    }

    /// Returns the kernel's id of a non-pointer value, and the value's type in the shader.
    pub(super) fn typed(&mut self, id: Id) -> Result<(Id, Id)> {
        match self.value(id)? {
            Value::Plain { id, type_id } => Ok((id, type_id)),
            Value::Pointer { .. } => Err(unsupported("a pointer here")),
            Value::TableAddress(_) => {
                Err(unsupported("this use of the address of the binding table"))
            }
        }
    }

    pub(super) fn plain(&mut self, id: Id) -> Result<Id> {
        Ok(self.typed(id)?.0)
    }

    pub(super) fn all_plain(&mut self, ids: &[Id]) -> Result<Vec<Id>> {
        ids.iter().map(|&id| self.plain(id)).collect()
    }

    /// Returns the kernel's id of a scalar or vector value, and the value's shape.
    pub(super) fn shaped(&mut self, id: Id) -> Result<(Id, Shape)> {
        let (id, type_id) = self.typed(id)?;
        Ok((id, self.shape(type_id)?))
    }

    /// Returns the value of an operand that must be an integer constant.
    pub(super) fn literal(&self, id: Id) -> Result<u64> {
        self.index.integer(id).ok_or_else(|| unsupported("an operand that is not a constant here"))
    }
}

fn check_depth(depth: u32) -> Result<()> {
    match depth {
        0..MAX_DEPTH => Ok(()),
        _ => Err(unsupported(format_args!("types or constants nested {MAX_DEPTH} deep"))),
    }
}

pub(super) fn describe(ty: Type) -> String {
    match ty {
        Type::Void => "OpTypeVoid".into(),
        Type::Bool => "OpTypeBool".into(),
        Type::Int { bits } => format!("an OpTypeInt of {bits} bits"),
        Type::Float { bits } => format!("this OpTypeFloat of {bits} bits"),
        Type::Vector { len, .. } => format!("an OpTypeVector of {len}"),
        Type::Array { len: Some(len), .. } => format!("an OpTypeArray of {len}"),
        Type::Array { len: None, .. } => "an array of unknown length".into(),
        Type::Struct { .. } => "an OpTypeStruct".into(),
        Type::Pointer { .. } => "an OpTypePointer".into(),
        Type::Other(op) => op.map_or("a type".into(), |op| format!("Op{op:?}")),
    }
}
