//! The driver API's entries for the function table that CUDA shares with HIP.

use trunnion_sys::cuda::*;

use super::Cuda;
use crate::stream::table::{Constants, FunctionTable, named};

pub(super) const CONSTANTS: Constants = Constants {
    not_ready: CUDA_ERROR_NOT_READY,
    not_found: CUDA_ERROR_NOT_FOUND,
    relaxed_capture: CU_STREAM_CAPTURE_MODE_RELAXED,
    non_blocking_stream: CU_STREAM_NON_BLOCKING,
    timed_event: CU_EVENT_DEFAULT,
    untimed_event: CU_EVENT_DISABLE_TIMING,
    error_log_options: [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES],
    max_threads_attribute: CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    static_shared_memory_attribute: CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};

pub(super) fn table(api: &Api) -> FunctionTable<Cuda> {
    FunctionTable {
        exchange_capture_mode: named!(api.cuThreadExchangeStreamCaptureMode),
        load_module: named!(api.cuModuleLoadDataEx),
        unload_module: api.cuModuleUnload,
        find_function: named!(api.cuModuleGetFunction),
        find_global: named!(api.cuModuleGetGlobal_v2),
        function_attribute: named!(api.cuFuncGetAttribute),
        occupancy: named!(api.cuOccupancyMaxActiveBlocksPerMultiprocessor),
        create_stream: named!(api.cuStreamCreate),
        destroy_stream: api.cuStreamDestroy_v2,
        query_stream: named!(api.cuStreamQuery),
        wait_for_stream: named!(api.cuStreamSynchronize),
        wait_for_all_streams: named!(api.cuCtxSynchronize),
        make_stream_wait: named!(api.cuStreamWaitEvent),
        create_event: named!(api.cuEventCreate),
        destroy_event: api.cuEventDestroy_v2,
        record_event: named!(api.cuEventRecord),
        query_event: named!(api.cuEventQuery),
        wait_for_event: named!(api.cuEventSynchronize),
        elapsed_time: named!(api.cuEventElapsedTime),
        launch: named!(api.cuLaunchKernel),
        launch_cooperative: named!(api.cuLaunchCooperativeKernel),
        create_graph: named!(api.cuGraphCreate),
        destroy_graph: api.cuGraphDestroy,
        add_empty_node: named!(api.cuGraphAddEmptyNode),
        add_kernel_node: named!(api.cuGraphAddKernelNode_v2),
        instantiate: named!(api.cuGraphInstantiateWithFlags),
        destroy_instance: api.cuGraphExecDestroy,
        launch_instance: named!(api.cuGraphLaunch),
    }
}
