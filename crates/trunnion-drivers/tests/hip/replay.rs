//! Graphs, and the memory that their updates hold.

use trunnion_hal::{Buffer, MemoryKind};
use trunnion_sys::hip::hipDeviceProp_tR0600;
use trunnion_testkit::amd;

use super::spy::{self, calls_of, count};
use super::{open, rig};
use crate::cases::{cases, machines};
use crate::rig::*;

cases![
    a_replay_updates_only_what_moved,
    a_new_instance_has_the_addresses_of_the_old,
    a_long_chain_is_several_graphs,
    transfers_split_the_graph_on_a_gpu_without_builtin_kernels,
];

machines! {
    "CHIP": rebound_replays_keep_memory_flat,
}

const UPDATE: &str = "hipGraphExecKernelNodeSetParams";
const INSTANTIATE: &str = "hipGraphInstantiateWithFlags";

fn a_replay_updates_only_what_moved() {
    let rig = rig();
    let (commands, rows) = (rig.stages(&[&[0, 1], &[0]]), [1, 2, 3].map(|word| rig.row(word)));
    let replay = |table: [usize; 2]| {
        calls_of(|| rig.submit(&commands, &table.map(|row| &rows[row])).unwrap().wait().unwrap())
    };
    assert_eq!(count(&replay([0, 1]), INSTANTIATE), 1);
    assert_eq!(replay([0, 1]), ["hipGraphLaunch", "hipStreamSynchronize"]);
    assert_eq!(replay([0, 2]), [UPDATE, "hipGraphLaunch", "hipStreamSynchronize"]);
    for (row, (word, steps)) in rows.iter().zip([(1, 6), (2, 2), (3, 1)]) {
        assert_row(row, stepped(word, &vec![1; steps]));
    }
}

/// Slot 0 never changes, slot 1 changes once, early, and slot 2 changes on every replay. No replay
/// is waited for.
fn a_new_instance_has_the_addresses_of_the_old() {
    const REPLAYS: usize = 90;
    const MOVING_STEPS: usize = 200;
    let rig = rig();
    let commands = rig.stages(&[&[&[0, 1][..]], &[&[2][..]; MOVING_STEPS][..]].concat());
    let [fixed, before, after, moving @ ..] = &[0; 6].map(|word| rig.row(word));
    let calls = calls_of(|| {
        for replay in 0..REPLAYS {
            let table = [fixed, if replay == 0 { before } else { after }, &moving[replay % 3]];
            rig.submit(&commands, &table).unwrap();
        }
    });
    assert_eq!(count(&calls, INSTANTIATE), 3);
    let expect = |row, steps| assert_row(row, stepped(0, &vec![1; steps]));
    expect(fixed, REPLAYS);
    expect(before, 1);
    expect(after, REPLAYS - 1);
    moving.iter().for_each(|row| expect(row, REPLAYS / 3 * MOVING_STEPS));
}

fn rebound_replays_keep_memory_flat() {
    const ROUNDS: usize = 10;
    const REPLAYS: usize = 10_002;
    let rig = rig();
    let (commands, rows) = (rig.stages(&[&[0]]), [0; 3].map(|word| rig.row(word)));
    let held_after_a_round = |_| {
        for (replay, row) in rows.iter().cycle().take(REPLAYS).enumerate() {
            let completion = rig.submit(&commands, &[row]).unwrap();
            // HIP's cost for a launch grows with the number of launches in flight.
            if replay % 16 == 0 {
                completion.wait().unwrap();
            }
        }
        rig.wait_idle().unwrap();
        ["device_bytes", "host_bytes"].map(|name| amd::counter(name).unwrap()).iter().sum::<u64>()
    };
    let held: Vec<_> = (0..ROUNDS).map(held_after_a_round).collect();
    // One instance grows to about 1 MiB. If it were never replaced, it would grow to 12 MiB.
    assert!(held.iter().all(|&bytes| bytes <= held[0] + (4 << 20)), "{held:?}");
    assert!(rig.statistics().graph_nodes_updated >= 100_000);
    rows.iter().for_each(|row| assert_row(row, stepped(0, &vec![1; ROUNDS * REPLAYS / 3])));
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
