//! LLVM's disassembler, through its C API.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use crate::Arch;

type Handle = *mut c_void;
type CText = *const c_char;
type Create = unsafe extern "C" fn(CText, CText, CText, Handle, c_int, Handle, Handle) -> Handle;
type Disassemble = unsafe extern "C" fn(Handle, *const u8, u64, u64, *mut c_char, usize) -> usize;

/// The length of a compute kernel's longest instruction, including its literal.
pub const MAX_INSTRUCTION_BYTES: usize = 12;

pub struct Disassembler {
    disassemble: Disassemble,
    /// One LLVM context for wave32 and one for wave64, because a lane mask is one register in
    /// wave32 and a pair in wave64.
    contexts: [Handle; 2],
}

impl Disassembler {
    /// # Safety
    ///
    /// `llvm` must be the path of LLVM's shared library.
    pub unsafe fn new(llvm: &Path, arch: Arch) -> Result<Self, libloading::Error> {
        let name = CString::new(arch.name()).expect("an architecture's name has no NUL");
        // SAFETY: the caller guarantees that the library is LLVM, and the function types match
        // llvm-c/Disassembler.h. The library is leaked, so the function pointers stay valid.
        unsafe {
            let library = Box::leak(Box::new(Library::new(llvm)?));
            for part in ["TargetInfo", "TargetMC", "Disassembler"] {
                library.get::<unsafe extern "C" fn()>(format!("LLVMInitializeAMDGPU{part}"))?();
            }
            let create = *library.get::<Create>("LLVMCreateDisasmCPUFeatures")?;
            let features =
                if arch.is_rdna() { [c"+wavefrontsize32", c"+wavefrontsize64"] } else { [c""; 2] };
            let triple = c"amdgcn-amd-amdhsa".as_ptr();
            let null = null_mut();
            let contexts = features
                .map(|list| create(triple, name.as_ptr(), list.as_ptr(), null, 0, null, null));
            assert!(!contexts.contains(&null), "LLVM has no disassembler for {}", arch.name());
            Ok(Self { disassemble: *library.get("LLVMDisasmInstruction")?, contexts })
        }
    }

    /// Returns the text and the length in bytes of the instruction at the start of `bytes`.
    pub fn disassemble_first(&mut self, bytes: &[u8], lanes: usize) -> Option<(String, u64)> {
        let context = self.contexts[lanes / 64];
        let mut text = [0u8; 256];
        // SAFETY: `context` is never destroyed, and `bytes` and `text` are each passed with their
        // true length.
        let length = unsafe {
            let size = bytes.len() as u64;
            let into = text.as_mut_ptr().cast();
            (self.disassemble)(context, bytes.as_ptr(), size, 0, into, text.len())
        };
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
        (length > 0).then(|| (text.trim().to_owned(), length as u64))
    }
}
