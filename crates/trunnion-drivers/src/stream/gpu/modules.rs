//! Loads code, and finds what is in it.

use std::ffi::CString;

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, error};

use super::{Gpu, Handle, Owned};
use crate::stream::operation::Kernel;
use crate::stream::table::{Named, Raw, invoke};
use crate::stream::vendor::Vendor;

// The fields drop in this order: HIP's module points into the code.
pub(in crate::stream) struct Module<V: Vendor> {
    native: Owned<V, V::Module>,
    _code: Vec<u64>,
}

/// What a function's code asks of a workgroup.
pub(in crate::stream) struct Footprint {
    /// The most threads that its registers, and its own bounds, allow.
    pub(in crate::stream) threads: u32,
    /// The bytes of static shared memory.
    pub(in crate::stream) shared_memory: u32,
}

impl<V: Vendor> Gpu<V> {
    /// # Safety
    ///
    /// `code` is a [`Library`](trunnion_formats::kernel::Library)'s, and is sound.
    pub(in crate::stream) unsafe fn load(&self, code: &[u8]) -> Result<Module<V>> {
        // The vendors take no length. They read text up to a NUL, and an ELF's headers as aligned.
        let mut words = vec![0_u64; code.len() / size_of::<u64>() + 1];
        let copy = bytemuck::cast_slice_mut(&mut words);
        copy[..code.len()].copy_from_slice(code);
        // SAFETY: the caller vouches for the code, whose copy is kept with the module.
        let native =
            unsafe { Owned::new(self, self.load_module(copy)?, self.table().unload_module) };
        Ok(Module { native, _code: words })
    }

    pub(in crate::stream) fn find_function(
        &self,
        module: &Module<V>,
        symbol: &str,
    ) -> Result<Handle<V::Function>> {
        let (symbol, mut function) = (terminated(symbol)?, Raw::null());
        // SAFETY: the module is loaded, the name is terminated, and the call writes one handle.
        unsafe {
            invoke!(self.find_function(&mut function, module.native.raw(), symbol.as_ptr()))
        }?;
        Ok(Handle(function))
    }

    /// The address and length of a variable, unless the vendor's compiler left it out.
    pub(in crate::stream) fn find_global(
        &self,
        module: &Module<V>,
        symbol: &str,
    ) -> Result<Option<(Address, usize)>> {
        let (symbol, mut start, mut len) = (terminated(symbol)?, V::Pointer::null(), 0);
        let Named(name, find) = self.table().find_global;
        // SAFETY: the module is loaded, the name is terminated, and the call writes two values.
        match unsafe { find(&mut start, &mut len, module.native.raw(), symbol.as_ptr()) } {
            status if status == V::CONSTANTS.not_found => Ok(None),
            status => self.check(name, status).map(|()| Some((start.bits(), len))),
        }
    }

    /// # Safety
    ///
    /// The function is valid.
    pub(in crate::stream) unsafe fn footprint(&self, function: V::Function) -> Result<Footprint> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the caller vouches for the function, and the call writes one integer.
            unsafe { invoke!(self.function_attribute(&mut value, attribute, function)) }
                .map(|()| value.cast_unsigned())
        };
        Ok(Footprint {
            threads: get(V::CONSTANTS.max_threads_attribute)?,
            shared_memory: get(V::CONSTANTS.static_shared_memory_attribute)?,
        })
    }

    /// How many of a kernel's workgroups one multiprocessor can run at once.
    ///
    /// # Safety
    ///
    /// The function is valid.
    pub(in crate::stream) unsafe fn occupancy(&self, kernel: &Kernel<V>) -> Result<u32> {
        let (Kernel { function, shape, .. }, mut count) = (kernel, 0);
        let threads = shape.workgroup_size.into_iter().fold(1, u32::saturating_mul).cast_signed();
        let shared_memory = shape.shared_memory as usize;
        // SAFETY: the caller vouches for the function, and the call writes one integer.
        unsafe { invoke!(self.occupancy(&mut count, function.0, threads, shared_memory)) }?;
        Ok(count.cast_unsigned())
    }
}

fn terminated(symbol: &str) -> Result<CString> {
    CString::new(symbol).map_err(|_| error!(InvalidData, "its name holds a NUL"))
}
