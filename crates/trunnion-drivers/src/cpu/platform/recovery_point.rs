//! Calls a compiled kernel so that a signal handler can abandon it.
//!
//! The handler restores the registers that the kernel had to preserve, and resumes after the call.
//! That discards only the kernel's own frames, which own nothing, so no Rust frame is skipped.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::c_int;

use libc::{REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP, REG_RBX, REG_RIP, REG_RSP};

use super::signals::Context;
use crate::cpu::abi::{Dispatch, Environment, Function, Workgroup};

/// The registers in the order that [`RecoveryPoint::call`] saves them.
const SAVED: [c_int; 8] = [REG_RIP, REG_RSP, REG_RBX, REG_RBP, REG_R12, REG_R13, REG_R14, REG_R15];
/// The status that an abandoned kernel appears to return.
const ABANDONED: i64 = -1;

/// The registers with which a thread resumes if its kernel is abandoned, like a `jmp_buf`. The
/// first word is zero outside a kernel.
#[derive(Default)]
#[repr(transparent)]
pub struct RecoveryPoint([Cell<i64>; SAVED.len()]);

impl RecoveryPoint {
    /// Runs one workgroup. The status is not 0 if the kernel failed or was abandoned.
    ///
    /// # Safety
    ///
    /// The kernel must be sound to call with these arguments.
    #[inline]
    pub unsafe fn call(
        &self,
        function: Function,
        environment: &Environment,
        dispatch: &Dispatch,
        workgroup: &Workgroup,
    ) -> c_int {
        let status;
        // SAFETY: the caller guarantees that the kernel is sound to call, and the call follows the
        // C convention. `abandon` reaches the label with the same preserved registers as a return
        // would.
        unsafe {
            asm!(
                "mov [r8 + 8], rsp",
                "mov [r8 + 16], rbx",
                "mov [r8 + 24], rbp",
                "mov [r8 + 32], r12",
                "mov [r8 + 40], r13",
                "mov [r8 + 48], r14",
                "mov [r8 + 56], r15",
                "lea rax, [rip + 2f]",
                "mov [r8], rax",
                "call rcx",
                "2:",
                in("rdi") environment,
                in("rsi") dispatch,
                in("rdx") workgroup,
                in("rcx") function,
                in("r8") self,
                out("eax") status,
                clobber_abi("C"),
            );
            // The store is volatile, because only a signal handler reads the word.
            self.0[0].as_ptr().write_volatile(0);
        }
        status
    }

    /// Whether the thread is inside [`call`](Self::call).
    pub fn is_in_kernel(&self) -> bool {
        self.0[0].get() != 0
    }

    /// Makes the interrupted thread return from [`call`](Self::call) when the handler returns.
    ///
    /// # Safety
    ///
    /// The signal must have interrupted this thread's kernel, or a function that the kernel called
    /// and that holds no lock.
    pub unsafe fn abandon(&self, context: &mut Context) {
        let registers = &mut context.uc_mcontext.gregs;
        for (register, saved) in SAVED.into_iter().zip(&self.0) {
            registers[register as usize] = saved.get();
        }
        registers[REG_RAX as usize] = ABANDONED;
    }
}
