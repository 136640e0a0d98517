//! Safe views of the pointers that a caller passes. Only an entry point can make one, and the
//! caller of that vouches that each pointer is null or points to what the specification says.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use trunnion_sys::level_zero::{ze_base_desc_t, ze_structure_type_t};

use crate::state::{Handle, Object};
use crate::violation::{require, violation};

/// A parameter of a call, made from its type in C.
pub trait Argument {
    type Raw;

    /// # Safety
    ///
    /// A pointer must be null, or valid for all that the specification lets the call do with it.
    unsafe fn new(raw: Self::Raw) -> Self;
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            unsafe fn new(raw: Self) -> Self {
                raw
            }
        }
    )*};
}
// The pointers are addresses, which are looked up before they are used.
plain!(u32, u64, usize, *mut c_void, *const c_void, *mut u64);

impl<T: Object> Argument for Handle<T> {
    type Raw = *mut T::Opaque;

    unsafe fn new(raw: Self::Raw) -> Self {
        Self::from_raw(raw)
    }
}

/// A pointer to what the call reads.
pub struct In<T>(*const T);

impl<T> Argument for In<T> {
    type Raw = *const T;

    unsafe fn new(raw: *const T) -> Self {
        Self(raw)
    }
}

impl<T> In<T> {
    pub fn address(&self) -> u64 {
        self.0 as u64
    }

    pub fn optional(&self) -> Option<&T> {
        // SAFETY: the caller of the entry point vouches for the pointer.
        unsafe { self.0.as_ref() }
    }

    pub fn get(&self) -> &T {
        self.optional().unwrap_or_else(|| violation!("a pointer is null"))
    }

    /// A struct that starts with its type, and the extensions that are chained to it.
    pub fn described(&self, kind: ze_structure_type_t) -> (&T, Chain) {
        (self.get(), Chain::after(self.0.cast(), kind))
    }

    /// The same, where no extension is known.
    pub fn plain(&self, kind: ze_structure_type_t) -> &T {
        let (value, chain) = self.described(kind);
        chain.end();
        value
    }

    /// A pointer that is a field of what this one points to.
    pub fn field<U>(&self, field: impl FnOnce(&T) -> *const U) -> In<U> {
        In(field(self.get()))
    }

    /// `len` is the count that the caller gave.
    pub fn slice(&self, len: usize) -> &[T] {
        if len == 0 {
            return &[];
        }
        require!(!self.0.is_null(), "a pointer is null");
        // SAFETY: the caller of the entry point vouches for the pointer and the count.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }
}

impl In<c_void> {
    pub fn bytes(&self, len: usize) -> Vec<u8> {
        In(self.0.cast::<u8>()).slice(len).to_vec()
    }
}

impl In<c_char> {
    /// Null reads as empty.
    pub fn text(&self) -> String {
        // SAFETY: the caller of the entry point vouches that it is a C string.
        let text = self.optional().map(|_| unsafe { CStr::from_ptr(self.0) });
        text.unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A pointer to what the call may also write.
pub struct Out<T>(*mut T);

/// One handle to write, or an array of them.
pub type Handles<T> = Out<*mut <T as Object>::Opaque>;

impl<T> Argument for Out<T> {
    type Raw = *mut T;

    unsafe fn new(raw: *mut T) -> Self {
        Self(raw)
    }
}

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn read(&self) -> In<T> {
        In(self.0)
    }

    pub fn set(&self, value: T) {
        self.set_all([value]);
    }

    pub fn set_if_asked(&self, value: T) {
        if !self.is_null() {
            self.set(value);
        }
    }

    /// There must be no more values than the caller has room for.
    pub fn set_all(&self, values: impl IntoIterator<Item = T>) {
        for (place, value) in values.into_iter().enumerate() {
            require!(!self.is_null(), "a pointer is null");
            // SAFETY: the caller of the entry point vouches for the pointer and the room.
            unsafe { self.0.add(place).write(value) }
        }
    }

    /// Answers a query that is asked twice: for the count, and then for the items. Returns the
    /// places that are to be filled.
    pub fn places(&self, count: &Out<u32>, available: usize) -> Vec<Self> {
        let room = *count.read().get() as usize;
        let given = if room == 0 || self.is_null() { 0 } else { room.min(available) };
        count.set(if given == 0 { available } else { given } as u32);
        (0..given).map(|place| Self(self.0.wrapping_add(place))).collect()
    }

    pub fn list(&self, count: &Out<u32>, items: Vec<T>) {
        self.places(count, items.len()).iter().zip(items).for_each(|(out, item)| out.set(item));
    }

    /// Fills a struct that starts with its type, which it keeps, as it does its extensions.
    pub fn fill(&self, kind: ze_structure_type_t, value: T) -> Chain {
        let chain = self.read().described(kind).1;
        let head = *In(self.0.cast::<ze_base_desc_t>()).get();
        self.set(value);
        Out(self.0.cast()).set(head);
        chain
    }
}

impl<R> Out<*mut R> {
    pub fn handles<T: Object<Opaque = R>>(&self, count: u32) -> Vec<Handle<T>> {
        self.read().slice(count as usize).iter().map(|&raw| Handle::from_raw(raw)).collect()
    }
}

/// The extensions of a struct that have not been taken yet.
#[must_use]
pub struct Chain(Vec<(ze_structure_type_t, *mut c_void)>);

impl Chain {
    fn after(head: *const ze_base_desc_t, kind: ze_structure_type_t) -> Self {
        let head = *In(head).get();
        require!(head.stype == kind, "a struct has the type {:#x}, not {kind:#x}", head.stype);
        let (mut links, mut next) = (Vec::new(), head.pNext);
        while let Some(link) = In(next.cast::<ze_base_desc_t>()).optional() {
            links.push((link.stype, next.cast_mut()));
            next = link.pNext;
        }
        Self(links)
    }

    /// All the extensions of one `kind`, whose struct is `T`.
    pub fn take<T>(&mut self, kind: ze_structure_type_t) -> Vec<Out<T>> {
        let taken = self.0.extract_if(.., |&mut (found, _)| found == kind);
        taken.map(|(_, link)| Out(link.cast())).collect()
    }

    /// For an extension that is filled in, and whose own chain is this one's rest.
    pub fn fill<T>(&mut self, kind: ze_structure_type_t, value: impl Fn() -> T) {
        self.take(kind).iter().for_each(|link| drop(link.fill(kind, value())));
    }

    pub fn end(self) {
        if let Some((kind, _)) = self.0.first() {
            violation!("this driver does not offer the extension {kind:#x}")
        }
    }
}

pub fn raw_or_null<T: Object>(handle: Option<Handle<T>>) -> *mut T::Opaque {
    handle.map_or(null_mut(), Handle::raw)
}

/// A name, in a field of fixed size.
pub fn name_field<const N: usize>(name: &[u8]) -> [c_char; N] {
    std::array::from_fn(|place| name.get(place).map_or(0, |&byte| byte as c_char))
}
