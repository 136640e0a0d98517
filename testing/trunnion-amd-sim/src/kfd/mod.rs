//! The ioctls of `/dev/kfd`.

pub mod abi;
pub mod events;

use std::ffi::{c_int, c_void};
use std::slice;

use abi::*;
use libc::EINVAL;
use trunnion_amd_isa::{PRIVATE_APERTURE, SHARED_APERTURE};

use crate::settings::SETTINGS;
use crate::{clock, machine, processor, topology};

/// The result of an ioctl. The error is an `errno`.
pub type KfdResult<T = ()> = Result<T, c_int>;

/// The KFD interface version. Events have ages from 1.14 on.
const VERSION: [u32; 2] = [1, 14];
/// The capability that makes ROCr leave core dumps to the kernel driver.
const DUMPS_CORE: u32 = 1 << 31;

fn gpu(id: u32) -> KfdResult<usize> {
    topology::gpu_with_id(id).ok_or(EINVAL)
}

/// Handles one ioctl on `/dev/kfd`.
///
/// # Safety
///
/// `arguments` must point to the struct of `request`, and every pointer in the struct must be valid
/// for the count that goes with it.
pub unsafe fn ioctl(request: u8, arguments: *mut c_void) -> KfdResult {
    macro_rules! args {
        ($type:ty) => {
            // SAFETY: the caller guarantees that `arguments` points to the request's struct, and
            // each use of this macro names the type of its request.
            unsafe { &mut *arguments.cast::<$type>() }
        };
    }
    match request {
        GET_VERSION => *args!([u32; 2]) = VERSION,
        // ROCr makes this request when it starts or shuts down, and so has no list of queues.
        RUNTIME_ENABLE => {
            args!(RuntimeEnable).capabilities = DUMPS_CORE;
            machine::lock().deleted_queues = Default::default();
        }
        GET_TILE_CONFIG => args!(TileConfig).lengths = [0; 2],
        ACQUIRE_VM | SET_MEMORY_POLICY | SET_SCRATCH_BACKING_VA | SET_TRAP_HANDLER => {}
        SET_CU_MASK | ALLOC_QUEUE_GWS => {}
        SET_XNACK_MODE => match args!(i32) {
            query @ ..0 => *query = 0,
            0 => {}
            _ => return Err(libc::EPERM),
        },
        GET_CLOCK_COUNTERS => {
            let counters = args!(ClockCounters);
            let now = clock::system();
            counters.gpu = gpu(counters.gpu_id).map_or(0, |gpu| clock::ticks_at(now, gpu));
            (counters.cpu, counters.system, counters.system_frequency) = (now, now, 1_000_000_000);
        }
        GET_PROCESS_APERTURES => {
            let get = args!(GetApertures);
            for gpu in 0..SETTINGS.gpus.len().min(get.count as usize) {
                // SAFETY: the caller guarantees that `list` has `count` entries, and `gpu` is less
                // than `count`.
                unsafe { get.list.add(gpu).write(apertures(gpu)) };
            }
            get.count = SETTINGS.gpus.len() as u32;
        }

        ALLOC_MEMORY => {
            let request = args!(AllocMemory);
            let gpu = gpu(request.gpu_id)?;
            let mut machine = machine::lock();
            let result = machine.memory.allocations.allocate(gpu, request);
            if result == Err(libc::ENOMEM) && request.flags & flags::VRAM != 0 {
                machine.check_failed_allocation(gpu);
            }
            result?;
        }
        FREE_MEMORY => {
            let address = *args!(u64);
            let mut machine = machine::lock();
            machine.memory.free(address)?;
            machine.deleted_queues.record_free(address);
        }
        MAP_MEMORY | UNMAP_MEMORY => {
            let map = args!(MapMemory);
            // SAFETY: the caller guarantees that `gpu_ids` has `count` entries.
            let ids = unsafe { slice::from_raw_parts(map.gpu_ids, map.count as usize) };
            let gpus = ids.iter().try_fold(0, |gpus, &id| gpu(id).map(|gpu| gpus | 1 << gpu))?;
            machine::lock().memory.allocations.map(map.handle, gpus, request == MAP_MEMORY)?;
            map.done = map.count;
        }
        AVAILABLE_MEMORY => {
            let available = args!(AvailableMemory);
            available.bytes = machine::lock().memory.allocations.free_vram(gpu(available.gpu_id)?);
        }
        // ROCr makes this request for the address of every fault, even though the topology reports
        // no SVM support.
        SVM => return Err(libc::EPERM),

        CREATE_QUEUE => {
            let create = args!(CreateQueue);
            processor::create_queue(gpu(create.gpu_id)?, create)?;
        }
        UPDATE_QUEUE => {
            let update = args!(UpdateQueue);
            let mut machine = machine::lock();
            machine.queues.get_mut(&update.queue_id).ok_or(EINVAL)?.is_active =
                update.percentage > 0;
        }
        DESTROY_QUEUE => processor::destroy_queue(*args!(u32))?,

        CREATE_EVENT => events::create(args!(CreateEvent))?,
        DESTROY_EVENT => events::destroy(*args!(u32))?,
        SET_EVENT => events::set(*args!(u32))?,
        RESET_EVENT => events::reset(*args!(u32))?,
        WAIT_EVENTS => {
            let wait = args!(WaitEvents);
            // SAFETY: the caller guarantees that `list` has `count` entries.
            let list = unsafe { slice::from_raw_parts_mut(wait.list, wait.count as usize) };
            wait.result = (!events::wait(list, wait.wait_for_all != 0, wait.timeout_ms)?).into();
        }
        _ => {
            log!("not simulated: the ioctl {request:#x}");
            return Err(EINVAL);
        }
    }
    Ok(())
}

fn apertures(gpu: usize) -> Apertures {
    let [lds, scratch] = [SHARED_APERTURE, PRIVATE_APERTURE].map(|base| [base, base + 0xffff_ffff]);
    Apertures {
        lds,
        scratch,
        virtual_memory: [1 << 16, (1 << 47) - 1],
        gpu_id: topology::gpu_id(gpu),
    }
}
