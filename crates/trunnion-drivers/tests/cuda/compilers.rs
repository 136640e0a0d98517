//! Runs kernels that are built by the `nvcc` and Triton installed on this machine.

use std::fs;
use std::process::Command;

use trunnion_hal::{Argument, Buffer, Device, ErrorKind, Kernel, args};
use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, stdout_of, temp_dir};

use crate::rig::assert_error;

const COUNT: u32 = 3000;
const THREADS: u32 = 1024;

const SAXPY_CUDA: &str = r#"
    extern "C" __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
      unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
      if (at < n) y[at] += a * x[at];
    }"#;

/// The `tl.sum` makes the kernel need shared memory.
const SAXPY_TRITON: &str = r#"
import torch, triton, triton.language as tl

@triton.jit
def saxpy(a, x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    xs, ys = tl.load(x + at, at < n, 0.0), tl.load(y + at, at < n, 0.0)
    tl.store(y + at, ys + a * xs + tl.sum(xs), at < n)

x = torch.zeros(3000, device="cuda")
kernel = saxpy.warmup(2.0, x, x, 3000, BLOCK=1024, grid=(3,))
assert kernel.metadata.global_scratch_size == kernel.metadata.profile_scratch_size == 0
open("saxpy.ptx", "w").write(kernel.asm["ptx"])
open("saxpy.cubin", "wb").write(kernel.asm["cubin"])
print(kernel.metadata.shared)
"#;

pub fn tests() -> Vec<Trial> {
    vec![
        test_if_installed("a_kernel_from_nvcc_runs", &["nvcc", "--version"], from_nvcc),
        test_if_installed(
            "a_kernel_from_triton_runs",
            &["python3", "-c", "import torch, triton"],
            from_triton,
        ),
    ]
}

fn test_if_installed(name: &str, probe: &'static [&str], body: fn(&Device)) -> Trial {
    Trial::ignorable_test(format!("cuda::{name}"), move || {
        let device = match trunnion_drivers::open("cuda") {
            Ok(device) => device,
            Err(reason) => return Ok(Completion::ignored_with(reason.to_string())),
        };
        if !Command::new(probe[0]).args(&probe[1..]).output().is_ok_and(|it| it.status.success()) {
            return Ok(Completion::ignored_with(format!("`{}` fails", probe.join(" "))));
        }
        body(&device);
        Ok(Completion::Completed)
    })
}

fn load(device: &Device, image: Vec<u8>) -> Kernel {
    // SAFETY: the code is from the sources above.
    unsafe { device.load(image) }.unwrap().kernel("saxpy").unwrap()
}

/// Runs saxpy on small whole numbers. `extra` returns what the kernel also adds to each element.
fn check(device: &Device, kernel: &Kernel, scratch: &[Argument], extra: impl Fn(u32) -> u32) {
    let floats = |value: &dyn Fn(u32) -> u32| (0..COUNT).map(|at| value(at) as f32).collect();
    let upload = |values: Vec<f32>| device.upload(bytemuck::cast_slice(&values)).unwrap();
    let mut recorder = device.record();
    let [x, y] = [(); 2].map(|()| recorder.slot().at_least(4 * COUNT as usize));
    let (grid, arguments) = ([COUNT.div_ceil(THREADS), 1, 1], args![2f32, x, y, COUNT]);
    // SAFETY: the kernel accesses only `COUNT` elements of two distinct, aligned buffers.
    unsafe { recorder.launch(kernel, grid, &[arguments, scratch].concat()) }.unwrap();
    let commands = recorder.finish().unwrap();
    for start in [5, 7] {
        let table: [Buffer; 2] = [floats(&|at| at), floats(&|_| start)].map(upload);
        device.submit(&commands, &table[..]).unwrap();
        let expected: Vec<f32> = floats(&|at| start + 2 * at + extra(at));
        assert!(table[1].to_vec().unwrap() == bytemuck::cast_slice::<_, u8>(&expected));
    }
}

fn from_nvcc(device: &Device) {
    let directory = temp_dir();
    fs::write(directory.path().join("saxpy.cu"), SAXPY_CUDA).unwrap();
    for flags in [
        &["-ptx", "-arch=sm_80"][..],
        &["-cubin", "-arch=native"],
        &["-cubin", "-arch=native", "-G"],
        &["-fatbin", "-arch=all-major"],
        &["-fatbin", "-arch=native", "-Xfatbin=-compress-all"],
    ] {
        let mut nvcc = Command::new("nvcc");
        stdout_of(nvcc.args(flags).args(["saxpy.cu", "-o", "image"]).current_dir(&directory));
        let kernel = load(device, fs::read(directory.path().join("image")).unwrap());
        check(device, &kernel.with_workgroup_size([THREADS, 1, 1]).unwrap(), &[], |_| 0);
    }
}

fn from_triton(device: &Device) {
    let directory = temp_dir();
    fs::write(directory.path().join("saxpy.py"), SAXPY_TRITON).unwrap();
    let shared = stdout_of(Command::new("python3").arg("saxpy.py").current_dir(&directory));
    let shared = shared.trim().parse().unwrap();
    assert!(shared > 0);
    for name in ["saxpy.ptx", "saxpy.cubin"] {
        let kernel = load(device, fs::read(directory.path().join(name)).unwrap());
        assert_eq!(kernel.workgroup_size(), Some([128, 1, 1]));
        let other_size = kernel.with_workgroup_size([64, 1, 1]);
        assert_error(other_size, ErrorKind::InvalidArgument, &["[128, 1, 1]"]);
        let sum = |at: u32| (0..COUNT).filter(|other| other / THREADS == at / THREADS).sum();
        check(device, &kernel.with_shared_memory(shared).unwrap(), &[Argument::NULL; 2], sum);
    }
}
