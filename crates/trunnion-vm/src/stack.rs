//! The VM's call stack. Frames live on the heap, so a bytecode call never uses the native stack.

use crate::bytecode::{Exit, Function, Interpreter, RegisterList};
use crate::link::{Callee, Instance};
use crate::poll::Poller;
use crate::registers::{Globals, Registers, WORD};
use crate::{Ref, Result, Value, limits};

/// The registers of all calls in progress. The stack is empty between calls from the host, but
/// keeps its capacity so that a later call does not allocate.
#[derive(Default)]
pub(crate) struct Stack {
    words: Vec<u8>,
    refs: Vec<Option<Ref>>,
    /// Each suspended caller, with the registers that receive its callee's results.
    callers: Vec<(Frame, RegisterList)>,
}

/// One call in progress, with the offsets of its registers in the [`Stack`].
#[derive(Clone, Copy)]
struct Frame {
    callee: Callee,
    pc: usize,
    first_byte: usize,
    first_ref: usize,
}

fn function_of(instances: &[Instance], callee: Callee) -> &Function {
    &instances[callee.instance].module.program().functions[callee.function]
}

/// Empties the stack when dropped, so that references are released even if a native function
/// panics.
struct ClearOnDrop<'a>(&'a mut Stack);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.words.clear();
        self.0.release_from(0);
        self.0.callers.clear();
    }
}

impl Stack {
    /// Runs `callee`. The caller has checked that `arguments` match the callee's signature.
    pub(crate) fn call(
        &mut self,
        instances: &[Instance],
        globals: &mut [Globals],
        poller: &mut Poller,
        callee: Callee,
        arguments: &[Value],
        results: &mut Vec<Value>,
    ) -> Result<()> {
        let stack = ClearOnDrop(self);
        let function = function_of(instances, callee);
        let mut frame = stack.0.push(callee, function)?;
        let mut registers = stack.0.top(frame);
        for (&(register, _), argument) in function.parameters.iter().zip(arguments) {
            registers.set_value(register, argument.clone());
        }
        let returned = stack.0.run(instances, globals, poller, &mut frame).map_err(|error| {
            let Callee { instance, function: ordinal } = frame.callee;
            let declarations = &instances[instance].module.program().declarations;
            let offset = function_of(instances, frame.callee).offsets.get(frame.pc.wrapping_sub(1));
            let source = offset.and_then(|&at| declarations.file.source_map.locate(ordinal, at));
            error
                .in_function(&declarations.function_name(ordinal))
                .with_location(source.map(|at| at.to_string()))
        })?;
        let mut registers = stack.0.top(frame);
        let returned = function.list(returned).iter().zip(&function.results);
        results.extend(returned.map(|(&register, &ty)| registers.take_value(register, ty)));
        Ok(())
    }

    /// Runs until the outermost function returns. `frame` always describes the running function, so
    /// after an error it identifies the failing op.
    fn run(
        &mut self,
        instances: &[Instance],
        globals: &mut [Globals],
        poller: &mut Poller,
        frame: &mut Frame,
    ) -> Result<RegisterList> {
        loop {
            let instance = frame.callee.instance;
            let function = function_of(instances, frame.callee);
            let mut interpreter = Interpreter {
                registers: self.top(*frame),
                pc: frame.pc,
                function,
                instance,
                declarations: &instances[instance].module.program().declarations,
                imports: &instances[instance].imports,
                globals: &mut globals[instance],
                poller,
            };
            let exit = interpreter.run();
            frame.pc = interpreter.pc;
            match exit? {
                Exit::Call { callee, site, resume } => {
                    let target = function_of(instances, callee);
                    self.callers.push((Frame { pc: resume, ..*frame }, site.results));
                    let inner = self.push(callee, target)?;
                    let (mut from, mut to) = self.top_two(*frame, inner);
                    let operands = function.list(site.operands);
                    for (&source, &(register, ty)) in operands.iter().zip(&target.parameters) {
                        to.set_value(register, from.take_value(source, ty));
                    }
                    *frame = inner;
                }
                Exit::Return(returned) => {
                    let Some((caller, targets)) = self.callers.pop() else { return Ok(returned) };
                    let (mut to, mut from) = self.top_two(caller, *frame);
                    let targets = function_of(instances, caller.callee).list(targets);
                    let sources = function.list(returned).iter().zip(&function.results);
                    for ((&source, &ty), &target) in sources.zip(targets) {
                        to.set_value(target, from.take_value(source, ty));
                    }
                    self.words.truncate(frame.first_byte);
                    self.release_from(frame.first_ref);
                    *frame = caller;
                }
            }
        }
    }

    fn push(&mut self, callee: Callee, function: &Function) -> Result<Frame> {
        let first_byte = self.words.len();
        let first_ref = self.refs.len();
        let bytes = first_byte + WORD * function.word_registers;
        let refs = first_ref + function.ref_registers;
        limits::check("the depth of nested calls", self.callers.len() + 1, limits::CALL_DEPTH)?;
        let size = bytes + refs * size_of::<Option<Ref>>();
        limits::check("the size of the call stack", size, limits::STACK_BYTES)?;
        self.words.resize(bytes, 0);
        self.refs.resize_with(refs, || None);
        Ok(Frame { callee, pc: 0, first_byte, first_ref })
    }

    fn release_from(&mut self, first_ref: usize) {
        self.refs.drain(first_ref..).flatten().for_each(Ref::release);
    }

    fn top(&mut self, frame: Frame) -> Registers<'_> {
        let words = &mut self.words[frame.first_byte..];
        let refs = &mut self.refs[frame.first_ref..];
        Registers { words, refs }
    }

    /// Borrows the registers of a caller (`outer`) and of its callee (`inner`) together.
    fn top_two(&mut self, outer: Frame, inner: Frame) -> (Registers<'_>, Registers<'_>) {
        let Registers { words, refs } = self.top(outer);
        let (outer_words, words) = words.split_at_mut(inner.first_byte - outer.first_byte);
        let (outer_refs, refs) = refs.split_at_mut(inner.first_ref - outer.first_ref);
        (Registers { words: outer_words, refs: outer_refs }, Registers { words, refs })
    }
}
