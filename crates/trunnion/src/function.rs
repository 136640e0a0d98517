//! Calls to a model's entry points.

use std::slice;

use trunnion_hal::internal::issues_immediately;
use trunnion_hal::{ensure, error};
use trunnion_vm::{self as vm, Object};

use crate::imports::{Fence, HalBuffer, View};
use crate::isolation::{self, Copies, Intake, Operand};
use crate::model::Session;
use crate::{Error, ErrorKind, Model, Result, Semaphore, Signature, Tensor, Timepoint, Value};
use crate::{ValueType, from_vm, value};

// The status codes with which a module blames its caller.
const INVALID_ARGUMENT: i32 = 3;
const OUT_OF_RANGE: i32 = 11;

/// An entry point of a [`Model`], which it keeps loaded.
///
/// Inputs must be on the model's device. Outputs stay on that device until they are read, and can
/// be the inputs of another call.
///
/// A call changes no input and no earlier result, unless the program
/// [declares](Signature::writes_input) the write or the input is [donated](Tensor::donate). Where
/// the compiler would update an input in place, the call works on a copy.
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
        self.run(inputs, None)
    }

    /// Runs a function of any types, and waits for its work.
    pub fn call_values(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        self.run(inputs, None)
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
                return self.run(inputs, Some((waits, signals)));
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

    fn run<T: Operand>(&self, inputs: &[T], fences: Fences<'_>) -> Result<Vec<T>> {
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
        let (_, signals) = fences.unwrap_or_default();
        let device = self.model.device();
        let run = || {
            if !signals.is_empty() {
                // Signals that would be rejected must be found before the call changes anything.
                issues_immediately(&device.queue(&[], signals))?;
            }
            let mut session = self.model.0.session.lock()?;
            let called = self.invoke(&mut session, inputs, fences, done.as_ref());
            for argument in session.arguments.drain(..) {
                if let vm::Value::Ref(Some(object)) = argument {
                    object.release();
                }
            }
            if let (Err(error), Some(done)) = (&called, &done) {
                self.abandon(done, error);
            }

            // A call that failed may have stored an input in a global too.
            let mut copies = Copies::new(&self.model);
            let detached = session.intake.detach(&mut copies);
            let has_run = called.is_ok();
            let outputs =
                called.and(detached).and_then(|()| self.outputs(&mut session, &mut copies));
            session.results.clear();
            let copied = copies.submit(if has_run { done.as_slice() } else { &[] });
            let (outputs, copied) = (outputs?, copied?);
            if copied.is_some() {
                session.state_copied.clone_from(&copied);
            }
            drop(session);

            let ready = copied.as_ref().or(done.as_ref());
            if fences.is_none() {
                ready.map_or(Ok(()), Timepoint::wait)?;
            } else if !signals.is_empty() {
                device.queue(ready.map_or(&[], slice::from_ref), signals).barrier()?;
            }
            Ok(outputs)
        };
        let outputs = self.model.0.supervisor.run(signature, fences.is_some(), run);
        outputs.map_err(|error| self.in_call(error))
    }

    fn in_call(&self, error: Error) -> Error {
        error.context(format_args!("calling {}", self.signature))
    }

    /// Ends the waits for a fenced call that failed. If issued work will signal `done`, the model's
    /// state may be ordered by it, and must stay usable.
    #[cold]
    fn abandon(&self, done: &Timepoint, error: &Error) {
        let is_promised = |device: &crate::Device| {
            matches!(issues_immediately(&device.queue(slice::from_ref(done), &[])), Ok(true))
        };
        if !self.model.devices().iter().any(is_promised) {
            done.semaphore().fail(self.in_call(error.clone()));
        }
    }

    fn invoke<T: Operand>(
        &self,
        session: &mut Session,
        inputs: &[T],
        fences: Fences<'_>,
        done: Option<&Timepoint>,
    ) -> Result<()> {
        let Session { context, state_copied, intake, arguments, results, .. } = session;
        let signature = &self.signature;
        let (mut waits, _) = fences.unwrap_or_default();
        let all_waits;
        state_copied.take_if(|copied| !matches!(copied.is_reached(), Ok(false)));
        match (state_copied.as_ref(), done) {
            (Some(copied), Some(_)) => {
                all_waits = [waits, slice::from_ref(copied)].concat();
                waits = &all_waits;
            }
            // If the copies fail, they do not read the state at all.
            (Some(copied), None) => drop(copied.wait()),
            (None, _) => {}
        }

        arguments.clear();
        let mut intake = Intake::new(&self.model, intake, waits, fences.is_none());
        intake.plan(signature, inputs)?;
        for (index, (input, wanted)) in inputs.iter().zip(signature.inputs()).enumerate() {
            let input = (intake.convert(input, signature.accesses[index]))
                .map_err(|error| error.context(format_args!("input {index}")))?;
            if value::kind_of(input.value_type()) != wanted.kind() {
                return Err(wrong_input(index, wanted, &input));
            }
            arguments.push(input);
        }
        // A function that is not fenced has no waits, so the copies are issued ahead of its work.
        let copied = intake.finish()?;
        if let Some(done) = done {
            let fences = [copied.as_ref().map_or(waits, slice::from_ref), slice::from_ref(done)];
            arguments.extend(fences.map(|points| Fence::of(points).into()));
        }
        let called = context.call(&signature.export, arguments, results);
        called.map_err(|error| self.explain(error, arguments))
    }

    fn outputs<T: Operand>(
        &self,
        session: &mut Session,
        copies: &mut Copies<'_>,
    ) -> Result<Vec<T>> {
        let Session { context, shared_results, results, .. } = session;
        let mut outputs = Vec::with_capacity(results.len());
        for (index, (result, declared)) in
            results.drain(..).zip(self.signature.outputs()).enumerate()
        {
            let output = T::from_vm(result, declared);
            outputs.push(output.map_err(|error| error.context(format_args!("output {index}")))?);
        }
        isolation::separate(&mut outputs, context, shared_results, copies)?;
        Ok(outputs)
    }

    /// Only a module knows where it accepts null, so an object is blamed once the VM has refused one.
    #[cold]
    fn explain(&self, error: vm::Error, arguments: &[vm::Value]) -> Error {
        if let Some((INVALID_ARGUMENT | OUT_OF_RANGE, message)) = error.failure()
            && !message.is_empty()
        {
            // The module has checked the caller's values, so its internals would only distract.
            return error!(InvalidArgument, "{message}");
        }
        let mut inputs = self.signature.inputs().iter().zip(arguments).enumerate();
        let culprit = error.type_mismatch().and_then(|(expected, found)| {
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
