//! `trunnion inspect`: a module on one screen.

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use trunnion::{Module, ParameterUse, Signature, Target, ValueType};

use crate::console::{clipped, counted};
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
        let mut is_whole = true;
        for Section { heading, mut rows, room } in sections {
            if rows.is_empty() {
                rows.push("none".into());
            } else if rows.len() > room && !flags.all {
                let left_out = rows.drain(room - 1..).count();
                rows.push(format!("and {left_out} more"));
                is_whole = false;
            }
            for (index, row) in rows.iter().enumerate() {
                let line = format!("{:<11} {row}", if index == 0 { heading } else { "" });
                let shown = clipped(&line, if flags.all { usize::MAX } else { WIDTH });
                is_whole &= shown == line;
                writeln!(out, "{shown}")?;
            }
        }
        if !is_whole {
            writeln!(out, "--all shows what was left out")?;
        }
    }
    Ok(())
}

struct Section {
    heading: &'static str,
    rows: Vec<String>,
    /// How many lines it may take. Together they fit in 24, with the last line and a prompt.
    room: usize,
}

fn sections(module: &Module, all: bool) -> [Section; 5] {
    let (name, len) = (module.name().escape_debug(), HumanBytes(module.constant_len()));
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
    .map(|(heading, rows, room)| Section { heading, rows, room })
}

/// Unlike a signature's own text, leaves out no input.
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
    match with_features && !target.features.is_empty() {
        true => format!("{target}, which needs {}", target.features.join(", ").escape_debug()),
        false => target.to_string(),
    }
}

/// `weights` are all those of one scope.
fn describe_scope(weights: &[ParameterUse]) -> String {
    let scope = weights[0].scope.escape_debug().to_string();
    let equals = if scope.is_empty() { "" } else { "=" };
    let len = weights.iter().map(|weight| weight.len).fold(0, u64::saturating_add);
    let count = counted(weights.len(), "parameter");
    format!("--parameters={scope}{equals}FILE: {count}, {}", HumanBytes(len))
}

fn describe_weight(ParameterUse { scope, name, len, .. }: &ParameterUse) -> String {
    let separator = if scope.is_empty() { "" } else { "::" };
    format!("{}{separator}{}, {}", scope.escape_debug(), name.escape_debug(), HumanBytes(*len))
}
