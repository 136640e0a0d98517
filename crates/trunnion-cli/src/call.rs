//! Makes a call ready from the flags that `run` and `bench` share.

use anyhow::{Context, Result, anyhow, ensure};
use trunnion::{Device, Function, Model, ModelBuilder, Module, Signature, Tensor, Trace, Value};

use crate::console::{counted, tell};
use crate::expected::Expected;
use crate::flags::CallFlags;
use crate::load::{self, Parts};
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::statistics::StatisticsAtEnd;
use crate::values::Reader;

/// A loaded function, its inputs on its device, and what is to become of its results.
pub struct Call {
    pub function: Function,
    pub model: Model,
    pub outputs: Outputs,
    pub expected: Option<Expected>,
    pub inputs: Vec<Value>,
    _statistics: StatisticsAtEnd,
}

impl Call {
    /// Checks all that it can before it loads the model, which may take long.
    pub fn prepare(flags: &CallFlags, trace: Option<&Trace>) -> Result<Self> {
        let progress = Progress::start();
        let (module, libraries) = load::modules(&flags.modules)?;
        let signature = find_function(&module, flags.function.as_deref())?;

        let mut readers = [Reader::default(), Reader::default()];
        let inputs = readers[0].read(&flags.input, signature.inputs(), "input")?;
        ensure!(
            inputs.len() == signature.inputs().len(),
            "{signature} takes {}, but was given {}; give one --input for each",
            counted(signature.inputs().len(), "input"),
            inputs.len()
        );
        let values =
            readers[1].read(&flags.expected_output, signature.outputs(), "expected output")?;
        let expected = (!flags.expected_output.is_empty())
            .then(|| Expected { values, tolerance: (&flags.tolerance).into() });
        let outputs = Outputs::parse(&flags.output, signature, flags.output_max_element_count)?;

        let mut parts = Parts::open(module.clone(), libraries, &flags.model)?;
        let builder = parts.builder().on_progress(progress.reporter());
        let model = parts.build(trace.into_iter().fold(builder, ModelBuilder::trace))?;
        // SAFETY: the module was opened above for this model alone, which has had no call.
        unsafe { model.free_uploaded_weights() };
        drop(progress);
        parts.keep_device_of(&model);

        for warning in readers.iter().flat_map(Reader::warnings) {
            tell(format_args!("warning: {warning}"));
        }
        let inputs = inputs.iter().zip(signature.inputs()).enumerate();
        let inputs = inputs.map(|(index, (input, declared))| {
            input.upload(declared.kind(), model.device()).with_context(|| format!("input {index}"))
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let function = model.function(signature.name())?;
        let _statistics = StatisticsAtEnd::of(&model, flags)?;
        Ok(Self { function, model, outputs, expected, inputs, _statistics })
    }

    /// Lets the one call that will be made use the inputs' memory, so that none is copied.
    pub fn donate_inputs(&mut self) {
        for input in &mut self.inputs {
            if let Value::Tensor(tensor) = input {
                *tensor = tensor.clone().donate();
            }
        }
    }

    /// Saves the values of the input tensors that the function declares that it writes.
    pub fn save_written_inputs(&self) -> trunnion::Result<SavedInputs> {
        let mut saved = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            if let Value::Tensor(tensor) = input
                && self.function.signature().writes_input(index)
            {
                saved.push((tensor.copy_to(self.model.device())?, tensor.clone()));
            }
        }
        Ok(SavedInputs { saved, device: self.model.device().clone() })
    }

    /// Calls the function, and waits for its work.
    pub fn make(&self) -> trunnion::Result<Vec<Value>> {
        self.function.call_values(&self.inputs)
    }
}

/// The first values of the inputs that each call changes.
pub struct SavedInputs {
    /// Each copy, with its input.
    saved: Vec<(Tensor, Tensor)>,
    device: Device,
}

impl SavedInputs {
    /// Gives the inputs their first values again, and waits for that.
    pub fn restore(&self) -> trunnion::Result<()> {
        self.saved.iter().try_for_each(|(copy, input)| {
            copy.buffer().copy_to(input.buffer()).and_then(|()| self.device.wait_idle())
        })
    }
}

fn find_function<'a>(module: &'a Module, name: Option<&str>) -> Result<&'a Signature> {
    match name.unwrap_or_default().trim_matches('"') {
        "" if module.functions().is_empty() => Ok(module.only_function()?),
        "" => module.only_function().map_err(|error| anyhow!("{error}; use --function=NAME")),
        name => Ok(module.function(name)?),
    }
}
