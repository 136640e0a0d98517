//! Parses and validates AQL packets.

use trunnion_amd_isa::{Descriptor, Fault, Launch};

use crate::memory::Scope;

pub const INVALID: u8 = 1;

const MAX_WORK_ITEMS: u64 = 1024;
const MAX_LDS_BYTES: u32 = 64 << 10;

/// The kernel driver's codes for queue errors.
#[derive(Clone, Copy, Debug)]
pub enum ErrorCode {
    Trap = 2,
    IllegalInstruction = 4,
    ApertureViolation = 6,
    Dimensions = 16,
    SegmentSize = 17,
    KernelObject = 18,
    Format = 20,
    WorkgroupSize = 21,
    VendorFormat = 23,
}

/// An error that stops a queue.
pub enum QueueFailure {
    /// A malformed packet or a misused ring, with a description.
    Malformed(ErrorCode, String),
    /// A fault, with a description of where it happened.
    Fault(Fault, String),
}

impl From<Box<Fault>> for QueueFailure {
    fn from(fault: Box<Fault>) -> Self {
        Self::Fault(*fault, "the packet processor".into())
    }
}

pub fn require(
    holds: bool,
    code: ErrorCode,
    problem: impl FnOnce() -> String,
) -> Result<(), QueueFailure> {
    if holds { Ok(()) } else { Err(QueueFailure::Malformed(code, problem())) }
}

#[derive(Clone, Copy, Debug)]
pub enum PacketKind {
    Dispatch,
    BarrierAnd,
    BarrierOr,
    /// An AMD vendor packet that waits until a signal's masked value meets a condition.
    BarrierValue,
    /// An AMD vendor packet that runs a buffer of PM4 commands.
    Commands,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packet(pub [u8; 64]);

impl Packet {
    pub fn u16(&self, offset: usize) -> u16 {
        u16::from_le_bytes(self.0.as_chunks().0[offset / 2])
    }

    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[offset / 4])
    }

    pub fn u64(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[offset / 8])
    }

    pub fn kind(&self) -> Result<PacketKind, QueueFailure> {
        let header = self.u16(0);
        require(header >> 13 == 0, ErrorCode::Format, || {
            format!("the header {header:#x} has reserved bits")
        })?;
        match (self.0[0], self.0[2]) {
            (2, _) => Ok(PacketKind::Dispatch),
            (3, _) => Ok(PacketKind::BarrierAnd),
            (5, _) => Ok(PacketKind::BarrierOr),
            (0, 1) => Ok(PacketKind::Commands),
            (0, 2) => Ok(PacketKind::BarrierValue),
            (0, format) => Err(QueueFailure::Malformed(
                ErrorCode::VendorFormat,
                format!("unknown vendor format {format}"),
            )),
            (other, _) => {
                let problem = format!("a GPU does not accept packets of type {other}");
                Err(QueueFailure::Malformed(ErrorCode::Format, problem))
            }
        }
    }

    pub fn has_barrier_bit(&self) -> bool {
        self.u16(0) >> 8 & 1 == 1
    }

    /// Returns the scopes of the acquire fence and of the release fence.
    pub fn fences(&self) -> Result<[Scope; 2], QueueFailure> {
        let scope = |bit: u16| {
            let scope =
                [Scope::None, Scope::Agent, Scope::System].get(usize::from(self.u16(0) >> bit & 3));
            scope.copied().ok_or_else(|| {
                QueueFailure::Malformed(ErrorCode::Format, "invalid fence scope 3".into())
            })
        };
        Ok([scope(9)?, scope(11)?])
    }

    pub fn kernel_object(&self) -> u64 {
        self.u64(32)
    }

    pub fn kernarg_address(&self) -> u64 {
        self.u64(40)
    }

    pub fn completion_signal(&self) -> u64 {
        self.u64(56)
    }

    /// Validates a dispatch packet. The `Launch` fields that depend on the queue are left 0.
    pub fn launch(
        &self,
        descriptor: impl FnOnce() -> Result<Descriptor, Box<Fault>>,
    ) -> Result<Launch, QueueFailure> {
        let setup = usize::from(self.u16(2));
        let grid = [12, 16, 20].map(|offset| self.u32(offset));
        let workgroup = [4, 6, 8].map(|offset| u32::from(self.u16(offset)));
        require((1..=3).contains(&setup), ErrorCode::Dimensions, || {
            format!("the dispatch has {setup} dimensions")
        })?;
        let items: u64 = workgroup.iter().map(|&size| u64::from(size)).product();
        require((1..=MAX_WORK_ITEMS).contains(&items), ErrorCode::WorkgroupSize, || {
            format!("the workgroup {workgroup:?} must have 1 to {MAX_WORK_ITEMS} work-items")
        })?;
        require(!grid.contains(&0), ErrorCode::Dimensions, || {
            format!("the grid {grid:?} is empty")
        })?;
        require(
            (setup..3).all(|axis| grid[axis] == 1 && workgroup[axis] == 1),
            ErrorCode::Dimensions,
            || {
                format!(
                    "the grid {grid:?} and the workgroup {workgroup:?} must be 1 past \
                     dimension {setup}"
                )
            },
        )?;

        let kernel_object = self.kernel_object();
        let kernarg_address = self.kernarg_address();
        require(
            kernel_object != 0 && kernel_object.is_multiple_of(64),
            ErrorCode::KernelObject,
            || format!("the kernel object {kernel_object:#x} is not a descriptor's address"),
        )?;
        require(kernarg_address.is_multiple_of(16), ErrorCode::Format, || {
            format!("the kernargs at {kernarg_address:#x} are not aligned to 16")
        })?;
        let descriptor = descriptor()?;
        let private_segment_size = self.u32(24);
        let group_segment_size = self.u32(28);
        let segments = [
            ("group", group_segment_size, descriptor.group_segment_size()..=MAX_LDS_BYTES),
            ("private", private_segment_size, descriptor.private_segment_size()..=256 << 10),
        ];
        for (name, size, allowed) in segments {
            require(allowed.contains(&size), ErrorCode::SegmentSize, || {
                format!("the {name} segment has {size} bytes, but this kernel needs {allowed:?}")
            })?;
        }
        Ok(Launch {
            kernel_object,
            descriptor,
            grid,
            workgroup,
            group_segment_size,
            private_segment_size,
            kernarg_address,
            packet_address: 0,
            queue_address: 0,
            dispatch_id: 0,
        })
    }
}
