//! Rewrites PTX so that a CUDA graph replays it faster. A kernel is changed only if every one of
//! its statements is recognised; all other text is left as it is.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

mod prefetch;
mod statements;

use statements::{Body, Entry, Token, entries, has, tokenize};
use tracing::debug;
use trunnion_formats::GENERATED_KERNEL_PREFIX;
use trunnion_formats::nvidia::ptx::{Architecture, Header};

/// The optimizations to apply, or that were applied, to a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Programmatic dependent launch. If its grid passes [`may_start_early`], the kernel may be
    /// launched before the kernel that it depends on has finished, because it executes
    /// `griddepcontrol.wait` before any load or store. The rewritten code needs `sm_90` or later.
    pub start_early: bool,
    /// Indirect arguments. After its original parameters, the kernel takes one extra `u64` for each
    /// original 8-byte parameter. A nonzero extra parameter is the address of a `u64` table entry,
    /// which the kernel adds to the original parameter. The entry is read before
    /// `griddepcontrol.wait`, so it must be written before the whole graph starts.
    pub read_table: bool,
}

/// The largest grid that starts early. For a larger grid, the time saved is negligible.
const MAX_EARLY_WORKGROUPS: u64 = 4096;

/// The largest grid that executes `griddepcontrol.launch_dependents`. That instruction costs each
/// workgroup a little, so a larger grid releases the next kernel only by finishing. Kernels that
/// prefetch use [`MAX_EARLY_WORKGROUPS`] instead, because for them the release is worth its cost.
const MAX_RELEASING_WORKGROUPS: u64 = 1280;

/// Returns whether a kernel that was rewritten to [start early](Changes::start_early) executes its
/// wait with this grid, and so may be launched early.
pub fn may_start_early(grid: [u32; 3]) -> bool {
    grid.into_iter().map(u64::from).fold(1, u64::saturating_mul) <= MAX_EARLY_WORKGROUPS
}

/// A rewritten PTX module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewritten {
    /// The rewritten text.
    pub code: Vec<u8>,
    /// The changes applied to each kernel, by name. Unchanged kernels are absent.
    pub kernels: HashMap<String, Changes>,
}

/// Part of every name that the rewrite adds. A module that already contains it is not rewritten.
const PREFIX: &str = "trunnion_";

/// The first PTX ISA version that has `griddepcontrol`.
const EARLY_VERSION: (u32, u32) = (7, 8);

/// The instructions and declarations that are safe to rewrite around: they access only registers,
/// or access memory in program order. Calls, textures, surfaces, uniform loads (`ldu`) and a
/// kernel's own `griddepcontrol` are deliberately absent.
const KNOWN: &str = "\
    .local .pragma .reg .shared abs activemask add addc and atom bar barrier bfe bfi bfind bra \
    brev clz cnot copysign cos cp cvt cvta div dp2a dp4a ex2 exit fence fma ld ldmatrix lg2 lop3 \
    mad mad24 madc mapa match max membar min mma mov movmatrix mul mul24 neg not or popc prefetch \
    prmt rcp red redux rem ret rsqrt sad selp set setp shf shfl shl shr sin slct sqrt st stmatrix \
    sub subc tanh testp trap vote wgmma wmma xor";

/// Accesses with these modifiers go through caches that `griddepcontrol.wait` does not refresh.
const UNSAFE_MODIFIERS: [&str; 2] = [".const", ".bulk"];

/// A range of the source, and the text that replaces it.
type Edit = (Range<usize>, String);

/// The reason for skipping a rewrite, which is logged.
type Declined = &'static str;

/// Applies each of the `wanted` changes to every kernel for which it is safe and worthwhile.
///
/// Returns `None` if `code` is not PTX, or if no kernel was changed. Every change that is skipped
/// is logged with its reason.
pub fn rewrite(code: &[u8], wanted: Changes) -> Option<Rewritten> {
    let code = code.split(|&byte| byte == 0).next()?;
    let header =
        Header::read(code).inspect_err(|reason| debug!(%reason, "PTX rewrite skipped")).ok()?;
    let tokens = tokenize(code);
    rewrite_module(code, header, &tokens, wanted).unwrap_or_else(|reason| {
        debug!(kernels = ?kernel_names(&tokens), reason, "PTX rewrite skipped");
        None
    })
}

fn kernel_names<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    tokens.windows(2).filter(|pair| pair[0].text == ".entry").map(|pair| pair[1].text).collect()
}

/// Returns `Ok(None)` if no kernel was changed, and an error if the module as a whole is declined.
fn rewrite_module(
    code: &[u8],
    header: Header,
    tokens: &[Token],
    wanted: Changes,
) -> Result<Option<Rewritten>, Declined> {
    let [_, version, _, target, address_size, bits, ..] = tokens[..] else {
        return Err("the module ends after its header");
    };
    // A target with options, such as `debug`, has a comma in the position of `.address_size`.
    if (address_size.text, bits.text) != (".address_size", "64") {
        return Err("the target has options, or is not followed by `.address_size 64`");
    }
    if tokens.iter().any(|token| token.text == "#") {
        return Err("the module has preprocessor directives");
    }
    if tokens.iter().any(|token| token.text.contains(PREFIX)) {
        return Err("the module already has names with the rewrite's prefix");
    }

    let known: HashSet<_> = KNOWN.split_whitespace().collect();
    let mut edits = Vec::new();
    let mut kernels = HashMap::new();
    for entry in &entries(code, tokens).ok_or("the module could not be split into statements")? {
        let kernel = entry.name;
        if let Some(token) = first_unknown(&entry.body, &known) {
            let reason = format_args!("`{token}` is not known to be safe");
            debug!(kernel, %reason, "PTX rewrite skipped");
            continue;
        }
        let log =
            |change: &str, reason: Declined| debug!(kernel, change, reason, "PTX rewrite skipped");
        let table = wanted.read_table.then(|| table_edits(entry));
        let table = table.and_then(|edits| edits.map_err(|reason| log("read_table", reason)).ok());
        let early = wanted.start_early.then(|| early_edits(entry, header.target));
        let early = early.and_then(|edits| edits.map_err(|reason| log("start_early", reason)).ok());
        let applied = Changes { start_early: early.is_some(), read_table: table.is_some() };
        if applied != Changes::default() {
            // The table's edits go first, so that it is read while the previous kernel still runs.
            edits.extend([table, early].into_iter().flatten().flatten());
            if kernels.insert(kernel.to_owned(), applied).is_some() {
                // The vendor's driver rejects such a module, with its own error.
                return Err("two kernels have the same name");
            }
        }
    }
    if kernels.is_empty() {
        return Ok(None);
    }
    if kernels.values().any(|applied| applied.start_early) {
        let (major, minor) = header.version.max(EARLY_VERSION);
        edits.push((version.range(), format!("{major}.{minor}")));
        edits.push((target.range(), header.target.max(Architecture::new(9, 0)).to_string()));
    }
    Ok(Some(Rewritten { code: apply(code, edits).ok_or("two edits overlap")?, kernels }))
}

/// Returns the first opcode or modifier in `body` that makes the kernel unsafe to rewrite.
fn first_unknown<'a>(body: &Body<'a>, known: &HashSet<&str>) -> Option<&'a str> {
    body.statements.iter().find_map(|statement| {
        let opcode = statement[0].text;
        if known.contains(opcode) {
            UNSAFE_MODIFIERS.into_iter().find(|modifier| has(statement, modifier))
        } else {
            Some(opcode)
        }
    })
}

/// Returns whether a `.nc` load follows a store, or shares a loop with a barrier. The assembler may
/// hoist a `.nc` load above a store or a barrier, but not an ordinary load, and losing that freedom
/// can cost more than an early start saves.
fn benefits_from_hoisted_loads(Body { statements, loops, .. }: &Body) -> bool {
    let positions = |predicate: &dyn Fn(&[Token]) -> bool| -> Vec<usize> {
        (0..statements.len()).filter(|&at| predicate(statements[at])).collect()
    };
    let loads = positions(&|it| has(it, ".nc"));
    let stores = positions(&|it| it[0].text == "st" && !has(it, ".shared") && !has(it, ".local"));
    let barriers = positions(&|it| ["bar", "barrier"].contains(&it[0].text));
    let within = |positions: &[usize], span: &Range<usize>| {
        positions
            .get(positions.partition_point(|&at| at < span.start))
            .is_some_and(|&at| at < span.end)
    };
    stores.first().is_some_and(|&first| within(&loads, &(first..usize::MAX)))
        || loops.iter().any(|it| within(&loads, it) && within(&barriers, it))
}

/// Returns the edits for [`Changes::start_early`]. Each `.nc` load becomes an ordinary load,
/// because the assembler could hoist a `.nc` load above the wait.
fn early_edits(entry: &Entry, target: Architecture) -> Result<Vec<Edit>, Declined> {
    // Before sm_70 a warp's threads run in lockstep. Code may rely on that, and raising its target
    // to sm_90 would remove the guarantee.
    if target.major < 7 {
        return Err("the target is older than sm_70, so the code may rely on lockstep warps");
    }
    // A generated kernel already has its loads and its prefetches where they belong.
    let is_generated = entry.name.starts_with(GENERATED_KERNEL_PREFIX);
    if !is_generated && benefits_from_hoisted_loads(&entry.body) {
        return Err("a `.nc` load follows a store, or shares a loop with a barrier");
    }
    let tokens = entry.body.statements.iter().copied().flatten();
    let mut edits: Vec<Edit> = tokens
        .filter(|token| token.text == ".nc")
        .map(|token| (token.range(), String::new()))
        .collect();
    // A kernel may release the next kernel before or after its own wait. In measurements, releasing
    // first suits reductions and single workgroups, and waiting first suits elementwise kernels.
    let cooperates = entry.body.statements.iter().any(|it| ["shfl", "bar"].contains(&it[0].text));
    // The leading arithmetic on the arguments can run before the wait, while the previous kernel is
    // still running.
    let straight_line = &entry.body.statements[..entry.body.straight_line.len()];
    let hoisted_count = straight_line.iter().take_while(|it| is_arithmetic(it)).count();
    // A reduction mostly reads weights, which are not in cache. An elementwise kernel reads what
    // the previous kernel just wrote, so prefetching gains it nothing.
    let addresses = if cooperates && !is_generated {
        prefetch::addresses(&entry.body, hoisted_count)
    } else {
        Vec::new()
    };
    let max_releasing = if addresses.is_empty() && !is_generated {
        MAX_RELEASING_WORKGROUPS
    } else {
        MAX_EARLY_WORKGROUPS
    };
    let [size, axis, waits, releases, alone] =
        ["size", "axis", "waits", "releases", "alone"].map(|name| format!("%{PREFIX}{name}"));
    let release_if = |condition| format!("\n\t@{condition} griddepcontrol.launch_dependents;");
    // Workgroups that start early gather on the multiprocessors that happen to be free. That makes
    // a chain of products much slower, so a generated product releases the next kernel only by
    // ending.
    let multiplies = entry.body.statements.iter().any(|it| ["mma", "wgmma"].contains(&it[0].text));
    let (first, then) = if is_generated && multiplies {
        (String::new(), String::new())
    } else if cooperates && !is_generated {
        (release_if(&releases), String::new())
    } else {
        (release_if(&alone), release_if(&releases))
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
    edits.push((entry.body_start..entry.body_start, prologue));
    let wait_offset =
        entry.body.straight_line[..hoisted_count].last().map_or(entry.body_start, |&end| end);
    let fetches = addresses.iter().map(|it| format!("\n\t@{waits} prefetch.global.L2 {it};"));
    let wait = format!("\n\t@{waits} griddepcontrol.wait;{then}");
    edits.push((wait_offset..wait_offset, fetches.chain([wait]).collect()));
    Ok(edits)
}

/// Returns whether a statement is known not to branch, and to read and write only registers and
/// parameters.
fn is_arithmetic(statement: &[Token]) -> bool {
    const ARITHMETIC: &str = ".reg .shared add and bfe cvt cvta div mad max min mov mul neg not or \
        prefetch prmt rem selp setp shf shl shr sub xor";
    ARITHMETIC.split(' ').any(|it| it == statement[0].text)
        || matches!(statement, [load, space, ..] if (load.text, space.text) == ("ld", ".param"))
}

/// Returns the edits for [`Changes::read_table`]. Every parameter must be a scalar, and the 8-byte
/// parameters must only ever be loaded whole.
fn table_edits(entry: &Entry) -> Result<Vec<Edit>, Declined> {
    const WIDE: [&str; 4] = [".b64", ".u64", ".s64", ".f64"];
    const NOT_SCALAR: [&str; 3] = ["[", ".v2", ".v4"];
    const PARTIAL_USE: Declined = "an 8-byte parameter is used other than by loading it whole";
    let mut wide = HashMap::new();
    let mut extra = String::new();
    let mut prologue = String::new();
    for parameter in &entry.parameters {
        if NOT_SCALAR.iter().any(|it| has(parameter, it)) {
            return Err("a parameter is an array or a vector");
        }
        if WIDE.iter().any(|it| has(parameter, it)) {
            let name = parameter.last().ok_or("a parameter has no name")?.text;
            let index = wide.len();
            let from = format!("{PREFIX}entry{index}");
            let sum = format!("%{PREFIX}sum{index}");
            extra += &format!(",\n\t.param .u64 {from}");
            prologue += &format!(
                "\n\t.reg .b64 {sum}, %{from};\n\t.reg .pred {sum}_moves;\
                 \n\tld.param.b64 {sum}, [{name}];\n\tld.param.b64 %{from}, [{from}];\
                 \n\tsetp.ne.b64 {sum}_moves, %{from}, 0;\
                 \n\t@{sum}_moves ld.global.b64 %{from}, [%{from}];\
                 \n\tadd.s64 {sum}, {sum}, %{from};"
            );
            if wide.insert(name, sum).is_some() {
                return Err("two parameters have the same name");
            }
        }
    }
    let last = entry.parameters.last().and_then(|parameter| parameter.last());
    let end = last.ok_or("the kernel has no parameters")?.end;
    let mut edits = vec![(end..end, extra), (entry.body_start..entry.body_start, prologue)];
    let uses_wide_parameter =
        |tokens: &[Token]| tokens.iter().any(|token| wide.contains_key(token.text));
    for statement in entry.body.statements.iter().filter(|statement| uses_wide_parameter(statement))
    {
        let texts: Vec<_> = statement.iter().map(|token| token.text).collect();
        let ["ld", ".param", width, target, ",", "[", name, "]"] = texts[..] else {
            return Err(PARTIAL_USE);
        };
        let sum = wide.get(name).filter(|_| WIDE.contains(&width)).ok_or(PARTIAL_USE)?;
        let range = statement[0].range().start..statement[7].end;
        edits.push((range, format!("mov.b64 {target}, {sum}")));
    }
    Ok(edits)
}

/// Applies the edits, or returns `None` if two overlap. Insertions at the same offset keep their
/// order.
fn apply(code: &[u8], mut edits: Vec<Edit>) -> Option<Vec<u8>> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut text = Vec::with_capacity(code.len());
    let mut done = 0;
    for (range, new) in edits {
        text.extend(code.get(done..range.start)?);
        text.extend(new.as_bytes());
        done = range.end;
    }
    text.extend(code.get(done..)?);
    Some(text)
}
