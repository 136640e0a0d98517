//! Runs the same bytecode in this VM and in IREE's runtime, and compares the results.

use std::fmt::Write;

use trunnion_testkit::{run_python, temp_dir};
use trunnion_vm::Value;

use crate::{Fixture, assembled, function, read};

/// A function body, and the arguments for each call of the function.
///
/// Numeric registers are untyped, so every function takes three `i64`s, in `%i0:1`, `%i2:3` and
/// `%i4:5`, and returns `%i6:7`, which starts as zero. A narrower value occupies the first register
/// of its pair.
pub struct Case {
    pub body: String,
    pub calls: Vec<[i64; 3]>,
    /// Whether this VM's result (first) is close enough to the result of IREE's runtime (second).
    pub is_close: fn(i64, i64) -> bool,
}

impl Case {
    /// Creates a case that calls `body` with every combination of one value from each list in
    /// `arguments`. Missing arguments are zero.
    pub fn new(body: impl Into<String>, arguments: &[&[i64]]) -> Self {
        let [a, b, c] = [0, 1, 2].map(|i| arguments.get(i).copied().unwrap_or(&[0]));
        let pairs = a.iter().flat_map(|&a| b.iter().map(move |&b| (a, b)));
        let calls = pairs.flat_map(|(a, b)| c.iter().map(move |&c| [a, b, c])).collect();
        Self { body: body.into(), calls, is_close: |ours, theirs| ours == theirs }
    }
}

const IREE_RUNNER: &str = "
import iree.runtime as rt
instance = rt.VmInstance()
module = rt.VmModule.copy_buffer(instance, open(f'{DIRECTORY}/module', 'rb').read())
context = rt.VmContext(instance, [module])
with open('results', 'w') as out:
    for name, *numbers in map(str.split, open(f'{DIRECTORY}/calls')):
        arguments, results = rt.VmVariantList(3), rt.VmVariantList(1)
        for number in numbers:
            arguments.push_int(int(number))
        try:
            context.invoke(module.lookup_function(name), arguments, results)
            print(results.get_variant(0), file=out)
        except Exception as error:
            print(repr(error), file=out)
";

/// Runs all calls in order, in one context. Each call must return the same result as in IREE's
/// runtime, or fail in both. At least one call of each case must succeed.
#[track_caller]
pub fn assert_matches_iree(declarations: &str, cases: &[Case]) {
    let mut source = format!("vm.module @m; {declarations};");
    let mut calls = String::new();
    for (index, case) in cases.iter().enumerate() {
        source += &function(
            &format!("f{index}(%i0:1: i64, %i2:3: i64, %i4:5: i64) -> (i64)"),
            &format!("%i6:7 = vm.const.i64.zero; {}; vm.return %i6:7", case.body),
        );
        case.calls.iter().for_each(|[a, b, c]| writeln!(calls, "f{index} {a} {b} {c}").unwrap());
    }
    let file = assembled(&source);
    let directory = temp_dir();
    std::fs::write(directory.path().join("module"), &file).unwrap();
    std::fs::write(directory.path().join("calls"), calls).unwrap();
    let output = run_python(&format!("DIRECTORY = {:?}{IREE_RUNNER}", directory.path()));
    let output = String::from_utf8(read(output.path().join("results"))).unwrap();

    let mut fixture = Fixture::new(file, &[]);
    let mut lines = output.lines();
    let mut failures = Vec::new();
    for (index, Case { body, calls, is_close }) in cases.iter().enumerate() {
        let mut has_succeeded = false;
        let mut differences = Vec::new();
        for call in calls {
            let line = lines.next().unwrap();
            match (
                fixture.call(&format!("f{index}"), &call.map(Value::I64)).as_deref(),
                line.parse(),
            ) {
                (Ok(&[Value::I64(ours)]), Ok(theirs)) if is_close(ours, theirs) => {
                    has_succeeded = true
                }
                (Err(_), Err(_)) => {}
                (ours, _) => differences.push(format!("{body}\n  {call:x?}: {ours:?}, not {line}")),
            }
        }
        failures.extend((!has_succeeded).then(|| format!("{body}\n  never succeeded")));
        failures.extend(differences.into_iter().take(3));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Returns the assembly name of the register, or register pair, that holds a value of type `ty` at
/// index `first`.
pub fn register(first: usize, ty: &str) -> String {
    if ty.ends_with("64") { format!("%i{first}:{}", first + 1) } else { format!("%i{first}") }
}
