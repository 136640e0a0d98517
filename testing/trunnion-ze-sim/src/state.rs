//! All the driver's objects, behind one lock.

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

/// Names an object. None is used twice, so a stale handle is always noticed.
pub type Id = u64;

pub trait Object: Any + Send {
    /// What its handle points to in C.
    type Opaque;
    /// Its name in messages. With an `s`, this is also the name of its counter.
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

    pub fn unless_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

pub struct Record {
    object: Box<dyn Any + Send>,
    pub kind: &'static str,
    /// What must outlive it.
    parent: Option<Id>,
    pub context: Id,
    children: usize,
    /// The commands that use it, and that the host has not yet seen to be over.
    pub users: usize,
}

#[derive(Default)]
pub struct State {
    pub records: BTreeMap<Id, Record>,
    made: u64,
    pub calls: HashMap<&'static str, u64>,
    pub memory: AddressSpace,
    pub schedule: Schedule,
    pub hooks: Hooks,
}

impl State {
    /// The ids below the first are left to the driver and the devices.
    pub fn next_id(&self) -> Id {
        0x1000 + 16 * self.made
    }

    /// An object without a parent is its own context.
    pub fn insert<T: Object>(&mut self, parent: Option<Id>, object: T) -> Handle<T> {
        let id = self.next_id();
        self.made += 1;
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
        record.unwrap_or_else(|| violation!("{:#x} is no live {}", handle.0, T::KIND))
    }

    pub fn context_of<T: Object>(&self, handle: Handle<T>) -> Id {
        self.typed_record(handle).context
    }

    pub fn require_in<T: Object>(&self, context: Id, handle: Handle<T>) {
        require!(self.context_of(handle) == context, "the {} is of another context", T::KIND);
    }

    pub fn require_idle<T: Object>(&self, handle: Handle<T>, what_is_done: &str) {
        require!(
            self.typed_record(handle).users == 0,
            "the {} is {what_is_done} while in use: the host has not waited for the work that uses it",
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

/// The lock on the [`State`].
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

    /// Says whether `is_over` came true in time.
    pub fn wait(
        &mut self,
        bell: &Condvar,
        timeout: Duration,
        is_over: impl Fn(&State) -> bool,
    ) -> bool {
        let guard = self.0.take().expect("no thread has panicked");
        self.0 = bell
            .wait_timeout_while(guard, timeout, |state| !is_over(state))
            .ok()
            .map(|(guard, _)| guard);
        is_over(self)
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
