//! Runs collectives among the ranks of an MPI communicator.
//!
//! MPI does not detect ranks that disagree about an operation: they hang, or get wrong results. So
//! the ranks first exchange a *header* that describes the operation.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::fmt;
use std::io::Write;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;
use trunnion_hal::backend::{BackendChannel, CollectiveCommand};
use trunnion_hal::{Collective, Result, cancel, ensure};

use super::communicator::{Communicator, Message};
use super::reduce::reduce;
use super::{Poll, mpi};
use crate::cpu::lock;

/// A header is the text that an error shows, padded with zeros. The longest text fits.
type Header = [u8; 64];

const SENDER_HEADER_TAG: c_int = 0;
const RECEIVER_HEADER_TAG: c_int = 1;
const DATA_TAG: c_int = 2;

const MAX_CACHED_SPLITS: usize = 64;
/// A rank's entry in a split's table is its color and its key, each in this many bytes.
const FIELD_LEN: usize = size_of::<i64>();

pub(super) struct Group {
    rank: u32,
    count: u32,
    state: Mutex<State>,
}

struct State {
    communicator: Communicator,
    /// Compiled code may repeat a split at every call. Each split is found by the table of all
    /// ranks' arguments, so either every rank finds it or none does.
    splits: VecDeque<Split>,
}

struct Split {
    table: Vec<u8>,
    channel: Option<Arc<dyn BackendChannel>>,
}

impl Group {
    pub(super) fn new(communicator: Communicator) -> Self {
        let Communicator { rank, count, .. } = communicator;
        Self { rank, count, state: Mutex::new(State { communicator, splits: VecDeque::new() }) }
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        // In a forked child, a thread that no longer exists may hold the lock.
        mpi::check_not_inherited()?;
        Ok(lock(&self.state))
    }

    /// Runs `command`, except that it does not fill a target for which there is no sender.
    ///
    /// # Safety
    ///
    /// `source` and `target` must be valid for the lengths of the command's operands, and nothing
    /// else may be using that memory.
    pub(super) unsafe fn run(
        &self,
        command: &CollectiveCommand,
        source: *const u8,
        target: *mut u8,
        poll: Poll<'_>,
    ) -> Result<()> {
        let CollectiveCommand { operation, element_type, .. } = *command;
        let communicator = &mut self.lock()?.communicator;
        let len = command.source.len;
        // Pads the source with zeros to `padded_len`, which is at least `len`.
        let stage = |communicator: &mut Communicator, padded_len| {
            let (data, padding) = communicator.outgoing(padded_len)?.split_at_mut(len);
            // SAFETY: the caller guarantees that the source is valid, and `data` is private memory.
            unsafe { ptr::copy_nonoverlapping(source, data.as_mut_ptr(), len) };
            padding.fill(0);
            Ok(())
        };
        let result = if let Collective::SendReceive { to, from } = operation {
            send_receive(communicator, command, [to, from], |it| stage(it, len), poll)?
        } else {
            let description = format_args!("{operation} of {len} bytes of {element_type}");
            agree(communicator, description, poll)?;
            if operation == Collective::AllGather {
                stage(communicator, len)?;
                communicator.all_gather(len, poll)?
            } else {
                let width = element_type.byte_width().unwrap_or(1);
                let part_len = len.div_ceil(self.count as usize).next_multiple_of(width);
                stage(communicator, part_len * self.count as usize)?;
                scatter(communicator, command, part_len, poll)?
            }
        };
        let len = result.len().min(command.target.len);
        // SAFETY: the caller guarantees that the target is valid, and `result` is private memory.
        unsafe { ptr::copy_nonoverlapping(result.as_ptr(), target, len) };
        Ok(())
    }

    fn try_split(&self, color: Option<u32>, key: i32) -> Result<Option<Arc<dyn BackendChannel>>> {
        let State { communicator, splits } = &mut *self.lock()?;
        agree(communicator, format_args!("a split"), &cancel::check)?;
        let entry = [color.map_or(-1, i64::from), key.into()].map(i64::to_le_bytes);
        communicator.outgoing(2 * FIELD_LEN)?.copy_from_slice(entry.as_flattened());
        let table = communicator.all_gather(2 * FIELD_LEN, &cancel::check)?.to_vec();
        if let Some(known) = splits.iter().find(|split| split.table == table) {
            return Ok(known.channel.clone());
        }
        // MPI's colors have 31 bits, so a color is replaced with the first rank that has it.
        let first_rank = table.chunks(2 * FIELD_LEN).position(|it| it.starts_with(&entry[0]));
        let part = communicator.split(color.and(first_rank).map(|rank| rank as u32), key)?;
        let channel = part.map(|part| Arc::new(Self::new(part)) as _);
        splits.truncate(MAX_CACHED_SPLITS - 1);
        splits.push_front(Split { table, channel: channel.clone() });
        Ok(channel)
    }
}

impl BackendChannel for Group {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn count(&self) -> u32 {
        self.count
    }

    fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Arc<dyn BackendChannel>>> {
        self.try_split(color, key).map_err(|error| error.context("cannot split the channel"))
    }
}

/// Sends each rank its part of the outgoing bytes, and finishes an all-to-all, a reduce-scatter or
/// an all-reduce.
fn scatter<'a>(
    communicator: &'a mut Communicator,
    command: &CollectiveCommand,
    part_len: usize,
    poll: Poll<'_>,
) -> Result<&'a [u8]> {
    let Some(reduction) = command.operation.reduction() else {
        return Ok(communicator.all_to_all(part_len, poll)?.0);
    };
    let (parts, outgoing) = communicator.all_to_all(part_len, poll)?;
    reduce(reduction, command.element_type, parts, &mut outgoing[..part_len])?;
    if matches!(command.operation, Collective::AllReduce(_)) {
        communicator.all_gather(part_len, poll)
    } else {
        Ok(communicator.outgoing(part_len)?)
    }
}

/// Exchanges headers with both peers, and then data with each peer whose header matches, so that a
/// mismatch with one peer does not keep the other waiting.
fn send_receive<'a>(
    communicator: &'a mut Communicator,
    command: &CollectiveCommand,
    [to, from]: [Option<u32>; 2],
    stage: impl FnOnce(&mut Communicator) -> Result<()>,
    poll: Poll<'_>,
) -> Result<&'a [u8]> {
    let rank = communicator.rank;
    let halves = [
        (to, command.source.len, [SENDER_HEADER_TAG, RECEIVER_HEADER_TAG]),
        (from, command.target.len, [RECEIVER_HEADER_TAG, SENDER_HEADER_TAG]),
    ];
    let header_of =
        |len| header(format_args!("a message of {len} bytes of {}", command.element_type));
    let mut messages = [(); 2].map(|()| SmallVec::<[Message; 2]>::new());
    let (outgoing, _) = communicator.outgoing(2 * size_of::<Header>())?.as_chunks_mut();
    let present = halves.into_iter().filter_map(|(peer, len, tags)| Some((peer?, len, tags)));
    for ((peer, len, tags), slot) in present.zip(outgoing) {
        *slot = header_of(len);
        for (list, tag) in messages.iter_mut().zip(tags) {
            list.push(Message { peer, tag, len: size_of::<Header>() });
        }
    }
    let mut replies = communicator.transfer(&messages[0], &messages[1], poll)?.as_chunks().0.iter();
    let mut agreement = Ok(());
    let [send, receive] = halves.map(|(peer, len, _)| {
        let peer = peer?;
        let outcome = compare((rank, &header_of(len)), (peer, replies.next()?));
        outcome.map_err(|error| agreement = Err(error)).ok()?;
        Some(Message { peer, tag: DATA_TAG, len })
    });
    if send.is_some() {
        stage(communicator)?;
    }
    let received = communicator.transfer(send.as_slice(), receive.as_slice(), poll)?;
    agreement.map(|()| received)
}

/// Fails on every rank unless all ranks pass the same description.
fn agree(
    communicator: &mut Communicator,
    description: fmt::Arguments<'_>,
    poll: Poll<'_>,
) -> Result<()> {
    let (rank, own) = (communicator.rank, header(description));
    communicator.outgoing(own.len())?.copy_from_slice(&own);
    let (headers, _) = communicator.all_gather(own.len(), poll)?.as_chunks();
    (0..).zip(headers).try_for_each(|other| compare((rank, &own), other))
}

fn header(description: fmt::Arguments<'_>) -> Header {
    let mut header = [0; size_of::<Header>()];
    let _ = header.as_mut_slice().write_fmt(description);
    header
}

fn compare((rank, own): (u32, &Header), (peer, other): (u32, &Header)) -> Result<()> {
    let text = |header: &Header| String::from_utf8_lossy(header).replace('\0', "");
    ensure!(
        own == other,
        Failed,
        "the ranks disagree: rank {rank} has {}, but rank {peer} has {}",
        text(own),
        text(other)
    );
    Ok(())
}
