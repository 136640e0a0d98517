//! AQL packets, and what makes one malformed.

use trunnion_amd_isa::{Descriptor, Fault, Launch};

use crate::memory::Scope;

pub const INVALID: u8 = 1;

const MOST_WORK_ITEMS: u64 = 1024;
const MOST_LDS: u32 = 64 << 10;

/// The driver's codes for a queue's errors.
#[derive(Clone, Copy, Debug)]
pub enum Code {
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

/// What stops a queue.
pub enum Stop {
    Malformed(Code, String),
    Fault(Fault, String),
}

impl From<Box<Fault>> for Stop {
    fn from(fault: Box<Fault>) -> Self {
        Self::Fault(*fault, "the packet processor".into())
    }
}

pub fn require(holds: bool, code: Code, problem: impl FnOnce() -> String) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Malformed(code, problem())) }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Dispatch,
    BarrierAnd,
    BarrierOr,
    /// AMD's: waits until a signal's masked value meets a condition.
    BarrierValue,
    /// AMD's: runs a buffer of PM4 commands.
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

    pub fn kind(&self) -> Result<Kind, Stop> {
        let header = self.u16(0);
        require(header >> 13 == 0, Code::Format, || {
            format!("the header {header:#x} has reserved bits")
        })?;
        match (self.0[0], self.0[2]) {
            (2, _) => Ok(Kind::Dispatch),
            (3, _) => Ok(Kind::BarrierAnd),
            (5, _) => Ok(Kind::BarrierOr),
            (0, 1) => Ok(Kind::Commands),
            (0, 2) => Ok(Kind::BarrierValue),
            (0, format) => {
                Err(Stop::Malformed(Code::VendorFormat, format!("no vendor format is {format}")))
            }
            (other, _) => {
                Err(Stop::Malformed(Code::Format, format!("a GPU takes no packet of type {other}")))
            }
        }
    }

    pub fn has_barrier_bit(&self) -> bool {
        self.u16(0) >> 8 & 1 == 1
    }

    /// The scopes of the acquire and of the release.
    pub fn fences(&self) -> Result<[Scope; 2], Stop> {
        let scope = |bit: u16| {
            let scope =
                [Scope::None, Scope::Agent, Scope::System].get(usize::from(self.u16(0) >> bit & 3));
            scope
                .copied()
                .ok_or_else(|| Stop::Malformed(Code::Format, "no fence scope is 3".into()))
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

    /// Checks a dispatch. The launch's fields about the queue are left 0.
    pub fn launch(
        &self,
        descriptor: impl FnOnce() -> Result<Descriptor, Box<Fault>>,
    ) -> Result<Launch, Stop> {
        let (setup, grid) = (usize::from(self.u16(2)), [12, 16, 20].map(|offset| self.u32(offset)));
        let workgroup = [4, 6, 8].map(|offset| u32::from(self.u16(offset)));
        require((1..=3).contains(&setup), Code::Dimensions, || {
            format!("it has {setup} dimensions")
        })?;
        let items: u64 = workgroup.iter().map(|&size| u64::from(size)).product();
        require((1..=MOST_WORK_ITEMS).contains(&items), Code::WorkgroupSize, || {
            format!("the workgroup {workgroup:?} must have 1 to {MOST_WORK_ITEMS} work-items")
        })?;
        require(!grid.contains(&0), Code::Dimensions, || format!("the grid {grid:?} is empty"))?;
        require(
            (setup..3).all(|axis| grid[axis] == 1 && workgroup[axis] == 1),
            Code::Dimensions,
            || {
                format!(
                    "the grid {grid:?} and the workgroup {workgroup:?} must be 1 past dimension {setup}"
                )
            },
        )?;

        let (kernel_object, kernarg_address) = (self.kernel_object(), self.kernarg_address());
        require(
            kernel_object != 0 && kernel_object.is_multiple_of(64),
            Code::KernelObject,
            || format!("the kernel object {kernel_object:#x} is no descriptor's address"),
        )?;
        require(kernarg_address.is_multiple_of(16), Code::Format, || {
            format!("the kernargs at {kernarg_address:#x} are not aligned to 16")
        })?;
        let (descriptor, private_segment_size, group_segment_size) =
            (descriptor()?, self.u32(24), self.u32(28));
        let segments = [
            ("group", group_segment_size, descriptor.group_segment_size()..=MOST_LDS),
            ("private", private_segment_size, descriptor.private_segment_size()..=256 << 10),
        ];
        for (name, size, allowed) in segments {
            require(allowed.contains(&size), Code::SegmentSize, || {
                format!("the {name} segment has {size} bytes, and this kernel takes {allowed:?}")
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
