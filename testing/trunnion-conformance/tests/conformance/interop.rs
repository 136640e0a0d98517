//! Interoperation with external memory, host callbacks, async tasks and other devices.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use memmap2::MmapMut;
use trunnion_hal::{Buffer, DeviceClass, ErrorKind, MemoryKind, Result, Semaphore};

use crate::fixture::*;
use crate::suite::Suite;

/// The drivers that can import the memory of another open device.
const IMPORTING_DRIVERS: &[&str] = &["local-sync", "local-task", "cuda", "amdgpu", "hip"];

pub fn register(suite: &mut Suite) {
    suite.add(external_memory_is_used_in_place_and_outlives_its_work);
    suite.add(registered_memory_is_used_in_place);
    suite.add(registered_memory_outlives_its_work);
    suite.add(allocations_that_share_a_page_are_registered_independently);
    suite.add(a_callback_runs_between_the_work_around_it);
    suite.add(a_callback_that_fails_or_panics_fails_its_signals);
    suite.add(work_and_timepoints_can_be_awaited);
    suite.add(copies_cross_between_devices);
}

fn external_memory_is_used_in_place_and_outlives_its_work(fixture: &Fixture) {
    let other = fixture.another();
    for kind in KINDS {
        let theirs = other.buffer_with(kind, &[0; 2 * ROW]);
        let owner = Arc::new(());
        other.wait_idle().unwrap();
        let address = theirs.address() + ROW as u64;
        // SAFETY: `theirs` outlives every use of the imported row, and is idle during those uses.
        let imported = unsafe { fixture.import_raw(kind, address, ROW, owner.clone()) };
        if fixture.name == "level-zero" {
            // Level Zero imports only memory of its own context, which that driver's tests cover.
            return assert_rejected(imported, &["context has nothing"]);
        }
        if !IMPORTING_DRIVERS.contains(&fixture.name) {
            return assert_error(imported, ErrorKind::Unsupported, &[&fixture.info().name]);
        }
        let row = imported.unwrap();
        assert_eq!((row.kind(), row.address(), row.is_read_only()), (kind, address, false));
        fixture.keep_busy();
        let done = fixture.start(|recorder| fixture.step(recorder, &row, 7));
        drop(row);
        assert!(Arc::strong_count(&owner) == 2 || done.is_done().unwrap());
        fixture.wait_idle().unwrap();
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_eq!(words_of(&theirs), [[0; ROW_WORDS], [7; ROW_WORDS]].concat());
    }

    let ordinary = [0u8; ROW];
    let mut wrong = vec![(0, ROW), (8, usize::MAX)];
    wrong.extend((!fixture.is_cpu()).then(|| (ordinary.as_ptr().addr() as u64, ROW)));
    for (address, len) in wrong {
        // SAFETY: the import is rejected, so the address is never accessed.
        let outcome = unsafe { fixture.import_raw(MemoryKind::Device, address, len, ()) };
        assert_rejected(outcome, &[&format!("{address:#x}")]);
    }
}

/// Registers `memory`, or checks the error of a device that lacks its driver's extension for that.
/// `capabilities` tests which devices may lack one.
fn try_register(fixture: &Fixture, memory: impl AsMut<[u8]> + Send + 'static) -> Option<Buffer> {
    match fixture.register(memory) {
        Err(error) if error.kind() == ErrorKind::Unsupported && fixture.uses_spirv() => {
            let phrases = [&fixture.info().name, "lacks", "allocate host memory"];
            assert_error(Err::<(), _>(error), ErrorKind::Unsupported, &phrases);
            None
        }
        outcome => Some(outcome.unwrap()),
    }
}

/// Bytes that start `skipped` bytes into pages of their own. The pages are unmapped on drop.
struct Pages {
    mapping: MmapMut,
    skipped: usize,
    _owner: Arc<()>,
}

impl Pages {
    fn new(skipped: usize, len: usize, owner: &Arc<()>) -> Self {
        Self { mapping: MmapMut::map_anon(skipped + len).unwrap(), skipped, _owner: owner.clone() }
    }
}

impl AsMut<[u8]> for Pages {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.skipped..]
    }
}

fn registered_memory_is_used_in_place(fixture: &Fixture) {
    let data = noise(1, 100_001);
    let source = fixture.upload(&data).unwrap();
    for skipped in [0, 16, 4095] {
        let mut memory = Pages::new(skipped, data.len(), &Arc::default());
        let start = memory.as_mut().as_ptr();
        if fixture.name == "level-zero" && skipped > 0 {
            return assert_rejected(fixture.register(memory), &["starts at a multiple of"]);
        }
        let Some(buffer) = try_register(fixture, memory) else { return };
        let copy_and_fill = fixture.one_shot_and_reusable(|recorder| {
            recorder.copy(&source, &buffer).unwrap();
            recorder.barrier();
            recorder.fill(buffer.span(2, 9).unwrap(), &[7]).unwrap();
        });
        for commands in copy_and_fill {
            buffer.map_mut().unwrap().fill(0);
            fixture.submit(&commands, NO_SLOTS).unwrap();
            let mapping = buffer.map().unwrap();
            assert_eq!(mapping.as_ptr(), start);
            assert!(*mapping == [&data[..2], &[7; 9], &data[11..]].concat(), "at {skipped}");
        }
        assert!(fixture.register(Vec::<u32>::new()).unwrap().is_empty());
    }
}

/// The system often maps the next pages at the address of the last, so a driver that kept anything
/// of an earlier import would use stale pages.
fn registered_memory_outlives_its_work(fixture: &Fixture) {
    let step = fixture.step_of_slot_0(2);
    let result = fixture.row(0);
    for start in 1..4 {
        let owner = Arc::new(());
        let mut memory = Pages::new(0, ROW, &owner);
        memory.as_mut().copy_from_slice(&bytes_of(&[start; ROW_WORDS]));
        let Some(row) = try_register(fixture, memory) else { return };
        fixture.keep_busy();
        fixture.submit(&step, &[&row]).unwrap();
        let done = fixture.start(|recorder| recorder.copy(&row, &result).unwrap());
        drop(row);
        assert!(Arc::strong_count(&owner) == 2 || done.is_done().unwrap());
        fixture.wait_idle().unwrap();
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_row(&result, stepped(start, 2));
    }
}

/// Small allocations share pages, and a page must stay pinned until the last buffer that uses it is
/// dropped.
fn allocations_that_share_a_page_are_registered_independently(fixture: &Fixture) {
    // Level Zero imports only memory that starts at a page boundary, so no two imports share one.
    if fixture.name == "level-zero" {
        return;
    }
    let memories: Vec<_> = (0..8).map(|_| vec![0u8; ROW]).collect();
    // Vulkan allows a driver to reject a second import of a page.
    let register = |row| match fixture.register(row) {
        Err(error) if error.kind() == ErrorKind::Unsupported && fixture.name == "vulkan" => None,
        outcome => Some(outcome.unwrap()),
    };
    let mut rows: Vec<_> = memories.into_iter().filter_map(register).collect();
    assert!(rows.len() == 8 || fixture.info().class != DeviceClass::Software);
    let fill = fixture.commands(|recorder| recorder.fill(row_in(0), &[1]).unwrap());
    while !rows.is_empty() {
        let row = rows.remove(0);
        fixture.submit(&fill, &[&row]).unwrap();
        assert_row(&row, 0x0101_0101);
    }
}

fn a_callback_runs_between_the_work_around_it(fixture: &Fixture) {
    let row = fixture.row(1);
    let step = fixture.step_of_slot_0(2);
    let timeline = Semaphore::new(0);
    let (log, entries) = mpsc::channel();
    let report = |name| {
        let row = row.clone();
        let log = log.clone();
        move || {
            log.send((name, words_of(&row)[0])).unwrap();
            row.write(0, &bytes_of(&[name; ROW_WORDS]))
        }
    };
    fixture.queue(&[timeline.at(2)], &[timeline.at(3)]).call(report(30)).unwrap();
    fixture.queue(&[timeline.at(1)], &[timeline.at(2)]).submit(&step, &[&row]).unwrap();
    let busy = fixture.keep_busy();
    fixture.submit(&step, &[&row]).unwrap();
    let (is_over, was_over) = mpsc::channel();
    let check = move || busy.is_done().map(|done| is_over.send(done).unwrap());
    fixture.queue(&[], &[]).call(check).unwrap();
    fixture.queue(&[], &[]).call(report(10)).unwrap();
    fixture.queue(&[], &[timeline.at(1)]).call(report(20)).unwrap();
    timeline.wait(3).unwrap();
    assert!(was_over.recv().unwrap());
    assert_eq!(entries.try_iter().collect::<Vec<_>>(), [(10, 33), (20, 10), (30, stepped(20, 2))]);
}

fn a_callback_that_fails_or_panics_fails_its_signals(fixture: &Fixture) {
    let [failed, skipped, panicked, succeeded] = [(); 4].map(|()| Semaphore::new(0));
    fixture.queue(&[failed.at(1)], &[skipped.at(1)]).call(|| unreachable!()).unwrap();
    fixture.queue(&[], &[failed.at(1)]).call(|| Err(injected_error())).unwrap();
    fixture.queue(&[], &[panicked.at(1)]).call(|| panic!("on purpose")).unwrap();
    fixture.queue(&[], &[succeeded.at(1)]).call(|| Ok(())).unwrap();
    assert_injected_error(failed.wait(1));
    assert_injected_error(skipped.wait(1));
    assert_error(panicked.wait(1), ErrorKind::Failed, &["callback", "panicked", "on purpose"]);
    succeeded.wait(1).unwrap();
    assert_rejected(
        fixture.queue(&[], &[succeeded.at(1)]).call(|| unreachable!()),
        &["must increase"],
    );
}

/// Polls the future only when it is woken, so that a lost wake-up makes the test hang.
fn block_on(future: impl Future<Output = Result<()>>) -> Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

fn work_and_timepoints_can_be_awaited(fixture: &Fixture) {
    let row = fixture.row(1);
    let timeline = Semaphore::new(0);
    let spin = fixture.commands(|recorder| fixture.spin(recorder, &row));
    let task = async {
        let completion = fixture.submit(&spin, NO_SLOTS)?;
        completion.clone().await?;
        assert!(completion.is_done()?);
        fixture.queue(&[], &[timeline.at(1)]).submit(&spin, NO_SLOTS)?;
        timeline.at(1).await?;
        assert_eq!(timeline.query()?, 1);
        let failing = timeline.clone();
        thread::spawn(move || failing.fail(injected_error()));
        timeline.at(2).await
    };
    assert_injected_error(block_on(task));
    assert_eq!(words_of(&row)[0], spun(spun(1)));
}

fn copies_cross_between_devices(fixture: &Fixture) {
    let second = fixture.another();
    let cpu = Fixture::open("local-task").unwrap();
    // The second length is large enough to be copied in several chunks.
    for (len, kinds) in [(1001, &KINDS[..]), ((16 << 20) + 3, &KINDS[..1])] {
        let data = noise(len as u64, len);
        for &kind in kinds {
            let mut source = fixture.buffer_with(kind, &data);
            for device in [fixture, &second, &cpu, fixture] {
                let target = device.allocate(kind, len).unwrap();
                source.copy_to(&target).unwrap();
                source.write(0, &[!data[0]]).unwrap();
                source = target;
            }
            assert_holds(&source, &data);
        }
    }
    let row = fixture.row(1);
    let copy = second.row(0);
    fixture.keep_busy();
    fixture.start(|recorder| fixture.step(recorder, &row, 2));
    row.copy_to(&copy).unwrap();
    assert_row(&copy, 33);
    assert_rejected(row.copy_to(&second.words(&[0])), &["64 bytes", "must be equal"]);
    assert_rejected(row.copy_to(&second.import(&vec![0; ROW].into()).unwrap()), &["read-only"]);
}
