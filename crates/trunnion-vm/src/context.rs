use crate::bytecode::may_store_globals;
use crate::error::{Result, ensure, error};
use crate::link::{Callee, Instance, Providers};
use crate::poll::{Poll, Poller};
use crate::registers::Globals;
use crate::signature::joined;
use crate::stack::Stack;
use crate::{Export, Module, NativeModule, Parameter, Ref, Value};

/// Linked modules with their globals, ready to be called.
///
/// Dropping it runs each module's `__deinit`, from the last module to the first.
pub struct Context {
    instances: Vec<Instance>,
    globals: Vec<Globals>,
    /// How many of the instances have run their `__init`.
    initialized: usize,
    stack: Stack,
    poller: Poller,
}

impl Context {
    /// Links `modules`, and then runs the `__init` of each. A module may import from any of the
    /// `natives`, and from the modules before it.
    pub fn new(natives: &[&dyn NativeModule], modules: &[Module]) -> Result<Self> {
        Self::with_poll(natives, modules, || Ok(()))
    }

    /// As [`new`](Self::new), with a function through which the host can end a loop.
    pub fn with_poll(
        natives: &[&dyn NativeModule],
        modules: &[Module],
        poll: Poll,
    ) -> Result<Self> {
        let mut instances = Vec::new();
        let mut globals = Vec::new();
        for module in modules {
            instances.push(Providers { natives, instances: &instances }.link(module)?);
            let file = &module.program().declarations.file;
            globals.push(Globals::new(file.global_bytes, file.global_refs));
        }
        let mut context = Self {
            instances,
            globals,
            initialized: 0,
            stack: Stack::default(),
            poller: Poller::new(poll),
        };
        for instance in 0..modules.len() {
            context.call_if_exported(instance, "__init")?;
            context.initialized += 1;
        }
        Ok(context)
    }

    /// Calls `function`, and replaces the contents of `results` with what it returns.
    ///
    /// Once the stack and `results` have grown to fit, a call allocates nothing of its own.
    /// After an error `results` is empty, and the globals keep what was stored until then.
    pub fn call(
        &mut self,
        function: &Export,
        arguments: &[Value],
        results: &mut Vec<Value>,
    ) -> Result<()> {
        results.clear();
        let callee = self.find(function).ok_or_else(|| {
            error!("`{function}` belongs to a module that is not in this context")
        })?;
        let parameters = function.signature().parameters();
        let fits = |(parameter, argument): (&Parameter, &Value)| matches!(*parameter, Parameter::One(wanted) if wanted == argument.value_type());
        ensure!(
            parameters.len() == arguments.len() && parameters.iter().zip(arguments).all(fits),
            "`{function}` takes ({}), but was given ({})",
            joined(parameters),
            joined(arguments.iter().map(Value::type_name))
        );
        self.stack.call(
            &self.instances,
            &mut self.globals,
            &mut self.poller,
            callee,
            arguments,
            results,
        )
    }

    /// Whether a call of `function` may store to a global.
    pub fn may_store_globals(&self, function: &Export) -> bool {
        self.find(function).is_some_and(|callee| may_store_globals(&self.instances, callee))
    }

    /// Leaks the stack of a call whose thread no longer exists, as after a fork.
    pub fn forget_running_call(&mut self) {
        std::mem::forget(std::mem::take(&mut self.stack));
        self.poller = self.poller.restarted();
    }

    #[inline]
    fn find(&self, function: &Export) -> Option<Callee> {
        let instance = self.instances.iter().position(|it| it.module.is(function.module()))?;
        Some(Callee { instance, function: function.function() })
    }

    /// The objects that the globals of all the modules hold.
    pub fn global_objects(&self) -> impl Iterator<Item = &Ref> {
        self.globals.iter().flat_map(Globals::objects)
    }

    fn call_if_exported(&mut self, instance: usize, name: &str) -> Result<()> {
        match self.instances[instance].module.export(name) {
            Some(function) => self.call(&function, &[], &mut Vec::new()),
            None => Ok(()),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // A native function that panicked could panic again, which would abort the process.
        if std::thread::panicking() {
            return;
        }
        for instance in (0..self.initialized).rev() {
            // There is nobody to tell of a failure, and the globals are released either way.
            let _ = self.call_if_exported(instance, "__deinit");
        }
    }
}
