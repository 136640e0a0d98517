//! A kernel's descriptor, and the registers that its waves start with.

use crate::wave::{Mode, TRAP_TEMPORARIES, Wave};
use crate::{Arch, Caching, FaultResult, Memory, unsupported};

/// The 64 bytes that a packet's `kernel_object` points to.
#[derive(Clone, Copy)]
pub struct Descriptor(pub [u8; 64]);

impl Descriptor {
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[offset / 4])
    }

    /// The kernel's static LDS size, in bytes.
    pub fn group_segment_size(&self) -> u32 {
        self.word(0)
    }

    /// The size of a work-item's static private memory, in bytes.
    pub fn private_segment_size(&self) -> u32 {
        self.word(4)
    }

    /// The size of the kernel's arguments in bytes, including the hidden arguments.
    pub fn kernarg_size(&self) -> u32 {
        self.word(8)
    }

    /// Whether the kernel asks for waves of 32 lanes, which only RDNA has.
    pub fn uses_wave32(&self) -> bool {
        self.word(56) & 1 << 10 != 0
    }

    /// Whether the kernel receives the address of its dispatch packet.
    pub fn uses_dispatch_ptr(&self) -> bool {
        self.word(56) & 2 != 0
    }
}

/// The parameters of a dispatch, which the packet processor passes to the shader engines.
#[derive(Clone, Copy)]
pub struct Launch {
    /// The address of the descriptor.
    pub kernel_object: u64,
    /// The contents of the descriptor.
    pub descriptor: Descriptor,
    /// The grid size, in work-items. Every dimension is at least 1.
    pub grid: [u32; 3],
    /// The workgroup size, in work-items. Every dimension is at least 1.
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

/// The state that every wave of a dispatch starts with.
pub struct InitialState {
    pub pc: u64,
    pub lanes: usize,
    pub mode: Mode,
    arch: Arch,
    user_registers: Vec<u32>,
    /// Whether the kernel asks for each of the workgroup's x, y and z IDs.
    wants_id: [bool; 3],
}

impl InitialState {
    /// Sets the scalar registers of wave number `index` in the workgroup `id`.
    pub fn set_scalars(&self, wave: &mut Wave, id: [u32; 3], index: u32) {
        let (user, rest) = wave.scalars.split_at_mut(self.user_registers.len());
        user.copy_from_slice(&self.user_registers);
        if self.arch != Arch::Gfx1201 {
            let ids = (0..3).filter(|&axis| self.wants_id[axis]).map(|axis| id[axis]);
            rest.iter_mut().zip(ids).for_each(|(register, id)| *register = id);
            return;
        }
        let [x, y, z] = id;
        let [_, wants_y, wants_z] = self.wants_id;
        let has_y_and_z = wants_y || wants_z;
        if has_y_and_z {
            wave.set_scalar(TRAP_TEMPORARIES + 7, if wants_z { y | z << 16 } else { y });
        }
        // The low 25 bits are the packet's slot in the queue, which only a trap handler reads. They
        // are all set, so that a kernel's result is wrong unless the kernel masks them.
        let slot = (1 << 25) - 1;
        wave.set_scalar(TRAP_TEMPORARIES + 8, u32::from(has_y_and_z) << 30 | index << 25 | slot);
        wave.set_scalar(TRAP_TEMPORARIES + 9, x);
    }
}

/// The length of the prologue that loads kernel arguments. Firmware that preloads the arguments
/// into registers skips the prologue.
const PRELOAD_PROLOGUE: u64 = 256;

impl Launch {
    pub(crate) fn initial_state(
        &self,
        arch: Arch,
        memory: &mut dyn Memory,
    ) -> FaultResult<InitialState> {
        let word = |offset| self.descriptor.word(offset);
        // `resources` is the descriptor's COMPUTE_PGM_RSRC2, `properties` is its
        // kernel_code_properties, and `preload` is its kernarg_preload.
        let resources = word(52);
        let properties = word(56) & 0xffff;
        let preload = word(56) >> 16;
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
        if arch == Arch::Gfx942 && preload & 0x7f != 0 {
            let mut bytes = vec![0; 4 * (preload & 0x7f) as usize];
            let first = self.kernarg_address + 4 * u64::from(preload >> 7);
            memory.read(first, &mut bytes, Caching::Cached)?;
            user_registers.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            pc = pc.wrapping_add(PRELOAD_PROLOGUE);
        }
        user_registers.resize((resources >> 1 & 31) as usize, 0);
        Ok(InitialState {
            pc,
            lanes: if arch.is_rdna() && self.descriptor.uses_wave32() { 32 } else { 64 },
            mode: Mode::new(word(48) >> 12 & 0xff)?,
            arch,
            user_registers,
            wants_id: [7, 8, 9].map(|bit| resources >> bit & 1 != 0),
        })
    }
}
