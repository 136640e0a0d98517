//! Helpers that create Level Zero objects. A [`Fixture`] destroys its objects, newest first, when
//! it is dropped.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null, null_mut};
use std::sync::LazyLock;

use trunnion_sys::level_zero::*;
use trunnion_testkit::spirv::from_opencl;

pub static API: LazyLock<Api> = LazyLock::new(|| Api::load().unwrap());

/// Calls a Level Zero function, and returns its result.
macro_rules! try_ze {
    ($name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the tests pass pointers that are null or valid, and the simulated driver checks
        // the handles.
        unsafe { ($crate::fixture::API.$name)($($argument),*) }
    };
}

/// Calls a Level Zero function, and asserts that it succeeds.
macro_rules! ze {
    ($name:ident $arguments:tt) => {
        assert_eq!($crate::fixture::try_ze!($name $arguments), 0, stringify!($name))
    };
}

/// Calls a Level Zero function whose last parameter is an output, and returns that output.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut output = Default::default();
        $crate::fixture::ze!($name($($argument,)* &raw mut output));
        output
    }};
}

/// Creates a descriptor struct with the given `stype` and fields, and defaults for the rest.
macro_rules! desc {
    ($type:ident, $kind:ident $(, $field:ident $(: $value:expr)?)*) => {
        $type { stype: $kind, $($field $(: $value)?,)* ..Default::default() }
    };
}

pub(crate) use {desc, get, try_ze, ze};

pub type Address = *mut c_void;
pub type List = ze_command_list_handle_t;
pub type Event = ze_event_handle_t;
pub type Kernel = ze_kernel_handle_t;
pub type Module = ze_module_handle_t;
pub type Queue = ze_command_queue_handle_t;

pub const FOREVER: u64 = u64::MAX;
pub const HOST_VISIBLE: u32 = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;

pub fn grid([x, y, z]: [u32; 3]) -> ze_group_count_t {
    ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z }
}

/// A device, a queue group and a context, with the objects that a test created in them.
pub struct Fixture {
    pub driver: ze_driver_handle_t,
    pub devices: [ze_device_handle_t; 2],
    pub device: ze_device_handle_t,
    /// The ordinal of the queue group. This is the compute group unless a test chooses another.
    pub group: u32,
    pub context: ze_context_handle_t,
    cleanups: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.cleanups.take().into_iter().rev().for_each(|cleanup| cleanup());
    }
}

impl Fixture {
    /// Creates a fixture for the first device, in a new context that contains both devices.
    pub fn new() -> Self {
        let mut driver = null_mut();
        let mut devices = [null_mut(); 2];
        let mut desc =
            desc!(ze_init_driver_type_desc_t, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC, flags: 1);
        if try_ze!(zeInitDrivers(&mut 1, &mut driver, &mut desc)) != ZE_RESULT_SUCCESS {
            ze!(zeInit(ZE_INIT_FLAG_GPU_ONLY));
            ze!(zeDriverGet(&mut 1, &mut driver));
        }
        ze!(zeDeviceGet(driver, &mut 2, devices.as_mut_ptr()));
        let context = get!(zeContextCreate(
            driver,
            &desc!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC)
        ));
        let fixture = Self {
            driver,
            devices,
            device: devices[0],
            group: 0,
            context,
            cleanups: RefCell::default(),
        };
        fixture.own(context, API.zeContextDestroy);
        fixture
    }

    /// Creates a fixture for another device or queue group, in the same context.
    pub fn on(&self, device: usize, group: u32) -> Self {
        self.in_context(self.context, device, group)
    }

    pub fn in_context(&self, context: ze_context_handle_t, device: usize, group: u32) -> Self {
        Self { device: self.devices[device], group, context, cleanups: RefCell::default(), ..*self }
    }

    /// Registers `handle` to be destroyed when the fixture is dropped.
    pub fn own<T: 'static>(
        &self,
        handle: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> u32,
    ) -> *mut T {
        // SAFETY: `destroy` is the Level Zero function that destroys handles of this type.
        self.cleanups
            .borrow_mut()
            .push(Box::new(move || assert_eq!(unsafe { destroy(handle) }, 0)));
        handle
    }

    /// Stops tracking the most recently created object, so that the test can destroy or leak it.
    pub fn disown<T>(&self, handle: T) -> T {
        self.cleanups.borrow_mut().pop();
        handle
    }

    pub fn try_allocate(
        &self,
        kind: ze_memory_type_t,
        len: usize,
        is_relaxed: bool,
    ) -> Result<Address, u32> {
        let relaxed = desc!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: 1
        );
        let next = if is_relaxed { ptr::from_ref(&relaxed).cast() } else { null() };
        let device =
            desc!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, pNext: next);
        let host = desc!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        let context = self.context;
        let mut address = null_mut();
        let out = &raw mut address;
        let result = match kind {
            ZE_MEMORY_TYPE_HOST => try_ze!(zeMemAllocHost(context, &host, len, 0, out)),
            ZE_MEMORY_TYPE_DEVICE => {
                try_ze!(zeMemAllocDevice(context, &device, len, 0, self.device, out))
            }
            _ => try_ze!(zeMemAllocShared(context, &device, &host, len, 0, self.device, out)),
        };
        if result != ZE_RESULT_SUCCESS {
            return Err(result);
        }
        self.cleanups.borrow_mut().push(Box::new(move || ze!(zeMemFree(context, address))));
        Ok(address)
    }

    /// Maps ordinary memory as a host allocation.
    pub fn map(&self, start: Address, len: usize) -> Address {
        let pages = desc!(
            ze_external_memmap_sysmem_ext_desc_t,
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
            pSystemMemory: start,
            size: len as u64
        );
        let next = ptr::from_ref(&pages).cast();
        let host =
            desc!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: next);
        let context = self.context;
        let address = get!(zeMemAllocHost(context, &host, len, 0));
        self.cleanups.borrow_mut().push(Box::new(move || ze!(zeMemFree(context, address))));
        address
    }

    pub fn device_memory(&self, len: usize) -> Address {
        self.try_allocate(ZE_MEMORY_TYPE_DEVICE, len, false).unwrap()
    }

    /// Allocates host memory, and copies `values` into it.
    pub fn host_memory<T: Copy>(&self, values: &[T]) -> Address {
        let address = self.try_allocate(ZE_MEMORY_TYPE_HOST, size_of_val(values), false).unwrap();
        // SAFETY: the allocation is host memory of exactly the size of `values`.
        unsafe { address.cast::<T>().copy_from(values.as_ptr(), values.len()) };
        address
    }

    pub fn queue_desc(&self, flags: u32) -> ze_command_queue_desc_t {
        desc!(
            ze_command_queue_desc_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: self.group,
            flags
        )
    }

    pub fn queue(&self) -> Queue {
        let queue = get!(zeCommandQueueCreate(self.context, self.device, &self.queue_desc(0)));
        self.own(queue, API.zeCommandQueueDestroy)
    }

    pub fn fence(&self, queue: Queue) -> ze_fence_handle_t {
        let fence =
            get!(zeFenceCreate(queue, &desc!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC)));
        self.own(fence, API.zeFenceDestroy)
    }

    pub fn list(&self) -> List {
        self.list_with(0, null())
    }

    pub fn mutable_list(&self) -> List {
        let mutable = desc!(
            ze_mutable_command_list_exp_desc_t,
            ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC
        );
        self.list_with(0, ptr::from_ref(&mutable).cast())
    }

    pub fn list_with(&self, flags: u32, next: *const c_void) -> List {
        let mut desc =
            desc!(ze_command_list_desc_t, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, flags, pNext: next);
        desc.commandQueueGroupOrdinal = self.group;
        let list = get!(zeCommandListCreate(self.context, self.device, &desc));
        self.own(list, API.zeCommandListDestroy)
    }

    pub fn immediate(&self, flags: u32) -> List {
        let list =
            get!(zeCommandListCreateImmediate(self.context, self.device, &self.queue_desc(flags)));
        // The validation layer treats a new immediate list as closed until it is reset.
        ze!(zeCommandListReset(list));
        self.own(list, API.zeCommandListDestroy)
    }

    pub fn pool(&self, flags: u32) -> ze_event_pool_handle_t {
        let desc = desc!(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, flags, count: 2);
        let pool = get!(zeEventPoolCreate(self.context, &desc, 0, null_mut()));
        self.own(pool, API.zeEventPoolDestroy)
    }

    pub fn event_in(&self, pool: ze_event_pool_handle_t, index: u32) -> Event {
        let event =
            get!(zeEventCreate(pool, &desc!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC, index)));
        self.own(event, API.zeEventDestroy)
    }

    pub fn event(&self) -> Event {
        self.event_in(self.pool(HOST_VISIBLE), 0)
    }

    /// Builds a module, after `change` has adjusted the descriptor. The error holds the result code
    /// and the build log.
    pub fn try_build(
        &self,
        bytes: &[u8],
        change: impl FnOnce(&mut ze_module_desc_t),
    ) -> Result<Module, (u32, String)> {
        let mut desc =
            desc!(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC, inputSize: bytes.len());
        desc.pInputModule = bytes.as_ptr();
        change(&mut desc);
        let mut module = null_mut();
        let mut log = null_mut();
        let mut len = 0;
        let result =
            try_ze!(zeModuleCreate(self.context, self.device, &desc, &mut module, &mut log));
        ze!(zeModuleBuildLogGetString(log, &mut len, null_mut()));
        let mut text = vec![0u8; len];
        ze!(zeModuleBuildLogGetString(log, &mut len, text.as_mut_ptr().cast()));
        ze!(zeModuleBuildLogDestroy(log));
        match result {
            ZE_RESULT_SUCCESS => Ok(self.own(module, API.zeModuleDestroy)),
            _ => Err((result, CStr::from_bytes_with_nul(&text).unwrap().to_string_lossy().into())),
        }
    }

    pub fn build(&self, spirv: &[u8]) -> Module {
        self.try_build(spirv, |_| ()).unwrap()
    }

    pub fn module(&self) -> Module {
        self.build(&from_opencl(include_str!("kernels.cl")))
    }

    pub fn kernel_in(&self, module: Module, name: &str) -> Kernel {
        let name = CString::new(name).unwrap();
        let desc =
            desc!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        self.own(get!(zeKernelCreate(module, &desc)), API.zeKernelDestroy)
    }

    /// Creates a kernel from `kernels.cl`, with a workgroup size of 1.
    pub fn kernel(&self, name: &str) -> Kernel {
        let kernel = self.kernel_in(self.module(), name);
        ze!(zeKernelSetGroupSize(kernel, 1, 1, 1));
        kernel
    }

    /// Creates the kernel `step`, and sets its arguments.
    pub fn step(&self, words: Address, addend: u32) -> Kernel {
        let kernel = self.kernel("step");
        set_argument(kernel, 0, words);
        set_argument(kernel, 1, addend);
        kernel
    }

    /// Closes `list`, and submits it to a new queue.
    pub fn start(&self, list: List) -> Queue {
        let queue = self.queue();
        ze!(zeCommandListClose(list));
        execute(queue, list);
        queue
    }

    /// Records a new list with `record`, submits the list, and waits for it to complete.
    pub fn run(&self, record: impl FnOnce(List)) {
        let list = self.list();
        record(list);
        ze!(zeCommandQueueSynchronize(self.start(list), FOREVER));
    }

    /// Reads `count` elements from any kind of allocation, by copying them to `malloc` memory.
    pub fn read<T: Copy + Default>(&self, address: Address, count: usize) -> Vec<T> {
        let mut values = vec![T::default(); count];
        self.run(|list| copy(list, values.as_mut_ptr().cast(), address, count * size_of::<T>()));
        values
    }
}

pub fn set_argument<T>(kernel: Kernel, index: u32, value: T) {
    ze!(zeKernelSetArgumentValue(kernel, index, size_of::<T>(), ptr::from_ref(&value).cast()));
}

pub fn execute(queue: Queue, mut list: List) {
    ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()));
}

pub fn launch(list: List, kernel: Kernel, counts: [u32; 3]) {
    ze!(zeCommandListAppendLaunchKernel(list, kernel, &grid(counts), null_mut(), 0, null_mut()));
}

pub fn copy(list: List, to: Address, from: Address, len: usize) {
    ze!(zeCommandListAppendMemoryCopy(list, to, from, len, null_mut(), 0, null_mut()));
}

pub fn fill(list: List, to: Address, pattern: &[u8], len: usize) {
    let bytes = pattern.as_ptr().cast();
    let none = null_mut();
    ze!(zeCommandListAppendMemoryFill(list, to, bytes, pattern.len(), len, none, 0, null_mut()));
}

/// Appends a barrier. `signal` may be null.
pub fn barrier(list: List, signal: Event) {
    ze!(zeCommandListAppendBarrier(list, signal, 0, null_mut()));
}

/// Declares the next command of a mutable list to be updatable, and returns the command's id.
pub fn next_id(list: List) -> u64 {
    let desc =
        desc!(ze_mutable_command_id_exp_desc_t, ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_ID_EXP_DESC);
    get!(zeCommandListGetNextCommandIdExp(list, &desc))
}

/// Updates the first argument and the grid of a launch in a mutable list.
pub fn update(list: List, command: u64, address: Address, counts: [u32; 3]) {
    let counts = grid(counts);
    let grid = desc!(
        ze_mutable_group_count_exp_desc_t,
        ZE_STRUCTURE_TYPE_MUTABLE_GROUP_COUNT_EXP_DESC,
        commandId: command,
        pGroupCount: &counts
    );
    let mut argument = desc!(
        ze_mutable_kernel_argument_exp_desc_t,
        ZE_STRUCTURE_TYPE_MUTABLE_KERNEL_ARGUMENT_EXP_DESC,
        commandId: command
    );
    argument.argSize = 8;
    argument.pArgValue = ptr::from_ref(&address).cast();
    argument.pNext = ptr::from_ref(&grid).cast();
    let mut all =
        desc!(ze_mutable_commands_exp_desc_t, ZE_STRUCTURE_TYPE_MUTABLE_COMMANDS_EXP_DESC);
    all.pNext = ptr::from_ref(&argument).cast();
    ze!(zeCommandListUpdateMutableCommandsExp(list, &all));
}
