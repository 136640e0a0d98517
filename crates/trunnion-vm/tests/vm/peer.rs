//! Runs the same bytecode here and in IREE's runtime, and compares the results.

use std::fmt::Write;

use trunnion_testkit::{run_python, temp_dir};
use trunnion_vm::Value;

use crate::{Running, assembled, function, read};

/// The body of a function, and the arguments of each call of it.
///
/// Numeric registers have no types, so every function takes three `i64`, in `%i0:1`, `%i2:3` and
/// `%i4:5`, and returns `%i6:7`, which starts as zero. A narrower value is in the first of a pair.
pub struct Case {
    pub body: String,
    pub calls: Vec<[i64; 3]>,
    /// Whether our result, and then the peer's, are as good as the same.
    pub same: fn(i64, i64) -> bool,
}

impl Case {
    /// Calls `body` with every choice of one value from each of the lists.
    pub fn new(body: impl Into<String>, arguments: &[&[i64]]) -> Self {
        let [a, b, c] = [0, 1, 2].map(|i| arguments.get(i).copied().unwrap_or(&[0]));
        let pairs = a.iter().flat_map(|&a| b.iter().map(move |&b| (a, b)));
        let calls = pairs.flat_map(|(a, b)| c.iter().map(move |&c| [a, b, c])).collect();
        Self { body: body.into(), calls, same: |ours, theirs| ours == theirs }
    }
}

const PEER: &str = "
import iree.runtime as rt
instance = rt.VmInstance()
module = rt.VmModule.copy_buffer(instance, open(f'{FOLDER}/module', 'rb').read())
context = rt.VmContext(instance, [module])
with open('results', 'w') as out:
    for name, *numbers in map(str.split, open(f'{FOLDER}/calls')):
        arguments, results = rt.VmVariantList(3), rt.VmVariantList(1)
        for number in numbers:
            arguments.push_int(int(number))
        try:
            context.invoke(module.lookup_function(name), arguments, results)
            print(results.get_variant(0), file=out)
        except Exception as error:
            print(repr(error), file=out)
";

/// Makes the calls in order, in one context. Each must give the peer's result, or fail as it does.
#[track_caller]
pub fn assert_agrees(declarations: &str, cases: &[Case]) {
    let (mut source, mut calls) = (format!("vm.module @m; {declarations};"), String::new());
    for (index, case) in cases.iter().enumerate() {
        source += &function(
            &format!("f{index}(%i0:1: i64, %i2:3: i64, %i4:5: i64) -> (i64)"),
            &format!("%i6:7 = vm.const.i64.zero; {}; vm.return %i6:7", case.body),
        );
        case.calls.iter().for_each(|[a, b, c]| writeln!(calls, "f{index} {a} {b} {c}").unwrap());
    }
    let (file, folder) = (assembled(&source), temp_dir());
    std::fs::write(folder.path().join("module"), &file).unwrap();
    std::fs::write(folder.path().join("calls"), calls).unwrap();
    let output = run_python(&format!("FOLDER = {:?}{PEER}", folder.path()));
    let output = String::from_utf8(read(output.path().join("results"))).unwrap();

    let (mut running, mut lines) = (Running::new(file, &[]), output.lines());
    let mut faults = Vec::new();
    for (index, Case { body, calls, same }) in cases.iter().enumerate() {
        let mut has_succeeded = false;
        let mut differences = Vec::new();
        for call in calls {
            let line = lines.next().unwrap();
            match (
                running.call(&format!("f{index}"), &call.map(Value::I64)).as_deref(),
                line.parse(),
            ) {
                (Ok(&[Value::I64(ours)]), Ok(theirs)) if same(ours, theirs) => has_succeeded = true,
                (Err(_), Err(_)) => {}
                (ours, _) => differences.push(format!("{body}\n  {call:x?}: {ours:?}, not {line}")),
            }
        }
        faults.extend((!has_succeeded).then(|| format!("{body}\n  never succeeded")));
        faults.extend(differences.into_iter().take(3));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The register of a value of type `ty` in the pair that starts at `first`.
pub fn register(first: usize, ty: &str) -> String {
    if ty.ends_with("64") { format!("%i{first}:{}", first + 1) } else { format!("%i{first}") }
}
