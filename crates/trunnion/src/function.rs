//! Calls to a model's entry points.

use std::slice;
use std::sync::PoisonError;

use trunnion_hal::{ensure, error};
use trunnion_vm::{self as vm, Object};

use crate::imports::{Fence, HalBuffer, View};
use crate::intake::Intake;
use crate::model::Session;
use crate::{Error, ErrorKind, Model, Result, Semaphore, Signature, Tensor, Timepoint, Value};
use crate::{ValueType, from_vm, value};

/// An entry point of a [`Model`], which it keeps loaded.
///
/// Inputs must be on the model's device, and are used where they lie. Outputs stay on that device
/// until they are read, and can be the inputs of another call.
///
/// Where a result is an update of an input, as of an accumulator or by an inserted slice, the
/// compiler may build it in that input's memory. To keep such an input, or to pass it twice, pass a
/// [copy](Tensor::copy_to). A [read-only](crate::Buffer::is_read_only) input is copied at each call.
#[derive(Clone, Debug)]
pub struct Function {
    model: Model,
    signature: Signature,
}

/// What a call waits for and signals, if it does not simply run to its end.
type Fences<'a> = Option<(&'a [Timepoint], &'a [Timepoint])>;

impl Function {
    pub(crate) fn new(model: Model, signature: Signature) -> Self {
        Self { model, signature }
    }

    /// Its name and types.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Runs a function from tensors to tensors, and waits for its work.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run(inputs, Tensor::to_vm, None, |output| {
            let found = output.type_name();
            let view = match output {
                vm::Value::Ref(Some(object)) => object.downcast().ok(),
                _ => None,
            };
            view.map(Tensor).ok_or_else(|| {
                error!(InvalidArgument, "it is {found}, not a tensor; use `call_values`")
            })
        })
    }

    /// Runs a function of any types, and waits for its work.
    pub fn call_values(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        self.run(inputs, Value::to_vm, None, value::from_vm)
    }

    /// Queues a call that starts once all of `waits` are reached, and then reaches `signals`. Its
    /// outputs hold their values only from then on. If it fails, so do the signals.
    ///
    /// A function that [is fenced](Signature::is_fenced) returns at once, unless it must read a
    /// result on the host. Any other waits here, for `waits` and for its work.
    pub fn enqueue(
        &self,
        inputs: &[Value],
        waits: &[Timepoint],
        signals: &[Timepoint],
    ) -> Result<Vec<Value>> {
        let enqueue = || {
            if self.signature.is_fenced() {
                return self.run(inputs, Value::to_vm, Some((waits, signals)), value::from_vm);
            }
            Timepoint::wait_all(waits, None)?;
            let outputs = self.call_values(inputs)?;
            signals.iter().try_for_each(|signal| signal.semaphore().signal(signal.value()))?;
            Ok(outputs)
        };
        enqueue().inspect_err(|error: &Error| {
            signals.iter().for_each(|signal| signal.semaphore().fail(error.clone()));
        })
    }

    fn run<I, T>(
        &self,
        inputs: &[I],
        to_vm: impl Fn(&I, &mut Intake<'_>) -> Result<vm::Value>,
        fences: Fences<'_>,
        convert: impl Fn(vm::Value) -> Result<T>,
    ) -> Result<Vec<T>> {
        let signature = &self.signature;
        ensure!(
            inputs.len() == signature.inputs().len(),
            InvalidArgument,
            "{signature} takes {} inputs, but was given {}",
            signature.inputs().len(),
            inputs.len()
        );
        let _activity = self.model.device().0.trace_call(signature.name());
        // A module orders its state by the fence that it signals, in later calls too. So that is
        // never the caller's, which may have no points, or fail for reasons of its own.
        let done = signature.is_fenced().then(|| Semaphore::new(0).at(1));
        let (waits, signals) = fences.unwrap_or_default();
        let in_call = |error: &Error| error.clone().context(format_args!("calling {signature}"));
        let run = || {
            if !signals.is_empty() {
                self.model.device().queue(done.as_slice(), signals).barrier()?;
            }
            let mut session = self.model.0.session.lock().unwrap_or_else(PoisonError::into_inner);
            let called = self.invoke(&mut session, inputs, to_vm, waits, done.as_ref());
            for argument in session.arguments.drain(..) {
                if let vm::Value::Ref(Some(object)) = argument {
                    object.release();
                }
            }
            // Nothing else would end the waits for it.
            called.inspect_err(|error| {
                done.iter().for_each(|done| done.semaphore().fail(in_call(error)))
            })?;
            let outputs = session.results.drain(..).enumerate().map(|(index, output)| {
                convert(output).map_err(|error| error.context(format_args!("output {index}")))
            });
            let outputs = outputs.collect::<Result<_>>()?;
            drop(session);
            done.iter().filter(|_| fences.is_none()).try_for_each(Timepoint::wait)?;
            Ok(outputs)
        };
        run().map_err(|error| in_call(&error))
    }

    fn invoke<I>(
        &self,
        Session { context, arguments, results }: &mut Session,
        inputs: &[I],
        to_vm: impl Fn(&I, &mut Intake<'_>) -> Result<vm::Value>,
        waits: &[Timepoint],
        done: Option<&Timepoint>,
    ) -> Result<()> {
        arguments.clear();
        let mut intake = Intake::new(&self.model);
        for (index, (input, wanted)) in inputs.iter().zip(self.signature.inputs()).enumerate() {
            let input = to_vm(input, &mut intake)
                .map_err(|error| error.context(format_args!("input {index}")))?;
            if value::kind_of(input.value_type()) != wanted.kind() {
                return Err(wrong_input(index, wanted, &input));
            }
            arguments.push(input);
        }
        // A function that is not fenced has no waits, so the copies are issued ahead of its work.
        let copied = intake.finish(waits)?;
        if let Some(done) = done {
            let fences = [copied.as_ref().map_or(waits, slice::from_ref), slice::from_ref(done)];
            arguments.extend(fences.map(|points| Fence::of(points).into()));
        }
        let called = context.call(&self.signature.export, arguments, results);
        called.map_err(|error| self.explain(&error, arguments))
    }

    /// Only a module knows where it accepts null, so an object is blamed once the VM has refused one.
    #[cold]
    fn explain(&self, error: &vm::Error, arguments: &[vm::Value]) -> Error {
        let mut inputs = self.signature.inputs().iter().zip(arguments).enumerate();
        let culprit = error.wrong_object().and_then(|(expected, found)| {
            inputs.find(|(_, (wanted, given))| {
                wanted.object_name() == Some(expected) && given.type_name() == found
            })
        });
        match culprit {
            Some((index, (wanted, given))) => wrong_input(index, wanted, given),
            None => from_vm(error, ErrorKind::Failed),
        }
    }
}

#[cold]
fn wrong_input(index: usize, wanted: &ValueType, given: &vm::Value) -> Error {
    let given = match given.type_name() {
        View::TYPE_NAME => "a tensor",
        HalBuffer::TYPE_NAME => "a buffer",
        Fence::TYPE_NAME => "a fence",
        vm::Buffer::TYPE_NAME => "bytes on the host",
        vm::List::TYPE_NAME => "a list",
        other => other,
    };
    error!(InvalidArgument, "input {index} must be {wanted}, but is {given}")
}
