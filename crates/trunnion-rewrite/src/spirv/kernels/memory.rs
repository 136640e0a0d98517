//! Variables, pointers, loads and stores.
//!
//! A buffer becomes bytes, and an access chain a sum of the offsets and strides that the shader
//! states, so OpenCL's own rules of layout never apply to it.

use spirv::{BuiltIn, Decoration, MemoryAccess, Op, StorageClass};

use super::builder::{BYTE, INT, LONG, Scalar, Shape};
use super::values::{Value, describe};
use super::{BINDING_ALIGNMENT, Result, Rewriter, name_of, unknown};
use trunnion_formats::spirv::descriptor;
use trunnion_formats::spirv::index::Variable;
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, damaged, emit};
use trunnion_formats::vulkan::{ADDRESS_ROOT_LEN, Bindings};

#[derive(Clone, Copy)]
pub(super) enum Pointer {
    /// To a byte of a buffer, whose address is a multiple of `alignment`.
    Buffer {
        bytes: Id,
        alignment: u32,
    },
    /// Into a variable of the workgroup or of the thread.
    Typed {
        id: Id,
        class: StorageClass,
    },
    Pushed {
        offset: u64,
    },
    /// Into the table of the bindings' addresses, which the kernel has as parameters instead.
    Table {
        offset: u64,
    },
    BuiltIn {
        which: BuiltIn,
        lane: Option<u64>,
    },
}

/// The steps in which the compiler puts the table's address together from two push constants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Root {
    Low,
    High,
    WideLow,
    WideHigh,
    ShiftedHigh,
    Whole,
}

/// The largest power of two that divides both.
fn common_alignment(alignment: u32, offset: u64) -> u32 {
    1 << (u64::from(alignment) | offset).trailing_zeros()
}

impl Rewriter<'_> {
    /// A variable outside the function.
    pub(super) fn global(&mut self, id: Id, variable: Variable) -> Result<Value> {
        let (index, pointee) = (self.index, variable.pointee);
        let declaration = index.each(Op::Variable).find(|it| it.operands.get(1) == Some(&id));
        let ([_, _, class], initializer) =
            declaration.ok_or_else(|| damaged("a variable is lost"))?.split()?;
        let to = match (variable.class, initializer, &self.pipeline.bindings) {
            (
                Some(StorageClass::StorageBuffer | StorageClass::Uniform),
                [],
                Bindings::Descriptors(all),
            ) => {
                let own = descriptor(index, id, variable)?;
                let place = all.iter().position(|&it| Some(it) == own);
                self.binding(place.map_or(u64::MAX, |place| place as u64))?
            }
            (Some(StorageClass::PushConstant), [], _) => Pointer::Pushed { offset: 0 },
            (Some(StorageClass::Input), [], _) => {
                let number = index.decorations.value(id, Decoration::BuiltIn);
                let number = number.ok_or_else(|| damaged("an input is no built-in"))?;
                let which = BuiltIn::from_u32(number);
                let which = which.ok_or_else(|| unknown(format_args!("the built-in {number}")))?;
                Pointer::BuiltIn { which, lane: None }
            }
            (Some(class @ StorageClass::Workgroup), [], _) => self.variable(class, pointee, &[])?,
            // There is only one function.
            (Some(StorageClass::Private), ..) => {
                self.variable(StorageClass::Function, pointee, initializer)?
            }
            _ => {
                let class = name_of(StorageClass::from_u32, class);
                return Err(unknown(format_args!("this variable of the storage class {class}")));
            }
        };
        Ok(Value::Pointer { to, pointee })
    }

    fn binding(&self, place: u64) -> Result<Pointer> {
        let bytes =
            self.out.binding(place).ok_or_else(|| damaged("it uses a binding that it lacks"))?;
        Ok(Pointer::Buffer { bytes, alignment: BINDING_ALIGNMENT })
    }

    fn variable(
        &mut self,
        class: StorageClass,
        pointee: Id,
        initializer: &[Id],
    ) -> Result<Pointer> {
        let kind = self.kind(pointee)?;
        let id = self.out.variable(class, kind);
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

    pub(super) fn memory(&mut self, op: Op, kind: Id, operands: &[u32]) -> Result<Option<Value>> {
        let root = |id: &Id| match self.values.get(id) {
            Some(&Value::Root(part)) => Some(part),
            _ => None,
        };
        let is_long = self.index.types.get(kind) == Ok(Type::Int { bits: 64 });
        let to =
            match (op, operands, operands.first().and_then(root), operands.get(1).and_then(root)) {
                (Op::UConvert, _, Some(Root::Low), _) if is_long => {
                    return Ok(Some(Value::Root(Root::WideLow)));
                }
                (Op::UConvert, _, Some(Root::High), _) if is_long => {
                    return Ok(Some(Value::Root(Root::WideHigh)));
                }
                (Op::ShiftLeftLogical, &[_, by], Some(Root::WideHigh), _)
                    if self.index.integer(by) == Some(32) =>
                {
                    return Ok(Some(Value::Root(Root::ShiftedHigh)));
                }
                (Op::BitwiseOr, _, Some(Root::WideLow), Some(Root::ShiftedHigh)) => {
                    return Ok(Some(Value::Root(Root::Whole)));
                }
                (Op::ConvertUToPtr, _, Some(Root::Whole), _) => Pointer::Table { offset: 0 },
                (Op::ConvertUToPtr, &[address], ..) => {
                    let (address, kind) = (self.plain(address)?, self.out.global_pointer(BYTE));
                    Pointer::Buffer { bytes: self.out.value(op, kind, &[address]), alignment: 1 }
                }
                (Op::ConvertPtrToU, &[pointer], ..) => {
                    let (Pointer::Buffer { bytes, .. }, _) = self.pointer(pointer)? else {
                        return Err(unknown("the address of anything but a buffer"));
                    };
                    let id = self.out.compute(op, self.shape(kind)?, &[bytes]);
                    return Ok(Some(Value::Plain { id, kind }));
                }
                (Op::Variable, &[_, ref initializer @ ..], ..) => self.variable(
                    StorageClass::Function,
                    self.index.types.pointee(kind)?,
                    initializer,
                )?,
                (Op::AccessChain | Op::InBoundsAccessChain, &[base, ref indices @ ..], ..) => {
                    let start = self.pointer(base)?;
                    indices
                        .iter()
                        .try_fold(start, |(to, whole), &place| self.step(to, whole, place))?
                        .0
                }
                (Op::Load, &[pointer, ref access @ ..], ..) => {
                    return self.load(kind, pointer, access).map(Some);
                }
                _ => return Ok(None),
            };
        Ok(Some(Value::Pointer { to, pointee: self.index.types.pointee(kind)? }))
    }

    /// From a pointer to a composite of the type `whole`, to its part at `place`, and that's type.
    fn step(&mut self, to: Pointer, whole: Id, place: Id) -> Result<(Pointer, Id)> {
        let (index, known) = (self.index, self.index.integer(place));
        let (part, offset, stride) = match index.types.get(whole)? {
            Type::Struct { members } => {
                let member = self.literal(place)?;
                let part = members
                    .get(member as usize)
                    .ok_or_else(|| damaged("a struct lacks a member"))?;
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
            other => return Err(unknown(format_args!("a part of {}", describe(other)))),
        };
        let layout = || match offset.zip(stride) {
            Some((offset, stride)) => Ok((u64::from(offset), u64::from(stride))),
            None => Err(damaged(format_args!("the type %{whole} has no stated layout"))),
        };
        let fixed = |from: u64| -> Result<u64> {
            let (offset, stride) = layout()?;
            Ok(from.wrapping_add(offset).wrapping_add(stride.wrapping_mul(self.literal(place)?)))
        };
        let to = match to {
            Pointer::Pushed { offset } => Pointer::Pushed { offset: fixed(offset)? },
            Pointer::Table { offset } => Pointer::Table { offset: fixed(offset)? },
            Pointer::BuiltIn { which, .. } => {
                Pointer::BuiltIn { which, lane: Some(self.literal(place)?) }
            }
            Pointer::Buffer { .. } if known.is_some() && fixed(0)? == 0 => to,
            Pointer::Buffer { bytes, alignment } => {
                let (distance, divisor) = if known.is_some() {
                    let distance = fixed(0)?;
                    (self.out.number(LONG, distance), distance)
                } else {
                    let (stride, (place, shape)) = (layout()?.1, self.shaped(place)?);
                    let factors =
                        [self.out.resize(place, shape, LONG), self.out.number(LONG, stride)];
                    (self.out.compute(Op::IMul, LONG, &factors), stride)
                };
                let kind = self.out.global_pointer(BYTE);
                let bytes = self.out.value(Op::InBoundsPtrAccessChain, kind, &[bytes, distance]);
                Pointer::Buffer { bytes, alignment: common_alignment(alignment, divisor) }
            }
            Pointer::Typed { id, class } => {
                // LLVM takes a member's number only in 32 bits, and the compiler may give 64.
                let place = match known.filter(|&place| place <= i32::MAX as u64) {
                    Some(place) => self.out.number(INT, place),
                    None => self.plain(place)?,
                };
                let (first, kind) = (self.out.number(INT, 0), self.kind(part)?);
                let kind = self.out.pointer(class, kind);
                let id = self.out.value(Op::InBoundsPtrAccessChain, kind, &[id, first, place]);
                Pointer::Typed { id, class }
            }
        };
        Ok((to, part))
    }

    fn load(&mut self, kind: Id, pointer: Id, access: &[u32]) -> Result<Value> {
        let stated = stated_alignment(access)?;
        let id = match self.pointer(pointer)?.0 {
            Pointer::Typed { id, .. } => {
                let kind = self.kind(kind)?;
                self.out.value(Op::Load, kind, &[id])
            }
            Pointer::Buffer { bytes, alignment } => {
                let shape = self.shape(kind)?;
                let (piece, places) = self.pieces(bytes, alignment.max(stated), shape)?;
                let load = |(pointer, alignment)| {
                    self.out.compute(Op::Load, piece, &[pointer, ALIGNED, alignment])
                };
                let pieces: Vec<_> = places.into_iter().map(load).collect();
                self.out.join_lanes(shape, &pieces)
            }
            Pointer::BuiltIn { which, lane } => self.built_in(which, lane, self.shape(kind)?)?,
            Pointer::Pushed { offset } => return self.push_constant(kind, offset),
            Pointer::Table { offset } => {
                let place = if offset % 8 == 0 { offset / 8 } else { u64::MAX };
                return Ok(Value::Pointer {
                    to: self.binding(place)?,
                    pointee: self.index.types.pointee(kind)?,
                });
            }
        };
        Ok(Value::Plain { id, kind })
    }

    fn push_constant(&mut self, kind: Id, offset: u64) -> Result<Value> {
        let shape = self.shape(kind)?;
        if shape.lanes != 1 || shape.bits() != 32 || !offset.is_multiple_of(4) {
            return Err(unknown("a push constant that is not one word"));
        }
        let start = match self.pipeline.bindings {
            Bindings::Descriptors(_) => 0,
            Bindings::Addresses(_) => ADDRESS_ROOT_LEN as u64,
        };
        let word = match (offset.checked_sub(start), offset) {
            (Some(offset), _) => self
                .out
                .pushed(offset / 4)
                .ok_or_else(|| damaged("it uses a constant that it lacks"))?,
            (None, 0) => return Ok(Value::Root(Root::Low)),
            (None, 4) => return Ok(Value::Root(Root::High)),
            (None, _) => self.out.number(INT, 0),
        };
        let id = if shape == INT { word } else { self.out.compute(Op::Bitcast, shape, &[word]) };
        Ok(Value::Plain { id, kind })
    }

    pub(super) fn store(&mut self, pointer: Id, value: Id, access: &[u32]) -> Result<()> {
        let stated = stated_alignment(access)?;
        match self.pointer(pointer)?.0 {
            Pointer::Typed { id, .. } => {
                let value = self.plain(value)?;
                self.out.statement(Op::Store, &[id, value]);
            }
            Pointer::Buffer { bytes, alignment } => {
                let (value, shape) = self.shaped(value)?;
                let (piece, places) = self.pieces(bytes, alignment.max(stated), shape)?;
                let values =
                    if piece == shape { vec![value] } else { self.out.lanes(value, shape) };
                for ((pointer, alignment), value) in places.into_iter().zip(values) {
                    self.out.statement(Op::Store, &[pointer, value, ALIGNED, alignment]);
                }
            }
            _ => return Err(damaged("it writes what can only be read").into()),
        }
        Ok(())
    }

    /// The accesses that move a value, each as a pointer and its alignment. A vector goes a lane
    /// at a time unless it is aligned to its size. One of 3 always does, as it is 4 long in OpenCL.
    fn pieces(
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
        let kind = self.out.global_pointer(piece);
        let first = self.cast(bytes, piece);
        let place = |place: u32| {
            let offset = self.out.number(LONG, place.into());
            let pointer = if place == 0 {
                first
            } else {
                self.out.value(Op::InBoundsPtrAccessChain, kind, &[first, offset])
            };
            (pointer, piece.lanes * lane_len)
        };
        Ok((piece, (0..shape.lanes / piece.lanes).map(place).collect()))
    }

    fn cast(&mut self, bytes: Id, to: Shape) -> Id {
        let kind = self.out.global_pointer(to);
        if to == BYTE { bytes } else { self.out.value(Op::Bitcast, kind, &[bytes]) }
    }

    /// A pointer that an atomic operation can take, and what it points to.
    pub(super) fn atomic_pointer(&mut self, pointer: Id) -> Result<(Id, Shape)> {
        let (to, pointee) = self.pointer(pointer)?;
        match (to, self.shape(pointee)?) {
            (Pointer::Buffer { bytes, .. }, shape @ (INT | LONG)) => {
                Ok((self.cast(bytes, shape), shape))
            }
            (Pointer::Typed { id, class: StorageClass::Workgroup }, shape @ (INT | LONG)) => {
                Ok((id, shape))
            }
            _ => Err(unknown("an atomic that is not an integer of 32 or 64 bits in shared memory")),
        }
    }
}

const ALIGNED: u32 = MemoryAccess::ALIGNED.bits();

/// Of the operands that follow a load or a store.
fn stated_alignment(access: &[u32]) -> Result<u32> {
    match *access {
        [] | [0] => Ok(1),
        [ALIGNED, alignment] if alignment.is_power_of_two() => Ok(alignment),
        [mask, ..] => {
            Err(unknown(format_args!("the access {:?}", MemoryAccess::from_bits_retain(mask))))
        }
    }
}
