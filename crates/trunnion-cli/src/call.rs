//! Prepares a function call from the flags that `run` and `bench` share.

use anyhow::{Context, Result, anyhow, ensure};
use trunnion::{Device, Function, Model, ModelBuilder, Module, Signature, Tensor, Trace, Value};

use crate::console::{eprint_line, pluralize};
use crate::expected::Expected;
use crate::flags::CallFlags;
use crate::load::{self, ModelSources};
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::statistics::StatisticsReporter;
use crate::values::Reader;

/// A loaded function, its inputs on the device, and the destinations and expected values of its
/// results.
pub struct Call {
    pub function: Function,
    pub model: Model,
    pub outputs: Outputs,
    pub expected: Option<Expected>,
    pub inputs: Vec<Value>,
    _statistics: StatisticsReporter,
}

impl Call {
    /// Loading a model can be slow, so the function name, inputs and outputs are validated first.
    pub fn prepare(flags: &CallFlags, trace: Option<&Trace>) -> Result<Self> {
        let (progress, (module, opened)) =
            Progress::around(&flags.modules, || load::modules(&flags.modules, &flags.model))?;
        let signature = find_function(&module, flags.function.as_deref())?;

        let mut readers = [Reader::default(), Reader::default()];
        let (mut inputs, named) = readers[0].read_inputs(&flags.input, signature)?;
        if !named.is_empty() {
            inputs = signature.arrange_inputs(inputs, named)?;
        }
        ensure!(
            inputs.len() == signature.inputs().len(),
            "{signature} takes {}, but was given {}; pass one --input for each input",
            pluralize(signature.inputs().len(), "input"),
            inputs.len()
        );
        let values =
            readers[1].read(&flags.expected_output, signature.outputs(), "expected output")?;
        let expected = (!flags.expected_output.is_empty())
            .then(|| Expected { values, tolerance: flags.tolerance });
        let outputs = Outputs::parse(&flags.output, signature, flags.output_max_element_count)?;

        let mut sources = ModelSources::open(module.clone(), opened, &flags.model)?;
        let builder = sources.builder().on_progress(progress.reporter());
        let model = sources.build(trace.into_iter().fold(builder, ModelBuilder::trace))?;
        // SAFETY: the module was opened above for this model alone, and no function of the model
        // has been called yet.
        unsafe { model.free_uploaded_weights() };
        drop(progress);
        sources.pin_device(&model);

        for warning in readers.iter().flat_map(Reader::warnings) {
            eprint_line(format_args!("warning: {warning}"));
        }
        let inputs = inputs.iter().zip(signature.inputs()).enumerate();
        let inputs = inputs.map(|(index, (input, declared))| {
            let value = input.upload(declared.kind(), model.device());
            value.with_context(|| signature.input_label(index).to_string())
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let function = model.function(signature.name())?;
        let _statistics = StatisticsReporter::new(&model, flags)?;
        Ok(Self { function, model, outputs, expected, inputs, _statistics })
    }

    /// Lets the function reuse the inputs' memory, which avoids copying them. Only one call can
    /// follow.
    pub fn donate_inputs(&mut self) {
        for input in &mut self.inputs {
            if let Value::Tensor(tensor) = input {
                *tensor = tensor.clone().donate();
            }
        }
    }

    /// Saves a copy of each input tensor that the function's signature marks as written.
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

    /// Calls the function, and waits for its work on the device to finish.
    pub fn invoke(&self) -> trunnion::Result<Vec<Value>> {
        self.function.call_values(&self.inputs)
    }
}

/// The original values of the inputs that a call overwrites.
pub struct SavedInputs {
    /// Pairs of a saved copy and the input that it was copied from.
    saved: Vec<(Tensor, Tensor)>,
    device: Device,
}

impl SavedInputs {
    /// Copies the original values back into the inputs, and waits for the copies to finish.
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
