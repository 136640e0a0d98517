//! Runs IREE's own VM tests, from the IREE checkout that `TRUNNION_IREE_CHECKOUT` names.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use trunnion_testkit::libtest_mimic::{Completion, Failed};
use trunnion_testkit::{Trial, assemble, run_tests};
use trunnion_vm::{Context, Export, FunctionTable, Module, Variadic};

const VARIABLE: &str = "TRUNNION_IREE_CHECKOUT";

/// The imports that the suite's runner in IREE provides. Instead of yielding, each function adds
/// the requested number of yields to its result.
fn yielding_imports() -> FunctionTable<()> {
    let mut table = FunctionTable::new("yieldable_test", 0, ().into());
    table.define("yield_n", |_: &(), start: i32, yields: i32| Ok(start + yields));
    table.define("yield_variadic_sum", |_: &(), terms: Variadic<'_, i32>, yields: i32| {
        Ok(terms.sum::<Result<i32, _>>()? + yields)
    });
    table
}

fn run(function: &Export) -> Result<(), Failed> {
    let mut context =
        Context::new(&[&yielding_imports()], std::slice::from_ref(function.module()))?;
    match (context.call(function, &[], &mut Vec::new()), function.name().starts_with("fail_")) {
        (Ok(()), true) => Err("a function named `fail_*` succeeded".into()),
        (Err(error), false) => Err(error.into()),
        _ => Ok(()),
    }
}

fn tests_in(source: PathBuf) -> Vec<Trial> {
    let file = fs::read(assemble(&fs::read_to_string(&source).unwrap())).unwrap();
    let module = Module::load(file.into()).unwrap_or_else(|e| panic!("{}: {e}", source.display()));
    let tests = module.exports().filter(|function| !function.name().starts_with("__"));
    tests.map(|function| Trial::test(function.to_string(), move || run(&function))).collect()
}

fn main() -> ExitCode {
    let Some(checkout) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) else {
        let reason = format!("set {VARIABLE} to a checkout of iree-org/iree");
        return run_tests([Trial::ignorable_test("all", || Ok(Completion::ignored_with(reason)))]);
    };
    let directory = Path::new(&checkout).join("runtime/src/iree/vm/test");
    let entries =
        fs::read_dir(&directory).unwrap_or_else(|e| panic!("{}: {e}", directory.display()));
    let mut sources: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "vmasm"));
    sources.sort();
    assert!(!sources.is_empty(), "{} has no .vmasm files", directory.display());
    run_tests(sources.into_iter().flat_map(tests_in))
}
