//! Which addresses a kernel can have fetched into L2 while it waits for the kernel before.
//!
//! A prefetch changes no result: it fills no register, and every store goes through L2.

use std::collections::{HashMap, HashSet};

use super::statements::{Body, Word, has};

/// A set of a grid's three axes, with a bit for each.
type Axes = u8;

/// The address operands of the `.nc` loads that surely follow the first `done` statements, as far as
/// those have worked them out.
///
/// Many prefetches of one line cost far more than they save. So an address counts only if it depends
/// on every axis by which the kernel tells its workgroups apart.
pub(super) fn addresses(body: &Body, done: usize) -> Vec<String> {
    let all = body.statements.iter().fold(0, |all, it| all | axes_named(it));
    let (before, after) = body.statements[..body.straight.len()].split_at(done);
    let mut depends = HashMap::<&str, Axes>::new();
    for statement in before {
        let (targets, sources) = split_operands(statement);
        let inherited = sources.iter().filter_map(|it| depends.get(it.text));
        let axes = inherited.fold(axes_named(sources), |axes, more| axes | more);
        depends.extend(names(targets).map(|name| (name, axes)));
    }
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for statement in after.iter().take_while(|it| goes_on(it)) {
        let (targets, sources) = split_operands(statement);
        if let [_, Word { text: "[", .. }, base, .., Word { text: "]", .. }] = sources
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

fn goes_on(statement: &[Word]) -> bool {
    !["bra", "exit", "ret", "trap"].contains(&statement[0].text)
}

fn axes_named(words: &[Word]) -> Axes {
    let named = |pair: &[Word]| match (pair[0].text, pair[1].text) {
        ("%ctaid", ".x") => 1,
        ("%ctaid", ".y") => 2,
        ("%ctaid", ".z") => 4,
        _ => 0,
    };
    words.windows(2).map(named).fold(0, |axes, more| axes | more)
}

/// Cuts after the first operand, which has all that a statement writes. It may be a list in braces.
fn split_operands<'a>(statement: &'a [Word<'a>]) -> (&'a [Word<'a>], &'a [Word<'a>]) {
    let mut in_list = false;
    let comma = statement.iter().position(|word| {
        in_list = word.text == "{" || (in_list && word.text != "}");
        word.text == "," && !in_list
    });
    statement.split_at(comma.unwrap_or(statement.len()))
}

/// The words after the instruction's name that could name a register.
fn names<'a>(words: &[Word<'a>]) -> impl Iterator<Item = &'a str> {
    let starts_name = |first: char| first.is_ascii_alphabetic() || "%_$".contains(first);
    words.iter().skip(1).map(|word| word.text).filter(move |it| it.starts_with(starts_name))
}
