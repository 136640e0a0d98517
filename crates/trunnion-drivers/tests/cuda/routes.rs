//! Compares replays that use programmatic edges and published tables with plain graph replays, and
//! with the host's arithmetic.

use trunnion_hal::{Buffer, CommandBuffer, Device, Slot, args};
use trunnion_sys::cuda::{Api, CUDA_SUCCESS, CUresult};

use crate::rig::{counter, load};

const SOURCE: &str = include_str!("mix.ptx");
const SWAP_AT: &str = "// Neighbours may swap their results here.";
const THREADS: u32 = 64;
const SLOTS: usize = 4;

/// One launch: the slots `a`, `b` and `to`, its `turn`, its workgroups, and whether it swaps.
type Step = ([usize; 3], u32, u32, bool);

fn random(state: &mut u64) -> u32 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*state >> 33) as u32
}

/// Each step reads what the previous step wrote, and overwrites what an earlier step read.
fn steps(len: usize, most_groups: u32, seed: &mut u64) -> Vec<Step> {
    let step = |index: usize| {
        let slots = [index, index + 2 + random(seed) as usize % 2, index + 1].map(|it| it % SLOTS);
        let groups = [1, most_groups, most_groups.min(4096), 1 + random(seed) % most_groups]
            [random(seed) as usize % 4];
        (slots, random(seed) % 1000, groups, random(seed).is_multiple_of(2))
    };
    (0..len).map(step).collect()
}

fn on_host(steps: &[Step], mut rows: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
    for &([a, b, to], turn, groups, swaps) in steps {
        let n = (groups * THREADS) as usize;
        for i in 0..n {
            let mixed = rows[a][(5 * i + turn as usize) % n].wrapping_mul(31);
            rows[to][i ^ usize::from(swaps)] = mixed.wrapping_add(rows[b][n - 1 - i]);
        }
    }
    rows
}

fn record(device: &Device, steps: &[Step]) -> CommandBuffer {
    // A kernel with a shuffle releases its successor at a different point from a kernel without,
    // and prefetches data that its predecessor is still writing.
    let swapping = SOURCE.replace(SWAP_AT, "shfl.sync.bfly.b32 %x, %x, 1, 31, -1;");
    let kernels = [SOURCE.to_owned(), swapping].map(|text| {
        let kernel = load(device, &text.into()).unwrap().kernel("mix").unwrap();
        kernel.with_workgroup_size([THREADS, 1, 1]).unwrap()
    });
    let mut recorder = device.record();
    for &(slots, turn, groups, swaps) in steps {
        let [a, b, to] = slots.map(|it| Slot(it as u32).at_least(4 * (groups * THREADS) as usize));
        let kernel = &kernels[usize::from(swaps)];
        // SAFETY: each buffer has a word for each thread, and the one written is not read.
        unsafe { recorder.launch(kernel, [groups, 1, 1], args![a, turn, b, to]) }.unwrap();
        recorder.barrier();
    }
    recorder.finish().unwrap()
}

/// Opens the same GPU as if its driver were too old for programmatic edges.
fn plain_device() -> Device {
    unsafe extern "C" fn version_12_2(version: *mut i32) -> CUresult {
        // SAFETY: the caller passes a pointer to one integer.
        unsafe { *version = 12020 };
        CUDA_SUCCESS
    }
    let api = Api { cuDriverGetVersion: version_12_2, ..Api::load().unwrap() };
    // SAFETY: the functions are NVIDIA's, except for one that reports an older version.
    Device::new(unsafe { trunnion_drivers::open_cuda(api, 0, &Default::default()) }.unwrap())
}

/// Runs a replay for each input, all in flight together, cycling through `sets` binding tables.
fn replay_all(
    device: &Device,
    steps: &[Step],
    inputs: &[Vec<Vec<u32>>],
    sets: usize,
) -> Vec<Vec<u8>> {
    let upload = |rows: &Vec<Vec<u32>>| -> Vec<Buffer> {
        rows.iter().map(|row| device.upload(bytemuck::cast_slice(row)).unwrap()).collect()
    };
    let (commands, stored) = (record(device, steps), inputs.iter().map(upload).collect::<Vec<_>>());
    let tables: Vec<_> = inputs[..sets].iter().map(upload).collect();
    for (rows, table) in stored.iter().zip(tables.iter().cycle()) {
        rows.iter().zip(table).for_each(|(row, slot)| row.copy_to(slot).unwrap());
        device.submit(&commands, table).unwrap();
        rows.iter().zip(table).for_each(|(row, slot)| slot.copy_to(row).unwrap());
    }
    stored.iter().flatten().map(|row| row.to_vec().unwrap()).collect()
}

pub fn every_strategy_matches_plain_replays(device: Device) {
    let (plain, mut seed) = (plain_device(), 1);
    // These range from kernels so short that several wait at once, to kernels that fill the GPU
    // many times over.
    for (len, most_groups, replays) in [(1000, 2, 256), (300, 200, 64), (60, 4300, 6)] {
        let steps = steps(len, most_groups, &mut seed);
        let mut row = |_| (0..most_groups * THREADS).map(|_| random(&mut seed)).collect();
        let inputs: Vec<Vec<_>> =
            (0..replays).map(|_| (0..SLOTS).map(&mut row).collect()).collect();
        let expected = replay_all(&plain, &steps, &inputs, 1);
        let first = on_host(&steps, inputs[0].clone()).concat();
        assert!(expected[..SLOTS].concat() == bytemuck::cast_slice::<_, u8>(&first));
        for (device, sets) in [(&device, 1), (&device, 2), (&device, replays), (&plain, replays)] {
            let before = counter(device, "tables_published");
            assert!(
                replay_all(device, &steps, &inputs, sets) == expected,
                "{len} steps, {sets} sets"
            );
            let published = counter(device, "tables_published") - before;
            assert_eq!(published > 0, sets > 2);
        }
    }
    assert_eq!(counter(&plain, "programmatic_edges"), 0);
    let is_off = std::env::var("TRUNNION_CUDA_PROGRAMMATIC_EDGES").is_ok_and(|it| it.trim() == "0");
    let has_edges = device.has_feature("sm_90") == Some(true) && !is_off;
    assert_eq!(counter(&device, "programmatic_edges") > 0, has_edges);
}
