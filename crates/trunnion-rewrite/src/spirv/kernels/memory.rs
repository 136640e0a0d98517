//! Variables, pointers, loads and stores.
//!
//! A buffer becomes a byte pointer, and an access chain becomes a sum of the offsets and strides
//! that the shader declares, so OpenCL's own layout rules never apply to buffers.

use spirv::{BuiltIn, Decoration, MemoryAccess, Op, StorageClass};

use super::builder::{BYTE, INT, LONG, Scalar, Shape};
use super::values::{Value, describe};
use super::{BINDING_ALIGNMENT, Result, Rewriter, name_of, unsupported};
use trunnion_formats::spirv::descriptor;
use trunnion_formats::spirv::index::Variable;
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, damaged, emit};
use trunnion_formats::vulkan::{ADDRESS_ROOT_LEN, Bindings};

#[derive(Clone, Copy)]
pub(super) enum Pointer {
    /// Points to a byte of a buffer. The address is a multiple of `alignment`.
    Buffer { bytes: Id, alignment: u32 },
    /// Points into a workgroup or private variable.
    Typed { id: Id, class: StorageClass },
    /// Points into the push constants, which the kernel receives as parameters.
    PushConstant { offset: u64 },
    /// Points into the table of binding addresses. The kernel has a parameter for each entry.
    Table { offset: u64 },
    /// Points to a built-in, or to one lane of it.
    BuiltIn { which: BuiltIn, lane: Option<u64> },
}

/// The intermediate values by which a shader assembles the binding table's address from two push
/// constants. They are tracked symbolically, because the kernel has no table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TableAddress {
    Low,
    High,
    WideLow,
    WideHigh,
    ShiftedHigh,
    Whole,
}

/// Returns the largest power of two that divides both `alignment` and `offset`.
fn common_alignment(alignment: u32, offset: u64) -> u32 {
    1 << (u64::from(alignment) | offset).trailing_zeros()
}

impl Rewriter<'_> {
    /// Translates a variable that is declared outside the function.
    pub(super) fn global(&mut self, id: Id, variable: Variable) -> Result<Value> {
        let index = self.index;
        let pointee = variable.pointee;
        let declaration = index.each(Op::Variable).find(|it| it.operands.get(1) == Some(&id));
        let ([_, _, class], initializer) =
            declaration.ok_or_else(|| damaged("a variable has no declaration"))?.split()?;
        let to = match (variable.class, initializer, &self.pipeline.bindings) {
            (
                Some(StorageClass::StorageBuffer | StorageClass::Uniform),
                [],
                Bindings::Descriptors(all),
            ) => {
                let descriptor = descriptor(index, id, variable)?;
                let position = all.iter().position(|&it| Some(it) == descriptor);
                self.binding(position.map_or(u64::MAX, |position| position as u64))?
            }
            (Some(StorageClass::PushConstant), [], _) => Pointer::PushConstant { offset: 0 },
            (Some(StorageClass::Input), [], _) => {
                let number = index.decorations.value(id, Decoration::BuiltIn);
                let number = number.ok_or_else(|| damaged("an input is not a built-in"))?;
                let which = BuiltIn::from_u32(number);
                let which =
                    which.ok_or_else(|| unsupported(format_args!("the built-in {number}")))?;
                Pointer::BuiltIn { which, lane: None }
            }
            (Some(class @ StorageClass::Workgroup), [], _) => self.variable(class, pointee, &[])?,
            // The kernel has only one function, so a private variable can be a local one.
            (Some(StorageClass::Private), ..) => {
                self.variable(StorageClass::Function, pointee, initializer)?
            }
            _ => {
                let class = name_of(StorageClass::from_u32, class);
                return Err(unsupported(format_args!(
                    "this variable of the storage class {class}"
                )));
            }
        };
        Ok(Value::Pointer { to, pointee })
    }

    fn binding(&self, position: u64) -> Result<Pointer> {
        let bytes = self
            .out
            .binding(position)
            .ok_or_else(|| damaged("the shader uses a binding that its layout lacks"))?;
        Ok(Pointer::Buffer { bytes, alignment: BINDING_ALIGNMENT })
    }

    fn variable(
        &mut self,
        class: StorageClass,
        pointee: Id,
        initializer: &[Id],
    ) -> Result<Pointer> {
        let type_id = self.translate_type(pointee)?;
        let id = self.out.variable(class, type_id);
        if let &[first] = initializer {
            let first = self.constant(first, 0)?;
            emit(&mut self.out.prologue, Op::Store, &[id, first]);
        }
        Ok(Pointer::Typed { id, class })
    }

    fn pointer(&mut self, id: Id) -> Result<(Pointer, Id)> {
        match self.value(id)? {
            Value::Pointer { to, pointee } => Ok((to, pointee)),
            _ => Err(damaged(format_args!("%{id} is not a pointer")).into()),
        }
    }

    pub(super) fn memory(
        &mut self,
        op: Op,
        type_id: Id,
        operands: &[u32],
    ) -> Result<Option<Value>> {
        let root = |id: &Id| match self.values.get(id) {
            Some(&Value::TableAddress(part)) => Some(part),
            _ => None,
        };
        let is_long = self.index.types.get(type_id) == Ok(Type::Int { bits: 64 });
        let to =
            match (op, operands, operands.first().and_then(root), operands.get(1).and_then(root)) {
                (Op::UConvert, _, Some(TableAddress::Low), _) if is_long => {
                    return Ok(Some(Value::TableAddress(TableAddress::WideLow)));
                }
                (Op::UConvert, _, Some(TableAddress::High), _) if is_long => {
                    return Ok(Some(Value::TableAddress(TableAddress::WideHigh)));
                }
                (Op::ShiftLeftLogical, &[_, by], Some(TableAddress::WideHigh), _)
                    if self.index.integer(by) == Some(32) =>
                {
                    return Ok(Some(Value::TableAddress(TableAddress::ShiftedHigh)));
                }
                (
                    Op::BitwiseOr,
                    _,
                    Some(TableAddress::WideLow),
                    Some(TableAddress::ShiftedHigh),
                ) => {
                    return Ok(Some(Value::TableAddress(TableAddress::Whole)));
                }
                (Op::ConvertUToPtr, _, Some(TableAddress::Whole), _) => {
                    Pointer::Table { offset: 0 }
                }
                (Op::ConvertUToPtr, &[address], ..) => {
                    let address = self.plain(address)?;
                    let type_id = self.out.global_pointer(BYTE);
                    Pointer::Buffer { bytes: self.out.value(op, type_id, &[address]), alignment: 1 }
                }
                (Op::ConvertPtrToU, &[pointer], ..) => {
                    let (Pointer::Buffer { bytes, .. }, _) = self.pointer(pointer)? else {
                        return Err(unsupported("the address of anything but a buffer"));
                    };
                    let id = self.out.compute(op, self.shape(type_id)?, &[bytes]);
                    return Ok(Some(Value::Plain { id, type_id }));
                }
                (Op::Variable, &[_, ref initializer @ ..], ..) => self.variable(
                    StorageClass::Function,
                    self.index.types.pointee(type_id)?,
                    initializer,
                )?,
                (Op::AccessChain | Op::InBoundsAccessChain, &[base, ref indices @ ..], ..) => {
                    let start = self.pointer(base)?;
                    indices
                        .iter()
                        .try_fold(start, |(to, whole), &index_id| self.step(to, whole, index_id))?
                        .0
                }
                (Op::Load, &[pointer, ref access @ ..], ..) => {
                    return self.load(type_id, pointer, access).map(Some);
                }
                _ => return Ok(None),
            };
        Ok(Some(Value::Pointer { to, pointee: self.index.types.pointee(type_id)? }))
    }

    /// Applies the index `index_id` to a pointer to the composite type `whole`. Returns the pointer
    /// to that element, and the element's type.
    fn step(&mut self, to: Pointer, whole: Id, index_id: Id) -> Result<(Pointer, Id)> {
        let index = self.index;
        let known = self.index.integer(index_id);
        let (part, offset, stride) = match index.types.get(whole)? {
            Type::Struct { members } => {
                let member = self.literal(index_id)?;
                let part = members
                    .get(member as usize)
                    .ok_or_else(|| damaged("a member index is out of range"))?;
                (
                    *part,
                    index.decorations.member_value(whole, member as u32, Decoration::Offset),
                    Some(0),
                )
            }
            Type::Array { element, .. } => {
                (element, Some(0), index.decorations.value(whole, Decoration::ArrayStride))
            }
            Type::Vector { element, .. } => {
                (element, Some(0), Some(self.shape(element)?.bits() / 8))
            }
            other => return Err(unsupported(format_args!("indexing into {}", describe(other)))),
        };
        let layout = || match offset.zip(stride) {
            Some((offset, stride)) => Ok((u64::from(offset), u64::from(stride))),
            None => Err(damaged(format_args!("the type %{whole} has no explicit layout"))),
        };
        let fixed = |from: u64| -> Result<u64> {
            let (offset, stride) = layout()?;
            Ok(from.wrapping_add(offset).wrapping_add(stride.wrapping_mul(self.literal(index_id)?)))
        };
        let to = match to {
            Pointer::PushConstant { offset } => Pointer::PushConstant { offset: fixed(offset)? },
            Pointer::Table { offset } => Pointer::Table { offset: fixed(offset)? },
            Pointer::BuiltIn { which, .. } => {
                Pointer::BuiltIn { which, lane: Some(self.literal(index_id)?) }
            }
            Pointer::Buffer { .. } if known.is_some() && fixed(0)? == 0 => to,
            Pointer::Buffer { bytes, alignment } => {
                let (distance, divisor) = if known.is_some() {
                    let distance = fixed(0)?;
                    (self.out.number(LONG, distance), distance)
                } else {
                    let stride = layout()?.1;
                    let (position, shape) = self.shaped(index_id)?;
                    let factors =
                        [self.out.resize(position, shape, LONG), self.out.number(LONG, stride)];
                    (self.out.compute(Op::IMul, LONG, &factors), stride)
                };
                let type_id = self.out.global_pointer(BYTE);
                let bytes = self.out.value(Op::InBoundsPtrAccessChain, type_id, &[bytes, distance]);
                Pointer::Buffer { bytes, alignment: common_alignment(alignment, divisor) }
            }
            Pointer::Typed { id, class } => {
                // LLVM accepts only 32-bit member indices, and the compiler may emit 64-bit ones.
                let position = match known.filter(|&position| position <= i32::MAX as u64) {
                    Some(position) => self.out.number(INT, position),
                    None => self.plain(index_id)?,
                };
                let first = self.out.number(INT, 0);
                let type_id = self.translate_type(part)?;
                let type_id = self.out.pointer(class, type_id);
                let id =
                    self.out.value(Op::InBoundsPtrAccessChain, type_id, &[id, first, position]);
                Pointer::Typed { id, class }
            }
        };
        Ok((to, part))
    }

    fn load(&mut self, type_id: Id, pointer: Id, access: &[u32]) -> Result<Value> {
        let declared = declared_alignment(access)?;
        let id = match self.pointer(pointer)?.0 {
            Pointer::Typed { id, .. } => {
                let type_id = self.translate_type(type_id)?;
                self.out.value(Op::Load, type_id, &[id])
            }
            Pointer::Buffer { bytes, alignment } => {
                let shape = self.shape(type_id)?;
                let (piece, accesses) = self.split_access(bytes, alignment.max(declared), shape)?;
                let load = |(pointer, alignment)| {
                    self.out.compute(Op::Load, piece, &[pointer, ALIGNED, alignment])
                };
                let pieces: Vec<_> = accesses.into_iter().map(load).collect();
                self.out.join_lanes(shape, &pieces)
            }
            Pointer::BuiltIn { which, lane } => self.built_in(which, lane, self.shape(type_id)?)?,
            Pointer::PushConstant { offset } => return self.push_constant(type_id, offset),
            Pointer::Table { offset } => {
                let position = if offset % 8 == 0 { offset / 8 } else { u64::MAX };
                return Ok(Value::Pointer {
                    to: self.binding(position)?,
                    pointee: self.index.types.pointee(type_id)?,
                });
            }
        };
        Ok(Value::Plain { id, type_id })
    }

    fn push_constant(&mut self, type_id: Id, offset: u64) -> Result<Value> {
        let shape = self.shape(type_id)?;
        if shape.lanes != 1 || shape.bits() != 32 || !offset.is_multiple_of(4) {
            return Err(unsupported("a push constant that is not one word"));
        }
        let start = match self.pipeline.bindings {
            Bindings::Descriptors(_) => 0,
            Bindings::Addresses(_) => ADDRESS_ROOT_LEN as u64,
        };
        let word = match (offset.checked_sub(start), offset) {
            (Some(offset), _) => self
                .out
                .push_constant(offset / 4)
                .ok_or_else(|| damaged("the shader uses a constant that its layout lacks"))?,
            (None, 0) => return Ok(Value::TableAddress(TableAddress::Low)),
            (None, 4) => return Ok(Value::TableAddress(TableAddress::High)),
            (None, _) => self.out.number(INT, 0),
        };
        let id = if shape == INT { word } else { self.out.compute(Op::Bitcast, shape, &[word]) };
        Ok(Value::Plain { id, type_id })
    }

    pub(super) fn store(&mut self, pointer: Id, value: Id, access: &[u32]) -> Result<()> {
        let declared = declared_alignment(access)?;
        match self.pointer(pointer)?.0 {
            Pointer::Typed { id, .. } => {
                let value = self.plain(value)?;
                self.out.statement(Op::Store, &[id, value]);
            }
            Pointer::Buffer { bytes, alignment } => {
                let (value, shape) = self.shaped(value)?;
                let (piece, accesses) = self.split_access(bytes, alignment.max(declared), shape)?;
                let values =
                    if piece == shape { vec![value] } else { self.out.lanes(value, shape) };
                for ((pointer, alignment), value) in accesses.into_iter().zip(values) {
                    self.out.statement(Op::Store, &[pointer, value, ALIGNED, alignment]);
                }
            }
            _ => return Err(damaged("the shader stores through a read-only pointer").into()),
        }
        Ok(())
    }

    /// Splits a load or store into accesses. Returns the type of each access, and each one's
    /// pointer and alignment. A vector is accessed lane by lane unless it is aligned to its size. A
    /// 3-lane vector is always split, because OpenCL pads it to 4 lanes.
    fn split_access(
        &mut self,
        bytes: Id,
        alignment: u32,
        shape: Shape,
    ) -> Result<(Shape, Vec<(Id, u32)>)> {
        if shape.scalar == Scalar::Bool {
            return Err(damaged("a buffer holds a boolean").into());
        }
        let lane_len = shape.bits() / 8;
        let is_whole = shape.lanes != 3 && alignment >= shape.lanes * lane_len;
        let piece = if is_whole { shape } else { shape.lane() };
        let type_id = self.out.global_pointer(piece);
        let first = self.cast(bytes, piece);
        let access = |position: u32| {
            let offset = self.out.number(LONG, position.into());
            let pointer = if position == 0 {
                first
            } else {
                self.out.value(Op::InBoundsPtrAccessChain, type_id, &[first, offset])
            };
            (pointer, piece.lanes * lane_len)
        };
        Ok((piece, (0..shape.lanes / piece.lanes).map(access).collect()))
    }

    fn cast(&mut self, bytes: Id, to: Shape) -> Id {
        let type_id = self.out.global_pointer(to);
        if to == BYTE { bytes } else { self.out.value(Op::Bitcast, type_id, &[bytes]) }
    }

    /// Returns a typed pointer for an atomic operation, and the type that it points to.
    pub(super) fn atomic_pointer(&mut self, pointer: Id) -> Result<(Id, Shape)> {
        let (to, pointee) = self.pointer(pointer)?;
        match (to, self.shape(pointee)?) {
            (Pointer::Buffer { bytes, .. }, shape @ (INT | LONG)) => {
                Ok((self.cast(bytes, shape), shape))
            }
            (Pointer::Typed { id, class: StorageClass::Workgroup }, shape @ (INT | LONG)) => {
                Ok((id, shape))
            }
            _ => Err(unsupported(
                "an atomic that is not an integer of 32 or 64 bits in shared memory",
            )),
        }
    }
}

const ALIGNED: u32 = MemoryAccess::ALIGNED.bits();

/// Returns the alignment in the memory operands of a load or a store, or 1 if they have none.
fn declared_alignment(access: &[u32]) -> Result<u32> {
    match *access {
        [] | [0] => Ok(1),
        [ALIGNED, alignment] if alignment.is_power_of_two() => Ok(alignment),
        [mask, ..] => {
            Err(unsupported(format_args!("the access {:?}", MemoryAccess::from_bits_retain(mask))))
        }
    }
}
