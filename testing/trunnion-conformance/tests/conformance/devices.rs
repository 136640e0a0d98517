//! Devices are listed and opened by name, and reject each other's objects.

use std::sync::mpsc;

use trunnion_drivers::{DRIVERS, open, open_group};
use trunnion_hal::{Device, DeviceGroup, ErrorKind, MemoryKind, Semaphore};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(is_listed_and_opens_by_each_name);
    suite.add(a_wrong_name_lists_the_alternatives);
    suite.add(rejects_the_objects_of_another_device);
    suite.add(stays_open_while_its_objects_exist);
    suite.add(closes_with_work_in_flight);
    suite.add(semaphores_and_callbacks_do_not_keep_it_open);
    suite.add(a_group_finds_its_buffers_and_reports_what_stays_open);
}

fn is_listed_and_opens_by_each_name(fixture: &Fixture) {
    let info = fixture.info();
    assert_eq!(info.driver, fixture.name);
    assert!(!info.description.is_empty() && !info.architecture.is_empty(), "{info:?}");
    assert!(info.memory > 0 && info.concurrency > 0, "{info:?}");
    assert!(info.max_grid.iter().all(|&limit| limit >= 65_535), "{info:?}");

    let driver = DRIVERS.iter().find(|driver| driver.name == fixture.name).unwrap();
    assert_eq!(driver.devices().unwrap()[0].name, info.name);
    for name in [info.name.clone(), format!("{}:0", fixture.name), format!("{}://0", fixture.name)]
    {
        assert_eq!(open(&name).unwrap().info().name, info.name);
    }
    assert_eq!(open("cpu").unwrap().info().driver, "local-task");
}

fn a_wrong_name_lists_the_alternatives(fixture: &Fixture) {
    assert_error(open("abacus"), ErrorKind::NotFound, &["abacus", fixture.name]);
    assert_error(
        open(&format!("{}:999", fixture.name)),
        ErrorKind::Unavailable,
        &[&fixture.info().name],
    );
    assert_rejected(open(&format!("{}:first", fixture.name)), &["INDEX"]);
}

fn rejects_the_objects_of_another_device(fixture: &Fixture) {
    let other = fixture.another();
    let ours = fixture.row(1);
    let theirs = other.row(2);
    assert!(fixture.owns(&ours) && !fixture.owns(&theirs));

    let mut recorder = fixture.record();
    assert_rejected(recorder.copy(&theirs, &ours), &["source", "another device"]);
    let dispatch = other.try_dispatch(&mut recorder, "step", [1; 3], &[0], &[(&ours).into()]);
    assert_rejected(dispatch, &["kernel", "another device"]);
    let commands = other.step_of_slot_0(0);
    assert_rejected(fixture.submit(&commands, &[&ours]), &["command buffer", "another device"]);
    assert_rejected(fixture.queue(&[], &[]).release(&theirs), &["another device"]);
    assert_row(&ours, 1);
    assert_row(&theirs, 2);
}

fn stays_open_while_its_objects_exist(fixture: &Fixture) {
    let other = fixture.another();
    let row = other.row(1);
    other.keep_busy();
    let completion = other.start(|recorder| other.step(recorder, &row, 2));
    drop(other);
    completion.wait().unwrap();
    assert_row(&row, 33);
}

fn a_group_finds_its_buffers_and_reports_what_stays_open(fixture: &Fixture) {
    let open = || DeviceGroup::new(open_group(&[fixture.name]).unwrap());
    open().close().unwrap();
    let group = open();
    let buffer = group[0].upload(b"kept").unwrap();
    let (index, location) = group.locate(buffer.address() + 3).unwrap();
    assert_eq!((index, location.len, location.kind), (0, 4, MemoryKind::Device));
    assert_rejected(group.close(), &[&fixture.info().name, "stays open"]);
    assert_holds(&buffer, b"kept");
}

// Guards against the failure in coreylowman/cudarc#314.
fn closes_with_work_in_flight(fixture: &Fixture) {
    let tracked = TrackedRows::default();
    for _ in 0..4 {
        let other = fixture.another();
        let source = other.import(&tracked.row(1)).unwrap();
        let target = other.row(0);
        other.keep_busy();
        other.start(|recorder| recorder.copy(&source, &target).unwrap());
    }
    assert_eq!(tracked.live_rows(), 0);
}

/// Otherwise one of the HAL's threads would close the device, possibly while the process exits.
fn semaphores_and_callbacks_do_not_keep_it_open(fixture: &Fixture) {
    let other = fixture.another();
    let [ran, relayed, called] = [0; 3].map(Semaphore::new);
    let (resume, paused) = mpsc::channel();
    other.keep_busy();
    other.queue(&[], &[ran.at(1)]).submit(&other.step_of_slot_0(1), &[&other.row(0)]).unwrap();
    fixture.queue(&[ran.at(1)], &[relayed.at(1)]).barrier().unwrap();
    let pause = move || paused.recv().map_err(|_| injected_error());
    other.queue(&[], &[called.at(1)]).call(pause).unwrap();

    let group = DeviceGroup::new(vec![Device::clone(&other)]);
    drop(other);
    group.close().unwrap();
    assert_eq!(ran.query().unwrap(), 1);
    relayed.wait(1).unwrap();
    resume.send(()).unwrap();
    called.wait(1).unwrap();
}
