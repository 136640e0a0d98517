//! The VM, checked against IREE's runtime and the bytecode's definition.

mod buffers;
mod compiled;
mod control;
mod damage;
mod globals;
mod limits;
mod linking;
mod lists;
mod natives;
mod numbers;
mod peer;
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

/// Assembles `source`, in which `;` ends a line too.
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

/// The assembly of an exported function, given as `name(%i0: i32) -> (i32)` and its body.
fn function(head: &str, body: &str) -> String {
    let name = head.split('(').next().unwrap();
    format!("vm.export @{name}; vm.func @{head} {{; ^bb0:; {body}; }};")
}

/// A module named `m`, with one function.
fn single(declarations: &str, head: &str, body: &str) -> Vec<u8> {
    assembled(&format!("vm.module @m; {declarations}; {}", function(head, body)))
}

/// A module in a context of its own.
struct Running {
    module: Module,
    context: Context,
}

impl Running {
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

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

fn find(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).position(|window| window == bytes).expect("the bytes are there")
}
