//! Calls a model's functions.

use std::ops::Range;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyTuple};
use trunnion::{Buffer, Result, Value, ValueKind, ValueType};

use crate::array::Array;
use crate::error::noted;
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
    /// For each input, whether it is memory for the function to write.
    is_storage: Vec<bool>,
    in_place: bool,
    pace: Pace,
}

/// An input that is no longer Python's, and is not yet on a device.
enum Input {
    Ready(Value),
    Array(Array),
    List(Vec<Input>),
}

impl Function {
    /// Wraps a function of a model that runs on `devices`, of which there is at least one.
    pub fn new(function: trunnion::Function, devices: Vec<Arc<Opened>>, in_place: bool) -> Self {
        let is_storage = |input: &ValueType| input.to_string() == "!hal.buffer";
        let is_storage = function.signature().inputs().iter().map(is_storage).collect();
        Self(Arc::new(Callee { function, devices, is_storage, in_place, pace: Pace::default() }))
    }
}

#[pymethods]
impl Function {
    /// The name that finds it.
    #[getter]
    fn name(&self) -> &str {
        self.0.function.signature().name()
    }

    #[pyo3(signature = (*inputs))]
    fn __call__<'py>(&self, inputs: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, signature) = (inputs.py(), self.0.function.signature());
        let (wanted, given) = (signature.inputs(), inputs.len());
        if given != wanted.len() {
            let message =
                format!("{signature} takes {} inputs, but was given {given}", wanted.len());
            return Err(PyTypeError::new_err(message));
        }
        let mut scale = Scale::default();
        let inputs = inputs.iter().zip(wanted).enumerate().map(|(index, (object, wanted))| {
            let input = Input::of(&object, wanted.kind(), 0)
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
    fn of(object: &Bound<'_, PyAny>, kind: ValueKind, depth: usize) -> PyResult<Self> {
        Ok(Self::Ready(match kind {
            ValueKind::I32 => Value::I32(object.extract()?),
            ValueKind::I64 => Value::I64(object.extract()?),
            ValueKind::F32 => Value::F32(object.extract()?),
            ValueKind::F64 => Value::F64(object.extract()?),
            _ if object.is_none() => Value::Null,
            _ if object.is_instance_of::<PyBytes>() => {
                Value::Bytes(object.extract::<Vec<u8>>()?.into())
            }
            _ if object.is_instance_of::<PyList>() => return Self::list(object, depth + 1),
            _ => return Array::of(object).map(Self::Array),
        }))
    }

    fn list(list: &Bound<'_, PyAny>, depth: usize) -> PyResult<Self> {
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
            Self::of(&item, kind, depth)
        });
        items.collect::<PyResult<_>>().map(Self::List)
    }

    fn add_to(&self, scale: &mut Scale) {
        match self {
            Self::Ready(Value::I32(n)) => scale.count = scale.count.max(n.unsigned_abs().into()),
            Self::Ready(Value::I64(n)) => scale.count = scale.count.max(n.unsigned_abs()),
            Self::Ready(_) => {}
            Self::Array(array) => {
                scale.bytes = scale.bytes.saturating_add(array.len() as u64);
                scale.count = scale.count.max(array.as_count().unwrap_or(0));
            }
            Self::List(items) => items.iter().for_each(|item| item.add_to(scale)),
        }
    }
}

/// The memory that the inputs of one call use in place.
#[derive(Default)]
struct Shared(Vec<Range<u64>>);

impl Shared {
    /// Refuses memory that an earlier input uses: the function may write to one as it reads the other.
    fn claim(&mut self, wanted: Range<u64>) -> bool {
        let is_free =
            self.0.iter().all(|used| used.end <= wanted.start || wanted.end <= used.start);
        self.0.extend(is_free.then_some(wanted));
        is_free
    }
}

impl Callee {
    fn call(&self, inputs: Vec<Input>) -> Result<Vec<Value>> {
        self.devices.iter().try_for_each(|opened| opened.tidy())?;
        let mut shared = Shared::default();
        let values = inputs.into_iter().zip(&self.is_storage).enumerate();
        let values = values.map(|(index, (input, &is_storage))| {
            self.place(input, is_storage, &mut shared).map_err(|error| {
                error.context(format_args!("input {index} of {}", self.function.signature()))
            })
        });
        let outputs = self.function.call_values(&values.collect::<Result<Vec<_>>>()?);
        // A function need not wait for the copy of an input that it does not read, or that it
        // returns. The caller is free to change the original once the call is over.
        self.devices.iter().try_for_each(|opened| opened.device.wait_idle()).and(outputs)
    }

    fn place(&self, input: Input, is_storage: bool, shared: &mut Shared) -> Result<Value> {
        match input {
            Input::Ready(value) => Ok(value),
            Input::List(items) => {
                let items = items.into_iter().map(|item| self.place(item, false, shared));
                items.collect::<Result<_>>().map(Value::List)
            }
            Input::Array(array) => {
                let opened = self.device_where(|opened| array.is_on(opened));
                let in_place = is_storage
                    || self.in_place && array.shareable(opened).is_some_and(|at| shared.claim(at));
                let tensor = array.into_tensor(opened, in_place)?;
                Ok(if is_storage { tensor.buffer().clone().into() } else { tensor.into() })
            }
        }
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
