//! Reuses the heap blocks of the small `Arc`s that every call creates and drops.
//!
//! Without this reuse, a warm call of a small model on `local-sync` takes 9 to 12% longer.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::LocalKey;

/// The most empty blocks of one type that a thread keeps.
const MAX_FREE_BLOCKS: usize = 256;

/// A thread's empty blocks. Nothing else points to any of them.
pub struct FreeList<T>(RefCell<Vec<Arc<MaybeUninit<T>>>>);

impl<T> FreeList<T> {
    /// Creates an empty list.
    #[allow(clippy::new_without_default, reason = "it is used only in const initialisers")]
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }
}

/// A type whose blocks are reused. [`recycle!`](crate::recycle!) implements it.
pub trait Recycle: Sized + 'static {
    /// Returns the thread-local list of this type's empty blocks.
    fn free_list() -> &'static LocalKey<FreeList<Self>>;

    /// Like `Arc::new`, but reuses an empty block if the thread has one.
    #[inline]
    fn into_arc(self) -> Arc<Self> {
        let reused = Self::free_list().try_with(|free_list| free_list.0.borrow_mut().pop());
        let block = reused.ok().flatten().unwrap_or_else(Arc::new_uninit);
        // SAFETY: the block is new or from the free list, so no other handle points to it. The
        // write initialises the block before `assume_init`.
        unsafe {
            Arc::as_ptr(&block).cast_mut().write(MaybeUninit::new(self));
            block.assume_init()
        }
    }

    /// Like `drop`, but keeps the block if this is the last handle.
    #[inline]
    fn recycle(mut self: Arc<Self>) {
        // Checking the count first avoids the atomic read-modify-write of `get_mut` for a shared
        // object.
        if Arc::strong_count(&self) > 1 || Arc::get_mut(&mut self).is_none() {
            return;
        }
        // SAFETY: `MaybeUninit<Self>` has the layout of `Self`. `get_mut` showed that no other
        // handle exists, weak or strong. After the cast, the `Arc` cannot drop the value again,
        // even if the destructor panics.
        let block = unsafe {
            let block = Arc::from_raw(Arc::into_raw(self).cast::<MaybeUninit<Self>>());
            Arc::as_ptr(&block).cast_mut().cast::<Self>().drop_in_place();
            block
        };
        // If the thread is exiting and its free list is gone, the block is freed.
        let _ = Self::free_list().try_with(|free_list| {
            let mut free_list = free_list.0.borrow_mut();
            if free_list.len() < MAX_FREE_BLOCKS {
                free_list.push(block);
            }
        });
    }
}

/// Implements [`Recycle`] for a type.
#[macro_export]
macro_rules! recycle {
    ($type:ty) => {
        impl $crate::internal::Recycle for $type {
            #[inline]
            fn free_list() -> &'static std::thread::LocalKey<$crate::internal::FreeList<Self>> {
                use $crate::internal::FreeList;
                thread_local!(static FREE_LIST: FreeList<$type> = const { FreeList::new() });
                &FREE_LIST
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
        // SAFETY: the `Arc` is taken only here, and `self` is not used afterwards.
        unsafe { ManuallyDrop::take(&mut self.0) }.recycle();
    }
}

#[test]
fn a_value_is_dropped_once_and_only_an_unshared_block_is_reused() {
    struct Holder(#[allow(dead_code, reason = "only its reference count is read")] Arc<()>);
    recycle!(Holder);
    let held = Arc::new(());
    let make = || Recycled::from(Holder(held.clone()).into_arc());
    let free_list = || Holder::free_list().with(|free_list| free_list.0.borrow().len());

    let first = make();
    let state = || (Arc::strong_count(&held) - 1, free_list());
    let block = Arc::as_ptr(&first);
    let clone = first.clone();
    drop(first);
    assert_eq!(state(), (1, 0));
    drop(clone);
    assert_eq!(state(), (0, 1));

    let second = make();
    assert_eq!((Arc::as_ptr(&second), state()), (block, (1, 0)));
    let weak = Arc::downgrade(&second);
    drop(second);
    assert_eq!((weak.strong_count(), state()), (0, (0, 0)));

    drop(Vec::from_iter((0..2 * MAX_FREE_BLOCKS).map(|_| make())));
    assert_eq!(state(), (0, MAX_FREE_BLOCKS));
}
