//! Which commands are launched as graphs and which directly, and the memory that graphs hold.

use trunnion_hal::{Buffer, CommandBuffer, MemoryKind};
use trunnion_sys::hip::{hipDeviceProp_tR0600, hipErrorNotReady};
use trunnion_testkit::amd;

use super::spy::{self, calls_of, count};
use super::{open, rig};
use crate::cases::{cases, machines};
use crate::rig::*;

cases![
    a_full_rebinding_is_one_launch_for_each_dispatch,
    only_commands_whose_buffers_keep_changing_stay_outside_graphs,
    two_alternating_tables_get_a_graph_each,
    a_replaced_graph_is_kept_until_its_launches_complete,
    rebound_transfers_are_kernels,
    a_long_chain_is_several_graphs,
    transfers_split_the_graph_on_a_gpu_without_builtin_kernels,
];

machines! {
    "CHIP": rebuilt_graphs_keep_memory_flat,
}

const KERNEL: &str = "hipModuleLaunchKernel";
const GRAPH: &str = "hipGraphLaunch";
const INSTANTIATE: &str = "hipGraphInstantiateWithFlags";
const DESTROY: &str = "hipGraphExecDestroy";

/// After this many replays with the same buffers, a command is in a graph again.
pub const SETTLING_REPLAYS: usize = 80;

/// Replays `commands`, waits for them, and returns the calls that this takes, except the wait.
fn replay(rig: &Rig, commands: &CommandBuffer, table: &[&Buffer]) -> Vec<&'static str> {
    let mut calls = calls_of(|| rig.submit(commands, table).unwrap().wait().unwrap());
    assert_eq!(calls.pop(), Some("hipStreamSynchronize"));
    calls
}

fn a_full_rebinding_is_one_launch_for_each_dispatch() {
    let rig = rig();
    for dispatches in [200, 2000] {
        let commands = rig.stages(&vec![&[0][..]; dispatches]);
        let rows = [0; 3].map(|word| rig.row(word));
        replay(&rig, &commands, &[&rows[2]]);
        for row in rows.iter().cycle().take(11) {
            let mut calls = replay(&rig, &commands, &[row]);
            calls.retain(|call| !call.ends_with("Destroy"));
            assert_eq!((count(&calls, KERNEL), calls.len()), (dispatches, dispatches));
        }
        rows.iter().for_each(|row| assert_row(row, stepped(0, &vec![1; 4 * dispatches])));
    }
}

/// Slot 1 is like a model's input and output, and slot 0 like its weights.
fn only_commands_whose_buffers_keep_changing_stay_outside_graphs() {
    const CHANGING_REPLAYS: usize = 30;
    let rig = rig();
    let slots = [&[1][..], &[0; 20], &[1], &[0; 20], &[1, 0, 1]].concat();
    let commands = rig.stages(&slots.chunks(1).collect::<Vec<_>>());
    let [fixed, last, moving @ ..] = &[0; 5].map(|word| rig.row(word));
    let run = |row| replay(&rig, &commands, &[fixed, row]);

    let calls: Vec<_> = moving.iter().cycle().take(CHANGING_REPLAYS).map(run).collect();
    assert_eq!(count(&calls.concat(), INSTANTIATE), 3);
    let split = [KERNEL, GRAPH, KERNEL, GRAPH, KERNEL, KERNEL, KERNEL];
    assert_eq!(calls[CHANGING_REPLAYS - 1], split);

    let calls = [last; SETTLING_REPLAYS].map(run);
    assert_eq!(count(&calls.concat(), INSTANTIATE), 1);
    assert_eq!(calls[SETTLING_REPLAYS - 1], [GRAPH]);

    let expect = |row, steps| assert_row(row, stepped(0, &vec![1; steps]));
    expect(fixed, 41 * (CHANGING_REPLAYS + SETTLING_REPLAYS));
    expect(last, 4 * SETTLING_REPLAYS);
    moving.iter().for_each(|row| expect(row, 4 * CHANGING_REPLAYS / 3));
}

fn two_alternating_tables_get_a_graph_each() {
    const STEPS: usize = 20;
    let rig = rig();
    let (commands, rows) = (rig.stages(&[&[0][..]; STEPS]), [0; 2].map(|word| rig.row(word)));
    let both = |()| rows.each_ref().map(|row| replay(&rig, &commands, &[row]));
    assert_eq!([(); SETTLING_REPLAYS].map(both)[SETTLING_REPLAYS - 1], [[GRAPH]; 2]);
    rows.iter().for_each(|row| assert_row(row, stepped(0, &[1; STEPS * SETTLING_REPLAYS])));
}

/// While HIP reports that no work has completed, no graph is destroyed, and none is added.
fn a_replaced_graph_is_kept_until_its_launches_complete() {
    let rig = rig();
    let (commands, [first, second]) = (rig.stages(&[&[0]]), [0; 2].map(|word| rig.row(word)));
    rig.submit(&commands, &[&first]).unwrap();
    let hook = spy::hook(Vec::new(), |calls, call| {
        calls.push(call.name);
        if call.name.ends_with("Query") { hipErrorNotReady.into() } else { call.forward() }
    });
    for _ in 0..SETTLING_REPLAYS {
        rig.submit(&commands, &[&second]).unwrap();
    }
    let calls = hook.take();
    drop(hook);
    assert_eq!(
        [KERNEL, DESTROY, INSTANTIATE].map(|it| count(&calls, it)),
        [SETTLING_REPLAYS, 0, 0]
    );

    rig.wait_idle().unwrap();
    let calls = [(); SETTLING_REPLAYS].map(|()| replay(&rig, &commands, &[&second])).concat();
    assert_eq!([DESTROY, INSTANTIATE].map(|it| count(&calls, it)), [1, 1]);
    assert_row(&first, stepped(0, &[1]));
    assert_row(&second, stepped(0, &[1; 2 * SETTLING_REPLAYS]));
}

/// HIP's own copy between two host buffers would make the submission wait.
fn rebound_transfers_are_kernels() {
    let rig = rig();
    let mut recorder = rig.record();
    recorder.fill(slot(0), &7u32.to_ne_bytes()).unwrap();
    recorder.barrier();
    recorder.copy(slot(0), slot(1)).unwrap();
    let commands = recorder.finish().unwrap();
    let [a, b, c, d] = &[(); 4].map(|()| rig.allocate(MemoryKind::Host, ROW).unwrap());
    replay(&rig, &commands, &[a, b]);
    assert_eq!(replay(&rig, &commands, &[c, d]), [KERNEL, KERNEL]);
    assert_row(d, 7);
}

fn rebuilt_graphs_keep_memory_flat() {
    const ROUNDS: usize = 30;
    let rig = rig();
    let (commands, rows) = (rig.stages(&[&[0]]), [0; 3].map(|word| rig.row(word)));
    let held_after_a_round = |row| {
        (0..SETTLING_REPLAYS).for_each(|_| drop(replay(&rig, &commands, &[row])));
        ["device_bytes", "host_bytes"].map(|name| amd::counter(name).unwrap()).iter().sum::<u64>()
    };
    let held: Vec<_> = rows.iter().cycle().take(ROUNDS).map(held_after_a_round).collect();
    // HIP allocates 128 KiB for each instance, so a leak would add up to almost 4 MiB.
    assert!(held.iter().all(|&bytes| bytes <= held[0] + (1 << 20)), "{held:?}");
    assert_eq!(rig.statistics().graphs_built, ROUNDS as u64);
    rows.iter().for_each(|row| assert_row(row, stepped(0, &[1; ROUNDS / 3 * SETTLING_REPLAYS])));
}

fn a_long_chain_is_several_graphs() {
    const STEPS: usize = 2500;
    let rig = rig();
    let commands = rig.stages(&[&[0][..]; STEPS]);
    for row in [rig.row(0), rig.row(0)] {
        rig.submit(&commands, &[&row]).unwrap();
        assert_row(&row, stepped(0, &[1; STEPS]));
    }
    assert_eq!(rig.statistics().graphs_built, 3);
}

fn transfers_split_the_graph_on_a_gpu_without_builtin_kernels() {
    let hook = spy::hook((), |(), call| {
        let status = call.forward();
        if call.name == "hipGetDevicePropertiesR0600" {
            // SAFETY: the call has filled in the struct.
            let name = unsafe { &mut (*(call.args[0] as *mut hipDeviceProp_tR0600)).gcnArchName };
            name[..8].copy_from_slice(bytemuck::cast_slice(b"gfx1010\0"));
        }
        status
    });
    let device = open(0).unwrap();
    drop(hook);
    let mut recorder = device.record();
    recorder.fill(slot(0), &7u32.to_ne_bytes()).unwrap();
    recorder.barrier();
    recorder.copy(slot(0), slot(1)).unwrap();
    let commands = recorder.finish().unwrap();
    for kind in [MemoryKind::Device, MemoryKind::Host] {
        let rows: [Buffer; 2] = [(); 2].map(|()| device.allocate(kind, ROW).unwrap());
        device.submit(&commands, &rows[..]).unwrap();
        assert_row(&rows[1], 7);
    }
    assert_eq!(device.statistics().graphs_built, 0);
}
