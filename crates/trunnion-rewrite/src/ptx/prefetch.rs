//! Chooses the addresses that a kernel prefetches into L2 while it waits for the previous kernel.
//!
//! A prefetch cannot change a result: it writes no register, and every store goes through L2.

use std::collections::{HashMap, HashSet};

use super::statements::{Body, Token, has};

/// A bit set of the grid's three axes.
type Axes = u8;

/// Returns the address operands of the `.nc` loads that are certain to execute after the first
/// `done` statements, and whose addresses those statements have already computed.
///
/// Prefetching one cache line from many workgroups costs far more than it saves. So an address is
/// returned only if it depends on every `%ctaid` axis that the kernel reads.
pub(super) fn addresses(body: &Body, done: usize) -> Vec<String> {
    let all = body.statements.iter().fold(0, |all, it| all | axes_named(it));
    let (before, after) = body.statements[..body.straight_line.len()].split_at(done);
    let mut depends = HashMap::<&str, Axes>::new();
    for statement in before {
        let (targets, sources) = split_operands(statement);
        let inherited = sources.iter().filter_map(|it| depends.get(it.text));
        let axes = inherited.fold(axes_named(sources), |axes, more| axes | more);
        depends.extend(names(targets).map(|name| (name, axes)));
    }
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for statement in after.iter().take_while(|it| falls_through(it)) {
        let (targets, sources) = split_operands(statement);
        if let [_, Token { text: "[", .. }, base, .., Token { text: "]", .. }] = sources
            && has(targets, ".nc")
            && depends.get(base.text).is_some_and(|&axes| axes == all && all != 0)
        {
            let address: String = sources[1..].iter().map(|it| it.text).collect();
            found.extend(seen.insert(address.clone()).then_some(address));
        }
        names(targets).for_each(|name| _ = depends.remove(name));
    }
    found
}

fn falls_through(statement: &[Token]) -> bool {
    !["bra", "exit", "ret", "trap"].contains(&statement[0].text)
}

fn axes_named(tokens: &[Token]) -> Axes {
    let named = |pair: &[Token]| match (pair[0].text, pair[1].text) {
        ("%ctaid", ".x") => 1,
        ("%ctaid", ".y") => 2,
        ("%ctaid", ".z") => 4,
        _ => 0,
    };
    tokens.windows(2).map(named).fold(0, |axes, more| axes | more)
}

/// Splits a statement after its first operand, which holds everything that the statement writes.
/// That operand may be a list in braces.
fn split_operands<'a>(statement: &'a [Token<'a>]) -> (&'a [Token<'a>], &'a [Token<'a>]) {
    let mut in_list = false;
    let comma = statement.iter().position(|token| {
        in_list = token.text == "{" || (in_list && token.text != "}");
        token.text == "," && !in_list
    });
    statement.split_at(comma.unwrap_or(statement.len()))
}

/// Returns the tokens after the opcode that could name a register.
fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    let starts_name = |first: char| first.is_ascii_alphabetic() || "%_$".contains(first);
    tokens.iter().skip(1).map(|token| token.text).filter(move |it| it.starts_with(starts_name))
}
