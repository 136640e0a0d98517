//! The packet processor: one thread that runs every queue of every GPU.

mod packet;
mod queue;
mod removal;
mod ring;
mod scratch;
mod signal;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use libc::EINVAL;
use packet::{ErrorCode, QueueFailure};
pub use queue::Queue;
pub use removal::DeletedQueues;
use ring::Ring;
use trunnion_amd_isa::{Fault, FaultResult, Interpreter};

use crate::kfd::abi::{CreateQueue, QUEUE_AQL};
use crate::kfd::{KfdResult, events};
use crate::machine::{self, Machine};
use crate::memory::Allocations;
use crate::memory::backing::DOORBELL_PAGE;
use crate::settings::SETTINGS;

/// A doorbell is plain memory, so the processor must poll it. While the processor is idle, the
/// interval between polls grows to this limit.
const MAX_POLL_INTERVAL: Duration = Duration::from_micros(500);

static THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let run_processor = || {
        std::panic::catch_unwind(run_processor).unwrap_or_else(|_| fatal!("the simulator panicked"))
    };
    let thread = thread::Builder::new().name("amd-sim".into()).spawn(run_processor);
    thread.unwrap_or_else(|error| fatal!("cannot start a thread: {error}")).thread().clone()
});

pub fn create_queue(gpu: usize, request: &mut CreateQueue) -> KfdResult {
    if request.kind != QUEUE_AQL {
        log!("not simulated: SDMA and PM4 queues; set HSA_ENABLE_SDMA=0");
        return Err(EINVAL);
    }
    let is_rocm_internal = ring::is_called_by_hip();
    let mut machine = machine::lock();
    let first = DOORBELL_PAGE * gpu as u64;
    let is_free =
        |offset: &u64| machine.queues.values().all(|queue| queue.ring.doorbell != *offset);
    request.doorbell_offset =
        (first..first + DOORBELL_PAGE).step_by(8).find(is_free).ok_or(libc::ENOMEM)?;
    let id = (0..).find(|id| !machine.queues.contains_key(id)).ok_or(libc::ENOMEM)?;
    request.queue_id = id;
    machine.queues.insert(
        id,
        Queue::new(id, gpu, Ring::new(gpu, request, is_rocm_internal), request.save_area),
    );
    THREAD.unpark();
    Ok(())
}

pub fn destroy_queue(id: u32) -> KfdResult {
    let mut machine = machine::lock();
    let queue = machine.queues.remove(&id).ok_or(EINVAL)?;
    machine.record_removal(&queue);
    machine.memory.hazards.drop_queue(id);
    Ok(())
}

/// An interpreter for each GPU that has run a kernel. They are created on demand, because loading
/// LLVM is slow.
#[derive(Default)]
pub struct Interpreters(BTreeMap<usize, Interpreter>);

impl Interpreters {
    fn for_gpu(&mut self, gpu: usize, code_has_changed: bool) -> &mut Interpreter {
        if code_has_changed {
            self.0.values_mut().for_each(Interpreter::invalidate_code_cache);
        }
        self.0.entry(gpu).or_insert_with(|| {
            // SAFETY: `cargo xtask env` installs LLVM 23's shared library at this path.
            unsafe {
                Interpreter::new(&SETTINGS.home.join("lib/libLLVM.so.23.1"), SETTINGS.gpus[gpu])
            }
            .unwrap_or_else(|error| fatal!("{error}"))
        })
    }
}

fn run_processor() {
    let mut interpreters = Interpreters::default();
    let mut poll_interval = Duration::ZERO;
    loop {
        let mut machine = machine::lock_with_low_priority();
        let was_busy = machine.step(&mut interpreters);
        let has_queues = !machine.queues.is_empty();
        drop(machine);
        if was_busy {
            poll_interval = Duration::ZERO;
        } else if has_queues {
            poll_interval = (poll_interval + Duration::from_micros(10)).min(MAX_POLL_INTERVAL);
            thread::sleep(poll_interval);
        } else {
            thread::park();
        }
    }
}

impl Machine {
    /// Steps each queue once, and returns whether any queue made progress.
    fn step(&mut self, interpreters: &mut Interpreters) -> bool {
        // A flush that is noticed late would also cover the writes that came after it.
        self.memory.allocations.poll_flush_registers();
        let mut was_busy = false;
        for queue in self.queues.values_mut() {
            if !queue.can_run(self.lost_gpus) {
                continue;
            }
            let packet_error = match queue.step(&mut self.memory, &mut self.counts, interpreters) {
                Ok(busy) => {
                    was_busy |= busy;
                    continue;
                }
                Err(QueueFailure::Malformed(code, problem)) => (code, problem),
                Err(QueueFailure::Fault(fault, location)) => {
                    let problem = format!("{fault}, in {location}");
                    match fault {
                        Fault::Page(address, reason) => {
                            log!("memory fault: {}: {problem}", queue.current);
                            self.lost_gpus |= 1 << queue.gpu;
                            events::report_memory_fault(queue.gpu, address, reason);
                            continue;
                        }
                        Fault::Violation(_) => (ErrorCode::ApertureViolation, problem),
                        Fault::Illegal => (ErrorCode::IllegalInstruction, problem),
                        Fault::Trap => (ErrorCode::Trap, problem),
                        Fault::OutOfRange(_) | Fault::Unsupported(_) => {
                            fatal!("{}: {problem}", queue.current)
                        }
                    }
                }
            };
            let (code, problem) = packet_error;
            log!("queue error: {}: {problem}", queue.current);
            queue.is_active = false;
            report_error(queue, code, &mut self.memory.allocations)
                .unwrap_or_else(|fault| fatal!("cannot report the queue error to ROCr: {fault}"));
        }
        was_busy
    }
}

/// Reports a queue error to ROCr. The queue's save area holds the address of the error signal's
/// value, followed by that signal's event ID.
fn report_error(queue: &Queue, code: ErrorCode, memory: &mut Allocations) -> FaultResult {
    let mut field =
        |offset| FaultResult::Ok(memory.word(queue.gpu, queue.save_area + offset)?.load(Acquire));
    let reason = field(24)?;
    let event = field(32)?;
    memory.word(queue.gpu, reason)?.fetch_or(1 << (code as u32 - 1), SeqCst);
    let _ = events::set(event as u32);
    Ok(())
}
