//! The vendor calls that a submission makes, and its results.

use trunnion_hal::{Buffer, MemoryKind, Slot};
use trunnion_testkit::CountingAllocator;

use crate::mock::{calls_of, gpu, with_rig};
use crate::rig::*;

#[global_allocator]
pub static ALLOCATOR: CountingAllocator = CountingAllocator;

pub const LAUNCH: (&str, usize) = ("cuGraphLaunch", 1);
pub const UPDATE: &str = "cuGraphExecKernelNodeSetParams_v2";
pub const WAIT: (&str, usize) = ("cuStreamSynchronize", 1);

#[test]
fn a_thousand_calls_in_flight_with_changing_buffers_build_one_graph() {
    with_rig(|rig| {
        let rows: Vec<_> = (0..1000).map(|call| rig.row(call)).collect();
        let commands = rig.stages(&[&[0], &[0]]);
        let calls =
            calls_of(|| rows.iter().for_each(|r| drop(rig.submit(&commands, &[r]).unwrap())));
        for expected in [("cuGraphInstantiateWithFlags", 1), ("cuGraphLaunch", 1000)] {
            assert!(calls.contains(&expected), "{calls:?}");
        }
        assert_eq!((rig.statistics().graphs_built, gpu().pending()), (1, 2000));
        (0..).zip(&rows).for_each(|(call, row)| assert_row(row, stepped(call, &[1, 1])));
    });
}

#[test]
fn a_replay_updates_each_changed_node_once_and_no_other() {
    with_rig(|rig| {
        let mut recorder = rig.record();
        (0..3).for_each(|index| rig.step(&mut recorder, slot(index), 1));
        recorder.barrier();
        recorder.copy(slot(1), slot(2)).unwrap();
        let commands = recorder.finish().unwrap();
        let rows = [0, 1, 2, 3].map(|word| rig.row(word));
        let call = |table: [usize; 3]| {
            let table = table.map(|index| &rows[index]);
            calls_of(|| rig.submit(&commands, &table).unwrap().wait().unwrap())
        };
        assert!(!call([0, 1, 2]).iter().any(|&(name, _)| name == UPDATE));
        assert_eq!(call([0, 1, 2]), [LAUNCH, WAIT]);
        assert_eq!(call([3, 1, 2]), [(UPDATE, 1), LAUNCH, WAIT]);
        assert_eq!(call([3, 2, 1]), [(UPDATE, 3), LAUNCH, WAIT]);
        assert_eq!(call([3, 2, 1]), [LAUNCH, WAIT]);
        assert_eq!(rig.statistics().graph_nodes_updated, 4);
        for (row, start, steps) in [(0, 0, 2), (1, 1, 5), (2, 1, 5), (3, 3, 3)] {
            assert_row(&rows[row], stepped(start, &vec![1; steps]));
        }
    });
}

#[test]
fn a_warm_replay_allocates_nothing() {
    with_rig(|rig| {
        let commands = rig.stages(&[&[0, 1], &[0]]);
        let (a, b) = (rig.row(0), rig.row(0));
        let calls = || {
            rig.submit(&commands, &[&a, &b]).unwrap();
            rig.submit(&commands, &[&b, &a]).unwrap().wait().unwrap();
        };
        calls();
        let ((), made) = ALLOCATOR.on_this_thread(|| (0..10).for_each(|_| calls()));
        assert_eq!(made.count, 0);
        assert_row(&a, stepped(0, &[1; 33]));
    });
}

#[test]
fn stages_are_parallel_and_wide_stages_get_a_join_node() {
    let [wide, wider]: [Vec<_>; 2] = [8, 20].map(|width| (0..width).collect());
    let shapes: [(&[&[u32]], _); 6] = [
        (&[&wide], (8, 0)),
        (&[&[0], &[], &[0], &[0]], (3, 2)),
        (&[&[0], &wide, &[7]], (10, 16)),
        (&[&[0, 1], &[1, 0]], (4, 4)),
        (&[&wide, &[], &wide], (17, 16)),
        // Beyond eight commands, each branch holds several.
        (&[&wider, &wider], (41, 12 + 16 + 12)),
    ];
    for (stages, shape) in shapes {
        with_rig(|rig| {
            let mut recorder = rig.record();
            let mut expected = [0; 20];
            for (addend, stage) in (1..).zip(stages) {
                for &index in *stage {
                    rig.step(&mut recorder, slot(index), addend);
                    expected[index as usize] = stepped(expected[index as usize], &[addend]);
                }
                recorder.barrier();
            }
            let rows: Vec<_> = wider.iter().map(|_| rig.row(0)).collect();
            rig.submit(&recorder.finish().unwrap(), &rows).unwrap();
            assert_eq!(gpu().graph_shape, shape, "{stages:?}");
            rows.iter().zip(expected).for_each(|(row, word)| assert_row(row, word));
        });
    }
}

#[test]
fn a_one_shot_command_buffer_uses_plain_launches() {
    with_rig(|rig| {
        let (a, b) = (rig.row(0), rig.row(0));
        let mut recorder = rig.record_once();
        recorder.fill(&a, &[5, 0]).unwrap();
        recorder.barrier();
        rig.step(&mut recorder, &a, 1);
        recorder.barrier();
        recorder.copy(&a, slot(0)).unwrap();
        let calls = calls_of(|| drop(rig.submit(&recorder.finish().unwrap(), &[&b]).unwrap()));
        assert_eq!(calls, [("cuLaunchKernel", 1), ("cuMemcpyAsync", 1), ("cuMemsetD16Async", 1)]);
        assert_row(&b, stepped(0x0005_0005, &[1]));
    });
}

#[test]
fn transfers_follow_a_slot_to_any_alignment_and_kind_of_memory() {
    with_rig(|rig| {
        let data: Vec<u8> = (1..=16).collect();
        let mut recorder = rig.record();
        recorder.update(Slot(0).span(0, 16), &data).unwrap();
        recorder.fill(Slot(0).span(16, 16), &[7, 8]).unwrap();
        recorder.fill(Slot(0).span(32, 3), &[9]).unwrap();
        let commands = recorder.finish().unwrap();
        for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared] {
            for offset in [0, 2, 4, 16] {
                let buffer = rig.allocate(kind, offset + 36).unwrap();
                buffer.write(0, &vec![0; buffer.len()]).unwrap();
                rig.submit(&commands, &[&buffer.slice(offset, 35).unwrap()]).unwrap();
                let expected = [&vec![0; offset], &data, &[7, 8].repeat(8), &[9, 9, 9, 0][..]];
                assert_eq!(buffer.to_vec().unwrap(), expected.concat());
            }
        }
        assert_eq!(rig.statistics().graphs_built, 1);
    });
}

#[test]
fn an_indirect_dispatch_reads_its_grid_after_the_work_before_it() {
    with_rig(|rig| {
        let counts = rig.row(1);
        let mut recorder = rig.record();
        recorder.copy(Slot(1).at_least(4), counts.span(0, 4).unwrap()).unwrap();
        rig.step(&mut recorder, slot(0), 1);
        recorder.barrier();
        // SAFETY: no count exceeds the number of words in a row.
        unsafe { recorder.dispatch_indirect(&rig.kernel, &counts, &[2], &[slot(0)]) }.unwrap();
        recorder.barrier();
        rig.step(&mut recorder, slot(0), 3);
        let commands = recorder.finish().unwrap();

        let tables: [Vec<Buffer>; 3] = [16, 0, 5].map(|count| vec![rig.row(0), rig.row(count)]);
        tables.iter().for_each(|table| drop(rig.submit(&commands, table).unwrap()));
        for (table, count) in tables.iter().zip([16, 0, 5]) {
            let [reached, missed] = [&[1, 2, 3][..], &[1, 3]].map(|a| row_of(stepped(0, a)));
            let expected = [&reached[..4 * count], &missed[4 * count..]].concat();
            assert_eq!(table[0].to_vec().unwrap(), expected);
        }
    });
}
