//! Tests of the PTX rewrite. NVIDIA's assembler checks each result.

use std::fs;

use trunnion_rewrite::ptx::{Changes, Rewritten, rewrite};
use trunnion_testkit::ptx::assemble;
use trunnion_testkit::{Target, compile};

const EARLY: Changes = Changes { start_early: true, read_table: false };
const TABLE: Changes = Changes { start_early: false, read_table: true };
const BOTH: Changes = Changes { start_early: true, read_table: true };
const NEITHER: Changes = Changes { start_early: false, read_table: false };

/// Rewrites `code`, assembles the result for the oldest architecture that it should support, and
/// checks that nothing unsafe precedes the wait.
fn rewrite_and_check(code: &str, wanted: Changes) -> Option<Rewritten> {
    let rewritten = rewrite(code.as_bytes(), wanted)?;
    assemble(&rewritten.code, if wanted.start_early { "sm_90" } else { "sm_80" });
    let text = String::from_utf8_lossy(&rewritten.code);
    for kernel in text.split(".entry ").skip(1) {
        let applied = rewritten.kernels.get(kernel.split('(').next().unwrap());
        if applied.is_some_and(|applied| applied.start_early) {
            let (before, after) = kernel.split_once("griddepcontrol.wait;").unwrap();
            let mut accesses = before.lines().filter(|it| it.contains("ld.") || it.contains("st."));
            assert!(
                accesses.all(|it| it.contains("trunnion_") || it.contains("ld.param")),
                "{kernel}"
            );
            let body = before.split_once('{').unwrap().1;
            assert!([":", "bra", "ret", "{"].iter().all(|it| !body.contains(it)), "{kernel}");
            assert!(!after.contains(".nc."), "{kernel}");
        }
    }
    Some(rewritten)
}

#[test]
fn every_kernel_of_a_model_is_rewritten() {
    let source = "
        func.func @main(%a: tensor<64x64xf16>, %x: tensor<?x64xf32>, %v: tensor<64xf32>)
            -> (tensor<64x64xf16>, tensor<?x64xf32>, tensor<64xf32>, tensor<f32>) {
          %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
          %product = linalg.matmul ins(%a, %a : tensor<64x64xf16>, tensor<64x64xf16>)
              outs(%zeros : tensor<64x64xf16>) -> tensor<64x64xf16>
          %powers = math.exp %x : tensor<?x64xf32>
          %roots = math.sqrt %v : tensor<64xf32>
          %zero = arith.constant dense<0.0> : tensor<f32>
          %sum = linalg.reduce { arith.addf } ins(%v : tensor<64xf32>) outs(%zero : tensor<f32>)
              dimensions = [0]
          return %product, %powers, %roots, %sum
              : tensor<64x64xf16>, tensor<?x64xf32>, tensor<64xf32>, tensor<f32>
        }";
    let module = fs::read(compile(source, Target::Cuda, &[])).unwrap();
    let module = String::from_utf8_lossy(&module);
    let code = module[module.find(".version").unwrap()..].split('\0').next().unwrap();
    assert!(code.contains("ld.global.nc") && code.contains("shfl.sync"));
    for wanted in [EARLY, TABLE, BOTH] {
        let kernels = rewrite_and_check(code, wanted).unwrap().kernels;
        assert_eq!(kernels.len(), code.matches(".entry").count());
        assert!(kernels.values().all(|&applied| applied == wanted), "{kernels:?}");
    }
}

const HEADER: &str = ".version 7.6\n.target sm_80\n.address_size 64\n";

fn module(header: &str, parameter: &str, body: &str) -> String {
    format!(
        "{header}.file 1 \"a;b.cu\"\n.const .u32 scale;\n.func helper() {{ ret; }}
        .visible .entry k(.param .u64 p, {parameter}) {{
          .reg .b64 %a; .reg .b32 %r; .reg .f64 %d; .reg .pred %q;
          ld.param.u64 %a, [p]; setp.eq.u64 %q, %a, 0;
          {body}
          ret;
        }}"
    )
}

#[test]
fn only_recognised_kernels_are_changed() {
    const LOAD: &str = "ld.global.nc.u32 %r, [%a];";
    const STORE: &str = "st.global.u32 [%a], %r;";
    let word = ".param .u32 n";
    for (parameter, body, expected) in [
        (word, &*format!("{LOAD} {STORE}"), BOTH),
        (word, "again: @!%q ld.param.u64 %a, [p]; { .reg .b32 %s; } @%q bra again;", BOTH),
        (word, ".loc 1 2 3\n ld.global/* ; */.nc.u32 %r, [%a]; // call helper;", BOTH),
        (word, "@%q bra over; add.u32 %r, %r, 1; over: add.u32 %r, %r, 1;", BOTH),
        (".param .f64 n", "ld.param.f64 %d, [n];", BOTH),
        // The load could no longer be hoisted above the store, so the kernel does not start early.
        (word, &format!("{STORE} {LOAD}"), TABLE),
        (word, &format!("again: {LOAD} {STORE} @%q bra again;"), BOTH),
        (word, &format!("$L_1: {LOAD} bar.sync 0; @%q bra.uni $L_1;"), TABLE),
        (word, &format!("again: {LOAD} @%q bra again; bar.sync 0; {STORE}"), BOTH),
        (word, "ld.param.u32 %r, [p];", EARLY),
        (word, "ld.param.u32 %r, [p+4];", EARLY),
        (word, "mov.u64 %a, p;", EARLY),
        (".param .align 8 .b8 n[8]", "", EARLY),
        (word, "call helper;", NEITHER),
        (word, ".loc 1 2 3 call helper;\n", NEITHER),
        (word, "ld.const.u32 %r, [scale];", NEITHER),
        (word, "ldu.global.u32 %r, [%a];", NEITHER),
        (word, "tex.1d.v4.u32.s32 {%r, %r, %r, %r}, [%a, {%r}];", NEITHER),
        (word, "griddepcontrol.launch_dependents;", NEITHER),
        (word, ".reg .b64 %trunnion_sum0;", NEITHER),
    ] {
        let applied =
            rewrite_and_check(&module(HEADER, parameter, body), BOTH).map(|it| it.kernels["k"]);
        assert_eq!(applied.unwrap_or(NEITHER), expected, "{parameter}: {body}");
    }
}

#[test]
fn a_generated_kernel_starts_early_and_prefetches_before_it_waits() {
    let body =
        "@%q prefetch.global.L2 [%a]; again: ld.global.nc.u32 %r, [%a]; bar.sync 0; @%q bra again;";
    let plain = module(HEADER, ".param .u32 n", body);
    assert_eq!(rewrite_and_check(&plain, EARLY), None);
    let generated = plain.replace(".entry k(", ".entry generated_k(");
    let code = String::from_utf8(rewrite_and_check(&generated, EARLY).unwrap().code).unwrap();
    assert!(code.find("prefetch.global").unwrap() < code.find("griddepcontrol.wait").unwrap());
}

#[test]
fn a_reduction_prefetches_only_per_workgroup_addresses_that_it_always_loads() {
    const PER_WORKGROUP: &str = "mov.u32 %r, %ctaid.x; mad.wide.u32 %a, %r, 4, %a;";
    const LOAD: &str = "ld.global.nc.u32 %r, [%a];";
    const REDUCE: &str = "bar.sync 0;";
    const ROW: &str = "mov.u32 %r, %ctaid.y;";
    for (parts, expected) in [
        (&[PER_WORKGROUP, LOAD, REDUCE][..], &["[%a]"][..]),
        (
            &[PER_WORKGROUP, LOAD, LOAD, "ld.global.nc.u32 %r, [%a+-8];", REDUCE],
            &["[%a]", "[%a+-8]"],
        ),
        (&[PER_WORKGROUP, ROW, "mad.wide.u32 %a, %r, 64, %a;", LOAD, REDUCE], &["[%a]"]),
        (&[PER_WORKGROUP, LOAD], &[]),
        (&[PER_WORKGROUP, "ld.volatile.global.u32 %r, [%a];", REDUCE], &[]),
        // Several workgroups would prefetch the same address.
        (&[LOAD, REDUCE], &[]),
        (&[PER_WORKGROUP, LOAD, REDUCE, ROW], &[]),
        (&[PER_WORKGROUP, "ld.param.u64 %a, [p];", LOAD, REDUCE], &[]),
        // The load may not execute, or its address is not the register's value at the wait.
        (&[PER_WORKGROUP, "@%q bra over;", LOAD, "over:", REDUCE], &[]),
        (&[PER_WORKGROUP, "@%q", LOAD, REDUCE], &[]),
        (&[PER_WORKGROUP, REDUCE, "ret;", LOAD], &[]),
        (&[PER_WORKGROUP, REDUCE, "add.u64 %a, %a, 4;", LOAD], &[]),
        (
            &[
                PER_WORKGROUP,
                "ld.global.nc.v2.b64 {%d, %a}, [%a];",
                "ld.global.nc.u32 %r, [%a+4];",
                REDUCE,
            ],
            &["[%a]"],
        ),
    ] {
        let body = parts.join(" ");
        let code = rewrite_and_check(&module(HEADER, ".param .u32 n", &body), BOTH).unwrap().code;
        let code = String::from_utf8(code).unwrap();
        let (before, _) = code.split_once("griddepcontrol.wait").unwrap();
        let fetched = before.split("prefetch.global.L2 ").skip(1);
        let fetched: Vec<_> = fetched.map(|it| it.split(';').next().unwrap()).collect();
        assert_eq!(fetched, expected, "{body}");
    }
}

#[test]
fn the_version_and_target_are_raised_only_when_needed_and_safe() {
    for (from, to) in [
        ("7.6 sm_80", Some("7.8 sm_90")),
        ("8.4 sm_90a", Some("8.4 sm_90a")),
        ("8.8 sm_120", Some("8.8 sm_120")),
        ("7.6 sm_60", None),
        ("7.6 sm_80,debug", None),
    ] {
        let header =
            |it: &str| format!(".version {}\n.address_size 64\n", it.replace(' ', "\n.target "));
        let rewritten = rewrite(module(&header(from), ".param .u32 n", "").as_bytes(), EARLY);
        let text = rewritten.map(|it| String::from_utf8(it.code).unwrap());
        assert_eq!(
            text.as_ref().and_then(|it| it.split(".file").next()),
            to.map(header).as_deref()
        );
    }
}

#[test]
fn truncated_text_is_not_rewritten() {
    let code = module(HEADER, ".param .u32 n", ".loc 1 2 3\nthere: @!%q bra there;");
    assert!((0..code.len()).all(|len| rewrite(&code.as_bytes()[..len], BOTH).is_none()));
}

#[test]
fn the_drivers_own_kernels_assemble() {
    assemble(include_bytes!("../../trunnion-drivers/src/stream/cuda/transfer.ptx"), "sm_80");
}
