//! A finished command buffer as every driver sees it: validated, with its slots compacted.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::argument::Value;
use crate::backend::{Address, BackendExecutable, LaunchConfig, Parameter};
use crate::code::Code;
use crate::{KernelInfo, Slot};

/// The most commands that a [`Block`] holds.
pub const MAX_BLOCK_COMMANDS: usize = 1024;

/// Commands, and the layout of the dense table that each submission resolves for them.
///
/// The table is the blocks' sidecars one after another, then an entry for each slot that holds an
/// indirect dispatch's workgroup counts. No command is empty: a transfer has bytes and a fixed grid
/// has workgroups.
pub struct Program {
    pub(super) commands: Vec<Command>,
    pub(super) blocks: Vec<Block>,
    pub(super) entries: Vec<Entry>,
    pub(super) is_reusable: bool,
    pub(super) is_upload: bool,
    /// What its dispatches point to.
    pub(super) _codes: Vec<Arc<Code>>,
}

/// One entry of the dense table.
pub(super) struct Entry {
    pub(super) slot: Slot,
    pub(super) users: SmallVec<[u32; 4]>,
}

/// A run of commands with its own sidecar. Its ends are no barriers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its part of [`Program::commands`].
    pub commands: Range<usize>,
    /// Its part of the dense table, which is empty if all its bindings are static.
    pub entries: Range<usize>,
}

impl Program {
    /// The commands. Those between two barriers are independent, and may overlap; but a caller can
    /// record transfers that conflict without `unsafe`, so the host must not run two at once.
    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    /// The blocks, which together hold all the commands in order.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The distinct slots that a block's bindings use, in order of first use. A binding's ordinal in
    /// this list is its [`Operand::entry`] less the block's first entry.
    pub fn sidecar(&self, block: &Block) -> impl ExactSizeIterator<Item = Slot> {
        self.entries[block.entries.clone()].iter().map(|entry| entry.slot)
    }

    /// How many entries the dense table has.
    pub fn table_len(&self) -> usize {
        self.entries.len()
    }

    /// The original slot that an entry of the table is resolved from.
    pub fn slot(&self, entry: usize) -> Slot {
        self.entries[entry].slot
    }

    /// The indices of the commands to patch when an entry of the table changes, in order.
    pub fn users(&self, entry: usize) -> &[u32] {
        &self.entries[entry].users
    }

    /// Whether it may be issued more than once, so that an expensive native form pays.
    pub fn is_reusable(&self) -> bool {
        self.is_reusable
    }

    /// Whether it is a batch of a large write: copies from pinned memory that is still in the host's
    /// caches.
    pub fn is_upload(&self) -> bool {
        self.is_upload
    }
}

/// One step of a [`Program`].
pub enum Command {
    /// Later commands start after, and see the writes of, earlier ones.
    Barrier,
    /// Runs a kernel.
    Dispatch(Dispatch),
    /// Copies between ranges of one length that do not overlap, at any alignment.
    Copy {
        /// What is read.
        source: Operand,
        /// What is written.
        target: Operand,
    },
    /// Repeats a pattern, whose length divides the target's address and length.
    Fill {
        /// What is written.
        target: Operand,
        /// What it is filled with.
        pattern: Pattern,
    },
}

/// The value that a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

impl Pattern {
    /// The value, repeated to fill four bytes.
    pub fn word(self) -> u32 {
        match self {
            Self::U8(byte) => u32::from(byte) * 0x0101_0101,
            Self::U16(half) => u32::from(half) * 0x0001_0001,
            Self::U32(word) => word,
        }
    }
}

/// A kernel with its arguments, which match its [`KernelInfo`].
///
/// A kernel from `iree-compile` takes the `bindings` and the `constants`. A user's kernel has a
/// [`launch_config`](Self::launch_config) and a fixed grid, and takes the
/// [`arguments`](Self::arguments).
pub struct Dispatch {
    pub(super) code: CodePointer,
    pub(super) launch: Option<Box<Launch>>,
    /// The kernel's place in its executable.
    pub ordinal: usize,
    /// How many workgroups run.
    pub grid: Grid,
    /// The 32-bit constants.
    pub constants: SmallVec<[u32; 16]>,
    /// The buffers, each aligned as the [device](crate::DeviceInfo::binding_alignment) or
    /// its parameter says.
    pub bindings: SmallVec<[Operand; 4]>,
}

/// A dispatch's code, with no count of references: that would be much of the cost of recording it.
pub(super) struct CodePointer(NonNull<Code>);

// SAFETY: it stands for a shared reference, and code is `Sync`.
unsafe impl Send for CodePointer {}
// SAFETY: as above.
unsafe impl Sync for CodePointer {}

impl CodePointer {
    /// # Safety
    ///
    /// The code must outlive each use of the dispatch that gets this.
    pub(super) unsafe fn new(code: &Code) -> Self {
        Self(code.into())
    }

    #[inline]
    fn get(&self) -> &Code {
        // SAFETY: whoever made it keeps the code.
        unsafe { self.0.as_ref() }
    }
}

/// What only a user's kernel has.
pub(super) struct Launch {
    pub(super) shape: LaunchConfig,
    /// For each parameter, its value, or `None` for the next of the bindings.
    pub(super) values: Vec<Option<Value>>,
}

/// One argument of a user's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelArg<'a> {
    /// The address of these bytes.
    Buffer(Operand),
    /// As many bytes as the parameter has, at any alignment. A null pointer is a value of zeros.
    Value(&'a [u8]),
}

impl Dispatch {
    /// The executable, as the type that the backend's `load` made.
    pub fn executable<T: BackendExecutable>(&self) -> Option<&T> {
        (&*self.code.get().native as &dyn Any).downcast_ref()
    }

    /// How the kernel is called.
    pub fn kernel(&self) -> &KernelInfo {
        &self.code.get().native.kernels()[self.ordinal]
    }

    /// The workgroups of a user's kernel. One from `iree-compile` has them in its executable.
    pub fn launch_config(&self) -> Option<&LaunchConfig> {
        self.launch.as_ref().map(|launch| &launch.shape)
    }

    /// The arguments of a user's kernel, each with its parameter.
    pub fn arguments(&self) -> impl Iterator<Item = (&Parameter, KernelArg<'_>)> {
        let parameters = self.kernel().interface.iter().flat_map(|it| &it.parameters);
        let mut bindings = self.bindings.iter().copied();
        let values = self.launch.iter().flat_map(|launch| &launch.values);
        parameters.zip(values.map_while(move |value| match value {
            Some(value) => Some(KernelArg::Value(value)),
            None => bindings.next().map(KernelArg::Buffer),
        }))
    }
}

/// The workgroup counts of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grid {
    /// Known when recorded, and within the device's limits.
    Fixed([u32; 3]),
    /// Three aligned `u32` that are read when the dispatch starts. A zero skips the dispatch, and a
    /// count past the device's limits is a fault.
    Indirect(Operand),
}

/// Bytes that a command uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The entry of the dense table that the offset counts from, or `None` for a static binding.
    pub entry: Option<u32>,
    /// The offset from that entry's address, or a static binding's address.
    pub offset: Address,
    /// How many bytes.
    pub len: usize,
}

impl Operand {
    /// Where the bytes are in the submission that has this dense table.
    #[inline]
    pub fn address(&self, table: &[Address]) -> Address {
        self.entry.map_or(0, |entry| table[entry as usize]) + self.offset
    }
}
