//! Requests that the vendor's library rejects, and work that faults.

use trunnion_hal::{Buffer, CommandBuffer, ErrorKind, MemoryKind, Semaphore, Slot};
use trunnion_testkit::DEVICES;

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(a_damaged_image_is_invalid_data);
    suite.add(the_device_works_after_memory_ran_out);
    // Intel's GPUs accept any grid.
    let limited: Vec<_> = DEVICES.iter().copied().filter(|&name| name != "level-zero").collect();
    suite.add_alone_on(&limited, an_indirect_grid_past_the_limits_loses_the_device);
    // On a CPU, the wild write would end the process.
    suite.add_alone_on(&["cuda", "amdgpu"], a_wild_write_loses_the_device);
}

// llvm/llvm-project#207208
fn a_damaged_image_is_invalid_data(rig: &Rig) {
    let damaged = match rig.is_cpu() {
        true => patched(&rig.image(), b"library_query", b"library_qvery"),
        // Give `OpReturn` a word count that runs past the end of the module.
        false if rig.takes_spirv() => patched(&rig.image(), b"\xfd\0\x01\0", b"\xfd\0\xff\xff"),
        false if rig.is_amd() => patched(&rig.image(), b"\0step.kd\0", b"\0stop.kd\0"),
        false => patched(&rig.image(), b"ret;", b"rot;"),
    };
    assert_error(rig.try_load(&damaged), ErrorKind::InvalidData, &[]);
    assert_works(rig);
}

// tracel-ai/cubecl#1531
fn the_device_works_after_memory_ran_out(rig: &Rig) {
    let kept = rig.row(1);
    for kind in KINDS {
        for len in [1 << 50, isize::MAX as usize, usize::MAX] {
            rig.keep_busy();
            let phrases = [&rig.info().name[..], &len.to_string()];
            assert_error(rig.allocate(kind, len), ErrorKind::OutOfMemory, &phrases);
            assert_works(rig);
        }
    }
    let done = Semaphore::new(0);
    let queued = rig.queue(&[], &[done.at(1)]).allocate(MemoryKind::Device, 1 << 50);
    assert_error(queued, ErrorKind::OutOfMemory, &[]);
    assert_eq!(done.query().unwrap(), 0);
    assert_row(&kept, 1);
}

fn assert_works(rig: &Rig) {
    let row = rig.row(1);
    rig.submit(&rig.step_of_slot_0(2), &[&row]).unwrap();
    assert_row(&row, 33);
}

fn an_indirect_grid_past_the_limits_loses_the_device(rig: &Rig) {
    let counts = rig.words(&[1, 1, rig.info().max_grid[2] + 1]);
    let commands = rig.commands(|r| rig.try_step_indirect(r, &counts, row_in(0), 1).unwrap());
    assert_loses_the_device(rig, &commands, &rig.row(0));
}

fn a_wild_write_loses_the_device(rig: &Rig) {
    let commands = rig.commands(|recorder| {
        rig.try_dispatch(recorder, "poke", [1; 3], &[1 << 30], &[Slot(0).at_least(4)]).unwrap();
    });
    assert_loses_the_device(rig, &commands, &rig.row(0));
}

// iree-org/iree#17962
fn assert_loses_the_device(rig: &Rig, faulty: &CommandBuffer, row: &Buffer) {
    let [gate, faulted, next, elsewhere, later] = [(); 5].map(|()| Semaphore::new(0));
    let (step, host) = (rig.step_of_slot_0(1), rig.holding(MemoryKind::Host, &[0; ROW]));
    let cpu = Rig::open("local-sync").unwrap();
    rig.queue(&[gate.at(1)], &[faulted.at(1)]).submit(faulty, &[row]).unwrap();
    rig.queue(&[faulted.at(1)], &[next.at(1)]).submit(&step, &[&host]).unwrap();
    cpu.queue(&[next.at(1)], &[elsewhere.at(1)]).barrier().unwrap();
    gate.signal(1).unwrap();

    let outcomes = [
        elsewhere.wait(1),
        next.wait(1),
        faulted.wait(1),
        rig.wait_idle(),
        rig.submit(&step, &[row]).map(drop),
        rig.queue(&[], &[later.at(1)]).barrier(),
        later.wait(1),
        rig.allocate(MemoryKind::Device, 1).map(drop),
        rig.record().finish().map(drop),
        row.to_vec().map(drop),
        host.map().map(drop),
    ];
    for outcome in outcomes {
        assert_error(outcome, ErrorKind::DeviceLost, &[&rig.info().name]);
    }
    assert_works(&cpu);
}
