//! Safe wrappers for the pointers that the application passes. Only an entry point can create a
//! wrapper, and the caller of the entry point guarantees that each pointer is either null or valid
//! as the Level Zero specification requires.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use trunnion_sys::level_zero::{ze_base_desc_t, ze_structure_type_t};

use crate::state::{Handle, Object};
use crate::violation::{require, violation};

/// A parameter of a driver function, converted from its C type.
pub trait Argument {
    type Raw;

    /// # Safety
    ///
    /// If `raw` is a pointer, it must be null, or valid for every access that the specification
    /// allows the function to make through it.
    unsafe fn new(raw: Self::Raw) -> Self;
}

macro_rules! by_value {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            unsafe fn new(raw: Self) -> Self {
                raw
            }
        }
    )*};
}
// These pointer types are treated as plain addresses, which are looked up among the allocations
// before use.
by_value!(u32, u64, usize, *mut c_void, *const c_void, *mut u64);

impl<T: Object> Argument for Handle<T> {
    type Raw = *mut T::Opaque;

    unsafe fn new(raw: Self::Raw) -> Self {
        Self::from_raw(raw)
    }
}

/// A pointer to data that the driver function reads.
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
        // SAFETY: the application guarantees that a non-null pointer is valid for reads of a `T`
        // during the call.
        unsafe { self.0.as_ref() }
    }

    pub fn get(&self) -> &T {
        self.optional().unwrap_or_else(|| violation!("a pointer is null"))
    }

    /// Reads a struct that starts with an `stype`, which must equal `kind`. Returns the struct and
    /// the extensions in its `pNext` chain.
    pub fn with_extensions(&self, kind: ze_structure_type_t) -> (&T, Chain) {
        (self.get(), Chain::after(self.0.cast(), kind))
    }

    /// Like [`Self::with_extensions`], but any extension is a violation.
    pub fn without_extensions(&self, kind: ze_structure_type_t) -> &T {
        let (value, chain) = self.with_extensions(kind);
        chain.end();
        value
    }

    /// Wraps a pointer that is stored in a field of the pointee.
    pub fn field<U>(&self, field: impl FnOnce(&T) -> *const U) -> In<U> {
        In(field(self.get()))
    }

    /// Borrows an array. `len` must be the element count that the application passed.
    pub fn slice(&self, len: usize) -> &[T] {
        if len == 0 {
            return &[];
        }
        require!(!self.0.is_null(), "a pointer is null");
        // SAFETY: the pointer is not null, and the application guarantees that it is valid for
        // reads of `len` elements during the call.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }
}

impl In<c_void> {
    pub fn bytes(&self, len: usize) -> Vec<u8> {
        In(self.0.cast::<u8>()).slice(len).to_vec()
    }
}

impl In<c_char> {
    /// Reads a C string. A null pointer reads as the empty string.
    pub fn text(&self) -> String {
        // SAFETY: the application guarantees that a non-null pointer is to a NUL-terminated string.
        let text = self.optional().map(|_| unsafe { CStr::from_ptr(self.0) });
        text.unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A pointer to data that the driver function may read and write.
pub struct Out<T>(*mut T);

/// A pointer to one handle, or to an array of handles.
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

    pub fn set_if_not_null(&self, value: T) {
        if !self.is_null() {
            self.set(value);
        }
    }

    /// Writes an array. `values` must not be longer than the array that the application provided.
    pub fn set_all(&self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().enumerate() {
            require!(!self.is_null(), "a pointer is null");
            // SAFETY: the pointer is not null, and the application guarantees that it is valid for
            // writes of as many elements as the function returns.
            unsafe { self.0.add(index).write(value) }
        }
    }

    /// Implements Level Zero's two-call enumeration, in which the first call asks for the count and
    /// the second for the items. Sets `count`, and returns a pointer to each element to fill in.
    pub fn elements_to_fill(&self, count: &Out<u32>, available: usize) -> Vec<Self> {
        let capacity = *count.read().get() as usize;
        let returned = if capacity == 0 || self.is_null() { 0 } else { capacity.min(available) };
        count.set(if returned == 0 { available } else { returned } as u32);
        (0..returned).map(|index| Self(self.0.wrapping_add(index))).collect()
    }

    pub fn list(&self, count: &Out<u32>, items: Vec<T>) {
        self.elements_to_fill(count, items.len())
            .iter()
            .zip(items)
            .for_each(|(out, item)| out.set(item));
    }

    /// Overwrites a struct that starts with an `stype`, but preserves its `stype` and `pNext`.
    /// Returns the struct's extensions.
    pub fn fill(&self, kind: ze_structure_type_t, value: T) -> Chain {
        let chain = self.read().with_extensions(kind).1;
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

/// The extensions in a struct's `pNext` chain that have not been handled yet.
#[must_use]
pub struct Chain(Vec<(ze_structure_type_t, *mut c_void)>);

impl Chain {
    fn after(head: *const ze_base_desc_t, kind: ze_structure_type_t) -> Self {
        let head = *In(head).get();
        require!(head.stype == kind, "a struct has the type {:#x}, not {kind:#x}", head.stype);
        let mut links = Vec::new();
        let mut next = head.pNext;
        while let Some(link) = In(next.cast::<ze_base_desc_t>()).optional() {
            links.push((link.stype, next.cast_mut()));
            next = link.pNext;
        }
        Self(links)
    }

    /// Removes and returns every extension of type `kind`. `T` must be that extension's struct.
    pub fn take<T>(&mut self, kind: ze_structure_type_t) -> Vec<Out<T>> {
        let taken = self.0.extract_if(.., |&mut (found, _)| found == kind);
        taken.map(|(_, link)| Out(link.cast())).collect()
    }

    /// Overwrites every extension of type `kind` with `value()`. The extension's own chain is
    /// ignored, because it is the rest of this chain.
    pub fn fill<T>(&mut self, kind: ze_structure_type_t, value: impl Fn() -> T) {
        self.take(kind).iter().for_each(|link| drop(link.fill(kind, value())));
    }

    /// Reports a violation if any extension was not handled.
    pub fn end(self) {
        if let Some((kind, _)) = self.0.first() {
            violation!("this driver does not support the extension {kind:#x}")
        }
    }
}

pub fn raw_or_null<T: Object>(handle: Option<Handle<T>>) -> *mut T::Opaque {
    handle.map_or(null_mut(), Handle::raw)
}

/// Converts a name to a fixed-size, zero-padded C array.
pub fn name_field<const N: usize>(name: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| name.get(index).map_or(0, |&byte| byte as c_char))
}
