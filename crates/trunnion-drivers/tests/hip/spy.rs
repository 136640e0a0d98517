//! HIP's function table, with every call routed through the spy's hook.

use std::sync::LazyLock;

use trunnion_sys::hip::*;

pub use crate::spy::*;

pub static REAL: LazyLock<Api> = LazyLock::new(|| Api::load().unwrap());

/// Calls HIP directly, as an application would, and asserts that the call succeeds.
macro_rules! hip {
    ($name:ident($($argument:expr),*)) => {
        assert_eq!(($crate::hip::spy::REAL.$name)($($argument),*), 0, stringify!($name))
    };
}
pub(crate) use hip;

/// Returns the names of the calls that `work` makes, except those that only touch the thread's
/// state.
pub fn calls_of(work: impl FnOnce()) -> Vec<&'static str> {
    let calls = listen();
    work();
    let is_local = |name: &str| name == "hipGetDevice" || name.starts_with("hipThread");
    calls.take().into_iter().map(|(name, _)| name).filter(|name| !is_local(name)).collect()
}

pub fn count(calls: &[&str], name: &str) -> usize {
    calls.iter().filter(|&&call| call == name).count()
}

spies! {
    hipInit(A) hipRuntimeGetVersion(A) hipGetLastError()
    hipDeviceSynchronize() hipThreadExchangeStreamCaptureMode(A)
    hipGetDeviceCount(A) hipGetDevicePropertiesR0600(A B) hipGetDevice(A) hipSetDevice(A)
    hipMalloc(A B) hipFree(A) hipHostMalloc(A B C) hipHostFree(A)
    hipHostRegister(A B C) hipHostUnregister(A) hipHostGetDevicePointer(A B C)
    hipPointerGetAttribute(A B C) hipPointerGetAttributes(A B) hipMemGetAddressRange(A B C)
    hipModuleLoadDataEx(A B C D E) hipModuleUnload(A) hipModuleGetFunction(A B C)
    hipModuleGetGlobal(A B C D) hipFuncSetAttribute(A B C)
    hipFuncGetAttribute(A B C) hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(A B C D)
    hipStreamCreateWithFlags(A B) hipStreamDestroy(A) hipStreamQuery(A) hipStreamSynchronize(A)
    hipStreamWaitEvent(A B C) hipEventCreateWithFlags(A B) hipEventDestroy(A) hipEventRecord(A B)
    hipEventQuery(A) hipEventSynchronize(A) hipEventElapsedTime(A B C)
    hipModuleLaunchKernel(A B C D E F G H I J K) hipModuleLaunchCooperativeKernel(A B C D E F G H I J)
    hipMemcpyAsync(A B C D E) hipMemsetD8Async(A B C D) hipMemsetD16Async(A B C D)
    hipMemsetD32Async(A B C D)
    hipGraphCreate(A B) hipGraphDestroy(A) hipGraphAddEmptyNode(A B C D)
    hipGraphAddKernelNode(A B C D E) hipGraphInstantiateWithFlags(A B C) hipGraphExecDestroy(A)
    hipGraphExecKernelNodeSetParams(A B C) hipGraphLaunch(A B)
}
