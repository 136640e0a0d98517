//! Bindings to Intel's OpenCL runtime for CPUs, whose kernels can access any memory of the process.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use crate::violation::{require, violation};

/// A handle to an OpenCL object. It is stored as an integer so that any thread may use it.
type Object = usize;
type Status = i32;
type Unused = *const c_void;

const DEVICE_TYPE_CPU: u64 = 2;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const QUEUE_THREAD_LOCAL_EXECUTION: u64 = 1 << 31;

macro_rules! functions {
    ($($name:ident($($type:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Functions {
            fn find(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: the declared signatures match OpenCL's header, and the library is never
                // unloaded.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name))?,)* } })
            }
        }
    };
}

functions! {
    clGetPlatformIDs(u32, &mut Object, Unused) -> Status;
    clGetDeviceIDs(Object, u64, u32, &mut Object, Unused) -> Status;
    clGetExtensionFunctionAddressForPlatform(Object, *const c_char) -> Option<GlobalPointer>;
    clCreateContext(Unused, u32, &Object, Unused, Unused, &mut Status) -> Object;
    clCreateCommandQueue(Object, Object, u64, &mut Status) -> Object;
    clCreateProgramWithIL(Object, *const u32, usize, &mut Status) -> Object;
    clBuildProgram(Object, u32, &Object, *const c_char, Unused, Unused) -> Status;
    clGetProgramBuildInfo(Object, Object, u32, usize, *mut u8, &mut usize) -> Status;
    clReleaseProgram(Object) -> Status;
    clCreateKernel(Object, *const c_char, &mut Status) -> Object;
    clReleaseKernel(Object) -> Status;
    clSetKernelArg(Object, u32, usize, *const u8) -> Status;
    clSetKernelArgSVMPointer(Object, u32, u64) -> Status;
    clEnqueueNDRangeKernel(
        Object, Object, u32, Unused, &[u64; 3], &[u64; 3], u32, Unused, Unused
    ) -> Status;
    clFinish(Object) -> Status;
}

/// `clGetDeviceGlobalVariablePointerINTEL`.
type GlobalPointer =
    unsafe extern "C" fn(Object, Object, *const c_char, &mut u64, &mut u64) -> Status;

struct Runtime {
    cl: Functions,
    platform: Object,
    device: Object,
    context: Object,
    queue: Object,
}

#[track_caller]
fn check(status: Status) {
    require!(
        status == 0,
        "the OpenCL runtime returned {status} at {}",
        std::panic::Location::caller()
    );
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let path = std::env::var_os("TRUNNION_ZE_SIM_OPENCL").unwrap_or_default();
    // SAFETY: the variable names Intel's OpenCL runtime, whose initializers are safe to run. The
    // library is leaked, so it is never unloaded.
    let library = unsafe { Library::new(&path) }.map(|library| &*Box::leak(Box::new(library)));
    let cl = library.and_then(Functions::find).unwrap_or_else(|error| {
        violation!("TRUNNION_ZE_SIM_OPENCL is {path:?}, which is not an OpenCL runtime: {error}")
    });
    let mut platform = 0;
    let mut device = 0;
    let mut status = 0;
    // SAFETY: each call receives only handles that an earlier call created successfully.
    unsafe {
        check((cl.clGetPlatformIDs)(1, &mut platform, null()));
        check((cl.clGetDeviceIDs)(platform, DEVICE_TYPE_CPU, 1, &mut device, null()));
        let context = (cl.clCreateContext)(null(), 1, &device, null(), null(), &mut status);
        check(status);
        let queue =
            (cl.clCreateCommandQueue)(context, device, QUEUE_THREAD_LOCAL_EXECUTION, &mut status);
        check(status);
        Runtime { cl, platform, device, context, queue }
    }
});

pub enum Argument<'a> {
    Pointer(u64),
    Bytes(&'a [u8]),
    WorkgroupMemory(usize),
}

pub struct Program {
    program: Object,
    kernels: Vec<Object>,
}

impl Program {
    /// Builds SPIR-V, and creates a kernel for each of `names`. The error is the build log.
    pub fn build<'a>(words: &[u32], names: impl Iterator<Item = &'a CStr>) -> Result<Self, String> {
        let Runtime { cl, device, context, .. } = &*RUNTIME;
        let mut status = 0;
        // SAFETY: each length matches its buffer, and the program is used only if it was created
        // successfully.
        unsafe {
            let program =
                (cl.clCreateProgramWithIL)(*context, words.as_ptr(), 4 * words.len(), &mut status);
            if status != 0 {
                return Err(format!("the OpenCL runtime rejected the SPIR-V with status {status}"));
            }
            let mut built = Self { program, kernels: Vec::new() };
            if (cl.clBuildProgram)(program, 1, device, c"-cl-std=CL3.0".as_ptr(), null(), null())
                != 0
            {
                let log_of = cl.clGetProgramBuildInfo;
                let mut len = 0;
                check(log_of(program, *device, PROGRAM_BUILD_LOG, 0, null_mut(), &mut len));
                let mut log = vec![0; len];
                check(log_of(program, *device, PROGRAM_BUILD_LOG, len, log.as_mut_ptr(), &mut len));
                return Err(String::from_utf8_lossy(&log).replace('\0', ""));
            }
            for name in names {
                built.kernels.push((cl.clCreateKernel)(program, name.as_ptr(), &mut status));
                check(status);
            }
            Ok(built)
        }
    }

    /// Returns the address and size of a global variable.
    pub fn global(&self, name: &CStr) -> Option<(u64, u64)> {
        let Runtime { cl, platform, device, .. } = &*RUNTIME;
        let function = c"clGetDeviceGlobalVariablePointerINTEL".as_ptr();
        let mut len = 0;
        let mut address = 0;
        // SAFETY: `GlobalPointer` is the type of the extension function with this name, and both
        // names are NUL-terminated.
        let status = unsafe {
            let find = (cl.clGetExtensionFunctionAddressForPlatform)(*platform, function)?;
            find(*device, self.program, name.as_ptr(), &mut len, &mut address)
        };
        (status == 0).then_some((address, len))
    }

    /// Runs a kernel to completion.
    ///
    /// # Safety
    ///
    /// Only one thread may call this at a time, and the kernel must access only valid memory with
    /// these arguments.
    pub unsafe fn run<'a>(
        &self,
        kernel: usize,
        arguments: impl Iterator<Item = Argument<'a>>,
        grid: [u32; 3],
        workgroup: [u32; 3],
    ) {
        let Runtime { cl, queue, .. } = &*RUNTIME;
        let kernel = self.kernels[kernel];
        let workgroup = workgroup.map(u64::from);
        let threads = [0, 1, 2].map(|axis| u64::from(grid[axis]) * workgroup[axis]);
        // SAFETY: the caller guarantees that the kernel's accesses are valid and that no other
        // thread sets arguments. The runtime copies each argument before the setter returns.
        unsafe {
            for (argument, index) in arguments.zip(0..) {
                check(match argument {
                    Argument::Pointer(address) => {
                        (cl.clSetKernelArgSVMPointer)(kernel, index, address)
                    }
                    Argument::Bytes(bytes) => {
                        (cl.clSetKernelArg)(kernel, index, bytes.len(), bytes.as_ptr())
                    }
                    Argument::WorkgroupMemory(len) => {
                        (cl.clSetKernelArg)(kernel, index, len, null())
                    }
                });
            }
            let launch = cl.clEnqueueNDRangeKernel;
            check(launch(*queue, kernel, 3, null(), &threads, &workgroup, 0, null(), null()));
            check((cl.clFinish)(*queue));
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: `self` owns the kernels and the program, and none is running, because `run`
        // borrows `self` until its kernel completes.
        unsafe {
            self.kernels.iter().for_each(|&kernel| check((RUNTIME.cl.clReleaseKernel)(kernel)));
            check((RUNTIME.cl.clReleaseProgram)(self.program));
        }
    }
}
