//! Function inputs and outputs of any type, not only tensors.

use std::sync::Arc;

use bytes::Bytes;
use trunnion_hal::{ensure, error};
use trunnion_vm as vm;

use crate::imports::{Fence, HalBuffer, View};
use crate::isolation::{InputStaging, Memory, Operand};
use crate::{Buffer, ErrorKind, Result, Tensor, Timepoint, ValueKind, ValueType};

/// Limits recursion, because a VM list may contain itself.
const MAX_NESTING: usize = 64;

/// An input or an output of a [`Function`](crate::Function).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// A 32-bit integer, or a narrower one.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A 32-bit float.
    F32(f32),
    /// A 64-bit float.
    F64(f64),
    /// A tensor: `tensor<...>` or `!hal.buffer_view` in the source.
    Tensor(Tensor),
    /// Bytes on the device, such as the storage for an output: `!hal.buffer`. A buffer is passed
    /// and returned by reference, so the function may write it.
    Buffer(Buffer),
    /// Bytes on the host, which the function cannot change: `!util.buffer`.
    Bytes(Bytes),
    /// A set of timepoints that is reached once all of them are: `!hal.fence`.
    Fence(Vec<Timepoint>),
    /// A copy of a `!util.list`.
    List(Vec<Value>),
    /// A null reference.
    Null,
}

impl Operand for Value {
    #[inline]
    fn visit(&self, visitor: &mut impl FnMut(Memory<'_>)) {
        self.visit_within(visitor, 0);
    }

    fn visit_tensors(&mut self, visitor: &mut impl FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
        match self {
            Self::Tensor(tensor) => visitor(tensor),
            Self::List(items) => items.iter_mut().try_for_each(|item| item.visit_tensors(visitor)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn to_vm(&self, staging: &mut InputStaging<'_>) -> Result<vm::Value> {
        self.to_vm_within(staging, 0)
    }

    #[inline]
    fn from_vm(value: vm::Value, declared: &ValueType) -> Result<Self> {
        from_vm_within(value, Some(declared), 0)
    }
}

impl Value {
    fn visit_within(&self, visitor: &mut impl FnMut(Memory<'_>), depth: usize) {
        match self {
            Self::Tensor(tensor) => visitor(Memory::Tensor(tensor)),
            Self::Buffer(buffer) => visitor(Memory::Raw(buffer)),
            // A deeper list is rejected when it is converted.
            Self::List(items) if depth < MAX_NESTING => {
                items.iter().for_each(|item| item.visit_within(visitor, depth + 1));
            }
            _ => {}
        }
    }

    fn to_vm_within(&self, staging: &mut InputStaging<'_>, depth: usize) -> Result<vm::Value> {
        Ok(match self {
            Self::I32(number) => (*number).into(),
            Self::I64(number) => (*number).into(),
            Self::F32(number) => (*number).into(),
            Self::F64(number) => (*number).into(),
            Self::Tensor(tensor) => staging.tensor(tensor)?,
            Self::Buffer(buffer) => staging.raw_buffer(buffer)?,
            Self::Bytes(bytes) => Arc::new(vm::Buffer::read_only(bytes.clone())).into(),
            Self::Fence(points) => Fence::of(points).into(),
            Self::List(items) => {
                check_nesting(depth)?;
                let list = vm::List::new(vm::ElementType::Any);
                for item in items {
                    let pushed = list.push(item.to_vm_within(staging, depth + 1)?);
                    pushed.map_err(|error| crate::from_vm(error, ErrorKind::InvalidArgument))?;
                }
                Arc::new(list).into()
            }
            Self::Null => vm::Value::NULL,
        })
    }
}

fn from_vm_within(value: vm::Value, declared: Option<&ValueType>, depth: usize) -> Result<Value> {
    let object = match value {
        vm::Value::I32(number) => return Ok(Value::I32(number)),
        vm::Value::I64(number) => return Ok(Value::I64(number)),
        vm::Value::F32(number) => return Ok(Value::F32(number)),
        vm::Value::F64(number) => return Ok(Value::F64(number)),
        vm::Value::Ref(None) => return Ok(Value::Null),
        vm::Value::Ref(Some(object)) => object,
    };
    let failed = |error| crate::from_vm(error, ErrorKind::Failed);
    if object.downcast_ref::<View>().is_some() {
        Tensor::from_result(object.downcast().map_err(failed)?, declared).map(Value::Tensor)
    } else if let Some(buffer) = object.downcast_ref::<HalBuffer>() {
        Ok(Value::Buffer(buffer.for_reading().clone()))
    } else if let Some(Fence(points)) = object.downcast_ref() {
        Ok(Value::Fence(points.to_vec()))
    } else if let Some(bytes) = object.downcast_ref::<vm::Buffer>() {
        Ok(Value::Bytes(bytes.slice(0, bytes.len() as u64).map_err(failed)?))
    } else if let Some(list) = object.downcast_ref::<vm::List>() {
        check_nesting(depth)?;
        let items = list.to_vec().into_iter().map(|item| from_vm_within(item, None, depth + 1));
        items.collect::<Result<_>>().map(Value::List)
    } else {
        Err(error!(Unsupported, "a {} cannot be returned to the caller", object.type_name()))
    }
}

fn check_nesting(depth: usize) -> Result<()> {
    ensure!(depth < MAX_NESTING, Unsupported, "lists are nested more than {MAX_NESTING} deep");
    Ok(())
}

pub(crate) fn kind_of(value: vm::ValueType) -> ValueKind {
    match value {
        vm::ValueType::I32 => ValueKind::I32,
        vm::ValueType::I64 => ValueKind::I64,
        vm::ValueType::F32 => ValueKind::F32,
        vm::ValueType::F64 => ValueKind::F64,
        vm::ValueType::Ref => ValueKind::Object,
    }
}

macro_rules! value_from {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

value_from!(I32(i32), I64(i64), F32(f32), F64(f64), Tensor(Tensor), Buffer(Buffer));
