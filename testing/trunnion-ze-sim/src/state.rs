//! The state of the simulated driver: all of its objects, behind one lock.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use trunnion_sys::level_zero::ze_result_t;

use crate::hooks::Hooks;
use crate::memory::AddressSpace;
use crate::schedule::Schedule;
use crate::violation::{require, violation};

pub type Result<T = ()> = std::result::Result<T, ze_result_t>;

/// Identifies an object. Ids are never reused, so a stale handle is always detected.
pub type Id = u64;

pub trait Object: Any + Send {
    /// The opaque C type that the object's handle points to.
    type Opaque;
    /// The name of the object type in messages. With an `s` appended, it is also the name of the
    /// type's counter.
    const KIND: &'static str;
}

pub struct Handle<T>(pub Id, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Object> Handle<T> {
    pub const fn new(id: Id) -> Self {
        Self(id, PhantomData)
    }

    pub fn from_raw(raw: *mut T::Opaque) -> Self {
        Self::new(raw as Id)
    }

    pub fn raw(self) -> *mut T::Opaque {
        self.0 as _
    }

    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

/// An object, with the bookkeeping that the lifetime rules need.
pub struct Record {
    object: Box<dyn Any + Send>,
    pub kind: &'static str,
    /// The object that must outlive this object.
    parent: Option<Id>,
    pub context: Id,
    children: usize,
    /// The number of commands that use this object and have not been retired.
    pub users: usize,
}

#[derive(Default)]
pub struct State {
    pub records: BTreeMap<Id, Record>,
    created_count: u64,
    pub calls: HashMap<&'static str, u64>,
    pub memory: AddressSpace,
    pub schedule: Schedule,
    pub hooks: Hooks,
}

impl State {
    /// The id of the next object. Ids below 0x1000 are reserved for the driver and device handles.
    pub fn next_id(&self) -> Id {
        0x1000 + 16 * self.created_count
    }

    /// Adds an object. An object without a parent is a context, and so is its own `context`.
    pub fn insert<T: Object>(&mut self, parent: Option<Id>, object: T) -> Handle<T> {
        let id = self.next_id();
        self.created_count += 1;
        let context = parent.map_or(id, |parent| {
            let parent = self.record(parent);
            parent.children += 1;
            parent.context
        });
        let object = Box::new(object);
        self.records
            .insert(id, Record { object, kind: T::KIND, parent, context, children: 0, users: 0 });
        Handle::new(id)
    }

    pub fn remove<T: Object>(&mut self, handle: Handle<T>) {
        self.require_idle(handle, "destroyed or freed");
        if self.record(handle.0).children > 0 {
            let child = self.records.values().find(|child| child.parent == Some(handle.0));
            violation!("the {} is destroyed before its {}", T::KIND, child.map_or("", |c| c.kind))
        }
        if let Some(parent) = self.records.remove(&handle.0).and_then(|record| record.parent) {
            self.record(parent).children -= 1;
        }
    }

    pub fn record(&mut self, id: Id) -> &mut Record {
        let record = self.records.get_mut(&id);
        record.unwrap_or_else(|| violation!("an object is used after it was destroyed or freed"))
    }

    fn typed_record<T: Object>(&self, handle: Handle<T>) -> &Record {
        let record = self.records.get(&handle.0).filter(|record| record.object.is::<T>());
        record.unwrap_or_else(|| violation!("{:#x} is not a live {}", handle.0, T::KIND))
    }

    pub fn context_of<T: Object>(&self, handle: Handle<T>) -> Id {
        self.typed_record(handle).context
    }

    pub fn require_in<T: Object>(&self, context: Id, handle: Handle<T>) {
        require!(self.context_of(handle) == context, "the {} belongs to another context", T::KIND);
    }

    pub fn require_idle<T: Object>(&self, handle: Handle<T>, action: &str) {
        require!(
            self.typed_record(handle).users == 0,
            "the {} is {action} while in use: the host has not waited for the work that uses it",
            T::KIND
        );
    }

    pub fn all<T: Object>(&self) -> impl Iterator<Item = &T> {
        self.records.values().filter_map(|record| record.object.downcast_ref())
    }
}

impl<T: Object> Index<Handle<T>> for State {
    type Output = T;

    fn index(&self, handle: Handle<T>) -> &T {
        self.typed_record(handle).object.downcast_ref().expect("the type was checked")
    }
}

impl<T: Object> IndexMut<Handle<T>> for State {
    fn index_mut(&mut self, handle: Handle<T>) -> &mut T {
        self.typed_record(handle);
        self.record(handle.0).object.downcast_mut().expect("the type was checked")
    }
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// A guard of the lock on the [`State`], which can be released temporarily.
pub struct Driver(Option<MutexGuard<'static, State>>);

impl Driver {
    pub fn lock() -> Self {
        Self(STATE.lock().ok())
    }

    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.0 = None;
        let result = work();
        *self = Self::lock();
        result
    }

    /// Waits on `condvar`, with the lock released, until `is_done` holds. Returns false on a
    /// timeout.
    pub fn wait(
        &mut self,
        condvar: &Condvar,
        timeout: Duration,
        is_done: impl Fn(&State) -> bool,
    ) -> bool {
        let guard = self.0.take().expect("no thread has panicked");
        self.0 = condvar
            .wait_timeout_while(guard, timeout, |state| !is_done(state))
            .ok()
            .map(|(guard, _)| guard);
        is_done(self)
    }
}

impl Deref for Driver {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("no thread has panicked")
    }
}

impl DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("no thread has panicked")
    }
}
