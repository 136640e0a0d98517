//! Calls a model's functions.

use std::borrow::Cow;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyTuple};
use trunnion::{Buffer, Result, Value, ValueKind, ValueType};

use crate::array::Array;
use crate::error::{noted, raise};
use crate::opened::Opened;
use crate::tensor::Tensor;
use crate::wait::{self, Pace, Scale};

/// As deep as a call takes them. A list may hold itself.
const MAX_NESTING: usize = 64;

/// An entry point of a model. A call waits for its work, and gives its one result, or a tuple.
#[pyclass(module = "trunnion", frozen)]
pub struct Function(Arc<Callee>);

struct Callee {
    function: trunnion::Function,
    /// At least one.
    devices: Vec<Arc<Opened>>,
    /// For each input, its role unless it is donated.
    roles: Vec<Role>,
    in_place: bool,
    pace: Pace,
}

/// An input that is no longer Python's, and is not yet on a device.
enum Input {
    Ready(Value),
    Array(Array, Role),
    /// An array that the function declares that it writes, and that cannot be used in place. The
    /// call gets a copy of `source`, which then goes back to `target`, a second loan of the array.
    Updated {
        source: Array,
        target: Box<Array>,
    },
    List(Vec<Input>),
}

/// What a call may do with an array's memory.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The array keeps its values.
    Plain,
    /// The caller lets the call overwrite or keep the memory.
    Donated,
    /// The function declares that it writes the tensor.
    Written,
    /// The array is a `!hal.buffer`, which is always used in place.
    Storage,
}

impl Function {
    /// Wraps a function of a model that runs on `devices`, of which there is at least one.
    pub fn new(function: trunnion::Function, devices: Vec<Arc<Opened>>, in_place: bool) -> Self {
        let signature = function.signature();
        let role = |(index, input): (usize, &ValueType)| {
            if input.to_string() == "!hal.buffer" {
                Role::Storage
            } else if signature.writes_input(index) {
                Role::Written
            } else {
                Role::Plain
            }
        };
        let roles = signature.inputs().iter().enumerate().map(role).collect();
        Self(Arc::new(Callee { function, devices, roles, in_place, pace: Pace::default() }))
    }
}

#[pymethods]
impl Function {
    /// The name that finds it.
    #[getter]
    fn name(&self) -> &str {
        self.0.function.signature().name()
    }

    /// `donate` lists the positions of the inputs whose memory the call may overwrite or keep.
    #[pyo3(signature = (*inputs, donate=None))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        donate: Option<Vec<usize>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, signature) = (inputs.py(), self.0.function.signature());
        let (wanted, given) = (signature.inputs(), inputs.len());
        if given != wanted.len() {
            let message =
                format!("{signature} takes {} inputs, but was given {given}", wanted.len());
            return Err(PyTypeError::new_err(message));
        }
        let roles = self.0.roles_with(&donate.unwrap_or_default())?;
        let mut scale = Scale::default();
        let inputs = inputs.iter().zip(wanted).enumerate().map(|(index, (object, wanted))| {
            let input = self
                .0
                .input(&object, wanted.kind(), roles[index])
                .map_err(|error| noted(py, error, format_args!("input {index} of {signature}")))?;
            input.add_to(&mut scale);
            Ok(input)
        });
        let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
        self.0.devices.iter().try_for_each(|opened| opened.settle(py))?;
        let callee = self.0.clone();
        let call = move || callee.pace.time(scale, || callee.call(inputs));
        let mut outputs = match self.0.pace.is_quick(scale) {
            true => wait::briefly(py, call),
            false => wait::patiently(py, call),
        }?;
        match outputs.len() {
            0 | 1 => self.0.to_python(py, outputs.pop().unwrap_or(Value::Null)),
            _ => PyTuple::new(py, self.0.all_to_python(py, outputs)?).map(Bound::into_any),
        }
    }

    fn __repr__(&self) -> String {
        format!("<trunnion.Function {}>", self.0.function.signature())
    }
}

impl Input {
    fn of(object: &Bound<'_, PyAny>, kind: ValueKind, role: Role, depth: usize) -> PyResult<Self> {
        Ok(Self::Ready(match kind {
            ValueKind::I32 => Value::I32(object.extract()?),
            ValueKind::I64 => Value::I64(object.extract()?),
            ValueKind::F32 => Value::F32(object.extract()?),
            ValueKind::F64 => Value::F64(object.extract()?),
            _ if object.is_none() => Value::Null,
            _ if object.is_instance_of::<PyBytes>() => {
                Value::Bytes(object.extract::<Vec<u8>>()?.into())
            }
            _ if object.is_instance_of::<PyList>() => return Self::list(object, role, depth + 1),
            _ => return Ok(Self::Array(Array::of(object)?, role)),
        }))
    }

    fn list(list: &Bound<'_, PyAny>, role: Role, depth: usize) -> PyResult<Self> {
        if depth > MAX_NESTING {
            return Err(PyValueError::new_err(format!(
                "lists are nested more than {MAX_NESTING} deep"
            )));
        }
        let items = list.try_iter()?.map(|item| {
            let item = item?;
            let kind = match () {
                () if item.is_instance_of::<PyInt>() => ValueKind::I64,
                () if item.is_instance_of::<PyFloat>() => ValueKind::F64,
                () => ValueKind::Object,
            };
            Self::of(&item, kind, role, depth)
        });
        items.collect::<PyResult<_>>().map(Self::List)
    }

    fn add_to(&self, scale: &mut Scale) {
        match self {
            Self::Ready(Value::I32(n)) => scale.count = scale.count.max(n.unsigned_abs().into()),
            Self::Ready(Value::I64(n)) => scale.count = scale.count.max(n.unsigned_abs()),
            Self::Ready(_) => {}
            Self::Array(array, _) | Self::Updated { source: array, .. } => {
                scale.bytes = scale.bytes.saturating_add(array.len() as u64);
                scale.count = scale.count.max(array.as_count().unwrap_or(0));
            }
            Self::List(items) => items.iter().for_each(|item| item.add_to(scale)),
        }
    }
}

impl Callee {
    fn roles_with(&self, donated: &[usize]) -> PyResult<Cow<'_, [Role]>> {
        let mut roles = Cow::from(&self.roles[..]);
        for &index in donated {
            let role = roles.to_mut().get_mut(index).ok_or_else(|| {
                let signature = self.function.signature();
                PyValueError::new_err(format!(
                    "donate names input {index}, which {signature} lacks"
                ))
            })?;
            if *role == Role::Plain {
                *role = Role::Donated;
            }
        }
        Ok(roles)
    }

    fn input(&self, object: &Bound<'_, PyAny>, kind: ValueKind, role: Role) -> PyResult<Input> {
        Ok(match Input::of(object, kind, role, 0)? {
            Input::Array(source, Role::Written) if self.in_place => {
                source.check_updatable().map_err(raise)?;
                if source.is_shareable(self.device_for(&source)) {
                    Input::Array(source, Role::Written)
                } else {
                    Input::Updated { source, target: Box::new(Array::of(object)?) }
                }
            }
            input => input,
        })
    }

    fn call(&self, inputs: Vec<Input>) -> Result<Vec<Value>> {
        self.devices.iter().try_for_each(|opened| opened.tidy())?;
        let mut updates = Vec::new();
        let values = inputs.into_iter().enumerate().map(|(index, input)| {
            self.place(input, &mut updates).map_err(|error| {
                error.context(format_args!("input {index} of {}", self.function.signature()))
            })
        });
        let values = values.collect::<Result<Vec<_>>>();
        let outputs = values.and_then(|values| self.function.call_values(&values));
        // A function need not wait for work that only updates its state, or for the copy of an input
        // that it does not read. The caller is free to change the inputs once the call is over.
        let outputs =
            self.devices.iter().try_for_each(|opened| opened.device.wait_idle()).and(outputs)?;
        updates.into_iter().try_for_each(|(copy, target)| target.copy_from(&copy))?;
        Ok(outputs)
    }

    /// Puts an input on a device. `updates` gets each copy that must go back to its array.
    fn place(&self, input: Input, updates: &mut Vec<(Buffer, Array)>) -> Result<Value> {
        let (array, role) = match input {
            Input::Ready(value) => return Ok(value),
            Input::List(items) => {
                let items = items.into_iter().map(|item| self.place(item, updates));
                return items.collect::<Result<_>>().map(Value::List);
            }
            Input::Updated { source, target } => {
                let opened = self.device_for(&source);
                let copy = source.into_tensor(opened, false)?;
                updates.push((copy.buffer().clone(), *target));
                return Ok(copy.into());
            }
            Input::Array(array, role) => (array, role),
        };
        let opened = self.device_for(&array);
        let (is_shareable, is_writable) = (array.is_shareable(opened), array.is_writable());
        let tensor = match role {
            Role::Storage => return Ok(array.into_tensor(opened, true)?.buffer().clone().into()),
            Role::Donated if is_shareable && is_writable => {
                array.into_shared_tensor(opened)?.donate()
            }
            Role::Written if self.in_place => array.into_tensor(opened, true)?,
            // The call never writes a tensor that is neither donated nor declared as written.
            _ if self.in_place && is_shareable => array.into_shared_tensor(opened)?,
            // Nothing else has this copy, so the call need not make another.
            _ => array.into_tensor(opened, false)?.donate(),
        };
        Ok(tensor.into())
    }

    fn device_for(&self, array: &Array) -> &Arc<Opened> {
        self.device_where(|opened| array.is_on(opened))
    }

    /// The first device that fits, or else the first of all.
    fn device_where(&self, fits: impl Fn(&Opened) -> bool) -> &Arc<Opened> {
        self.devices.iter().find(|opened| fits(opened)).unwrap_or(&self.devices[0])
    }

    fn to_python<'py>(&self, py: Python<'py>, output: Value) -> PyResult<Bound<'py, PyAny>> {
        let owner =
            |buffer: &Buffer| self.device_where(|opened| opened.device.owns(buffer)).clone();
        match output {
            Value::I32(number) => number.into_bound_py_any(py),
            Value::I64(number) => number.into_bound_py_any(py),
            Value::F32(number) => number.into_bound_py_any(py),
            Value::F64(number) => number.into_bound_py_any(py),
            Value::Tensor(tensor) => {
                Tensor { opened: owner(tensor.buffer()), tensor }.into_bound_py_any(py)
            }
            Value::Buffer(buffer) => {
                Tensor::of_bytes(owner(&buffer), buffer)?.into_bound_py_any(py)
            }
            Value::Bytes(bytes) => bytes[..].into_bound_py_any(py),
            Value::List(items) => self.all_to_python(py, items)?.into_bound_py_any(py),
            Value::Null => Ok(py.None().into_bound(py)),
            other => Err(PyTypeError::new_err(format!("Python cannot take the result {other:?}"))),
        }
    }

    fn all_to_python<'py>(
        &self,
        py: Python<'py>,
        outputs: Vec<Value>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        outputs.into_iter().map(|output| self.to_python(py, output)).collect()
    }
}
