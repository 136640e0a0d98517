//! HIP's entries for the function table that HIP shares with CUDA.

use trunnion_sys::hip::*;

use super::Hip;
use crate::stream::table::{Constants, FunctionTable, named};

pub(super) const CONSTANTS: Constants = Constants {
    not_ready: hipErrorNotReady,
    not_found: hipErrorNotFound,
    relaxed_capture: hipStreamCaptureModeRelaxed,
    non_blocking_stream: hipStreamNonBlocking,
    timed_event: hipEventDefault,
    untimed_event: hipEventDisableTiming,
    error_log_options: [hipJitOptionErrorLogBuffer, hipJitOptionErrorLogBufferSizeBytes],
    max_threads_attribute: HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    static_shared_memory_attribute: HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};

pub(super) fn table(api: &Api) -> FunctionTable<Hip> {
    FunctionTable {
        exchange_capture_mode: named!(api.hipThreadExchangeStreamCaptureMode),
        load_module: named!(api.hipModuleLoadDataEx),
        unload_module: api.hipModuleUnload,
        find_function: named!(api.hipModuleGetFunction),
        find_global: named!(api.hipModuleGetGlobal),
        function_attribute: named!(api.hipFuncGetAttribute),
        occupancy: named!(api.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor),
        create_stream: named!(api.hipStreamCreateWithFlags),
        destroy_stream: api.hipStreamDestroy,
        query_stream: named!(api.hipStreamQuery),
        wait_for_stream: named!(api.hipStreamSynchronize),
        wait_for_all_streams: named!(api.hipDeviceSynchronize),
        make_stream_wait: named!(api.hipStreamWaitEvent),
        create_event: named!(api.hipEventCreateWithFlags),
        destroy_event: api.hipEventDestroy,
        record_event: named!(api.hipEventRecord),
        query_event: named!(api.hipEventQuery),
        wait_for_event: named!(api.hipEventSynchronize),
        elapsed_time: named!(api.hipEventElapsedTime),
        launch: named!(api.hipModuleLaunchKernel),
        launch_cooperative: named!(api.hipModuleLaunchCooperativeKernel),
        create_graph: named!(api.hipGraphCreate),
        destroy_graph: api.hipGraphDestroy,
        add_empty_node: named!(api.hipGraphAddEmptyNode),
        add_kernel_node: named!(api.hipGraphAddKernelNode),
        instantiate: named!(api.hipGraphInstantiateWithFlags),
        destroy_instance: api.hipGraphExecDestroy,
        launch_instance: named!(api.hipGraphLaunch),
    }
}
