//! Tests that need a vendor's real library. The conformance suite covers the HAL's contract.

#[cfg(feature = "amdgpu")]
mod amdgpu;
#[cfg(any(feature = "amdgpu", feature = "hip"))]
#[path = "shared/cases.rs"]
mod cases;
#[path = "cuda/compilers.rs"]
mod compilers;
#[cfg(feature = "hip")]
mod hip;
#[cfg(any(feature = "amdgpu", feature = "hip"))]
#[path = "shared/injector.rs"]
mod injector;
#[allow(dead_code)]
#[path = "stream/rig.rs"]
mod rig;
#[path = "cuda/routes.rs"]
mod routes;
#[cfg(any(feature = "amdgpu", feature = "hip"))]
#[path = "shared/spy.rs"]
mod spy;

use std::ffi::c_void;
use std::process::ExitCode;
use std::{ptr, thread};

use libloading::Library;
use trunnion_hal::{Device, ErrorKind, MemoryKind, NativeHandle};
use trunnion_sys::cuda::*;
use trunnion_testkit::{Devices, run_tests};

use rig::*;

fn main() -> ExitCode {
    // Compile the image on every machine, so that it is packed for a machine that has a GPU.
    image();
    let devices = Devices::new(trunnion_drivers::open);
    let on_cuda = |name, body: fn(Device)| devices.tests_on(&["cuda"], name, body);
    let tests = [
        on_cuda("a_program_keeps_its_context", a_program_keeps_its_context_and_its_capture),
        on_cuda("a_program_shares_its_stream", a_program_shares_its_memory_and_its_stream),
        compilers::tests(),
        on_cuda("every_route_agrees", routes::every_strategy_matches_plain_replays),
        on_cuda("long_transfers_in_a_graph", long_transfers_in_a_graph_use_every_width),
        on_cuda("faults::bad_ptx_comes_with_the_log", bad_ptx_comes_with_the_log),
        #[cfg(feature = "amdgpu")]
        amdgpu::tests(&devices),
        #[cfg(feature = "hip")]
        hip::tests(&devices),
    ];
    run_tests(tests.into_iter().flatten())
}

/// Calls a function of NVIDIA's library that takes only integers and pointers, and must succeed.
macro_rules! cuda {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> CUresult;
        let result = $library.get::<Function>(stringify!($name)).unwrap()($($argument),*);
        assert_eq!(result, CUDA_SUCCESS, stringify!($name));
    }};
}

/// Serializes the tests that call CUDA directly. While one test captures a stream, CUDA rejects
/// some calls of the others.
static DIRECT_CALLS: std::sync::Mutex<()> = std::sync::Mutex::new(());

fn a_program_keeps_its_context_and_its_capture(device: Device) {
    let _guard = DIRECT_CALLS.lock();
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

/// The transfers are longer than one stride of the built-in kernels, at each access width.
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

/// Long fills delay the application's stream, so that work which did not wait for the stream would
/// produce a wrong result.
fn a_program_shares_its_memory_and_its_stream(device: Device) {
    let _guard = DIRECT_CALLS.lock();
    type Handle = *mut c_void;
    const DELAY_LEN: usize = 1 << 30;
    let rig = Rig::new(device.clone()).unwrap();
    let (step, result) = (rig.stages(&[&[0]]), rig.row(0));
    let delay_buffer = device.allocate(MemoryKind::Device, DELAY_LEN).unwrap();
    let mut recorder = device.record();
    (0..50).for_each(|_| recorder.fill(&delay_buffer, &[0]).unwrap());
    let delay = recorder.finish().unwrap();
    let ([mut context, mut stream], mut memory) = ([ptr::null_mut::<c_void>(); 2], 0);
    // SAFETY: each call is as its header declares it, and the streams order all use of the memory.
    unsafe {
        let library = Library::new("libcuda.so.1").unwrap();
        let ordinal = device.native_handle(NativeHandle::Device).unwrap() as CUdevice;
        cuda!(library.cuDevicePrimaryCtxRetain(&mut context => *mut Handle, ordinal => CUdevice));
        assert_eq!(context.addr() as u64, device.native_handle(NativeHandle::Context).unwrap());
        cuda!(library.cuCtxPushCurrent_v2(context => Handle));
        cuda!(library.cuStreamCreate(&mut stream => *mut Handle, CU_STREAM_NON_BLOCKING => u32));
        cuda!(library.cuMemAlloc_v2(&mut memory => *mut u64, ROW => usize));
        let row = device.import_raw(MemoryKind::Device, memory, ROW, ()).unwrap();

        for (word, theirs) in [(1, stream), (2, stream), (3, ptr::null_mut())] {
            let fill = |at: u64, word: u32, len: usize| {
                cuda!(library.cuMemsetD32Async(at => u64, word => u32, len / 4 => usize, theirs => Handle));
            };
            (0..50).for_each(|_| fill(delay_buffer.address(), 0, DELAY_LEN));
            fill(memory, word, ROW);
            device.wait_for_stream(theirs.addr() as u64).unwrap();
            rig.submit(&step, &[&row]).unwrap();
            rig.submit(&delay, &[&row]).unwrap();
            rig.submit(&step, &[&row]).unwrap();
            device.make_stream_wait(theirs.addr() as u64).unwrap();
            let to = result.address();
            cuda!(library.cuMemcpyAsync(to => u64, memory => u64, ROW => usize, theirs => Handle));
            cuda!(library.cuStreamSynchronize(theirs => Handle));
            assert_row(&result, stepped(word, &[1, 1]));
        }

        drop(row);
        cuda!(library.cuMemFree_v2(memory => u64));
        cuda!(library.cuStreamDestroy_v2(stream => Handle));
        cuda!(library.cuCtxPopCurrent_v2(&mut context => *mut Handle));
        cuda!(library.cuDevicePrimaryCtxRelease_v2(ordinal => CUdevice));
    }
}
