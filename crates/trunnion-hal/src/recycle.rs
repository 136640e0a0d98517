//! Reuses the heap blocks of the small shared objects that every call makes and drops.
//!
//! Without this reuse, a warm call of a small model on `local-sync` takes 9 to 12% longer.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::LocalKey;

/// The most empty blocks of one type that a thread keeps.
const MAX_SPARES: usize = 256;

/// A thread's empty blocks. Nothing else points to any of them.
pub struct FreeList<T>(RefCell<Vec<Arc<MaybeUninit<T>>>>);

impl<T> FreeList<T> {
    /// None yet.
    #[allow(clippy::new_without_default, reason = "only a constant is of use")]
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }
}

/// A type whose blocks are reused. [`recycle!`](crate::recycle) implements it.
pub trait Recycle: Sized + 'static {
    /// Where each thread keeps them.
    fn spares() -> &'static LocalKey<FreeList<Self>>;

    /// As `Arc::new`, in a spare block if there is one.
    #[inline]
    fn into_arc(self) -> Arc<Self> {
        let spare = Self::spares().try_with(|spares| spares.0.borrow_mut().pop());
        let block = spare.ok().flatten().unwrap_or_else(Arc::new_uninit);
        // SAFETY: nothing else points to the block, and it is written before it is read.
        unsafe {
            Arc::as_ptr(&block).cast_mut().write(MaybeUninit::new(self));
            block.assume_init()
        }
    }

    /// As `drop`, but keeps the block if this is the last handle.
    #[inline]
    fn recycle(mut self: Arc<Self>) {
        // The first test spares a shared object the second's atomic operation.
        if Arc::strong_count(&self) > 1 || Arc::get_mut(&mut self).is_none() {
            return;
        }
        // SAFETY: the two types have one layout. No other handle exists, weak or strong, and this
        // one will not drop the value again, even after a panic.
        let block = unsafe {
            let block = Arc::from_raw(Arc::into_raw(self).cast::<MaybeUninit<Self>>());
            Arc::as_ptr(&block).cast_mut().cast::<Self>().drop_in_place();
            block
        };
        // A thread that is ending has no spares, and frees the block.
        let _ = Self::spares().try_with(|spares| {
            let mut spares = spares.0.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(block);
            }
        });
    }
}

/// Implements [`Recycle`](crate::internal::Recycle) for a type.
#[macro_export]
macro_rules! recycle {
    ($type:ty) => {
        impl $crate::internal::Recycle for $type {
            #[inline]
            fn spares() -> &'static std::thread::LocalKey<$crate::internal::FreeList<Self>> {
                use $crate::internal::FreeList;
                thread_local!(static SPARES: FreeList<$type> = const { FreeList::new() });
                &SPARES
            }
        }
    };
}

/// An `Arc` that recycles its block when it is dropped.
pub(crate) struct Recycled<T: Recycle>(ManuallyDrop<Arc<T>>);

impl<T: Recycle> From<Arc<T>> for Recycled<T> {
    #[inline]
    fn from(shared: Arc<T>) -> Self {
        Self(ManuallyDrop::new(shared))
    }
}

impl<T: Recycle> Clone for Recycled<T> {
    #[inline]
    fn clone(&self) -> Self {
        Arc::clone(self).into()
    }
}

impl<T: Recycle> Deref for Recycled<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Recycle> DerefMut for Recycled<T> {
    fn deref_mut(&mut self) -> &mut Arc<T> {
        &mut self.0
    }
}

impl<T: Recycle> Drop for Recycled<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.recycle();
    }
}

#[test]
fn a_value_is_dropped_once_and_only_an_unshared_block_is_reused() {
    struct Holder(#[allow(dead_code, reason = "it is counted")] Arc<()>);
    recycle!(Holder);
    let held = Arc::new(());
    let make = || Recycled::from(Holder(held.clone()).into_arc());
    let spares = || Holder::spares().with(|spares| spares.0.borrow().len());

    let (first, state) = (make(), || (Arc::strong_count(&held) - 1, spares()));
    let (block, clone) = (Arc::as_ptr(&first), first.clone());
    drop(first);
    assert_eq!(state(), (1, 0));
    drop(clone);
    assert_eq!(state(), (0, 1));

    let second = make();
    assert_eq!((Arc::as_ptr(&second), state()), (block, (1, 0)));
    let weak = Arc::downgrade(&second);
    drop(second);
    assert_eq!((weak.strong_count(), state()), (0, (0, 0)));

    drop(Vec::from_iter((0..2 * MAX_SPARES).map(|_| make())));
    assert_eq!(state(), (0, MAX_SPARES));
}
