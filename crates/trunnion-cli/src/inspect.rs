//! `trunnion inspect`: summarizes a module on one screen.

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use trunnion::{Module, ParameterUse, Signature, Target, ValueType};

use crate::console::{pluralize, truncate};
use crate::flags::InspectFlags;
use crate::load;
use crate::progress::Progress;

const WIDTH: usize = 100;

pub fn inspect(flags: &InspectFlags, out: &mut dyn Write) -> Result<()> {
    for (index, path) in flags.modules.paths().enumerate() {
        let progress = Progress::start();
        let sections = sections(&load::module(path, &flags.modules)?, flags.all);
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

fn sections(module: &Module, all: bool) -> [Section; 5] {
    let name = module.name().escape_debug();
    let len = HumanBytes(module.constant_len());
    let weights = module.parameters();
    let targets = module.targets().map(|target| describe_target(target, all));
    let scopes = weights.chunk_by(|a, b| a.scope == b.scope).map(describe_scope);
    [
        ("module", vec![format!("{name}, with {len} of kernels and constants")], 1),
        ("functions", module.functions().iter().map(describe_function).collect(), 9),
        ("targets", targets.collect(), 5),
        ("scopes", scopes.collect(), 3),
        ("parameters", weights.iter().map(describe_weight).collect(), 4),
    ]
    .map(|(heading, rows, max_rows)| Section { heading, rows, max_rows })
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
