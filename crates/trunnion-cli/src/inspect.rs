//! `trunnion inspect`: summarizes a module on one screen.

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use trunnion::{Compiler, Module, ParameterUse, Signature, Target, ValueType};

use crate::console::{pluralize, truncate};
use crate::flags::InspectFlags;
use crate::load;
use crate::progress::Progress;

const WIDTH: usize = 100;

pub fn inspect(flags: &InspectFlags, out: &mut dyn Write) -> Result<()> {
    for (index, path) in flags.modules.paths().enumerate() {
        let open = || load::module(path, &flags.modules, &Compiler::new());
        let (progress, module) = Progress::around(&flags.modules, open)?;
        let sections = sections(&module, flags.all);
        drop(progress);
        if index > 0 {
            writeln!(out)?;
        }
        let mut is_complete = true;
        for Section { heading, mut rows, max_rows } in sections {
            if rows.is_empty() {
                rows.push("none".into());
            } else if rows.len() > max_rows && !flags.all {
                let left_out = rows.drain(max_rows - 1..).count();
                rows.push(format!("and {left_out} more"));
                is_complete = false;
            }
            for (index, row) in rows.iter().enumerate() {
                let line = format!("{:<11} {row}", if index == 0 { heading } else { "" });
                let shown = truncate(&line, if flags.all { usize::MAX } else { WIDTH });
                is_complete &= shown == line;
                writeln!(out, "{shown}")?;
            }
        }
        if !is_complete {
            writeln!(out, "--all shows what was left out")?;
        }
    }
    Ok(())
}

struct Section {
    heading: &'static str,
    rows: Vec<String>,
    /// The limits total 22, so the sections, the `--all` hint and a prompt fit in 24 lines.
    max_rows: usize,
}

fn sections(module: &Module, all: bool) -> Vec<Section> {
    let name = module.name().escape_debug();
    let len = HumanBytes(module.constant_len());
    let weights = module.parameters();
    let targets = module.targets().map(|target| describe_target(target, all));
    let scopes = weights.chunk_by(|a, b| a.scope == b.scope).map(describe_scope);
    let ports = module.only_function().ok().filter(|function| has_names(function));
    // Such a module has at most two functions, so its inputs and outputs take the rows of the
    // others.
    let ports = ports.into_iter().flat_map(|function| {
        let inputs = describe_ports(function.inputs(), |index| function.input_name(index));
        let outputs = describe_ports(function.outputs(), |index| function.output_name(index));
        [("inputs", inputs, 4), ("outputs", outputs, 3)]
    });
    let collectives = if module.uses_collectives() { "; uses collectives" } else { "" };
    let head = [
        ("module", vec![format!("{name}, with {len} of kernels and constants{collectives}")], 1),
        ("functions", module.functions().iter().map(describe_function).collect(), 9),
    ];
    let tail = [
        ("targets", targets.collect(), 5),
        ("scopes", scopes.collect(), 3),
        ("parameters", weights.iter().map(describe_weight).collect(), 4),
    ];
    let all = head.into_iter().chain(ports).chain(tail);
    all.map(|(heading, rows, max_rows)| Section { heading, rows, max_rows }).collect()
}

/// Returns whether the module records names other than those that IREE's compiler makes up.
fn has_names(function: &Signature) -> bool {
    let is_own = |name: Option<&str>, made_up| name.is_some_and(|name| name != made_up);
    is_own(function.input_name(0), "input0") || is_own(function.output_name(0), "output0")
}

/// Formats each input or output as `ids: i64[batch, 128]`.
fn describe_ports<'a>(
    types: &[ValueType],
    name_of: impl Fn(usize) -> Option<&'a str>,
) -> Vec<String> {
    let describe = |(index, port): (usize, &ValueType)| {
        let name = name_of(index).unwrap_or("?").escape_debug();
        let Some((element_type, shape)) = port.element_type().zip(port.shape()) else {
            return format!("{name}: {port}");
        };
        let dimensions = shape.iter().enumerate().map(|(axis, size)| match size {
            Some(size) => size.to_string(),
            None => port.dimension_name(axis).unwrap_or("?").escape_debug().to_string(),
        });
        format!("{name}: {element_type}[{}]", dimensions.collect::<Vec<_>>().join(", "))
    };
    types.iter().enumerate().map(describe).collect()
}

/// Formats a signature with all of its inputs. `Signature`'s `Display` abbreviates long lists.
fn describe_function(function: &Signature) -> String {
    let joined =
        |types: &[ValueType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let outputs = match function.outputs() {
        [] => String::new(),
        [only] => format!(" -> {only}"),
        several => format!(" -> ({})", joined(several)),
    };
    let fenced = if function.is_fenced() { ", fenced" } else { "" };
    format!("{}({}){outputs}{fenced}", function.name().escape_debug(), joined(function.inputs()))
}

fn describe_target(target: &Target, with_features: bool) -> String {
    if with_features && !target.features.is_empty() {
        format!("{target}, which needs {}", target.features.join(", ").escape_debug())
    } else {
        target.to_string()
    }
}

/// Summarizes one scope. `weights` holds all parameters of that scope.
fn describe_scope(weights: &[ParameterUse]) -> String {
    let scope = weights[0].scope.escape_debug().to_string();
    let equals = if scope.is_empty() { "" } else { "=" };
    let len = weights.iter().map(|weight| weight.len).fold(0, u64::saturating_add);
    let count = pluralize(weights.len(), "parameter");
    format!("--parameters={scope}{equals}FILE: {count}, {}", HumanBytes(len))
}

fn describe_weight(ParameterUse { scope, name, len, .. }: &ParameterUse) -> String {
    let separator = if scope.is_empty() { "" } else { "::" };
    format!("{}{separator}{}, {}", scope.escape_debug(), name.escape_debug(), HumanBytes(*len))
}
