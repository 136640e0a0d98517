//! Devices that a forked child inherits.

use trunnion_hal::{ErrorKind, MemoryKind, Semaphore};
use trunnion_testkit::{DEVICES, in_forked_child};

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    let (cpus, gpus): (Vec<_>, Vec<_>) = DEVICES.iter().partition(|it| it.starts_with("local-"));
    suite.add_alone_on(&cpus, a_child_sees_submitted_work_and_submits_more);
    suite.add_alone_on(&gpus, a_child_gets_errors_and_leaves_the_parents_gpu_alone);
}

fn a_child_sees_submitted_work_and_submits_more(rig: &Rig) {
    let (row, step, done) = (rig.row(1), rig.step_of_slot_0(2), Semaphore::new(0));
    rig.keep_busy();
    rig.queue(&[], &[done.at(1)]).submit(&step, &[&row]).unwrap();
    let step_again = |before| {
        rig.keep_busy();
        rig.submit(&step, &[&row]).unwrap();
        assert_row(&row, stepped(before, 2));
    };
    in_forked_child(|| {
        done.wait(1).unwrap();
        in_forked_child(|| step_again(33));
        step_again(33);
        in_forked_child(|| step_again(stepped(33, 2)));
    });
    step_again(33);
}

fn a_child_gets_errors_and_leaves_the_parents_gpu_alone(rig: &Rig) {
    let own = rig.another();
    let (row, step) = (own.row(1), own.step_of_slot_0(2));
    let (host, large) = (own.holding(MemoryKind::Host, &[7; ROW]), own.upload(&vec![5; 9 << 20]));
    own.keep_busy();
    own.submit(&step, &[&row]).unwrap();
    // The child takes ownership of every object, so that it drops the device's last handle.
    let mut all = Some((row, step, host, large.unwrap(), own));
    in_forked_child(|| {
        let (row, step, host, large, own) = all.take().unwrap();
        let outcomes = [
            own.submit(&step, &[&row]).map(drop),
            own.queue(&[], &[]).barrier(),
            own.allocate(MemoryKind::Device, 1).map(drop),
            own.try_load(&own.image()).map(drop),
            own.record().finish().map(drop),
            own.wait_idle(),
            own.trim(),
            large.to_vec().map(drop),
            host.write(0, &[1]),
            host.map().map(drop),
        ];
        for outcome in outcomes {
            assert_error(outcome, ErrorKind::DeviceLost, &["forked"]);
        }
        assert_error(trunnion_drivers::open(rig.name), ErrorKind::Unavailable, &["forked"]);
        assert!(own.statistics().bytes_in_use > 0);
    });
    let (row, step, host, large, own) = all.unwrap();
    own.submit(&step, &[&row]).unwrap();
    assert_row(&row, stepped(33, 2));
    assert_holds(&host, &[7; ROW]);
    assert_holds(&large, &vec![5; 9 << 20]);
}
