//! The vendor calls for batches of copies, such as an upload of a model's weights.

use trunnion_hal::MemoryKind;

use crate::mock::{calls_of, gpu, with_rig};
use crate::rig::*;

/// Copies `count` rows in one submission, and returns the calls that the submission made.
fn copy_rows(rig: &Rig, count: u32, fail_after: Option<usize>) -> Vec<(&'static str, usize)> {
    let [sources, targets]: [Vec<_>; 2] =
        [0, 100].map(|first| (first..first + count).map(|word| rig.row(word)).collect());
    rig.wait_idle().unwrap();
    let mut recorder = rig.record_once();
    sources.iter().zip(&targets).for_each(|(from, to)| recorder.copy(from, to).unwrap());
    gpu().fail_after = fail_after;
    let calls = calls_of(|| drop(rig.submit(&recorder.finish().unwrap(), &[]).unwrap()));
    (0..).zip(&targets).for_each(|(word, row)| assert_row(row, word));
    calls
}

#[test]
fn consecutive_copies_share_a_launch() {
    with_rig(|rig| {
        let calls = copy_rows(rig, 65, None);
        for expected in [("cuLaunchKernel", 2), ("cuMemcpyAsync", 1)] {
            assert!(calls.contains(&expected), "{calls:?}");
        }
    });
}

#[test]
fn a_failed_load_of_the_gather_kernel_is_not_retried() {
    with_rig(|rig| {
        let copies = ("cuMemcpyAsync", 3);
        let calls = copy_rows(rig, 3, Some(0));
        assert!(calls.ends_with(&[copies, ("cuModuleLoadDataEx", 1)]), "{calls:?}");
        assert_eq!(copy_rows(rig, 3, None), [copies]);
    });
}

#[test]
fn a_long_write_pins_at_most_a_twelfth_of_its_length() {
    with_rig(|rig| {
        let data = (0..251).collect::<Vec<u8>>().repeat((50 << 20) / 251);
        let target = rig.allocate(MemoryKind::Device, data.len()).unwrap();
        let before = rig.statistics().bytes_reserved;
        target.write(0, &data).unwrap();
        let pinned = rig.statistics().bytes_reserved - before;
        assert!((1..=data.len() as u64 / 12).contains(&pinned), "{pinned} bytes");
        assert!(target.to_vec().unwrap() == data);
    });
}
