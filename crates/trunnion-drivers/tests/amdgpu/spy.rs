//! A table whose functions go through a hook of this thread's on their way to the real HSA.

use std::cell::RefCell;
use std::mem::transmute_copy;
use std::rc::Rc;
use std::sync::LazyLock;

use trunnion_sys::hsa::*;

pub static REAL: LazyLock<Api> = LazyLock::new(|| Api::load().unwrap());

/// One call, whose arguments and result are all integers, handles or pointers.
pub struct Call<'a> {
    pub name: &'static str,
    pub args: &'a [u64],
    /// Whether its result is a status.
    pub can_fail: bool,
    real: &'a dyn Fn() -> u64,
}

impl Call<'_> {
    pub fn pass_on(&self) -> u64 {
        (self.real)()
    }

    /// Whether it is a `get_info` call with this attribute, which comes before the last argument.
    pub fn asks(&self, name: &str, attribute: u32) -> bool {
        self.name == name && self.args[self.args.len() - 2] == u64::from(attribute)
    }

    /// Succeeds with `value`, which must have the type that the last argument points to.
    pub fn answer<T>(&self, value: T) -> u64 {
        // SAFETY: the hooks give the types of HSA's headers.
        unsafe { (self.last() as *mut T).write_unaligned(value) };
        HSA_STATUS_SUCCESS.into()
    }

    /// The handle or pointer that a call which has succeeded wrote through its last argument.
    pub fn made(&self) -> u64 {
        // SAFETY: the hooks ask this only of calls that make something.
        unsafe { (self.last() as *const u64).read() }
    }

    /// Has an `iterate` call visit these handles.
    pub fn visit(&self, handles: impl IntoIterator<Item = u64>) -> u64 {
        let &[.., callback, data] = self.args else { panic!("{} visits nothing", self.name) };
        // SAFETY: a handle is one integer, and the callback is given its own data.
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

type Hook = Box<dyn FnMut(&Call<'_>) -> u64>;

thread_local!(static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) });

/// Sets this thread's hook, until the result is dropped. The hook gets a state, which the test can
/// look at between calls. It must not panic.
pub fn hook<T: 'static>(state: T, hook: impl Fn(&mut T, &Call<'_>) -> u64 + 'static) -> Hooked<T> {
    let state = Rc::new(RefCell::new(state));
    let shared = state.clone();
    HOOK.set(Some(Box::new(move |call| hook(&mut shared.borrow_mut(), call))));
    Hooked(state)
}

/// Only notes each call's name and arguments.
pub fn listen() -> Hooked<Vec<(&'static str, Vec<u64>)>> {
    hook(Vec::new(), |calls, call| {
        calls.push((call.name, call.args.into()));
        call.pass_on()
    })
}

pub struct Hooked<T>(Rc<RefCell<T>>);

impl<T: Default> Hooked<T> {
    pub fn take(&self) -> T {
        self.0.take()
    }
}

impl<T> Drop for Hooked<T> {
    fn drop(&mut self) {
        HOOK.set(None);
    }
}

fn word<T>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= size_of::<u64>()) };
    let mut word = 0;
    // SAFETY: the value fits, and has no padding.
    unsafe { (&raw mut word).cast::<T>().write(value) };
    word
}

macro_rules! spies {
    ($($name:ident($($arg:ident)*))*) => {
        /// HSA's table, spied on.
        pub fn api() -> Api {
            Api {$($name: {
                #[allow(non_snake_case)]
                unsafe extern "C" fn spy<$($arg: Copy,)* R>($($arg: $arg),*) -> R {
                    // SAFETY: the types are inferred from the table's field, and the caller keeps
                    // that function's rules.
                    let real = || unsafe {
                        let real: unsafe extern "C" fn($($arg),*) -> R = transmute_copy(&REAL.$name);
                        word(real($($arg),*))
                    };
                    let (name, can_fail) = (stringify!($name), size_of::<R>() == 4);
                    let call = Call { name, args: &[$(word($arg)),*], can_fail, real: &real };
                    let result = HOOK.with_borrow_mut(|hook| match hook {
                        Some(hook) => hook(&call),
                        None => call.pass_on(),
                    });
                    // SAFETY: the result is an integer, or nothing.
                    unsafe { transmute_copy(&result) }
                }
                spy
            },)* hsa_status_string: REAL.hsa_status_string}
        }
    };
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
