//! The commands in a command list, and how each is executed.

use std::sync::Arc;

use trunnion_sys::level_zero::*;

use crate::calls::{Device, Event, Fence, Kernel};
use crate::memory::{Allocation, Span};
use crate::program::Program;
use crate::state::{Handle, Id, State};
use crate::violation::require;
use crate::{gpu, opencl};

#[derive(Clone, Default)]
pub struct Command {
    pub action: Action,
    pub order: Order,
    pub waits: Vec<Handle<Event>>,
    pub signal: Option<Handle<Event>>,
}

/// How a command is ordered relative to the other commands in its queue.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Unordered,
    /// All later commands wait for this command.
    BlocksLater,
    /// This command waits for all earlier commands, and all later commands wait for it.
    Barrier,
}

#[derive(Clone, Default)]
pub enum Action {
    #[default]
    Nothing,
    Copy {
        to: Span,
        from: Span,
    },
    Fill {
        to: Span,
        pattern: Vec<u8>,
    },
    Timestamp(Span),
    Reset(Handle<Event>),
    Signal(Handle<Fence>),
    Launch(Launch),
}

#[derive(Clone)]
pub struct Launch {
    pub kernel: Handle<Kernel>,
    pub device: Handle<Device>,
    pub program: Arc<Program>,
    /// The kernel's index in the program.
    pub ordinal: usize,
    pub arguments: Vec<Value>,
    pub workgroup: [u32; 3],
    pub grid: Grid,
    pub indirect_access: ze_kernel_indirect_access_flags_t,
}

#[derive(Clone, Copy)]
pub enum Grid {
    Fixed([u32; 3]),
    Indirect(Span),
}

/// The value of a kernel argument.
#[derive(Clone)]
pub enum Value {
    Pointer(Span),
    Bytes(Vec<u8>),
    WorkgroupMemory(usize),
}

impl Command {
    /// The objects that must not be changed or destroyed while the command is pending.
    pub fn uses(&self) -> Vec<Id> {
        let mut ids: Vec<Id> = self.waits.iter().chain(&self.signal).map(|it| it.0).collect();
        let memory = |span: &Span| span.allocation.map(|it| it.0);
        match &self.action {
            Action::Nothing => {}
            Action::Copy { to, from } => ids.extend(memory(to).into_iter().chain(memory(from))),
            Action::Fill { to, .. } | Action::Timestamp(to) => ids.extend(memory(to)),
            Action::Reset(event) => ids.push(event.0),
            Action::Signal(fence) => ids.push(fence.0),
            Action::Launch(launch) => {
                ids.push(launch.kernel.0);
                ids.extend(launch.named_memory().map(|it| it.0));
            }
        }
        ids
    }

    /// Performs the command's memory accesses. The worker handles its events and fences.
    ///
    /// # Safety
    ///
    /// Only one thread may call this at a time, and every object and allocation that the command
    /// uses must be alive.
    pub unsafe fn run(&self) {
        // SAFETY: a span inside an allocation was bounds-checked when the command was appended, and
        // the caller keeps the allocation alive. For a span of `malloc` memory, the application
        // guarantees that the span is valid.
        unsafe {
            match &self.action {
                Action::Copy { to, from } if to.len > 0 => {
                    (to.start as *mut u8).copy_from(from.start as _, to.len as usize);
                }
                Action::Fill { to, pattern } if to.len > 0 => {
                    fill(std::slice::from_raw_parts_mut(to.start as _, to.len as usize), pattern);
                }
                Action::Timestamp(to) => (to.start as *mut u64).write(gpu::ticks()),
                Action::Launch(launch) => {
                    let grid = match launch.grid {
                        Grid::Fixed(grid) => grid,
                        Grid::Indirect(counts) => (counts.start as *const [u32; 3]).read(),
                    };
                    if !grid.contains(&0) {
                        let arguments = launch.arguments.iter().map(Value::for_opencl);
                        launch.program.native.run(
                            launch.ordinal,
                            arguments,
                            grid,
                            launch.workgroup,
                        );
                    }
                }
                _ => {}
            }
        }
    }
}

fn fill(bytes: &mut [u8], pattern: &[u8]) {
    bytes[..pattern.len()].copy_from_slice(pattern);
    let mut done = pattern.len();
    while done < bytes.len() {
        let more = done.min(bytes.len() - done);
        bytes.copy_within(..more, done);
        done += more;
    }
}

impl Value {
    fn for_opencl(&self) -> opencl::Argument<'_> {
        match self {
            Self::Pointer(span) => opencl::Argument::Pointer(span.start),
            Self::Bytes(bytes) => opencl::Argument::Bytes(bytes),
            Self::WorkgroupMemory(len) => opencl::Argument::WorkgroupMemory(*len),
        }
    }
}

impl Launch {
    /// The allocations that the launch names directly, as arguments or as its indirect grid.
    fn named_memory(&self) -> impl Iterator<Item = Handle<Allocation>> {
        let arguments = self.arguments.iter().filter_map(|value| match value {
            Value::Pointer(span) => span.allocation,
            _ => None,
        });
        arguments.chain(match self.grid {
            Grid::Indirect(counts) => counts.allocation,
            Grid::Fixed(_) => None,
        })
    }

    /// Returns the allocations that the kernel accessed indirectly, after checking that it was
    /// allowed to. Must be called right after the launch has run.
    pub fn reached_memory(&self, state: &State) -> Vec<Id> {
        if !self.program.makes_pointers {
            return Vec::new();
        }
        let mut reached = state.take_reached(self.program.may_point_at_variables);
        reached.retain(|&allocation| !self.named_memory().any(|named| named == allocation));
        for &allocation in &reached {
            state.require_usable_by(self.kernel, allocation);
            let (flag, kind) = match state[allocation].kind {
                ZE_MEMORY_TYPE_HOST => (ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST, "host"),
                ZE_MEMORY_TYPE_SHARED => (ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED, "shared"),
                _ => (ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE, "device"),
            };
            require!(
                self.indirect_access & flag != 0
                    || state[allocation].resident_on.contains(&self.device),
                "{:?} reaches {kind} memory through a pointer, with neither the indirect-access \
                 flag nor residency",
                self.program.kernels[self.ordinal].name
            );
        }
        reached.into_iter().map(|it| it.0).collect()
    }
}
