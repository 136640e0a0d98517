//! A kernel's descriptor, and the registers that its waves start with.

use crate::wave::Mode;
use crate::{Caching, Chip, Memory, Outcome, unsupported};

/// The 64 bytes that a packet's `kernel_object` points to.
#[derive(Clone, Copy)]
pub struct Descriptor(pub [u8; 64]);

impl Descriptor {
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[offset / 4])
    }

    /// The static LDS, in bytes.
    pub fn group_segment_size(&self) -> u32 {
        self.word(0)
    }

    /// The static private memory of a work-item, in bytes.
    pub fn private_segment_size(&self) -> u32 {
        self.word(4)
    }

    /// The bytes of arguments, hidden ones included.
    pub fn kernarg_size(&self) -> u32 {
        self.word(8)
    }

    /// Whether the kernel is given its packet's address.
    pub fn reads_its_packet(&self) -> bool {
        self.word(56) & 2 != 0
    }
}

/// What the packet processor tells the shader engines.
#[derive(Clone, Copy)]
pub struct Launch {
    /// The address of the descriptor.
    pub kernel_object: u64,
    /// Its contents.
    pub descriptor: Descriptor,
    /// The grid, in work-items. No size is 0.
    pub grid: [u32; 3],
    /// The size of a workgroup. No size is 0.
    pub workgroup: [u32; 3],
    /// A workgroup's LDS, in bytes.
    pub group_segment_size: u32,
    /// A work-item's private memory, in bytes.
    pub private_segment_size: u32,
    /// The address of the arguments.
    pub kernarg_address: u64,
    /// The address of the packet.
    pub packet_address: u64,
    /// The address of the queue.
    pub queue_address: u64,
    /// The packet's index in the queue.
    pub dispatch_id: u64,
}

/// What all the waves of a dispatch start with.
pub struct Start {
    pub pc: u64,
    pub lanes: usize,
    pub mode: Mode,
    pub user_registers: Vec<u32>,
    /// Whether the workgroup's x, y and z follow them.
    pub wants_id: [bool; 3],
}

/// Firmware that preloads arguments skips the code that would have loaded them.
const PRELOAD_PROLOGUE: u64 = 256;

impl Launch {
    pub(crate) fn start(&self, chip: Chip, memory: &mut dyn Memory) -> Outcome<Start> {
        let word = |offset| self.descriptor.word(offset);
        let (resources, properties, preload) = (word(52), word(56) & 0xffff, word(56) >> 16);
        if properties & 0b10_0001 != 0 || resources & 1 << 10 != 0 {
            return unsupported("a scratch buffer or workgroup information in registers");
        }
        let mut user_registers = Vec::new();
        let pairs =
            [self.packet_address, self.queue_address, self.kernarg_address, self.dispatch_id];
        for (_, pair) in (1..).zip(pairs).filter(|(bit, _)| properties >> bit & 1 != 0) {
            user_registers.extend([pair as u32, (pair >> 32) as u32]);
        }
        user_registers.extend((properties & 1 << 6 != 0).then_some(self.private_segment_size));

        let mut pc = self.kernel_object.wrapping_add(crate::wave::join(word(16), word(20)));
        if chip == Chip::Gfx942 && preload & 0x7f != 0 {
            let mut bytes = vec![0; 4 * (preload & 0x7f) as usize];
            let first = self.kernarg_address + 4 * u64::from(preload >> 7);
            memory.read(first, &mut bytes, Caching::Cached)?;
            user_registers.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            pc = pc.wrapping_add(PRELOAD_PROLOGUE);
        }
        user_registers.resize((resources >> 1 & 31) as usize, 0);
        Ok(Start {
            pc,
            lanes: if chip == Chip::Gfx1100 && properties & 1 << 10 != 0 { 32 } else { 64 },
            mode: Mode::new(word(48) >> 12 & 0xff)?,
            user_registers,
            wants_id: [7, 8, 9].map(|bit| resources >> bit & 1 != 0),
        })
    }
}
