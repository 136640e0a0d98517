//! Loads modules, and looks up their functions and global variables.

use std::ffi::{CStr, CString};
use std::ptr;

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, error};

use super::{Gpu, Handle, Owned};
use crate::stream::operation::Kernel;
use crate::stream::table::{Named, Raw, invoke};
use crate::stream::vendor::Vendor;

/// The most bytes of the vendor's error messages that a failed load reports.
const LOG_LEN: usize = 8192;

// The fields drop in this order, because HIP's module points into the code.
pub(in crate::stream) struct Module<V: Vendor> {
    native: Owned<V, V::Module>,
    _code: Vec<u64>,
}

/// The resource limits and needs of a compiled function.
pub(in crate::stream) struct FunctionAttributes {
    /// The most threads in a workgroup that the function's registers and launch bounds allow.
    pub(in crate::stream) threads: u32,
    /// The bytes of static shared memory.
    pub(in crate::stream) shared_memory: u32,
}

impl<V: Vendor> Gpu<V> {
    /// # Safety
    ///
    /// `code` must be the code of a [`Library`](trunnion_formats::kernel::Library), and be sound.
    pub(in crate::stream) unsafe fn load(&self, code: &[u8]) -> Result<Module<V>> {
        // Neither vendor takes a length. They read text up to a NUL, and assume that ELF headers
        // are aligned.
        let mut words = vec![0_u64; code.len() / size_of::<u64>() + 1];
        let copy = bytemuck::cast_slice_mut(&mut words);
        copy[..code.len()].copy_from_slice(code);
        // The extra byte terminates a log that fills the buffer.
        let mut log = vec![0_u8; LOG_LEN + 1];
        let mut options = V::CONSTANTS.error_log_options;
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_LEN)];
        // SAFETY: the caller guarantees that the code is sound. The copy is aligned,
        // NUL-terminated, and kept with the module. Each option has a value, the log has the stated
        // length, and the call writes one handle, of the kind that the destructor takes.
        let native = unsafe {
            self.create(self.table().unload_module, |module| {
                invoke!(self.load_module(
                    module,
                    copy.as_ptr().cast(),
                    options.len() as u32,
                    options.as_mut_ptr(),
                    values.as_mut_ptr(),
                ))
            })
        };
        let native = native.map_err(|error| {
            let error = self.explain_load_error(error, code);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            error.with_message(format!("{error}\n{log}").trim_end())
        })?;
        Ok(Module { native, _code: words })
    }

    pub(in crate::stream) fn find_function(
        &self,
        module: &Module<V>,
        symbol: &str,
    ) -> Result<Handle<V::Function>> {
        let symbol = c_string(symbol)?;
        let mut function = Raw::null();
        // SAFETY: the module is loaded, the name is terminated, and the call writes one handle.
        unsafe {
            invoke!(self.find_function(&mut function, module.native.raw(), symbol.as_ptr()))
        }?;
        Ok(Handle(function))
    }

    /// Returns the address and length of a global variable, or `None` if the vendor's compiler
    /// removed the variable.
    pub(in crate::stream) fn find_global(
        &self,
        module: &Module<V>,
        symbol: &str,
    ) -> Result<Option<(Address, usize)>> {
        let symbol = c_string(symbol)?;
        let mut start = V::Pointer::null();
        let mut len = 0;
        let Named(name, find) = self.table().find_global;
        // SAFETY: the module is loaded, the name is terminated, and the call writes two values.
        match unsafe { find(&mut start, &mut len, module.native.raw(), symbol.as_ptr()) } {
            status if status == V::CONSTANTS.not_found => {
                self.clear_last_error();
                Ok(None)
            }
            status => self.check(name, status).map(|()| Some((start.bits(), len))),
        }
    }

    /// # Safety
    ///
    /// The function's module must be loaded.
    pub(in crate::stream) unsafe fn attributes(
        &self,
        function: V::Function,
    ) -> Result<FunctionAttributes> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the caller keeps the function's module loaded, and the call writes one
            // integer.
            unsafe { invoke!(self.function_attribute(&mut value, attribute, function)) }
                .map(|()| value.cast_unsigned())
        };
        Ok(FunctionAttributes {
            threads: get(V::CONSTANTS.max_threads_attribute)?,
            shared_memory: get(V::CONSTANTS.static_shared_memory_attribute)?,
        })
    }

    /// How many of a kernel's workgroups one multiprocessor can run at once.
    ///
    /// # Safety
    ///
    /// The function's module must be loaded.
    pub(in crate::stream) unsafe fn occupancy(&self, kernel: &Kernel<V>) -> Result<u32> {
        let Kernel { function, config, .. } = kernel;
        let mut count = 0;
        let threads = config.workgroup_size.into_iter().fold(1, u32::saturating_mul).cast_signed();
        let shared_memory = config.shared_memory as usize;
        // SAFETY: the caller keeps the function's module loaded, and the call writes one integer.
        unsafe { invoke!(self.occupancy(&mut count, function.0, threads, shared_memory)) }?;
        Ok(count.cast_unsigned())
    }
}

fn c_string(symbol: &str) -> Result<CString> {
    CString::new(symbol).map_err(|_| error!(InvalidData, "the symbol's name contains a NUL"))
}
