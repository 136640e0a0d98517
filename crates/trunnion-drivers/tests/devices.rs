//! What only the vendors' own libraries can show. The conformance suite has the rest.

#[cfg(feature = "amdgpu")]
mod amdgpu;
#[cfg(any(feature = "amdgpu", feature = "hip"))]
#[path = "shared/cases.rs"]
mod cases;
#[cfg(feature = "hip")]
mod hip;
#[allow(dead_code)]
#[path = "stream/rig.rs"]
mod rig;
#[cfg(any(feature = "amdgpu", feature = "hip"))]
#[path = "shared/spy.rs"]
mod spy;

use std::ffi::c_void;
use std::process::ExitCode;
use std::{ptr, thread};

use libloading::Library;
use trunnion_hal::{Device, ErrorKind, MemoryKind};
use trunnion_sys::cuda::*;
use trunnion_testkit::{Devices, run_trials};

use rig::*;

fn main() -> ExitCode {
    // Compiled on every machine, so that it is packed for one that has a GPU.
    image();
    let devices = Devices::new(trunnion_drivers::open);
    let trial = |name, body: fn(Device)| devices.trials_on(&["cuda"], name, body);
    let trials = [
        trial("a_program_keeps_its_context", a_program_keeps_its_context_and_its_capture),
        trial("long_transfers_in_a_graph", long_transfers_in_a_graph_use_every_width),
        trial("faults::bad_ptx_comes_with_the_log", bad_ptx_comes_with_the_log),
        #[cfg(feature = "amdgpu")]
        amdgpu::trials(&devices),
        #[cfg(feature = "hip")]
        hip::trials(&devices),
    ];
    run_trials(trials.into_iter().flatten())
}

/// Calls a function of NVIDIA's library that takes only integers and pointers, and must succeed.
macro_rules! cuda {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> CUresult;
        let result = $library.get::<Function>(stringify!($name)).unwrap()($($argument),*);
        assert_eq!(result, CUDA_SUCCESS, stringify!($name));
    }};
}

fn a_program_keeps_its_context_and_its_capture(device: Device) {
    type Handle = *mut c_void;
    let [mut context, mut current, mut stream, mut graph]: [Handle; 4] = [ptr::null_mut(); 4];
    let work = || {
        let rig = Rig::new(device.clone()).unwrap();
        let row = rig.row(1);
        rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
        assert_row(&row, 32);
        drop(row);
        rig.trim().unwrap();
    };
    // SAFETY: the library is loaded already, and each call is as its header declares it.
    unsafe {
        let library = Library::new("libcuda.so.1").unwrap();
        cuda!(library.cuCtxGetCurrent(&mut current => *mut Handle));
        assert!(current.is_null(), "opening the device left a context on the thread");

        cuda!(library.cuCtxCreate_v2(&mut context => *mut Handle, 0 => u32, 0 => CUdevice));
        cuda!(library.cuStreamCreate(&mut stream => *mut Handle, CU_STREAM_NON_BLOCKING => u32));
        cuda!(library.cuStreamBeginCapture_v2(stream => Handle, CU_STREAM_CAPTURE_MODE_GLOBAL => u32));
        work();
        thread::scope(|scope| drop(scope.spawn(work)));
        cuda!(library.cuStreamEndCapture(stream => Handle, &mut graph => *mut Handle));
        cuda!(library.cuCtxGetCurrent(&mut current => *mut Handle));
        assert_eq!(current, context);

        cuda!(library.cuGraphDestroy(graph => Handle));
        cuda!(library.cuStreamDestroy_v2(stream => Handle));
        cuda!(library.cuCtxDestroy_v2(context => Handle));
    }
}

/// Longer than one stride of the driver's own kernels, at each width that they move.
fn long_transfers_in_a_graph_use_every_width(device: Device) {
    const LEN: usize = 40 << 20;
    let data: Vec<_> = (0..LEN).map(|at| (at % 251) as u8).collect();
    let source = device.upload(&data).unwrap();
    let target = device.allocate(MemoryKind::Device, 2 * LEN + 32).unwrap();
    let mut recorder = device.record();
    let slot = recorder.slot();
    recorder.fill(&target, &[0]).unwrap();
    recorder.barrier();
    recorder.copy(&source, slot.span(0, LEN)).unwrap();
    recorder.fill(slot.span(LEN, LEN), &[0xFE]).unwrap();
    let commands = recorder.finish().unwrap();
    for offset in [16, 4, 2, 1] {
        device.submit(&commands, &[&target.slice(offset, 2 * LEN).unwrap()]).unwrap();
        let expected = [&vec![0; offset][..], &data, &vec![0xFE; LEN], &vec![0; 32 - offset]];
        assert!(target.to_vec().unwrap() == expected.concat(), "at offset {offset}");
    }
}

fn bad_ptx_comes_with_the_log(device: Device) {
    let outcome = load(&device, &patched(b"ret;", b"rot;"));
    assert_error(outcome, ErrorKind::InvalidData, &["CUDA_ERROR_INVALID_PTX", "'rot'"]);
}
