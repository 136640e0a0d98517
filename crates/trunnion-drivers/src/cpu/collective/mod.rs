//! The CPU's channels: the ranks of an MPI job, or else this process alone.

mod communicator;
mod group;
mod launcher;
mod mpi;
mod reduce;

use std::any::Any;
use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use trunnion_hal::backend::{Address, BackendChannel, CollectiveCommand, Collectives};
use trunnion_hal::cancel::Token;
use trunnion_hal::{Collective, Error, ErrorKind, Result};

use super::memory::pointer;
use super::platform::FlushDenormals;
use super::{lock, preempt};
use communicator::Communicator;
use group::Group;
use mpi::Mpi;

/// Checks for an interrupt while a thread waits for other ranks.
type Poll<'a> = &'a dyn Fn() -> Result<()>;

/// The channels of one device.
pub(super) struct Channels {
    timeout: Duration,
    /// Compiled code may ask for the default channel at every call, so the channel is kept.
    default: Mutex<Option<Arc<dyn BackendChannel>>>,
}

impl Channels {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, default: Mutex::default() }
    }

    fn connect(&self) -> Result<Arc<dyn BackendChannel>> {
        let Some(mpi) = Mpi::of_this_process(self.timeout)? else {
            launcher::check_count(1)?;
            return Ok(Arc::new(SingleRank));
        };
        let world = Communicator::world(mpi, self.timeout)?;
        launcher::check_count(world.count)?;
        Ok(Arc::new(Group::new(world)))
    }
}

impl Collectives for Channels {
    fn default_channel(&self) -> Result<Arc<dyn BackendChannel>> {
        mpi::check_not_inherited()?;
        let mut default = lock(&self.default);
        let channel = default.clone().map_or_else(|| self.connect(), Ok)?;
        Ok(default.insert(channel).clone())
    }
}

/// The channel of a process that no launcher started.
struct SingleRank;

impl BackendChannel for SingleRank {
    fn rank(&self) -> u32 {
        0
    }

    fn count(&self) -> u32 {
        1
    }

    fn split(&self, color: Option<u32>, _: i32) -> Result<Option<Arc<dyn BackendChannel>>> {
        Ok(color.map(|_| Arc::new(Self) as _))
    }
}

/// Runs a collective. An error fails the call that owns `token`. Asynchronous work has no call to
/// report to, so its error loses the device.
///
/// # Safety
///
/// The operands must resolve through `table` to valid memory that nothing else is using.
#[inline(never)]
pub(super) unsafe fn run(
    command: &CollectiveCommand,
    table: &[Address],
    token: Option<&Token>,
) -> Result<()> {
    let CollectiveCommand { operation, source, target, .. } = *command;
    let [source_start, target_start] = [source, target].map(|it| pointer::<u8>(it.address(table)));
    if let Some(group) = (&*command.channel as &dyn Any).downcast_ref::<Group>() {
        let _mode = FlushDenormals::suspend();
        let poll = || token.map_or(Ok(()), preempt::poll);
        // SAFETY: the caller guarantees that both operands are valid and not otherwise in use.
        let outcome = unsafe { group.run(command, source_start, target_start, &poll) };
        outcome
            .map_err(|error| report(error.context(format_args!("{operation} failed")), token))?;
    } else if !matches!(operation, Collective::SendReceive { from: None, .. }) {
        // SAFETY: the caller guarantees that both operands are valid. With one rank, the HAL
        // checked that their lengths are equal.
        unsafe { ptr::copy(source_start, target_start, target.len) };
    }
    if matches!(operation, Collective::SendReceive { from: None, .. }) {
        // SAFETY: the caller guarantees that the target is valid.
        unsafe { target_start.write_bytes(0, target.len) };
    }
    Ok(())
}

#[cold]
fn report(error: Error, token: Option<&Token>) -> Error {
    if token.is_some_and(|token| token.is_stopped() || token.fail(error.clone())) {
        error
    } else {
        error.with_kind(ErrorKind::DeviceLost)
    }
}
