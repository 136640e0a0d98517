//! Which executables from IREE's compiler are rejected, and what is reported about accepted ones.

use std::slice;

use bytes::Bytes;
use trunnion_hal::ErrorKind::{self, InvalidArgument, InvalidData, Unsupported};
use trunnion_hal::args;
use trunnion_sys::hip::*;
use trunnion_testkit::amd;

use super::container::Container;
use super::rig;
use super::spy::{self, calls_of, count};
use crate::rig::*;

crate::cases::cases![
    a_faulty_export_never_reaches_hip,
    faulty_code_never_reaches_hip,
    a_failed_load_has_a_hint_and_unloads_the_other_modules,
    a_failed_load_includes_hips_log,
    each_kernel_gets_its_shared_memory_limit,
    an_export_is_found_in_its_own_module,
    a_kernel_and_its_profile_report_its_source,
    a_grid_beyond_hips_thread_limit_is_rejected,
];

// Offsets and sizes in an ELF file header and section header.
const SECTIONS: usize = 40;
const FLAGS: usize = 48;
const SECTION_COUNT: usize = 60;
const SECTION_LEN: usize = 64;
const SECTION_TYPE: usize = 4;
const SECTION_START: usize = 24;
const NOBITS: u8 = 8;

fn last_section(code: &mut [u8]) -> &mut [u8] {
    let table = u64::from_le_bytes(*code[SECTIONS..].first_chunk().unwrap()) as usize;
    let start = table + SECTION_LEN * (usize::from(code[SECTION_COUNT]) - 1);
    &mut code[start..]
}

fn replace(code: &mut [u8], old: &[u8], new: &[u8]) {
    let start = code.windows(old.len()).position(|window| window == old).unwrap();
    code[start..][..new.len()].copy_from_slice(new);
}

fn with(change: fn(&mut Container)) -> Bytes {
    Container::with(change)
}

#[track_caller]
fn assert_rejected_before_hip(cases: &[(Bytes, ErrorKind, &[&str])]) {
    let rig = rig();
    for (image, kind, phrases) in cases {
        assert_eq!(calls_of(|| assert_error(load(&rig, image), *kind, phrases)), [""; 0]);
    }
}

fn a_faulty_export_never_reaches_hip() {
    let (valid, named) = (with(|_| {}), "\"one.step\"");
    let of_version_1 = [b"HIP1\x01", &valid[5..]].concat().into();
    assert_rejected_before_hip(&[
        (of_version_1, InvalidData, &["version 1"]),
        (valid.slice(..valid.len() - 1), InvalidData, &["cut short"]),
        (with(|c| c.modules.push(vec![])), InvalidData, &["module 1", "no code"]),
        (with(|c| c.module = 1), InvalidData, &[named, "module 1", "only 1"]),
        (with(|c| c.symbol.clear()), InvalidData, &["export 0", "no name"]),
        (with(|c| c.symbol = "two".into()), InvalidData, &[named, "of module 0", "\"two\""]),
        (with(|c| c.block = [1, 0, 1]), InvalidData, &[named, "[1, 0, 1]"]),
        (with(|c| c.block = [1, 1, 1025]), Unsupported, &[named, "1025 threads along z", "1024"]),
        (with(|c| c.block = [64, 32, 1]), Unsupported, &[named, "2048 threads", "is 1024"]),
        (with(|c| c.block = [2, 1, 1]), InvalidData, &[named, "[2, 1, 1]", "its code"]),
        (with(|c| c.shared_memory = 65537), Unsupported, &[named, "65537 bytes", "is 65536"]),
        (with(|c| c.constants = 129), Unsupported, &[named, "129 constants", "is 128"]),
        (with(|c| c.bindings = 65), Unsupported, &[named, "65 bindings", "is 64"]),
        (with(|c| c.constants = 0), InvalidData, &[named, "0 constants", "parameter 1"]),
        (with(|c| c.bindings = 0), InvalidData, &[named, "0 bindings", "parameter 0"]),
        (with(|c| c.function = vec![0xFF]), InvalidData, &[named, "debug information"]),
        (with(|c| c.source_path = vec![0xFF]), InvalidData, &["source file 0"]),
    ]);
}

fn faulty_code_never_reaches_hip() {
    let with_code = |change: fn(&mut Vec<u8>)| Container::with(|c| change(&mut c.modules[0]));
    let empty_and_far = with_code(|code| {
        let section = last_section(code);
        (section[SECTION_TYPE], section[SECTION_START + 3]) = (NOBITS, 1);
    });
    let with_static_memory = Container::with(|c| {
        replace(&mut c.modules[0], b"group_segment_fixed_size\0", b"group_segment_fixed_size\x10");
        c.shared_memory = 65536;
    });
    let phrases = ["gfx1030", amd::chip(), "--iree-rocm-target"];
    assert_rejected_before_hip(&[
        (with_code(|code| code[FLAGS] = 0x36), Unsupported, &phrases),
        (with_code(|code| code[0] = b'_'), InvalidData, &["module 0", "damaged"]),
        (with_code(|code| code.truncate(code.len() - 1)), InvalidData, &["module 0"]),
        (with_code(|code| last_section(code)[SECTION_START + 3] = 1), InvalidData, &["cut short"]),
        (with_code(|code| code[SECTIONS..FLAGS].fill(0)), InvalidData, &["table of sections"]),
        (empty_and_far, InvalidData, &["module 0", "extends past the file's"]),
        (with_static_memory, Unsupported, &["65552 bytes of shared memory", "is 65536"]),
    ]);
}

fn a_failed_load_has_a_hint_and_unloads_the_other_modules() {
    let rig = rig();
    let image = with(|c| {
        c.modules = vec![c.modules[0].clone(); 3];
        // The metadata now names a kernel descriptor that the module lacks.
        replace(&mut c.modules[2], b".kd", b".kx");
    });
    let phrases = ["module 2", "hipModuleLoadDataEx failed", amd::chip(), "AMD_LOG_LEVEL"];
    let calls = calls_of(|| assert_error(load(&rig, &image), InvalidData, &phrases));
    assert_eq!((count(&calls, "hipModuleLoadDataEx"), count(&calls, "hipModuleUnload")), (3, 2));
}

/// No release of HIP writes a log yet, so the hook does what HIP's header describes.
fn a_failed_load_includes_hips_log() {
    const TEXT: &[u8] = b"undefined symbol: helper\n";
    let rig = rig();
    let image = with(|_| {});
    // A log may fill its buffer, and then has no NUL.
    for fills_buffer in [false, true] {
        let _hook = spy::hook((), move |(), call| {
            let ("hipModuleLoadDataEx", &[_, _, count, options, values]) = (call.name, call.args)
            else {
                return call.forward();
            };
            // SAFETY: the call passes two arrays of `count` items, and a buffer of the stated size.
            let log = unsafe {
                let options = slice::from_raw_parts(options as *const hipJitOption, count as usize);
                let values = slice::from_raw_parts(values as *const usize, count as usize);
                let value = |option| Some(values[options.iter().position(|&it| it == option)?]);
                (value(hipJitOptionErrorLogBuffer).zip(value(hipJitOptionErrorLogBufferSizeBytes)))
                    .map(|(start, len)| slice::from_raw_parts_mut(start as *mut u8, len))
            };
            let text = TEXT.iter().cycle().take(if fills_buffer { usize::MAX } else { TEXT.len() });
            log.into_iter().flatten().zip(text).for_each(|(to, from)| *to = *from);
            hipErrorInvalidImage.into()
        });
        let phrases = ["module 0", "hipErrorInvalidImage", "undefined symbol: helper"];
        assert_error(load(&rig, &image), InvalidData, &phrases);
    }
}

fn each_kernel_gets_its_shared_memory_limit() {
    let rig = rig();
    let limits_set_for = |image: &Bytes| {
        let calls = spy::listen();
        let executable = load(&rig, image).unwrap();
        let sets = calls.take().into_iter().filter(|(name, _)| *name == "hipFuncSetAttribute");
        let limit = |(_, args): (_, Vec<u64>)| {
            assert_eq!(args[1], u64::from(hipFuncAttributeMaxDynamicSharedMemorySize));
            args[2]
        };
        (sets.map(limit).collect::<Vec<_>>(), executable)
    };
    assert_eq!(limits_set_for(&with(|c| c.shared_memory = 50_000)).0, [50_000]);

    // A user's kernel may be launched with all the memory that its static variables leave.
    let (limits, executable) = limits_set_for(&Bytes::from_static(super::USER_KERNELS));
    assert_eq!(limits.len(), executable.kernels().len());
    assert_eq!(limits.iter().max(), Some(&65536));
}

fn an_export_is_found_in_its_own_module() {
    let mut rig = rig();
    let image = with(|c| {
        let other = format!("{}/src/amd_kernels/objects", env!("CARGO_MANIFEST_DIR"));
        c.modules.insert(0, std::fs::read(format!("{other}/{}.hsaco", amd::chip())).unwrap());
        (c.module, c.shared_memory) = (1, 65536);
    });
    let executable = load(&rig, &image).unwrap();
    let file = &executable.source_files()[0];
    assert_eq!((&*file.path, &*file.content), ("step.mlir", &b"return"[..]));
    rig.kernel = executable.kernel_at(0).unwrap();
    let row = rig.row(1);
    rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
    assert_row(&row, 32);
}

fn a_kernel_and_its_profile_report_its_source() {
    let rig = rig();
    let times = rig.profile(&rig.stages(&[&[0]]), &[&rig.row(1)]).unwrap();
    assert_eq!(times[0].source, rig.kernel.info().source);
    let source = times[0].source.as_ref().unwrap();
    let location = source.location.as_ref().unwrap();
    assert_eq!(source.function, "one.step");
    assert!(location.file.ends_with(".mlir"), "{location:?}");
    let line = SOURCE.lines().nth(location.line as usize - 1).unwrap();
    assert!(line.contains("export public @\"one.step\""), "{location:?}");
}

fn a_grid_beyond_hips_thread_limit_is_rejected() {
    let rig = rig();
    let kernel = load(&rig, &Bytes::from_static(super::USER_KERNELS)).unwrap().kernel("advance");
    let kernel = kernel.unwrap().with_workgroup_size([16, 1, 1]).unwrap();
    let finish = |groups| {
        let mut recorder = rig.record();
        // SAFETY: the command buffer is never submitted.
        unsafe { recorder.launch(&kernel, [groups, 1, 1], args![0u32, slot(0)]) }.unwrap();
        recorder.finish()
    };
    finish((1 << 28) - 1).unwrap();
    assert_error(finish(1 << 28), InvalidArgument, &["advance", "268435455"]);
}
