//! Tests that need IREE's compiler and tools, but no device other than the CPU.

mod checksums;
mod collectives;
#[cfg(feature = "compile")]
mod compiler;
#[cfg(feature = "compile")]
mod compiler_options;
mod containers;
mod doc_examples;
mod elements;
mod errors;
mod execution;
mod faults;
#[cfg(feature = "cpu")]
mod options;
mod recovery;
mod selection;
mod sources;

use trunnion::Module;
use trunnion_testkit::{Target, compile};

const DOUBLE: &str = "
    func.func @double(%a: tensor<4xf32>) -> tensor<4xf32> {
      %double = arith.addf %a, %a : tensor<4xf32>
      return %double : tensor<4xf32>
    }";

fn module(source: &str, target: Target, flags: &[&str]) -> Module {
    // SAFETY: the module is compiled from a test's source, and cached modules never change.
    unsafe { Module::open(compile(source, target, flags)) }.unwrap()
}
