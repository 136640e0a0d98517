//! Function tables that route each call through a thread-local hook on its way to the real library.

use std::cell::RefCell;
use std::rc::Rc;

/// One call, whose arguments and result are all integers, handles or pointers.
pub struct Call<'a> {
    pub name: &'static str,
    pub args: &'a [u64],
    /// Whether the call returns a status.
    pub can_fail: bool,
    pub real: &'a dyn Fn() -> u64,
}

impl Call<'_> {
    pub fn forward(&self) -> u64 {
        (self.real)()
    }
}

type Hook = Box<dyn FnMut(&Call<'_>) -> u64>;

thread_local!(static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) });

/// Sets this thread's hook until the result is dropped. The hook receives `state`, which the test
/// can inspect between calls. The hook must not panic.
pub fn hook<T: 'static>(state: T, hook: impl Fn(&mut T, &Call<'_>) -> u64 + 'static) -> Hooked<T> {
    let state = Rc::new(RefCell::new(state));
    let shared = state.clone();
    HOOK.set(Some(Box::new(move |call| hook(&mut shared.borrow_mut(), call))));
    Hooked(state)
}

/// Sets a hook that only records each call's name and arguments.
pub fn listen() -> Hooked<Vec<(&'static str, Vec<u64>)>> {
    hook(Vec::new(), |calls, call| {
        calls.push((call.name, call.args.into()));
        call.forward()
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

pub fn word<T>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= size_of::<u64>()) };
    let mut word = 0;
    // SAFETY: the value fits, and has no padding.
    unsafe { (&raw mut word).cast::<T>().write(value) };
    word
}

pub fn through_hook(call: &Call<'_>) -> u64 {
    HOOK.with_borrow_mut(|hook| match hook {
        Some(hook) => hook(call),
        None => call.forward(),
    })
}

/// Defines `api`, which returns the `Api` in `REAL` with these functions routed through the hook.
macro_rules! spies {
    ($($name:ident($($arg:ident)*))*) => {
        pub fn api() -> Api {
            use std::mem::transmute_copy;
            use $crate::spy::{Call, through_hook, word};

            Api {$($name: {
                #[allow(non_snake_case)]
                unsafe extern "C" fn spy<$($arg: Copy,)* R>($($arg: $arg),*) -> R {
                    // SAFETY: the types are inferred from the table's field, and the caller upholds
                    // that function's requirements.
                    let real = || unsafe {
                        let real: unsafe extern "C" fn($($arg),*) -> R = transmute_copy(&REAL.$name);
                        word(real($($arg),*))
                    };
                    let (name, can_fail) = (stringify!($name), size_of::<R>() == 4);
                    let call = Call { name, args: &[$(word($arg)),*], can_fail, real: &real };
                    // SAFETY: the result is an integer, or nothing.
                    unsafe { transmute_copy(&through_hook(&call)) }
                }
                spy
            },)* ..*REAL}
        }
    };
}
pub(crate) use spies;
