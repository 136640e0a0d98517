//! Recovery from kernel faults, and forking while other threads are calling a model.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr, thread};

use trunnion::{
    Device, ErrorKind, Function, Model, Result, Semaphore, Tensor, recover_from_kernel_faults,
};
use trunnion_testkit::{Target, in_forked_child};

use crate::module;

const PICK: &str = include_str!("pick.mlir");
/// Enough elements for the thread pool to split the dispatch among its workers.
const COUNT: usize = 1 << 16;
const BAD_INDEX: i64 = 1 << 50;

fn in_own_process(test: &str, body: impl FnOnce()) {
    trunnion_testkit::in_own_process(
        &format!("recovery::{test}"),
        &[("TRUNNION_CPU_THREADS", Some("4".as_ref()))],
        body,
    );
}

fn load(device: &str, flags: &[&str]) -> (Device, Function) {
    let device = Device::open(device).unwrap();
    let model = Model::builder(module(PICK, Target::Cpu, flags)).device(&device).build().unwrap();
    (device, model.only_function().unwrap())
}

fn inputs(device: &Device, index: i64) -> [Tensor; 2] {
    let table = Tensor::from_slice(device, &[3], &[10f32, 11.0, 12.0]).unwrap();
    [table, Tensor::from_slice(device, &[COUNT], &vec![index; COUNT]).unwrap()]
}

/// Looks up `index` [`COUNT`] times in one call, and returns the value that every lookup found.
fn pick((device, function): &(Device, Function), index: i64) -> Result<f32> {
    let found = function.call(&inputs(device, index))?[0].to_vec::<f32>()?;
    assert!(found.iter().all(|&value| value == found[0]));
    Ok(found[0])
}

#[track_caller]
fn assert_faulted(outcome: Result<impl std::fmt::Debug>, kind: ErrorKind) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains("\"pick_dispatch_0"), "{error:?}");
}

#[test]
fn a_fault_fails_a_call_but_loses_the_device_if_the_call_was_only_queued() {
    in_own_process("a_fault_fails_a_call_but_loses_the_device_if_the_call_was_only_queued", || {
        recover_from_kernel_faults().unwrap();
        for device in ["local-sync", "local-task"] {
            let fenced = load(device, &["--iree-execution-model=async-external"]);
            for model in [&load(device, &[]), &fenced] {
                assert_faulted(pick(model, BAD_INDEX), ErrorKind::Failed);
                assert_eq!(pick(model, 2).unwrap(), 12.0);
            }
            let done = Semaphore::new(0);
            let bad = inputs(&fenced.0, BAD_INDEX).map(Into::into);
            let queued = fenced.1.enqueue(&bad, &[], &[done.at(1)]);
            assert_faulted(queued.and_then(|_| done.wait(1)), ErrorKind::DeviceLost);
        }
    });
}

/// A signal handler like a language runtime's: it resolves faults in its own guard page, and passes
/// other faults to the handler that it replaced.
mod guard_page {
    use super::*;

    static PAGE: AtomicUsize = AtomicUsize::new(usize::MAX);
    static PREDECESSOR: AtomicUsize = AtomicUsize::new(0);

    type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the operating system provides valid arguments. The previous handler is Rust's or
        // trunnion's, and both take all three.
        unsafe {
            let address = (*info).si_addr();
            if address.addr() == PAGE.load(Relaxed) {
                libc::mprotect(address, 1, libc::PROT_READ);
            } else {
                mem::transmute::<usize, Handler>(PREDECESSOR.load(Relaxed))(signal, info, context);
            }
        }
    }

    pub fn install() {
        // SAFETY: a zeroed `sigaction` is valid, and `handle` has the signature for `SA_SIGINFO`.
        unsafe {
            let [mut action, mut replaced]: [libc::sigaction; 2] = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handle as Handler as usize, libc::SA_SIGINFO);
            assert_eq!(libc::sigaction(libc::SIGSEGV, &action, &mut replaced), 0);
            PREDECESSOR.store(replaced.sa_sigaction, Relaxed);
        }
    }

    pub fn touch() -> u8 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the page is newly mapped, and the handler makes it readable when the read faults.
        unsafe {
            let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
            PAGE.store(page.addr(), Relaxed);
            page.cast::<u8>().read_volatile()
        }
    }
}

fn both_handlers_work() {
    let model = load("local-task", &[]);
    for _ in 0..2 {
        assert_faulted(pick(&model, BAD_INDEX), ErrorKind::Failed);
        assert_eq!(guard_page::touch(), 0);
        recover_from_kernel_faults().unwrap();
    }
}

#[test]
fn a_handler_that_was_installed_earlier_repairs_its_own_faults() {
    in_own_process("a_handler_that_was_installed_earlier_repairs_its_own_faults", || {
        guard_page::install();
        recover_from_kernel_faults().unwrap();
        both_handlers_work();
    });
}

#[test]
fn a_handler_that_is_installed_later_repairs_its_own_faults() {
    in_own_process("a_handler_that_is_installed_later_repairs_its_own_faults", || {
        recover_from_kernel_faults().unwrap();
        guard_page::install();
        both_handlers_work();
    });
}

#[test]
fn a_child_calls_a_model_that_other_threads_were_calling() {
    in_own_process("a_child_calls_a_model_that_other_threads_were_calling", || {
        for device in ["local-sync", "local-task"] {
            let model = load(device, &[]);
            let is_over = AtomicBool::new(false);
            let keep_calling = || {
                while !is_over.load(Relaxed) {
                    assert_eq!(pick(&model, 0).unwrap(), 10.0);
                }
            };
            thread::scope(|scope| {
                let _callers = [(); 2].map(|()| scope.spawn(keep_calling));
                let forks = scope.spawn(|| {
                    for _ in 0..20 {
                        assert_eq!(pick(&model, 1).unwrap(), 11.0);
                        in_forked_child(|| assert_eq!(pick(&model, 2).unwrap(), 12.0));
                    }
                });
                let outcome = forks.join();
                is_over.store(true, Relaxed);
                outcome.unwrap();
            });
        }
    });
}
