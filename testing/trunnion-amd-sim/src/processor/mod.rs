//! The packet processor: one thread that serves every queue of every GPU.

mod packet;
mod queue;
mod ring;
mod signal;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use libc::EINVAL;
use packet::{Code, Stop};
pub use queue::Queue;
use ring::Ring;
use trunnion_amd_isa::{Fault, Interpreter, Outcome};

use crate::kfd::abi::{CreateQueue, QUEUE_AQL};
use crate::kfd::{Answer, events};
use crate::machine::{self, Machine};
use crate::memory::Allocations;
use crate::memory::backing::DOORBELL_PAGE;
use crate::settings::SETTINGS;

/// A doorbell is plain memory, so an idle processor looks at it ever less often, up to this.
const LONGEST_NAP: Duration = Duration::from_micros(500);

static THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let serve =
        || std::panic::catch_unwind(serve).unwrap_or_else(|_| fatal!("the simulator panicked"));
    let thread = thread::Builder::new().name("amd-sim".into()).spawn(serve);
    thread.unwrap_or_else(|error| fatal!("cannot start a thread: {error}")).thread().clone()
});

pub fn create_queue(gpu: usize, request: &mut CreateQueue) -> Answer {
    if request.kind != QUEUE_AQL {
        say!("not simulated: SDMA and PM4 queues. Is HSA_ENABLE_SDMA 0?");
        return Err(EINVAL);
    }
    let is_vendors = ring::is_called_by_hip();
    let mut machine = machine::lock();
    let first = DOORBELL_PAGE * gpu as u64;
    let is_free = |offset: &u64| machine.queues.values().all(|it| it.ring.doorbell != *offset);
    request.doorbell_offset =
        (first..first + DOORBELL_PAGE).step_by(8).find(is_free).ok_or(libc::ENOMEM)?;
    let id = (0..).find(|id| !machine.queues.contains_key(id)).ok_or(libc::ENOMEM)?;
    request.queue_id = id;
    machine
        .queues
        .insert(id, Queue::new(id, gpu, Ring::new(gpu, request, is_vendors), request.save_area));
    THREAD.unpark();
    Ok(())
}

pub fn destroy_queue(id: u32) -> Answer {
    let mut machine = machine::lock();
    machine.memory.ledger.drop_queue(id);
    machine.queues.remove(&id).map(drop).ok_or(EINVAL)
}

/// One for each GPU that has run a kernel, as loading LLVM takes a while.
#[derive(Default)]
pub struct Interpreters(BTreeMap<usize, Interpreter>);

impl Interpreters {
    fn of(&mut self, gpu: usize, code_has_changed: bool) -> &mut Interpreter {
        if code_has_changed {
            self.0.values_mut().for_each(Interpreter::forget_code);
        }
        self.0.entry(gpu).or_insert_with(|| {
            // SAFETY: `cargo xtask env` put that library there.
            unsafe {
                Interpreter::new(&SETTINGS.home.join("lib/libLLVM.so.23.1"), SETTINGS.gpus[gpu])
            }
            .unwrap_or_else(|error| fatal!("{error}"))
        })
    }
}

fn serve() {
    let (mut interpreters, mut nap) = (Interpreters::default(), Duration::ZERO);
    loop {
        let mut machine = machine::lock_after_hosts();
        let (was_busy, has_queues) = (machine.step(&mut interpreters), !machine.queues.is_empty());
        drop(machine);
        if was_busy {
            nap = Duration::ZERO;
        } else if has_queues {
            nap = (nap + Duration::from_micros(10)).min(LONGEST_NAP);
            thread::sleep(nap);
        } else {
            thread::park();
        }
    }
}

impl Machine {
    /// Gives each queue a turn, and says whether any did something.
    fn step(&mut self, interpreters: &mut Interpreters) -> bool {
        let mut was_busy = false;
        for queue in self.queues.values_mut() {
            if !queue.is_active || self.lost >> queue.gpu & 1 == 1 {
                continue;
            }
            let packet_error = match queue.step(&mut self.memory, &mut self.counts, interpreters) {
                Ok(busy) => {
                    was_busy |= busy;
                    continue;
                }
                Err(Stop::Malformed(code, problem)) => (code, problem),
                Err(Stop::Fault(fault, place)) => {
                    let problem = format!("{fault}, in {place}");
                    match fault {
                        Fault::Page(address, refusal) => {
                            say!("memory fault: {}: {problem}", queue.current);
                            self.lost |= 1 << queue.gpu;
                            events::report_memory_fault(queue.gpu, address, refusal);
                            continue;
                        }
                        Fault::Violation(_) => (Code::ApertureViolation, problem),
                        Fault::Illegal => (Code::IllegalInstruction, problem),
                        Fault::Trap => (Code::Trap, problem),
                        Fault::OutOfRange(_) | Fault::Unsupported(_) => {
                            fatal!("{}: {problem}", queue.current)
                        }
                    }
                }
            };
            let (code, problem) = packet_error;
            say!("queue error: {}: {problem}", queue.current);
            queue.is_active = false;
            report_error(queue, code, &mut self.memory.allocations)
                .unwrap_or_else(|fault| fatal!("ROCr cannot be told: {fault}"));
        }
        was_busy
    }
}

/// The queue's save area has the address of a signal's value, and then its event.
fn report_error(queue: &Queue, code: Code, memory: &mut Allocations) -> Outcome {
    let mut field =
        |offset| Outcome::Ok(memory.word(queue.gpu, queue.save_area + offset)?.load(Acquire));
    let (reason, event) = (field(24)?, field(32)?);
    memory.word(queue.gpu, reason)?.fetch_or(1 << (code as u32 - 1), SeqCst);
    let _ = events::set(event as u32);
    Ok(())
}
