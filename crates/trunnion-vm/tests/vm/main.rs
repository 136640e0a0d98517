//! Tests of the VM, against IREE's runtime and against the definition of the bytecode.

mod buffers;
mod compiled;
mod control;
mod corruption;
mod differential;
mod globals;
mod limits;
mod linking;
mod lists;
mod natives;
mod numbers;
mod references;
mod verifier;

use std::fmt::Debug;
use std::path::Path;

use trunnion_testkit::{CountingAllocator, Target, assemble, compile};
use trunnion_vm::{Context, Module, NativeModule, Result, Value};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn read(file: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(file).unwrap()
}

/// Assembles `source`, treating `;` as a line break.
fn assembled(source: &str) -> Vec<u8> {
    read(assemble(&source.replace(';', "\n")))
}

/// Compiles MLIR that is already in the VM's dialect.
fn compiled(source: &str) -> Vec<u8> {
    read(compile(source, Target::Vm, &["--compile-mode=vm"]))
}

#[track_caller]
fn load(file: Vec<u8>) -> Module {
    Module::load(file.into()).unwrap()
}

/// Returns the assembly of an exported function. `head` has the form `name(%i0: i32) -> (i32)`.
fn function(head: &str, body: &str) -> String {
    let name = head.split('(').next().unwrap();
    format!("vm.export @{name}; vm.func @{head} {{; ^bb0:; {body}; }};")
}

/// Assembles a module named `m` that has `declarations` and one exported function.
fn single_function(declarations: &str, head: &str, body: &str) -> Vec<u8> {
    assembled(&format!("vm.module @m; {declarations}; {}", function(head, body)))
}

/// A loaded module and the context in which it runs.
struct Fixture {
    module: Module,
    context: Context,
}

impl Fixture {
    #[track_caller]
    fn new(file: Vec<u8>, natives: &[&dyn NativeModule]) -> Self {
        let module = load(file);
        Self { context: Context::new(natives, std::slice::from_ref(&module)).unwrap(), module }
    }

    fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Vec<Value>> {
        let mut results = Vec::new();
        self.context.call(&self.module.export(name).expect(name), arguments, &mut results)?;
        Ok(results)
    }
}

/// Asserts that `result` is an error whose message contains `expected_message`.
#[track_caller]
fn assert_rejected<T: Debug>(result: Result<T>, expected_message: &str) {
    let message = result.expect_err(expected_message).to_string();
    assert!(message.contains(expected_message), "{message:?} lacks {expected_message:?}");
}

fn find(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).position(|window| window == bytes).expect("the file has the bytes")
}
