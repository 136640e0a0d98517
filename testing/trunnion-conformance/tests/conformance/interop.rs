//! Interoperation with external memory, host callbacks, async tasks and other devices.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use trunnion_hal::{ErrorKind, MemoryKind, Result, Semaphore};

use crate::rig::*;
use crate::suite::Suite;

/// The drivers that can import memory that other code allocated.
const ADOPTING: &[&str] = &["local-sync", "local-task", "cuda", "amdgpu", "hip"];

pub fn register(suite: &mut Suite) {
    suite.add(anothers_memory_is_used_in_place_and_kept_for_the_work);
    suite.add(registered_memory_is_used_in_place);
    suite.add(neighbours_are_registered_apart);
    suite.add(a_callback_runs_between_the_work_around_it);
    suite.add(a_callback_that_fails_or_panics_fails_its_signals);
    suite.add(work_and_timepoints_can_be_awaited);
    suite.add(copies_cross_between_devices);
}

fn anothers_memory_is_used_in_place_and_kept_for_the_work(rig: &Rig) {
    let other = rig.another();
    for kind in KINDS {
        let (theirs, owner) = (other.holding(kind, &[0; 2 * ROW]), Arc::new(()));
        other.wait_idle().unwrap();
        let address = theirs.address() + ROW as u64;
        // SAFETY: `theirs` outlives every use of the imported row, and is idle during those uses.
        let imported = unsafe { rig.import_raw(kind, address, ROW, owner.clone()) };
        if rig.name == "level-zero" {
            // Level Zero imports only memory of its own context, which that driver's tests cover.
            return assert_refused(imported, &["context has nothing"]);
        }
        if !ADOPTING.contains(&rig.name) {
            return assert_error(imported, ErrorKind::Unsupported, &[&rig.info().name]);
        }
        let row = imported.unwrap();
        assert_eq!((row.kind(), row.address(), row.is_read_only()), (kind, address, false));
        rig.keep_busy();
        let done = rig.start(|recorder| rig.step(recorder, &row, 7));
        drop(row);
        assert!(Arc::strong_count(&owner) == 2 || done.is_done().unwrap());
        rig.wait_idle().unwrap();
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_eq!(words_of(&theirs), [[0; ROW_WORDS], [7; ROW_WORDS]].concat());
    }

    let ordinary = [0u8; ROW];
    let mut wrong = vec![(0, ROW), (8, usize::MAX)];
    wrong.extend((!rig.is_cpu()).then(|| (ordinary.as_ptr().addr() as u64, ROW)));
    for (address, len) in wrong {
        // SAFETY: the import is rejected, so the address is never accessed.
        let outcome = unsafe { rig.import_raw(MemoryKind::Device, address, len, ()) };
        assert_refused(outcome, &[&format!("{address:#x}")]);
    }
}

fn registered_memory_is_used_in_place(rig: &Rig) {
    let data = noise(1, 100_001);
    let (own, source) = (vec![0u8; data.len()], rig.upload(&data).unwrap());
    let start = own.as_ptr();
    let registered = rig.register(own);
    if !ADOPTING.contains(&rig.name) {
        return assert_error(registered, ErrorKind::Unsupported, &[&rig.info().name]);
    }
    let buffer = registered.unwrap();
    rig.submit(&rig.commands(|recorder| recorder.copy(&source, &buffer).unwrap()), NO_SLOTS)
        .unwrap();
    let mapping = buffer.map().unwrap();
    assert!(mapping.as_ptr() == start && *mapping == data);
    assert!(rig.register(Vec::<u32>::new()).unwrap().is_empty());
}

/// Small allocations share pages, and a page must stay pinned until the last buffer that uses it is
/// dropped.
fn neighbours_are_registered_apart(rig: &Rig) {
    if !ADOPTING.contains(&rig.name) {
        return;
    }
    let memories: Vec<_> = (0..8).map(|_| vec![0u32; ROW_WORDS]).collect();
    let mut rows: Vec<_> = memories.into_iter().map(|row| rig.register(row).unwrap()).collect();
    let fill = rig.commands(|recorder| recorder.fill(row_in(0), &[1]).unwrap());
    while !rows.is_empty() {
        let row = rows.remove(0);
        rig.submit(&fill, &[&row]).unwrap();
        assert_row(&row, 0x0101_0101);
    }
}

fn a_callback_runs_between_the_work_around_it(rig: &Rig) {
    let (row, step, time) = (rig.row(1), rig.step_of_slot_0(2), Semaphore::new(0));
    let (log, entries) = mpsc::channel();
    let report = |name| {
        let (row, log) = (row.clone(), log.clone());
        move || {
            log.send((name, words_of(&row)[0])).unwrap();
            row.write(0, &bytes_of(&[name; ROW_WORDS]))
        }
    };
    rig.queue(&[time.at(2)], &[time.at(3)]).call(report(30)).unwrap();
    rig.queue(&[time.at(1)], &[time.at(2)]).submit(&step, &[&row]).unwrap();
    let busy = rig.keep_busy();
    rig.submit(&step, &[&row]).unwrap();
    let (is_over, was_over) = mpsc::channel();
    let check = move || busy.is_done().map(|done| is_over.send(done).unwrap());
    rig.queue(&[], &[]).call(check).unwrap();
    rig.queue(&[], &[]).call(report(10)).unwrap();
    rig.queue(&[], &[time.at(1)]).call(report(20)).unwrap();
    time.wait(3).unwrap();
    assert!(was_over.recv().unwrap());
    assert_eq!(entries.try_iter().collect::<Vec<_>>(), [(10, 33), (20, 10), (30, stepped(20, 2))]);
}

fn a_callback_that_fails_or_panics_fails_its_signals(rig: &Rig) {
    let [failed, skipped, panicked, sound] = [(); 4].map(|()| Semaphore::new(0));
    rig.queue(&[failed.at(1)], &[skipped.at(1)]).call(|| unreachable!()).unwrap();
    rig.queue(&[], &[failed.at(1)]).call(|| Err(mishap())).unwrap();
    rig.queue(&[], &[panicked.at(1)]).call(|| panic!("on purpose")).unwrap();
    rig.queue(&[], &[sound.at(1)]).call(|| Ok(())).unwrap();
    assert_mishap(failed.wait(1));
    assert_mishap(skipped.wait(1));
    assert_error(panicked.wait(1), ErrorKind::Failed, &["callback", "panicked", "on purpose"]);
    sound.wait(1).unwrap();
    assert_refused(rig.queue(&[], &[sound.at(1)]).call(|| unreachable!()), &["must increase"]);
}

/// Polls the future only when it is woken, so that a lost wake-up makes the test hang.
fn block_on(future: impl Future<Output = Result<()>>) -> Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

fn work_and_timepoints_can_be_awaited(rig: &Rig) {
    let (row, time) = (rig.row(1), Semaphore::new(0));
    let spin = rig.commands(|recorder| rig.spin(recorder, &row));
    let task = async {
        let completion = rig.submit(&spin, NO_SLOTS)?;
        completion.clone().await?;
        assert!(completion.is_done()?);
        rig.queue(&[], &[time.at(1)]).submit(&spin, NO_SLOTS)?;
        time.at(1).await?;
        assert_eq!(time.query()?, 1);
        let failing = time.clone();
        thread::spawn(move || failing.fail(mishap()));
        time.at(2).await
    };
    assert_mishap(block_on(task));
    assert_eq!(words_of(&row)[0], spun(spun(1)));
}

fn copies_cross_between_devices(rig: &Rig) {
    let (twin, cpu) = (rig.another(), Rig::open("local-task").unwrap());
    // The second length is large enough to be copied in several chunks.
    for (len, kinds) in [(1001, &KINDS[..]), ((16 << 20) + 3, &KINDS[..1])] {
        let data = noise(len as u64, len);
        for &kind in kinds {
            let mut source = rig.holding(kind, &data);
            for device in [rig, &twin, &cpu, rig] {
                let target = device.allocate(kind, len).unwrap();
                source.copy_to(&target).unwrap();
                source.write(0, &[!data[0]]).unwrap();
                source = target;
            }
            assert_holds(&source, &data);
        }
    }
    let (row, copy) = (rig.row(1), twin.row(0));
    rig.keep_busy();
    rig.start(|recorder| rig.step(recorder, &row, 2));
    row.copy_to(&copy).unwrap();
    assert_row(&copy, 33);
    assert_refused(row.copy_to(&twin.words(&[0])), &["64 bytes", "must be equal"]);
    assert_refused(row.copy_to(&twin.import(&vec![0; ROW].into()).unwrap()), &["read-only"]);
}
