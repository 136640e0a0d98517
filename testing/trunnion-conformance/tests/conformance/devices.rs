//! Devices are listed and opened by name, and reject each other's objects.

use std::sync::mpsc;

use trunnion_drivers::{DRIVERS, open, open_group};
use trunnion_hal::{Device, DeviceGroup, ErrorKind, MemoryKind, Semaphore};

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(is_listed_and_opens_by_each_name);
    suite.add(a_wrong_name_says_what_there_is);
    suite.add(refuses_the_things_of_another_device);
    suite.add(stays_open_for_what_was_made_from_it);
    suite.add(closes_with_work_in_flight);
    suite.add(semaphores_and_callbacks_do_not_keep_it_open);
    suite.add(a_group_finds_its_buffers_and_reports_what_stays_open);
}

fn is_listed_and_opens_by_each_name(rig: &Rig) {
    let info = rig.info();
    assert_eq!(info.driver, rig.name);
    assert!(!info.description.is_empty() && !info.architecture.is_empty(), "{info:?}");
    assert!(info.memory > 0 && info.concurrency > 0, "{info:?}");
    assert!(info.max_grid.iter().all(|&limit| limit >= 65_535), "{info:?}");

    let driver = DRIVERS.iter().find(|driver| driver.name == rig.name).unwrap();
    assert_eq!(driver.devices().unwrap()[0].name, info.name);
    for name in [info.name.clone(), format!("{}:0", rig.name), format!("{}://0", rig.name)] {
        assert_eq!(open(&name).unwrap().info().name, info.name);
    }
    assert_eq!(open("cpu").unwrap().info().driver, "local-task");
}

fn a_wrong_name_says_what_there_is(rig: &Rig) {
    assert_error(open("abacus"), ErrorKind::NotFound, &["abacus", rig.name]);
    assert_error(open(&format!("{}:999", rig.name)), ErrorKind::Unavailable, &[&rig.info().name]);
    assert_refused(open(&format!("{}:first", rig.name)), &["INDEX"]);
}

fn refuses_the_things_of_another_device(rig: &Rig) {
    let other = rig.another();
    let (ours, theirs) = (rig.row(1), other.row(2));
    assert!(rig.owns(&ours) && !rig.owns(&theirs));

    let mut recorder = rig.record();
    assert_refused(recorder.copy(&theirs, &ours), &["source", "another device"]);
    let dispatch = other.try_dispatch(&mut recorder, "step", [1; 3], &[0], &[(&ours).into()]);
    assert_refused(dispatch, &["kernel", "another device"]);
    let commands = other.step_of_slot_0(0);
    assert_refused(rig.submit(&commands, &[&ours]), &["command buffer", "another device"]);
    assert_refused(rig.queue(&[], &[]).release(&theirs), &["another device"]);
    assert_row(&ours, 1);
    assert_row(&theirs, 2);
}

fn stays_open_for_what_was_made_from_it(rig: &Rig) {
    let other = rig.another();
    let row = other.row(1);
    other.keep_busy();
    let completion = other.start(|recorder| other.step(recorder, &row, 2));
    drop(other);
    completion.wait().unwrap();
    assert_row(&row, 33);
}

fn a_group_finds_its_buffers_and_reports_what_stays_open(rig: &Rig) {
    let open = || DeviceGroup::new(open_group(&[rig.name]).unwrap());
    open().close().unwrap();
    let group = open();
    let buffer = group[0].upload(b"kept").unwrap();
    let (index, location) = group.locate(buffer.address() + 3).unwrap();
    assert_eq!((index, location.len, location.kind), (0, 4, MemoryKind::Device));
    assert_refused(group.close(), &[&rig.info().name, "stays open"]);
    assert_holds(&buffer, b"kept");
}

// coreylowman/cudarc#314
fn closes_with_work_in_flight(rig: &Rig) {
    let lender = Lender::default();
    for _ in 0..4 {
        let other = rig.another();
        let (source, target) = (other.import(&lender.row(1)).unwrap(), other.row(0));
        other.keep_busy();
        other.start(|recorder| recorder.copy(&source, &target).unwrap());
    }
    assert_eq!(lender.rows_out(), 0);
}

/// Otherwise one of the HAL's threads would close the device, possibly while the process exits.
fn semaphores_and_callbacks_do_not_keep_it_open(rig: &Rig) {
    let (other, [ran, relayed, called]) = (rig.another(), [0; 3].map(Semaphore::new));
    let (resume, paused) = mpsc::channel();
    other.keep_busy();
    other.queue(&[], &[ran.at(1)]).submit(&other.step_of_slot_0(1), &[&other.row(0)]).unwrap();
    rig.queue(&[ran.at(1)], &[relayed.at(1)]).barrier().unwrap();
    let pause = move || paused.recv().map_err(|_| mishap());
    other.queue(&[], &[called.at(1)]).call(pause).unwrap();

    let group = DeviceGroup::new(vec![Device::clone(&other)]);
    drop(other);
    group.close().unwrap();
    assert_eq!(ran.query().unwrap(), 1);
    relayed.wait(1).unwrap();
    resume.send(()).unwrap();
    called.wait(1).unwrap();
}
