// Made by `cargo xtask bindings` from libze-dev=1.32.0-1.

crate::entry::tables! {
    zeGetGlobalProcAddrTable {
        0 zeInit
        1 zeInitDrivers
    }
    zeGetDriverProcAddrTable {
        0 zeDriverGet
        1 zeDriverGetApiVersion
        2 zeDriverGetProperties
        4 zeDriverGetExtensionProperties
        8 zeDriverGetDefaultContext
    }
    zeGetDeviceProcAddrTable {
        0 zeDeviceGet
        2 zeDeviceGetProperties
        3 zeDeviceGetComputeProperties
        4 zeDeviceGetModuleProperties
        5 zeDeviceGetCommandQueueGroupProperties
        6 zeDeviceGetMemoryProperties
        7 zeDeviceGetMemoryAccessProperties
        12 zeDeviceCanAccessPeer
        14 zeDeviceGetGlobalTimestamps
    }
    zeGetContextProcAddrTable {
        0 zeContextCreate
        1 zeContextDestroy
        4 zeContextMakeMemoryResident
        5 zeContextEvictMemory
        8 zeContextCreateEx
    }
    zeGetCommandQueueProcAddrTable {
        0 zeCommandQueueCreate
        1 zeCommandQueueDestroy
        2 zeCommandQueueExecuteCommandLists
        3 zeCommandQueueSynchronize
    }
    zeGetCommandListProcAddrTable {
        0 zeCommandListCreate
        1 zeCommandListCreateImmediate
        2 zeCommandListDestroy
        3 zeCommandListClose
        4 zeCommandListReset
        5 zeCommandListAppendWriteGlobalTimestamp
        6 zeCommandListAppendBarrier
        8 zeCommandListAppendMemoryCopy
        9 zeCommandListAppendMemoryFill
        18 zeCommandListAppendSignalEvent
        19 zeCommandListAppendWaitOnEvents
        20 zeCommandListAppendEventReset
        22 zeCommandListAppendLaunchKernel
        23 zeCommandListAppendLaunchCooperativeKernel
        24 zeCommandListAppendLaunchKernelIndirect
        28 zeCommandListHostSynchronize
    }
    zeGetCommandListExpProcAddrTable {
        1 zeCommandListImmediateAppendCommandListsExp
        2 zeCommandListGetNextCommandIdExp
        3 zeCommandListUpdateMutableCommandsExp
    }
    zeGetMemProcAddrTable {
        0 zeMemAllocShared
        1 zeMemAllocDevice
        2 zeMemAllocHost
        3 zeMemFree
        4 zeMemGetAllocProperties
        5 zeMemGetAddressRange
    }
    zeGetFenceProcAddrTable {
        0 zeFenceCreate
        1 zeFenceDestroy
        2 zeFenceHostSynchronize
        3 zeFenceQueryStatus
        4 zeFenceReset
    }
    zeGetEventPoolProcAddrTable {
        0 zeEventPoolCreate
        1 zeEventPoolDestroy
    }
    zeGetEventProcAddrTable {
        0 zeEventCreate
        1 zeEventDestroy
        2 zeEventHostSignal
        3 zeEventHostSynchronize
        4 zeEventQueryStatus
        5 zeEventHostReset
        6 zeEventQueryKernelTimestamp
    }
    zeGetModuleProcAddrTable {
        0 zeModuleCreate
        1 zeModuleDestroy
        3 zeModuleGetNativeBinary
        4 zeModuleGetGlobalPointer
        5 zeModuleGetKernelNames
    }
    zeGetModuleBuildLogProcAddrTable {
        0 zeModuleBuildLogDestroy
        1 zeModuleBuildLogGetString
    }
    zeGetKernelProcAddrTable {
        0 zeKernelCreate
        1 zeKernelDestroy
        3 zeKernelSetGroupSize
        5 zeKernelSuggestMaxCooperativeGroupCount
        6 zeKernelSetArgumentValue
        7 zeKernelSetIndirectAccess
        8 zeKernelGetIndirectAccess
        10 zeKernelGetProperties
    }
}
