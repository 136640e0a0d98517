//! The signal handlers of `exit_on_kernel_fault`. Each test runs in its own process.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, mem, ptr, thread};

use trunnion::{CpuKernel, Device, Model, Tensor, Workgroup, args, exit_on_kernel_fault};
use trunnion_testkit::Target;

use crate::{DOUBLE, module};

/// Reruns the calling test in a child process, which runs `body` and may be killed by it. Returns
/// the child's output, and its stderr as text.
fn run_in_child(body: impl FnOnce()) -> (Output, String) {
    const IS_CHILD: &str = "TRUNNION_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `no_core_file` is a valid `rlimit`, which `setrlimit` only reads.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_file) };
        body();
        std::process::exit(0);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env(IS_CHILD, "1").env("TRUNNION_CPU_THREADS", "4").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, stderr)
}

fn fault() {
    // SAFETY: a volatile read may use any address. Address 8 is unmapped, so the read faults.
    unsafe { ptr::without_provenance::<u8>(8).read_volatile() };
}

fn run_a_model() {
    let model = Model::builder(module(DOUBLE, Target::Cpu, &[])).build().unwrap();
    let input = Tensor::from_slice(model.device(), &[4], &[1f32; 4]).unwrap();
    model.only_function().unwrap().call(&[input]).unwrap();
}

fn handlers() -> Vec<usize> {
    let handler = |signal| {
        // SAFETY: a zeroed `sigaction` is valid, and with a null new action the call changes
        // nothing.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        }
    };
    (1..32).map(handler).collect()
}

#[test]
fn no_handler_is_installed_by_default() {
    let (output, stderr) = run_in_child(|| {
        let before = handlers();
        run_a_model();
        assert_eq!(handlers(), before);
        exit_on_kernel_fault().unwrap();
        assert_eq!(handlers().iter().zip(&before).filter(|(a, b)| a != b).count(), 4);
    });
    assert!(output.status.success(), "{stderr}");
}

#[test]
fn a_fault_on_a_pool_thread_is_reported_once() {
    fn stray(_: &Workgroup, _: u32) {
        if thread::current().name().is_some_and(|name| name.starts_with("trunnion-")) {
            fault();
        } else {
            // Stall the calling thread, so that the pool's workers take the other workgroups.
            thread::sleep(Duration::from_millis(100));
        }
    }
    let (output, stderr) = run_in_child(|| {
        exit_on_kernel_fault().unwrap();
        let device = Device::open("local-task").unwrap();
        // SAFETY: the kernel's deliberate fault only ends this child process.
        let code = unsafe { device.load([CpuKernel::new("stray\x1b", stray)]) }.unwrap();
        let kernel = code.kernel_at(0).unwrap().with_workgroup_size([1; 3]).unwrap();
        let mut recorder = device.record();
        // SAFETY: the kernel takes no buffers.
        unsafe { recorder.launch(&kernel, [64, 1, 1], args![0u32]) }.unwrap();
        let commands = recorder.finish().unwrap();
        let unused = device.upload(&[0]).unwrap();
        for _ in 0..10 {
            device.submit(&commands, &[&unused]).unwrap().wait().unwrap();
        }
    });
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    assert!(stderr.starts_with(r#"error: dispatch "stray\u{1b}" faulted on the CPU"#), "{stderr}");
}

#[test]
fn a_load_just_outside_a_slab_does_not_fault() {
    // The tensor is large enough to fill a slab of its own.
    const COUNT: usize = 4 << 20;
    let source = "
        func.func @pick(%all: tensor<?xf32>, %at: tensor<2xi32>) -> tensor<2xf32> {
          %empty = tensor.empty() : tensor<2xf32>
          %picked = linalg.map ins(%at : tensor<2xi32>) outs(%empty : tensor<2xf32>)
            (%place: i32, %unused: f32) {
              %index = arith.index_cast %place : i32 to index
              %value = tensor.extract %all[%index] : tensor<?xf32>
              linalg.yield %value : f32
            }
          return %picked : tensor<2xf32>
        }";
    let (output, stderr) = run_in_child(|| {
        let model = Model::builder(module(source, Target::Cpu, &[])).build().unwrap();
        let all = Tensor::from_slice(model.device(), &[COUNT], &vec![1f32; COUNT]).unwrap();
        let at = Tensor::from_slice(model.device(), &[2], &[-40, COUNT as i32 + 40]).unwrap();
        let picked = model.only_function().unwrap().call(&[all, at]).unwrap();
        assert_eq!(picked[0].to_vec::<f32>().unwrap(), [0.0; 2]);
    });
    assert!(output.status.success(), "{stderr}");
}

#[test]
fn a_fault_elsewhere_is_not_blamed_on_a_kernel() {
    let (output, stderr) = run_in_child(|| {
        exit_on_kernel_fault().unwrap();
        run_a_model();
        fault();
    });
    assert_eq!((output.status.signal(), &*stderr), (Some(libc::SIGSEGV), ""));
}

#[test]
fn a_signal_with_no_earlier_handler_still_ends_the_process() {
    let (output, _) = run_in_child(|| {
        exit_on_kernel_fault().unwrap();
        // SAFETY: the signal only ends this child process.
        unsafe { libc::raise(libc::SIGFPE) };
    });
    assert_eq!(output.status.signal(), Some(libc::SIGFPE));
}

#[test]
fn an_earlier_handler_gets_faults_outside_kernels() {
    extern "C" fn earlier(_: libc::c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(42) }
    }
    let (output, _) = run_in_child(|| {
        // SAFETY: `earlier` has the signature that `signal` requires of a handler.
        unsafe { libc::signal(libc::SIGSEGV, earlier as extern "C" fn(_) as usize) };
        exit_on_kernel_fault().unwrap();
        exit_on_kernel_fault().unwrap();
        fault();
    });
    assert_eq!(output.status.code(), Some(42));
}
