//! Groups of processes, and the operations that they perform together.

use std::fmt;
use std::sync::Arc;

use crate::backend::BackendChannel;
use crate::engine::OpenEngine;
use crate::{Error, Result, error};

/// A group of processes, or *ranks*, that run [`Collective`] operations together. Each rank uses
/// the channel on one device. Only the CPU's devices have channels.
///
/// Every rank must submit the same operations in the same order.
///
/// # Examples
///
/// ```
/// use trunnion::{Collective, Device, ElementType, Reduction};
///
/// let device = Device::open("cpu")?;
/// let world = device.default_channel()?; // The ranks that `mpirun` started, or else this process.
/// let ones = device.upload(&[1; 4])?;
///
/// let mut recorder = device.record();
/// let sum = Collective::AllReduce(Reduction::Sum);
/// recorder.collective(&world, sum, ElementType::UI8, &ones, &ones)?;
/// device.submit(&recorder.finish()?, &[])?.wait()?;
/// assert_eq!(ones.to_vec()?, [world.count() as u8; 4]);
/// # Ok::<(), trunnion::Error>(())
/// ```
#[derive(Clone)]
pub struct Channel {
    pub(crate) native: Arc<dyn BackendChannel>,
    pub(crate) engine: Arc<OpenEngine>,
}

impl Channel {
    pub(crate) fn default_of(engine: &Arc<OpenEngine>) -> Result<Self> {
        let collectives = engine.backend.collectives();
        let collectives = collectives.ok_or_else(|| no_collectives(engine.name()))?;
        Ok(Self { native: collectives.default_channel()?, engine: engine.clone() })
    }

    /// Returns this process's index in the channel, from 0.
    pub fn rank(&self) -> u32 {
        self.native.rank()
    }

    /// Returns the number of ranks.
    pub fn count(&self) -> u32 {
        self.native.count()
    }

    /// Divides the ranks into one channel for each `color`, and returns this rank's channel. Its
    /// ranks are ordered by `key`, and then by their rank in `self`. A rank without a color joins
    /// no channel.
    ///
    /// Every rank must call this. The call waits for the device's submitted work, and then for the
    /// other ranks.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        // Waiting puts the split at the same place among the channel's operations on every rank.
        self.engine.wait_idle()?;
        self.engine.check_alive()?;
        let native = self.native.split(color, key)?;
        Ok(native.map(|native| Self { native, engine: self.engine.clone() }))
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("rank", &self.rank()).field("count", &self.count()).finish()
    }
}

/// Returns the error for a collective on a device or a driver that has no engine for collectives.
#[cold]
pub fn no_collectives(name: &str) -> Error {
    error!(Unsupported, "{name} cannot run collective operations, which run only on the CPU")
}

/// An operation in which the ranks of a [`Channel`] exchange data. Each rank passes a source and a
/// target. A *part* is one of as many equal pieces of a buffer as there are ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Each target receives all ranks' sources, in rank order.
    AllGather,
    /// Each target receives the elementwise reduction of all ranks' sources.
    AllReduce(Reduction),
    /// Part `j` of rank `i`'s source becomes part `i` of rank `j`'s target.
    AllToAll,
    /// Rank `i`'s target receives part `i` of the elementwise reduction of all ranks' sources.
    ReduceScatter(Reduction),
    /// Sends the source and receives the target at the same time. Only the named ranks take part.
    SendReceive {
        /// The rank that receives the source. With `None`, nothing is sent.
        to: Option<u32>,
        /// The rank that sends the target. With `None`, the target is filled with zeros.
        from: Option<u32>,
    },
}

impl Collective {
    /// Returns how the operation combines elements, if it does.
    pub fn reduction(self) -> Option<Reduction> {
        match self {
            Self::AllReduce(reduction) | Self::ReduceScatter(reduction) => Some(reduction),
            Self::AllGather | Self::AllToAll | Self::SendReceive { .. } => None,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllGather => f.write_str("all-gather"),
            Self::AllReduce(reduction) => write!(f, "all-reduce ({reduction})"),
            Self::AllToAll => f.write_str("all-to-all"),
            Self::ReduceScatter(reduction) => write!(f, "reduce-scatter ({reduction})"),
            Self::SendReceive { .. } => f.write_str("send-receive"),
        }
    }
}

/// How a [`Collective`] combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum. Integers wrap around.
    Sum,
    /// The product. Integers wrap around.
    Product,
    /// The smallest element, or NaN if there is one.
    Minimum,
    /// The largest element, or NaN if there is one.
    Maximum,
    /// The sum divided by the number of ranks. Integers are rounded toward zero.
    Average,
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Minimum => "minimum",
            Self::Maximum => "maximum",
            Self::Average => "average",
        })
    }
}
