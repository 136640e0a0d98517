//! `hal.fence.*`.

use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use trunnion_hal::error;
use trunnion_vm::{FunctionTable, NativeResult, Object, Variadic};

use super::Host;
use super::devices::HalDevice;
use crate::{ErrorKind, Semaphore, Timepoint};

// The status codes that bytecode tells apart.
const OK: i32 = 0;
const DEADLINE_EXCEEDED: i32 = 4;
const DEFERRED: i32 = 17;

const FOREVER: u32 = u32::MAX;

/// A join of more points than this drops those that are reached, so that a fence which every call
/// adds to stays small.
const MAX_UNPRUNED: usize = 32;

type Points = SmallVec<[Timepoint; 2]>;

/// Points in time that are waited for, or signalled, together.
pub(crate) struct Fence(pub(crate) Points);

impl Object for Fence {
    const TYPE_NAME: &'static str = "hal.fence";
}

/// A null fence has no points, and so is reached.
pub(super) fn points(fence: Option<&Fence>) -> &[Timepoint] {
    fence.map_or(&[], |fence| &fence.0)
}

pub(super) fn define(table: &mut FunctionTable<Host>) {
    table
        .define("fence.create", |_: &Host, _: &HalDevice, _flags: u64| {
            Ok(Arc::new(Fence(smallvec![Semaphore::new(0).at(1)])))
        })
        .define("fence.join", join)
        .define("fence.query", query)
        .define("fence.signal", |_: &Host, Fence(points): &Fence| {
            Ok(points.iter().try_for_each(|point| point.semaphore().signal(point.value()))?)
        })
        .define("fence.fail", |_: &Host, Fence(points): &Fence, status: i32| {
            let error = error!(Failed, "the module failed a fence with status {status}");
            points.iter().for_each(|point| point.semaphore().fail(error.clone()));
            Ok(())
        })
        .define("fence.await", wait);
}

fn all_points(fences: Variadic<'_, Option<&Fence>>) -> NativeResult<Points> {
    let mut all = Points::new();
    for fence in fences {
        all.extend(points(fence?).iter().cloned());
    }
    Ok(all)
}

fn join(
    _: &Host,
    _flags: u64,
    fences: Variadic<'_, Option<&Fence>>,
) -> NativeResult<Option<Arc<Fence>>> {
    let mut all = all_points(fences)?;
    if all.len() > MAX_UNPRUNED {
        all.retain(|point| !matches!(point.is_reached(), Ok(true)));
    }
    Ok((!all.is_empty()).then(|| Arc::new(Fence(all))))
}

/// A failure ends the call, as it does in `wait`: a status code would lose its message.
fn query(_: &Host, fence: Option<&Fence>) -> NativeResult<i32> {
    let mut status = OK;
    for point in points(fence) {
        if !point.is_reached()? {
            status = DEFERRED;
        }
    }
    Ok(status)
}

fn wait(
    _: &Host,
    milliseconds: u32,
    _flags: u64,
    mut fences: Variadic<'_, Option<&Fence>>,
) -> NativeResult<i32> {
    let timeout = (milliseconds != FOREVER).then(|| Duration::from_millis(milliseconds.into()));
    let waited = match fences.len() {
        1 => Timepoint::wait_all(points(fences.next().transpose()?.flatten()), timeout),
        _ => Timepoint::wait_all(&all_points(fences)?, timeout),
    };
    match waited {
        Ok(()) => Ok(OK),
        Err(error) if timeout.is_some() && error.kind() == ErrorKind::TimedOut => {
            Ok(DEADLINE_EXCEEDED)
        }
        Err(error) => Err(error.into()),
    }
}
