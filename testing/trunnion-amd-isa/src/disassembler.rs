//! LLVM's disassembler, through its C API.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use crate::Chip;

type Handle = *mut c_void;
type Text = *const c_char;
type Create = unsafe extern "C" fn(Text, Text, Text, Handle, c_int, Handle, Handle) -> Handle;
type Disassemble = unsafe extern "C" fn(Handle, *const u8, u64, u64, *mut c_char, usize) -> usize;

/// The most that an instruction of a compute kernel takes, literal included.
pub const LONGEST: usize = 12;

pub struct Disassembler {
    disassemble: Disassemble,
    /// For waves of 32 and of 64 lanes, whose masks are different registers.
    contexts: [Handle; 2],
}

impl Disassembler {
    /// # Safety
    ///
    /// `llvm` is LLVM's shared library.
    pub unsafe fn new(llvm: &Path, chip: Chip) -> Result<Self, libloading::Error> {
        let name = CString::new(chip.name()).expect("a chip's name has no NUL");
        // SAFETY: the types are those of llvm-c/Disassembler.h. The library stays loaded for good.
        unsafe {
            let library = Box::leak(Box::new(Library::new(llvm)?));
            for part in ["TargetInfo", "TargetMC", "Disassembler"] {
                library.get::<unsafe extern "C" fn()>(format!("LLVMInitializeAMDGPU{part}"))?();
            }
            let create = *library.get::<Create>("LLVMCreateDisasmCPUFeatures")?;
            let features = match chip {
                Chip::Gfx1100 => [c"+wavefrontsize32", c"+wavefrontsize64"],
                Chip::Gfx942 => [c""; 2],
            };
            let (triple, none) = (c"amdgcn-amd-amdhsa".as_ptr(), null_mut());
            let contexts = features
                .map(|list| create(triple, name.as_ptr(), list.as_ptr(), none, 0, none, none));
            assert!(!contexts.contains(&none), "LLVM has no disassembler for {}", chip.name());
            Ok(Self { disassemble: *library.get("LLVMDisasmInstruction")?, contexts })
        }
    }

    /// The text and the length of the instruction that `bytes` start with.
    pub fn first(&mut self, bytes: &[u8], lanes: usize) -> Option<(String, u64)> {
        let (context, mut text) = (self.contexts[lanes / 64], [0u8; 256]);
        // SAFETY: each pointer goes with its length.
        let length = unsafe {
            let (size, into) = (bytes.len() as u64, text.as_mut_ptr().cast());
            (self.disassemble)(context, bytes.as_ptr(), size, 0, into, text.len())
        };
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
        (length > 0).then(|| (text.trim().to_owned(), length as u64))
    }
}
