//! Tests on a mock device. All run inside the model checker, whose primitives [`crate::sync`] is here.
//! What real drivers must do is in the conformance suite.

mod closing;
mod compaction;
mod engine;
mod host_copies;
mod interleavings;
mod interop;
mod mock;
mod pool;
mod retention;

use std::sync::Arc;

use bytes::Bytes;
use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, MaxSteps, Runner};

use crate::{Buffer, CommandBuffer, Device, ErrorKind, MemoryKind, Result, Semaphore, Slot};

/// How many schedules each of two strategies tries.
const SCHEDULES: usize = 500;

fn run(
    scheduler: impl Scheduler + 'static,
    max_steps: MaxSteps,
    body: Arc<dyn Fn() + Send + Sync>,
) {
    let mut config = Config::new();
    config.max_steps = max_steps;
    // The checker makes every atomic sequentially consistent, and would say so for each test.
    config.silence_warnings = true;
    Runner::new(scheduler, config).run(move || body());
}

/// Runs `body` under many schedules. A failure prints its schedule, for `shuttle::replay`.
fn explore(body: impl Fn() + Send + Sync + 'static) {
    let (body, livelock) = (Arc::new(body), MaxSteps::FailAfter(100_000));
    run(RandomScheduler::new(SCHEDULES), livelock, body.clone());
    run(PctScheduler::new(3, SCHEDULES), livelock, body);
}

/// Runs `body` under one schedule.
fn once(body: impl Fn() + Send + Sync + 'static) {
    run(RandomScheduler::new_from_seed(0, 1), MaxSteps::None, Arc::new(body));
}

/// Sets the first byte in slot 0, and shows in [`mock::Mock::marks`].
fn mark(device: &Device, byte: u8) -> CommandBuffer {
    let mut recorder = device.record();
    recorder.fill(Slot(0).at_least(1), &[byte]).unwrap();
    recorder.finish().unwrap()
}

/// Copies the first byte in slot 0 to slot 1.
fn copy(device: &Device) -> CommandBuffer {
    let mut recorder = device.record();
    recorder.copy(Slot(0).at_least(1), Slot(1).at_least(1)).unwrap();
    recorder.finish().unwrap()
}

fn semaphores<const N: usize>() -> [Semaphore; N] {
    std::array::from_fn(|_| Semaphore::new(0))
}

/// Queues a mark, on a buffer that is dropped at once.
fn link(device: &Device, waits: &[(&Semaphore, u64)], signal: (&Semaphore, u64), mark_byte: u8) {
    let waits: Vec<_> = waits.iter().map(|(semaphore, value)| semaphore.at(*value)).collect();
    let (commands, signals) = (mark(device, mark_byte), [signal.0.at(signal.1)]);
    device.queue(&waits, &signals).submit(&commands, &[&byte(device)]).unwrap();
}

fn holding(device: &Device, kind: MemoryKind, data: &[u8]) -> Buffer {
    let buffer = device.allocate(kind, data.len()).unwrap();
    buffer.write(0, data).unwrap();
    buffer
}

/// A zero in host memory, which takes no submission to make or read.
fn byte(device: &Device) -> Buffer {
    holding(device, MemoryKind::Host, &[0])
}

fn kind_of<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

/// Aligned bytes of `value`, whose owner calls `on_drop`.
fn lent(value: u8, on_drop: impl FnMut() + Send + 'static) -> Bytes {
    #[repr(C, align(64))]
    struct Owner<F: FnMut()>([u8; 64], F);
    impl<F: FnMut()> AsRef<[u8]> for Owner<F> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl<F: FnMut()> Drop for Owner<F> {
        fn drop(&mut self) {
            self.1();
        }
    }
    Bytes::from_owner(Owner([value; 64], on_drop))
}
