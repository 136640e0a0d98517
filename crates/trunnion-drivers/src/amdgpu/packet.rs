//! The packets of an AQL queue.

use trunnion_hal::backend::Address;
use trunnion_sys::hsa::*;

/// A dispatch packet. A barrier-AND packet that waits for nothing is one of these with an empty body.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Packet {
    pub(super) header: Header,
    pub(super) block: [u16; 3],
    pub(super) reserved: u16,
    /// In threads.
    pub(super) grid: [u32; 3],
    pub(super) private_memory: u32,
    pub(super) shared_memory: u32,
    pub(super) kernel_object: Address,
    pub(super) kernargs: Address,
    pub(super) also_reserved: u64,
    pub(super) completion_signal: u64,
}

const _: () = {
    use std::mem::offset_of;
    type Theirs = hsa_kernel_dispatch_packet_t;
    assert!(size_of::<Packet>() == size_of::<Theirs>());
    assert!(offset_of!(Packet, block) == offset_of!(Theirs, workgroup_size_x));
    assert!(offset_of!(Packet, grid) == offset_of!(Theirs, grid_size_x));
    assert!(offset_of!(Packet, private_memory) == offset_of!(Theirs, private_segment_size));
    assert!(offset_of!(Packet, shared_memory) == offset_of!(Theirs, group_segment_size));
    assert!(offset_of!(Packet, kernel_object) == offset_of!(Theirs, kernel_object));
    assert!(offset_of!(Packet, kernargs) == offset_of!(Theirs, kernarg_address));
    assert!(offset_of!(Packet, completion_signal) == offset_of!(Theirs, completion_signal));
};

/// How many axes every grid is said to have.
pub(super) const GRID_DIMENSIONS: u16 = 3;

/// A packet's first word: its type, its ordering, and a dispatch's number of axes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Header(pub(super) u32);

const BARRIER: u32 = 1 << HSA_PACKET_HEADER_BARRIER;
const ACQUIRE: u32 = HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE;
const RELEASE: u32 = HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;

impl Header {
    /// The queue waits at it.
    pub(super) const INVALID: Self = Self(HSA_PACKET_TYPE_INVALID);

    /// May overlap the packets before it. Its fences reach the other work of its own GPU.
    pub(super) const DISPATCH: Self =
        Self(HSA_PACKET_TYPE_KERNEL_DISPATCH | (GRID_DIMENSIONS as u32) << 16)
            .scope(ACQUIRE, HSA_FENCE_SCOPE_AGENT)
            .scope(RELEASE, HSA_FENCE_SCOPE_AGENT);

    /// Runs nothing, and completes after the packets before it.
    pub(super) const BARRIER: Self = Self(HSA_PACKET_TYPE_BARRIER_AND).after_all();

    /// Starts only when the packets before it have completed.
    pub(super) const fn after_all(self) -> Self {
        Self(self.0 | BARRIER)
    }

    pub(super) fn is_after_all(self) -> bool {
        self.0 & BARRIER != 0
    }

    /// It and every later dispatch see what the host has written.
    pub(super) const fn acquiring_from_host(self) -> Self {
        self.scope(ACQUIRE, HSA_FENCE_SCOPE_SYSTEM)
    }

    /// The host sees what it and every completed dispatch have written.
    pub(super) const fn releasing_to_host(self) -> Self {
        self.scope(RELEASE, HSA_FENCE_SCOPE_SYSTEM)
    }

    const fn scope(self, shift: u32, scope: hsa_fence_scope_t) -> Self {
        Self(self.0 & !(3 << shift) | scope << shift)
    }
}
