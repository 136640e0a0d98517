//! An HSA API table whose calls can be observed and replaced.

use std::mem::transmute_copy;
use std::sync::LazyLock;

use trunnion_sys::hsa::*;

pub use crate::spy::*;

pub static REAL: LazyLock<Api> = LazyLock::new(|| Api::load().unwrap());

impl Call<'_> {
    /// Whether this is a call of the `get_info` function `name` for `attribute`, which is the
    /// second-to-last argument.
    pub fn asks(&self, name: &str, attribute: u32) -> bool {
        self.name == name && self.args[self.args.len() - 2] == u64::from(attribute)
    }

    /// Writes `value` through the last argument, whose pointee type it must have, and returns
    /// success.
    pub fn answer<T>(&self, value: T) -> u64 {
        // SAFETY: the hooks pass values of the types that HSA's headers specify.
        unsafe { (self.last() as *mut T).write_unaligned(value) };
        HSA_STATUS_SUCCESS.into()
    }

    /// Returns the handle or pointer that a successful call wrote through its last argument.
    pub fn made(&self) -> u64 {
        // SAFETY: the hooks call this only for functions that create an object.
        unsafe { (self.last() as *const u64).read() }
    }

    /// Makes an `iterate` call visit these handles.
    pub fn visit(&self, handles: impl IntoIterator<Item = u64>) -> u64 {
        let &[.., callback, data] = self.args else { panic!("{} visits nothing", self.name) };
        // SAFETY: a handle is passed as one integer, and the callback receives its own data
        // pointer.
        unsafe {
            let callback: unsafe extern "C" fn(u64, u64) -> u32 = transmute_copy(&callback);
            handles.into_iter().for_each(|handle| _ = callback(handle, data));
        }
        HSA_STATUS_SUCCESS.into()
    }

    fn last(&self) -> u64 {
        self.args[self.args.len() - 1]
    }
}

spies! {
    hsa_init() hsa_shut_down() hsa_system_get_info(A B) hsa_amd_register_system_event_handler(A B)
    hsa_iterate_agents(A B) hsa_agent_get_info(A B C)
    hsa_agent_iterate_isas(A B C) hsa_isa_get_info_alt(A B C)
    hsa_agent_iterate_regions(A B C) hsa_region_get_info(A B C)
    hsa_memory_allocate(A B C) hsa_memory_free(A)
    hsa_amd_agent_iterate_memory_pools(A B C) hsa_amd_memory_pool_get_info(A B C)
    hsa_amd_memory_pool_allocate(A B C D) hsa_amd_memory_pool_free(A)
    hsa_amd_agents_allow_access(A B C D) hsa_amd_pointer_info(A B C D E)
    hsa_amd_memory_lock(A B C D E) hsa_amd_memory_unlock(A)
    hsa_code_object_reader_create_from_memory(A B C) hsa_code_object_reader_destroy(A)
    hsa_executable_create_alt(A B C D) hsa_executable_destroy(A)
    hsa_executable_load_agent_code_object(A B C D E) hsa_executable_freeze(A B)
    hsa_executable_get_symbol_by_name(A B C D) hsa_executable_symbol_get_info(A B C)
    hsa_amd_signal_create(A B C D E) hsa_signal_destroy(A) hsa_signal_load_scacquire(A)
    hsa_signal_store_screlease(A B) hsa_signal_wait_scacquire(A B C D E)
    hsa_queue_create(A B C D E F G H) hsa_queue_destroy(A) hsa_queue_inactivate(A)
    hsa_queue_load_read_index_scacquire(A) hsa_queue_store_write_index_screlease(A B)
    hsa_amd_profiling_set_profiler_enabled(A B) hsa_amd_profiling_get_dispatch_time(A B C)
}
