//! Submissions whose dispatches are timed.

use std::time::{Duration, Instant};

use trunnion_hal::{ErrorKind, Slot};

use crate::fixture::*;
use crate::suite::Suite;

/// The drivers that can time dispatches.
const TIMED: &[&str] =
    &["local-sync", "local-task", "cuda", "amdgpu", "hip", "level-zero", "vulkan"];

/// The tolerance for comparing device and host times, as the two clocks are never sampled at
/// exactly the same moment.
const SKEW: Duration = Duration::from_millis(1);

pub fn register(suite: &mut Suite) {
    suite.add(each_dispatch_is_timed_or_nothing_runs);
}

fn each_dispatch_is_timed_or_nothing_runs(fixture: &Fixture) {
    let none = fixture.words(&[0; 3]);
    let all = fixture.words(&[ROW_WORDS as u32, 1, 1]);
    for ends_with_a_copy in [false, true] {
        let forms = fixture.one_shot_and_reusable(|recorder| {
            recorder.fill(row_in(3), &1u32.to_ne_bytes()).unwrap();
            recorder.barrier();
            fixture.try_step_indirect(recorder, &none, row_in(3), 9).unwrap();
            recorder.barrier();
            fixture.try_step_indirect(recorder, &all, row_in(3), 2).unwrap();
            recorder.barrier();
            fixture.add(recorder, [3, 3, 1].map(row_in));
            if ends_with_a_copy {
                recorder.barrier();
                recorder.copy(Slot(1).at_least(ROW), row_in(3)).unwrap();
            }
        });
        for commands in [&forms[0], &forms[1], &forms[1]] {
            let rows = [(); 4].map(|()| fixture.row(0));
            let before = Instant::now();
            let times = fixture.profile(commands, &rows[..]);
            let after = Instant::now();
            if !TIMED.contains(&fixture.name) {
                assert_error(times, ErrorKind::Unsupported, &["cannot time"]);
                assert_row(&rows[3], 0);
                continue;
            }
            let times = times.unwrap();
            let names: Vec<_> = times.iter().map(|time| (time.index, &*time.kernel)).collect();
            assert_eq!(names, [(0, "step"), (1, "step"), (2, "add")]);
            let moments: Vec<_> = times.iter().flat_map(|time| [time.start, time.end]).collect();
            assert!(moments.is_sorted() && times[2].start < times[2].end, "{times:?}");
            assert!(before - SKEW <= moments[0] && moments[5] <= after + SKEW, "{times:?}");
            assert_row(&rows[1], 66);
            assert_row(&rows[3], if ends_with_a_copy { 66 } else { 33 });
        }
    }
}
