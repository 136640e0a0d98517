//! The shader's types and constants, and what stands for its values.

use spirv::Op;

use super::builder::{LONG, Scalar, Shape};
use super::memory::{Pointer, Root};
use super::{Result, Rewriter, unknown};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, damaged};

/// How deep types and constants may nest. A damaged one may hold itself.
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// A value of the kernel, and its type in the shader.
    Plain {
        id: Id,
        kind: Id,
    },
    /// A pointer, and the type in the shader that it points to.
    Pointer {
        to: Pointer,
        pointee: Id,
    },
    Root(Root),
}

impl Rewriter<'_> {
    /// Of a type in the shader that is a scalar or a vector.
    pub(super) fn shape(&self, kind: Id) -> Result<Shape> {
        let (lane, lanes) = match self.index.types.get(kind)? {
            Type::Vector { element, len: len @ 2..=4 } => (element, len),
            _ => (kind, 1),
        };
        // With a third operand, a float is of another encoding than IEEE 754's.
        let is_ieee = || {
            self.index.each(Op::TypeFloat).any(|it| matches!(*it.operands, [id, _] if id == lane))
        };
        let scalar = match self.index.types.get(lane)? {
            Type::Bool => Scalar::Bool,
            Type::Int { bits: bits @ (8 | 16 | 32 | 64) } => Scalar::Int(bits),
            Type::Float { bits: 32 } => Scalar::Float(32),
            Type::Float { bits: bits @ (16 | 64) } if is_ieee() => Scalar::Float(bits),
            other => return Err(unknown(format_args!("{} here", describe(other)))),
        };
        Ok(Shape { scalar, lanes })
    }

    /// The kernel's type for one of the shader's. Its layout in memory is the driver's choice.
    pub(super) fn kind(&mut self, kind: Id) -> Result<Id> {
        self.nested_kind(kind, 0)
    }

    fn nested_kind(&mut self, kind: Id, depth: u32) -> Result<Id> {
        if let Some(&known) = self.types.get(&kind) {
            return Ok(known);
        }
        check_depth(depth)?;
        let new = match self.index.types.get(kind)? {
            Type::Array { element, len: Some(len @ 1..) } => {
                let len = self.out.number(LONG, len);
                let element = self.nested_kind(element, depth + 1)?;
                self.out.declare(Op::TypeArray, &[element, len])
            }
            Type::Struct { members } => {
                let members = members.iter().map(|&member| self.nested_kind(member, depth + 1));
                let members = members.collect::<Result<Vec<_>>>()?;
                self.out.declare(Op::TypeStruct, &members)
            }
            _ => {
                let shape = self.shape(kind)?;
                self.out.shape(shape)
            }
        };
        self.types.insert(kind, new);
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
        let ([kind, _], operands) = constant.split()?;
        let new_kind = self.kind(kind)?;
        let id = match constant.op() {
            Some(Op::Constant | Op::SpecConstant) => {
                let bits = self.index.integer(source).ok_or_else(|| constant.malformed())?;
                self.out.number(self.shape(kind)?, bits)
            }
            Some(Op::ConstantTrue | Op::SpecConstantTrue) => {
                self.out.declare(Op::ConstantTrue, &[new_kind])
            }
            Some(Op::ConstantFalse | Op::SpecConstantFalse) => {
                self.out.declare(Op::ConstantFalse, &[new_kind])
            }
            Some(op @ (Op::ConstantNull | Op::Undef)) => self.out.declare(op, &[new_kind]),
            Some(Op::ConstantComposite | Op::SpecConstantComposite) => {
                let mut parts = vec![new_kind];
                for &part in operands {
                    parts.push(self.constant(part, depth + 1)?);
                }
                self.out.declare(Op::ConstantComposite, &parts)
            }
            _ => return Err(unknown(constant.name())),
        };
        self.values.insert(source, Value::Plain { id, kind });
        Ok(id)
    }

    /// A value that is no pointer, and its type in the shader.
    pub(super) fn typed(&mut self, id: Id) -> Result<(Id, Id)> {
        match self.value(id)? {
            Value::Plain { id, kind } => Ok((id, kind)),
            Value::Pointer { .. } => Err(unknown("a pointer here")),
            Value::Root(_) => Err(unknown("this use of the address of the binding table")),
        }
    }

    pub(super) fn plain(&mut self, id: Id) -> Result<Id> {
        Ok(self.typed(id)?.0)
    }

    pub(super) fn all_plain(&mut self, ids: &[Id]) -> Result<Vec<Id>> {
        ids.iter().map(|&id| self.plain(id)).collect()
    }

    /// A scalar or a vector.
    pub(super) fn shaped(&mut self, id: Id) -> Result<(Id, Shape)> {
        let (id, kind) = self.typed(id)?;
        Ok((id, self.shape(kind)?))
    }

    /// An operand that must be a constant integer.
    pub(super) fn literal(&self, id: Id) -> Result<u64> {
        self.index.integer(id).ok_or_else(|| unknown("an operand that is not a constant here"))
    }
}

fn check_depth(depth: u32) -> Result<()> {
    match depth {
        0..MAX_DEPTH => Ok(()),
        _ => Err(unknown(format_args!("types or constants nested {MAX_DEPTH} deep"))),
    }
}

pub(super) fn describe(kind: Type) -> String {
    match kind {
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
