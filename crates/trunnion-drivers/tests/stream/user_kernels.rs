//! User kernels: which code reaches the vendor's library, and what a replay costs.

use trunnion_hal::{Binding, Device, ErrorKind, Image, Kernel, Recorder, Result, Slot, args};

use crate::failures::{fail_each_call_of, retry_once};
use crate::mock::{PTX, calls_of, gpu, open, with_gpu, with_rig};
use crate::rig::*;

macro_rules! image {
    ($name:literal) => {
        &include_bytes!(concat!(
            "../../../../testing/trunnion-conformance/tests/conformance/user_kernels/images/",
            $name
        ))[..]
    };
}

fn kernel(device: &Device, image: impl Into<Image>, name: &str) -> Result<Kernel> {
    // SAFETY: the code is the conformance suite's.
    unsafe { device.load(image) }?.kernel(name)?.with_workgroup_size([ROW as u32 / 4, 1, 1])
}

fn advance(recorder: &mut Recorder, kernel: &Kernel, row: Binding<'_>) {
    // SAFETY: the row has a word for each thread.
    unsafe { recorder.launch(kernel, [1; 3], args![1u32, row]) }.unwrap();
    recorder.barrier();
}

#[test]
fn the_vendor_gets_only_the_best_code_for_the_gpu() {
    // Each case expects the architecture byte of a cubin's header, or a line of PTX.
    let cases = [
        (image!("zstd.fatbin"), Ok(86)),
        (image!("lz4.fatbin"), Ok(80)),
        (image!("sm_80.cubin"), Ok(80)),
        (image!("plain.fatbin"), Err(".target sm_75")),
    ];
    with_rig(|rig| {
        for (image, expected) in cases {
            kernel(rig, image, "advance").unwrap();
            let given = gpu().images.pop().unwrap();
            match expected {
                Ok(architecture) => {
                    assert_eq!((&given[1..4], given[48]), (&b"ELF"[..], architecture))
                }
                Err(line) => assert!(String::from_utf8(given).unwrap().contains(line)),
            }
        }
    });
}

#[test]
fn unsupported_or_damaged_code_never_reaches_the_vendor() {
    use ErrorKind::{InvalidData, Unsupported};
    let mut later_fatbin = image!("plain.fatbin").to_vec();
    later_fatbin[16 + 28] = 90;
    let many = format!(".entry many({}) {{ ret; }}", [".param .u32 p"; 193].join(","));
    let cases: [(Image, _, &[&str]); 6] = [
        (image!("sm_100.cubin").into(), Unsupported, &["a cubin for sm_100", "-arch=sm_86"]),
        (later_fatbin.into(), Unsupported, &["PTX for sm_90", "cuda:0 (sm_86)"]),
        (format!("{PTX}{many}").into(), Unsupported, &["many", "193 arguments", "192"]),
        (image!("sm_80.cubin")[..12_000].into(), InvalidData, &[]),
        (image!("zstd.fatbin")[..7_000].into(), InvalidData, &["cut short"]),
        (PTX[..PTX.len() - 50].into(), InvalidData, &["cut short"]),
    ];
    with_rig(|rig| {
        for (image, kind, phrases) in cases {
            assert_eq!(calls_of(|| assert_error(kernel(rig, image, "advance"), kind, phrases)), []);
        }
    });
}

#[test]
fn a_kernel_may_use_all_shared_memory_beyond_its_static_part() {
    with_rig(|rig| {
        let reverse = kernel(rig, PTX, "reverse").unwrap();
        reverse.with_shared_memory(101_372).unwrap();
        assert_error(reverse.with_shared_memory(101_373), ErrorKind::InvalidArgument, &["101372"]);
    });
}

#[test]
fn a_replay_updates_only_what_changed_and_alternating_tables_need_no_updates() {
    with_rig(|rig| {
        let (kernel, mut recorder) = (kernel(rig, PTX, "advance").unwrap(), rig.record());
        (0..16).for_each(|_| advance(&mut recorder, &kernel, slot(0)));
        advance(&mut recorder, &kernel, slot(1));
        let (commands, rows) = (recorder.finish().unwrap(), [0; 5].map(|word| rig.row(word)));
        let mut steps = [0; 5];
        // Each table, with the number of graphs built and of nodes updated for it.
        for (table, cost) in [
            ([0, 3], (1, 0)),
            ([0, 4], (0, 1)),
            ([0, 3], (0, 1)),
            ([1, 3], (0, 16)),
            ([0, 3], (1, 0)),
            ([1, 3], (0, 0)),
            ([0, 3], (0, 0)),
            ([2, 3], (0, 16)),
            ([4, 3], (0, 16)),
            ([2, 3], (0, 16)),
            ([4, 3], (0, 0)),
            ([2, 3], (0, 0)),
        ] {
            let before = rig.statistics();
            rig.submit(&commands, &table.map(|index| &rows[index])).unwrap();
            let after = rig.statistics();
            let built = after.graphs_built - before.graphs_built;
            assert_eq!((built, after.graph_nodes_updated - before.graph_nodes_updated), cost);
            steps[table[0]] += 16;
            steps[table[1]] += 1;
        }
        rows.iter().zip(steps).for_each(|(row, n)| assert_row(row, stepped(0, &vec![1; n])));
    });
}

#[test]
fn a_cooperative_launch_splits_the_graph() {
    with_rig(|rig| {
        let step = kernel(rig, PTX, "advance").unwrap();
        let meet = kernel(rig, PTX, "meet").unwrap().cooperative().unwrap();
        assert_eq!(meet.occupancy().unwrap(), 82 * 1536 / 16);
        let (mut recorder, row) = (rig.record(), rig.row(0));
        advance(&mut recorder, &step, slot(0));
        // SAFETY: the row has a word for each workgroup.
        unsafe { recorder.launch(&meet, [16, 1, 1], args![Slot(0).at_least(4), slot(0)]) }.unwrap();
        recorder.barrier();
        advance(&mut recorder, &step, slot(0));
        let commands = recorder.finish().unwrap();
        rig.submit(&commands, &[&row]).unwrap().wait().unwrap();
        let calls = calls_of(|| drop(rig.submit(&commands, &[&row]).unwrap()));
        assert_eq!(calls, [("cuGraphLaunch", 2), ("cuLaunchCooperativeKernel", 1)]);
        assert_row(&row, stepped(16, &[1]));
    });
}

#[test]
fn a_profile_has_the_times_of_the_events_around_each_dispatch() {
    with_gpu(|| {
        let rig = Rig::new(open().unwrap()).unwrap();
        let (mut recorder, row) = (rig.record(), rig.row(0));
        rig.step(&mut recorder, &row, 1);
        (0..3).for_each(|_| recorder.fill(slot(0), &[0]).unwrap());
        rig.step(&mut recorder, &row, 1);
        let times = rig.profile(&recorder.finish().unwrap(), &[&rig.row(0)]).unwrap();
        let since = |moment: std::time::Instant| (moment - times[0].start).as_millis();
        let spans: Vec<_> = times.iter().map(|time| since(time.start)..since(time.end)).collect();
        assert_eq!(spans, [0..1, 4..5]);
    });
}

#[test]
fn any_one_call_may_fail_with_nothing_leaked() {
    fail_each_call_of(|| {
        let device = retry_once(open);
        let kernel = retry_once(|| kernel(&device, PTX, "advance"));
        retry_once(|| kernel.occupancy());
        let mut recorder = device.record();
        recorder.fill(slot(0), &[0]).unwrap();
        recorder.barrier();
        (0..16).for_each(|_| advance(&mut recorder, &kernel, slot(0)));
        let commands = recorder.finish().unwrap();
        let rows = [(); 2].map(|()| retry_once(|| device.register(vec![9u32; ROW / 4])));
        for row in rows.iter().cycle().take(4) {
            retry_once(|| device.submit(&commands, &[row]));
        }
        retry_once(|| device.profile(&commands, &[&rows[0]]));
        rows.iter().for_each(|row| assert_row(row, stepped(0, &[1; 16])));
    });
}

/// Returns IREE's executable with `cubin` as its code, as `--iree-cuda-use-ptxas` produces.
fn executable_with_cubin(cubin: &[u8]) -> Vec<u8> {
    let mut image = patched(b"\x08\0\0\0one_step", b"\x07\0\0\0reverse\0").to_vec();
    let word = |image: &[u8], at: usize| bytemuck::pod_read_unaligned::<u32>(&image[at..][..4]);
    let code = image.windows(4).position(|window| window == b"//\n/").unwrap() - 4;
    let field = (64..code).step_by(4).find(|&at| at + word(&image, at) as usize == code).unwrap();
    image.resize(image.len().next_multiple_of(4), 0);
    let offset = (image.len() - field) as u32;
    image[field..][..4].copy_from_slice(&offset.to_le_bytes());
    image.extend([&(cubin.len() as u32).to_le_bytes(), cubin, &[0]].concat());
    let len = image.len() as u64 - 64;
    image[8..16].copy_from_slice(&len.to_le_bytes());
    image
}

#[test]
fn a_compiled_executable_may_hold_a_cubin() {
    with_rig(|rig| {
        let try_with = |cubin| load(rig, &executable_with_cubin(cubin).into());
        try_with(image!("sm_80.cubin")).unwrap().kernel("one.step").unwrap();
        assert!(gpu().images.pop().unwrap() == image!("sm_80.cubin")[..64]);
        let calls = calls_of(|| {
            assert_error(try_with(image!("sm_100.cubin")), ErrorKind::Unsupported, &["sm_100"]);
            let cut = try_with(&image!("sm_80.cubin")[..12_000]);
            assert_error(cut, ErrorKind::InvalidData, &["module 0"]);
        });
        assert_eq!(calls, []);
    });
}
