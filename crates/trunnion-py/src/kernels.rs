//! Users' own kernels: loaded, recorded and replayed.

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::{PyTimeoutError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyTuple};
use trunnion::{Argument, Binding, Buffer, Result};
use trunnion_hal::internal::Mutex;

use crate::array::Array;
use crate::error::{invalid, noted, raise};
use crate::opened::Opened;
use crate::{numpy, wait};

/// Returns the executable format of an image, such as `cuda-ptx` or `spirv`, without loading it.
#[pyfunction]
pub fn executable_format(image: &[u8]) -> PyResult<String> {
    trunnion::Image::from(image.to_vec()).format().map_err(raise)
}

/// The kernels of one image, loaded on a device.
#[pyclass(module = "trunnion", frozen)]
pub struct Executable(pub trunnion::Executable);

#[pymethods]
impl Executable {
    /// The kernel with this symbol, and the workgroups to launch it with.
    ///
    /// `workgroup_size` is needed unless the image fixes it. `shared_memory` is in bytes.
    #[pyo3(signature = (name, *, workgroup_size=None, shared_memory=0, cooperative=false))]
    fn kernel(
        &self,
        name: &str,
        workgroup_size: Option<&Bound<'_, PyAny>>,
        shared_memory: usize,
        cooperative: bool,
    ) -> PyResult<Kernel> {
        let mut kernel = self.0.kernel(name).map_err(raise)?;
        if let Some(size) = workgroup_size {
            kernel = kernel.with_workgroup_size(three_axes(size)?).map_err(raise)?;
        }
        kernel = kernel.with_shared_memory(shared_memory).map_err(raise)?;
        Ok(Kernel(if cooperative { kernel.cooperative().map_err(raise)? } else { kernel }))
    }
}

/// One function of an `Executable`.
#[pyclass(module = "trunnion", frozen)]
pub struct Kernel(trunnion::Kernel);

/// The first bytes of an array that each submission gives.
#[pyclass(module = "trunnion", frozen)]
pub struct Slot(Binding<'static>);

/// Recorded work, which `Device.submit` replays.
#[pyclass(module = "trunnion", frozen)]
pub struct CommandBuffer {
    pub commands: trunnion::CommandBuffer,
    /// The arrays that its commands name directly.
    pub kept: Vec<Buffer>,
}

/// The end of a submission.
#[pyclass(module = "trunnion", frozen)]
pub struct Completion(pub trunnion::Completion);

#[pymethods]
impl Completion {
    /// Waits until the work is over, or raises `TimeoutError` after so many seconds.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let seconds = timeout.unwrap_or(f64::INFINITY);
        let limit = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        match wait::for_completion(py, &self.0, limit)? {
            true => Ok(()),
            false => {
                Err(PyTimeoutError::new_err(format!("the work is not over after {seconds} s")))
            }
        }
    }
}

/// Records commands. Those with no barrier between them may run at once.
#[pyclass(module = "trunnion", frozen)]
pub struct Recorder {
    opened: Arc<Opened>,
    /// Until it is finished.
    recorder: Mutex<Option<trunnion::Recorder>>,
    kept: Mutex<Vec<Buffer>>,
}

/// The memory that a command uses.
enum Operand {
    Slot(Binding<'static>),
    Kept(Buffer),
}

impl Operand {
    fn binding(&self) -> Binding<'_> {
        match self {
            Self::Slot(binding) => *binding,
            Self::Kept(buffer) => buffer.into(),
        }
    }
}

enum Given {
    Memory(Operand),
    Value(Argument<'static>),
}

impl Recorder {
    pub fn new(opened: Arc<Opened>) -> Self {
        Self { recorder: Mutex::new(Some(opened.device.record())), kept: Mutex::default(), opened }
    }

    fn record<T>(&self, add: impl FnOnce(&mut trunnion::Recorder) -> Result<T>) -> PyResult<T> {
        let outcome = self.recorder.lock().as_mut().ok_or_else(finished).and_then(add);
        // Making an exception may run Python code, so the lock must be released first.
        outcome.map_err(raise)
    }

    fn operand(&self, object: &Bound<'_, PyAny>) -> PyResult<Operand> {
        if let Ok(slot) = object.cast::<Slot>() {
            return Ok(Operand::Slot(slot.get().0));
        }
        let (opened, array) = (self.opened.clone(), Array::of(object)?);
        let buffer = wait::briefly(object.py(), move || array.into_buffer(&opened))?;
        self.kept.lock().push(buffer.clone());
        Ok(Operand::Kept(buffer))
    }

    fn argument(&self, object: &Bound<'_, PyAny>) -> PyResult<Given> {
        if object.is_none() {
            return Ok(Given::Value(Argument::NULL));
        }
        let Some(bytes) = value_bytes(object)? else {
            return self.operand(object).map(Given::Memory);
        };
        let kind = object.getattr_opt("dtype")?.map(|dtype| dtype.getattr("kind")?.extract());
        // With its kind, a number is checked against what the image says of the parameter.
        Ok(Given::Value(match (kind.transpose()?, &bytes[..]) {
            (Some('f'), &[a, b, c, d]) => f32::from_ne_bytes([a, b, c, d]).into(),
            (Some('i' | 'u'), &[a, b, c, d]) => u32::from_ne_bytes([a, b, c, d]).into(),
            (Some('f'), [_, _, _, _, _, _, _, _]) => object.extract::<f64>()?.into(),
            (Some('i'), [_, _, _, _, _, _, _, _]) => object.extract::<i64>()?.into(),
            (Some('u'), [_, _, _, _, _, _, _, _]) => object.extract::<u64>()?.into(),
            _ => Argument::from_bytes(&bytes),
        }))
    }
}

#[pymethods]
impl Recorder {
    /// The next slot, of which commands use the first `size` bytes.
    fn slot(&self, size: usize) -> PyResult<Slot> {
        self.record(|recorder| Ok(Slot(recorder.slot().at_least(size))))
    }

    /// Runs a grid of workgroups. Nothing checks that the kernel stays inside its buffers.
    ///
    /// An argument is a slot, an array that the command buffer keeps, `None` for a null pointer, or
    /// a value: a numpy scalar such as `numpy.float32(2)`, or `bytes`.
    #[pyo3(signature = (kernel, grid, /, *arguments))]
    fn launch(
        &self,
        kernel: &Kernel,
        grid: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyTuple>,
    ) -> PyResult<()> {
        let given = arguments.iter().enumerate().map(|(index, object)| {
            let place = format_args!("argument {index}");
            self.argument(&object).map_err(|error| noted(object.py(), error, place))
        });
        let (given, grid) = (given.collect::<PyResult<Vec<_>>>()?, three_axes(grid)?);
        let arguments = given.iter().map(|given| match given {
            Given::Memory(operand) => operand.binding().into(),
            Given::Value(value) => value.clone(),
        });
        let arguments: Vec<_> = arguments.collect();
        // SAFETY: the caller vouches for the kernel, as for any extension that they call.
        self.record(|recorder| unsafe { recorder.launch(&kernel.0, grid, &arguments) })
    }

    /// Copies between two slots or arrays of one size.
    fn copy(&self, source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<()> {
        let (source, target) = (self.operand(source)?, self.operand(target)?);
        self.record(|recorder| recorder.copy(source.binding(), target.binding()))
    }

    /// Fills a slot or an array with a value of 1, 2 or 4 bytes.
    fn fill(&self, target: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let pattern = value_bytes(value)?
            .ok_or_else(|| PyTypeError::new_err("a value is a numpy scalar, or bytes"))?;
        let target = self.operand(target)?;
        self.record(|recorder| recorder.fill(target.binding(), &pattern))
    }

    /// Makes later commands start after, and see the writes of, earlier ones.
    fn barrier(&self) -> PyResult<()> {
        self.record(|recorder| {
            recorder.barrier();
            Ok(())
        })
    }

    /// Checks and compiles what was recorded.
    fn finish(&self, py: Python<'_>) -> PyResult<CommandBuffer> {
        let recorder = self.recorder.lock().take();
        let commands = wait::briefly(py, || recorder.ok_or_else(finished)?.finish())?;
        Ok(CommandBuffer { commands, kept: std::mem::take(&mut self.kept.lock()) })
    }
}

fn finished() -> trunnion::Error {
    invalid("the recorder is finished; Device.record starts another")
}

/// The bytes of a value, or `None` if the object is none.
fn value_bytes(object: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u8>>> {
    if numpy::is_scalar(object)? {
        return object.call_method0("tobytes")?.extract().map(Some);
    }
    if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() {
        return Err(PyTypeError::new_err(
            "a Python number has no size; write numpy.int32(1) or numpy.float32(1), say",
        ));
    }
    Ok(object.cast::<PyBytes>().ok().map(|bytes| bytes.as_bytes().into()))
}

/// Takes a count, or up to three.
fn three_axes(counts: &Bound<'_, PyAny>) -> PyResult<[u32; 3]> {
    let counts: Vec<u32> =
        if counts.hasattr("__len__")? { counts.extract()? } else { vec![counts.extract()?] };
    match counts[..] {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => Err(PyValueError::new_err(format!("expected 1 to 3 counts, not {counts:?}"))),
    }
}
