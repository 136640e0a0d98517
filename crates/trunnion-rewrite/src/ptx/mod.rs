//! Rewrites PTX so that a graph replays it faster. Only a kernel of which every statement is
//! recognised is changed, and the rest of the text stays as it is.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::ops::Range;

mod prefetch;
mod statements;

use statements::{Body, Entry, Word, entries, has, words};
use trunnion_formats::nvidia::ptx::{Architecture, Header};

/// What to make of a module's kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// With a grid that [`may_start_early`], a kernel may be started before the one that it depends on
    /// is over: it waits for that itself, before any load or store. The code then needs `sm_90`
    /// or later.
    pub start_early: bool,
    /// After its own parameters, a kernel takes a `u64` for each of them that has eight bytes. Unless
    /// that is 0, it is the address of a `u64` which the kernel adds to the parameter. That is read
    /// before the wait, so it must be written before the whole graph starts.
    pub read_table: bool,
}

/// Beside a larger grid, what an early start saves is too little to matter.
const MAX_EARLY_WORKGROUPS: u64 = 4096;

/// To release the next kernel costs each workgroup a little, so a larger grid does it only by ending.
/// Among kernels that prefetch, the release is worth that cost.
const MAX_RELEASING_WORKGROUPS: u64 = 1280;

/// Whether a kernel that was rewritten to [start early](Changes::start_early) waits with this grid.
pub fn may_start_early(grid: [u32; 3]) -> bool {
    grid.into_iter().map(u64::from).fold(1, u64::saturating_mul) <= MAX_EARLY_WORKGROUPS
}

/// A module that has had some [`Changes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewritten {
    /// The new text.
    pub code: Vec<u8>,
    /// What was made of each kernel that was changed.
    pub kernels: HashMap<String, Changes>,
}

/// Every name that we add has this, so a module that has it is left alone.
const PREFIX: &str = "trunnion_";

/// The first version of the language with `griddepcontrol`.
const EARLY_VERSION: (u32, u32) = (7, 8);

/// What touches only registers, or memory in the order of the program. It leaves out calls, textures,
/// surfaces, uniform loads, and a kernel's own `griddepcontrol`.
const KNOWN: &str = "\
    .local .pragma .reg .shared abs activemask add addc and atom bar barrier bfe bfi bfind bra brev \
    clz cnot copysign cos cp cvt cvta div dp2a dp4a ex2 exit fence fma ld ldmatrix lg2 lop3 mad \
    mad24 madc match max membar min mma mov movmatrix mul mul24 neg not or popc prmt rcp red redux \
    rem ret rsqrt sad selp set setp shf shfl shl shr sin slct sqrt st stmatrix sub subc tanh testp \
    trap vote wmma xor";

/// These reach memory through caches that a wait does not make fresh.
const UNKNOWN_MODIFIERS: [&str; 2] = [".const", ".bulk"];

/// Text to put in the place of some bytes.
type Edit = (Range<usize>, String);

/// Gives `None` if the code is not PTX, or none of its kernels can have any of the changes.
pub fn rewrite(code: &[u8], wanted: Changes) -> Option<Rewritten> {
    let code = code.split(|&byte| byte == 0).next()?;
    let (header, words) = (Header::read(code).ok()?, words(code));
    let is_foreign = |word: &Word| word.text == "#" || word.text.contains(PREFIX);
    // A target with options, such as `debug`, has a comma where `.address_size` is.
    let [_, version, _, target, address_size, bits, ..] = words[..] else { return None };
    if (address_size.text, bits.text) != (".address_size", "64") || words.iter().any(is_foreign) {
        return None;
    }
    // Before sm_70 a warp's threads run in step, which code may rely on and a later target ends.
    let start_early = wanted.start_early && header.target.major >= 7;

    let known: HashSet<_> = KNOWN.split_whitespace().collect();
    let is_known = |statement: &&[Word]| {
        known.contains(statement[0].text) && !UNKNOWN_MODIFIERS.iter().any(|it| has(statement, it))
    };
    let (mut edits, mut kernels) = (Vec::new(), HashMap::new());
    for entry in entries(code, &words)?.iter().filter(|it| it.body.statements.iter().all(is_known))
    {
        let table = wanted.read_table.then(|| table_edits(entry)).flatten();
        let early = start_early.then(|| early_edits(entry)).flatten();
        let made = Changes { start_early: early.is_some(), read_table: table.is_some() };
        if made != Changes::default() {
            // In this order, the table is read while the kernel before is still running.
            edits.extend([table, early].into_iter().flatten().flatten());
            // Two of one name are for the driver to refuse.
            kernels.insert(entry.name.to_owned(), made).is_none().then_some(())?;
        }
    }
    if kernels.values().any(|made| made.start_early) {
        let (major, minor) = header.version.max(EARLY_VERSION);
        edits.push((version.range(), format!("{major}.{minor}")));
        edits.push((target.range(), header.target.max(Architecture::new(9, 0)).to_string()));
    }
    (!kernels.is_empty()).then_some(Rewritten { code: apply(code, edits)?, kernels })
}

/// Whether a `.nc` load follows a store, or shares a loop with a barrier. As an ordinary
/// load it could not be moved above those, which can cost more than an early start saves.
fn gains_by_moving_loads(Body { statements, loops, .. }: &Body) -> bool {
    let places = |is: &dyn Fn(&[Word]) -> bool| -> Vec<usize> {
        (0..statements.len()).filter(|&at| is(statements[at])).collect()
    };
    let loads = places(&|it| has(it, ".nc"));
    let stores = places(&|it| it[0].text == "st" && !has(it, ".shared") && !has(it, ".local"));
    let barriers = places(&|it| ["bar", "barrier"].contains(&it[0].text));
    let within = |places: &[usize], span: &Range<usize>| {
        places.get(places.partition_point(|&at| at < span.start)).is_some_and(|&at| at < span.end)
    };
    stores.first().is_some_and(|&first| within(&loads, &(first..usize::MAX)))
        || loops.iter().any(|it| within(&loads, it) && within(&barriers, it))
}

/// A `.nc` load may be moved above the wait, so it becomes an ordinary one.
fn early_edits(entry: &Entry) -> Option<Vec<Edit>> {
    if gains_by_moving_loads(&entry.body) {
        return None;
    }
    let words = entry.body.statements.iter().copied().flatten();
    let mut edits: Vec<Edit> =
        words.filter(|word| word.text == ".nc").map(|word| (word.range(), String::new())).collect();
    // A kernel may release the next one before its own wait or after. As measured, the first order
    // suits reductions and lone workgroups, and the second suits elementwise kernels.
    let cooperates = entry.body.statements.iter().any(|it| ["shfl", "bar"].contains(&it[0].text));
    // What a kernel first works out from its arguments, it can while the one before is running.
    let straight = &entry.body.statements[..entry.body.straight.len()];
    let ahead = straight.iter().take_while(|it| is_arithmetic(it)).count();
    // A reduction mostly reads weights, which are cold. Elementwise kernels read what was just made.
    let addresses = if cooperates { prefetch::addresses(&entry.body, ahead) } else { Vec::new() };
    let max_releasing =
        if addresses.is_empty() { MAX_RELEASING_WORKGROUPS } else { MAX_EARLY_WORKGROUPS };
    let [size, axis, waits, releases, alone] =
        ["size", "axis", "waits", "releases", "alone"].map(|name| format!("%{PREFIX}{name}"));
    let release_if = |condition| format!("\n\t@{condition} griddepcontrol.launch_dependents;");
    let (first, then) = match cooperates {
        true => (release_if(&releases), String::new()),
        false => (release_if(&alone), release_if(&releases)),
    };
    let prologue = format!(
        "\n\t.reg .b64 {size}, {axis};\n\t.reg .pred {waits}, {releases}, {alone};\
         \n\tcvt.u64.u32 {size}, %nctaid.x;\
         \n\tcvt.u64.u32 {axis}, %nctaid.y;\n\tmul.lo.u64 {size}, {size}, {axis};\
         \n\tcvt.u64.u32 {axis}, %nctaid.z;\n\tmul.lo.u64 {size}, {size}, {axis};\
         \n\tsetp.le.u64 {waits}, {size}, {MAX_EARLY_WORKGROUPS};\
         \n\tsetp.le.u64 {releases}, {size}, {max_releasing};\
         \n\tsetp.eq.u64 {alone}, {size}, 1;{first}"
    );
    edits.push((entry.opening..entry.opening, prologue));
    let place = entry.body.straight[..ahead].last().map_or(entry.opening, |&end| end);
    let fetches = addresses.iter().map(|it| format!("\n\t@{waits} prefetch.global.L2 {it};"));
    let wait = format!("\n\t@{waits} griddepcontrol.wait;{then}");
    edits.push((place..place, fetches.chain([wait]).collect()));
    Some(edits)
}

/// Whether it surely touches only registers and parameters, and goes on to the next statement.
fn is_arithmetic(statement: &[Word]) -> bool {
    const ARITHMETIC: &str =
        ".reg add and cvt cvta div mad max min mov mul or rem selp setp shl shr sub";
    ARITHMETIC.split(' ').any(|it| it == statement[0].text)
        || matches!(statement, [load, space, ..] if (load.text, space.text) == ("ld", ".param"))
}

/// Gives `None` unless each parameter is a plain number, and those of eight bytes are only ever
/// loaded whole.
fn table_edits(entry: &Entry) -> Option<Vec<Edit>> {
    const WIDE: [&str; 4] = [".b64", ".u64", ".s64", ".f64"];
    const NOT_PLAIN: [&str; 3] = ["[", ".v2", ".v4"];
    let (mut wide, mut extra, mut prologue) = (HashMap::new(), String::new(), String::new());
    for parameter in &entry.parameters {
        if NOT_PLAIN.iter().any(|it| has(parameter, it)) {
            return None;
        }
        if WIDE.iter().any(|it| has(parameter, it)) {
            let (name, index) = (parameter.last()?.text, wide.len());
            let (from, sum) = (format!("{PREFIX}entry{index}"), format!("%{PREFIX}sum{index}"));
            write!(extra, ",\n\t.param .u64 {from}").ok()?;
            write!(
                prologue,
                "\n\t.reg .b64 {sum}, %{from};\n\t.reg .pred {sum}_moves;\
                 \n\tld.param.b64 {sum}, [{name}];\n\tld.param.b64 %{from}, [{from}];\
                 \n\tsetp.ne.b64 {sum}_moves, %{from}, 0;\
                 \n\t@{sum}_moves ld.global.b64 %{from}, [%{from}];\
                 \n\tadd.s64 {sum}, {sum}, %{from};"
            )
            .ok()?;
            wide.insert(name, sum).is_none().then_some(())?;
        }
    }
    let end = entry.parameters.last()?.last()?.end;
    let mut edits = vec![(end..end, extra), (entry.opening..entry.opening, prologue)];
    let names_one = |words: &[Word]| words.iter().any(|word| wide.contains_key(word.text));
    for statement in entry.body.statements.iter().filter(|statement| names_one(statement)) {
        let texts: Vec<_> = statement.iter().map(|word| word.text).collect();
        let ["ld", ".param", width, target, ",", "[", name, "]"] = texts[..] else { return None };
        let sum = wide.get(name).filter(|_| WIDE.contains(&width))?;
        let range = statement[0].range().start..statement[7].end;
        edits.push((range, format!("mov.b64 {target}, {sum}")));
    }
    Some(edits)
}

/// Gives `None` if two edits overlap. Those at one place keep their order.
fn apply(code: &[u8], mut edits: Vec<Edit>) -> Option<Vec<u8>> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut text, mut done) = (Vec::with_capacity(code.len()), 0);
    for (range, new) in edits {
        text.extend(code.get(done..range.start)?);
        text.extend(new.as_bytes());
        done = range.end;
    }
    text.extend(code.get(done..)?);
    Some(text)
}
