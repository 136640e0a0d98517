//! Graphs for command buffers that are recorded again for each submission.

use trunnion_hal::Buffer;

use crate::failures::{fail_each_call_of, retry_once};
use crate::mock::{calls_of, gpu, open, with_gpu, with_rig};
use crate::replay::{LAUNCH, UPDATE, WAIT};
use crate::rig::*;

/// Records and submits one step for each addend.
fn start(rig: &Rig, row: &Buffer, addends: &[u32]) -> trunnion_hal::Result<()> {
    let mut recorder = rig.record_once();
    for &addend in addends {
        rig.step(&mut recorder, row, addend);
        recorder.barrier();
    }
    rig.submit(&recorder.finish()?, &[row]).map(drop)
}

#[test]
fn the_second_recording_gets_a_graph_in_which_only_what_differs_is_updated() {
    with_rig(|rig| {
        let (a, b) = (rig.row(0), rig.row(0));
        let call = |row, addends: [u32; 4]| {
            calls_of(|| start(rig, row, &addends).and_then(|()| rig.wait_idle()).unwrap())
        };
        assert_eq!(call(&a, [1; 4]), [("cuLaunchKernel", 4), WAIT]);
        assert!(call(&a, [1; 4]).contains(&LAUNCH));
        assert_eq!(call(&a, [1; 4]), [LAUNCH, WAIT]);
        assert_eq!(call(&a, [1, 1, 5, 1]), [(UPDATE, 1), LAUNCH, WAIT]);
        assert_eq!(call(&b, [1, 1, 5, 1]), [(UPDATE, 4), LAUNCH, WAIT]);
        assert_eq!(rig.statistics().graphs_built, 1);
        assert_row(&a, stepped(stepped(0, &[1; 14]), &[5, 1]));
        assert_row(&b, stepped(0, &[1, 1, 5, 1]));
    });
}

#[test]
fn a_recording_of_only_copies_gets_no_graph() {
    with_rig(|rig| {
        let (source, targets) = (rig.row(7), [0; 4].map(|start| rig.row(start)));
        for _ in 0..3 {
            let mut recorder = rig.record_once();
            targets.iter().for_each(|target| recorder.copy(&source, target).unwrap());
            rig.submit(&recorder.finish().unwrap(), &[]).unwrap();
        }
        assert_eq!(rig.statistics().graphs_built, 0);
        targets.iter().for_each(|target| assert_row(target, 7));
    });
}

#[test]
fn the_graphs_are_bounded_and_a_longer_cycle_builds_none() {
    with_rig(|rig| {
        let (row, mut steps) = (rig.row(0), 0);
        let mut run = |len| {
            start(rig, &row, &vec![1; len]).unwrap();
            steps += len;
        };
        (4..70).chain(4..70).for_each(&mut run);
        assert_eq!(rig.statistics().graphs_built, 0);
        let calls = calls_of(|| (70..140).flat_map(|len| [len; 2]).for_each(&mut run));
        for expected in [("cuGraphInstantiateWithFlags", 70), ("cuGraphExecDestroy", 70 - 64)] {
            assert!(calls.contains(&expected), "{calls:?}");
        }
        assert_row(&row, stepped(0, &vec![1; steps]));
    });
}

#[test]
fn trimming_frees_the_graphs_and_the_code_that_only_they_hold() {
    with_gpu(|| {
        let device = open().unwrap();
        let rig = Rig::new(device.clone()).unwrap();
        let row = rig.row(0);
        (0..2).for_each(|_| start(&rig, &row, &[1; 4]).unwrap());
        drop(rig);
        let calls = calls_of(|| device.trim().unwrap());
        for expected in [("cuGraphExecDestroy", 1), ("cuModuleUnload", 1)] {
            assert!(calls.contains(&expected), "{calls:?}");
        }
        assert_row(&row, stepped(0, &[1; 8]));
    });
}

#[test]
fn any_one_call_may_fail_with_no_node_left_stale() {
    fail_each_call_of(|| {
        gpu().is_hopper = true;
        let rig = retry_once(|| Rig::new(open()?));
        let row = retry_once(|| rig.upload(&row_of(0)));
        for addend in 1..5 {
            // A submission that fails partway has done part of its work, so a retry resets the row.
            retry_once(|| row.write(0, &row_of(0)).and_then(|()| start(&rig, &row, &[addend; 4])));
            assert_eq!(retry_once(|| row.to_vec()), row_of(stepped(0, &[addend; 4])));
        }
    });
}

#[test]
fn a_grid_too_large_for_a_programmatic_edge_gets_its_own_graph() {
    with_gpu(|| {
        gpu().is_hopper = true;
        let rig = Rig::new(open().unwrap()).unwrap();
        let words = rig.upload(&[0; 4 * 4097]).unwrap();
        for groups in [4096, 4096, 4097, 4097, 16] {
            let mut recorder = rig.record_once();
            for _ in 0..4 {
                // SAFETY: there is a word for each workgroup.
                unsafe { recorder.dispatch(&rig.kernel, [groups, 1, 1], &[1], &[(&words).into()]) }
                    .unwrap();
                recorder.barrier();
            }
            rig.submit(&recorder.finish().unwrap(), &[&words]).unwrap();
        }
        let statistics = rig.statistics();
        assert_eq!((statistics.graphs_built, counter(&rig, "programmatic_edges")), (2, 3));
        assert_row(&words.slice(0, ROW).unwrap(), stepped(0, &[1; 20]));
    });
}
