//! Devices that a forked child inherits.

use trunnion_hal::{ErrorKind, MemoryKind, Semaphore};
use trunnion_testkit::{DEVICES, in_forked_child};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    let (cpus, gpus): (Vec<_>, Vec<_>) =
        DEVICES.iter().partition(|name| name.starts_with("local-"));
    suite.add_isolated_on(&cpus, a_child_sees_submitted_work_and_submits_more);
    suite.add_isolated_on(&gpus, a_child_gets_errors_and_leaves_the_parents_gpu_alone);
}

fn a_child_sees_submitted_work_and_submits_more(fixture: &Fixture) {
    let row = fixture.row(1);
    let step = fixture.step_of_slot_0(2);
    let done = Semaphore::new(0);
    fixture.keep_busy();
    fixture.queue(&[], &[done.at(1)]).submit(&step, &[&row]).unwrap();
    let step_again = |before| {
        fixture.keep_busy();
        fixture.submit(&step, &[&row]).unwrap();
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

fn a_child_gets_errors_and_leaves_the_parents_gpu_alone(fixture: &Fixture) {
    let gpu = fixture.another();
    let row = gpu.row(1);
    let step = gpu.step_of_slot_0(2);
    let host = gpu.buffer_with(MemoryKind::Host, &[7; ROW]);
    let large = gpu.upload(&vec![5; 9 << 20]);
    gpu.keep_busy();
    gpu.submit(&step, &[&row]).unwrap();
    // The child takes ownership of every object, so that it drops the device's last handle.
    let mut all = Some((row, step, host, large.unwrap(), gpu));
    in_forked_child(|| {
        let (row, step, host, large, gpu) = all.take().unwrap();
        let outcomes = [
            gpu.submit(&step, &[&row]).map(drop),
            gpu.queue(&[], &[]).barrier(),
            gpu.allocate(MemoryKind::Device, 1).map(drop),
            gpu.try_load(&gpu.image()).map(drop),
            gpu.record().finish().map(drop),
            gpu.wait_idle(),
            gpu.trim(),
            large.to_vec().map(drop),
            host.write(0, &[1]),
            host.map().map(drop),
        ];
        for outcome in outcomes {
            assert_error(outcome, ErrorKind::DeviceLost, &["forked"]);
        }
        assert_error(trunnion_drivers::open(fixture.name), ErrorKind::Unavailable, &["forked"]);
        assert!(gpu.statistics().bytes_in_use > 0);
    });
    let (row, step, host, large, gpu) = all.unwrap();
    gpu.submit(&step, &[&row]).unwrap();
    assert_row(&row, stepped(33, 2));
    assert_holds(&host, &[7; ROW]);
    assert_holds(&large, &vec![5; 9 << 20]);
}
