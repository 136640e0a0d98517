//! `hal.fence.*`.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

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

/// The most empty fences that a thread keeps.
const MAX_SPARES: usize = 256;

thread_local! {
    /// They keep the room that they had for points, so a warm call allocates for no fence.
    static SPARES: RefCell<Vec<Arc<Fence>>> = const { RefCell::new(Vec::new()) };
}

/// Points in time that are waited for, or signalled, together.
#[derive(Clone, Default)]
pub(crate) struct Fence(pub(crate) Vec<Timepoint>);

impl Object for Fence {
    const TYPE_NAME: &'static str = "hal.fence";

    fn release(mut self: Arc<Self>) {
        let Some(Self(points)) = Arc::get_mut(&mut self) else { return };
        points.clear();
        // A thread that is ending has no spares.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }
}

impl Fence {
    /// One that has the points which `add` gives it.
    #[inline]
    fn with<T>(add: impl FnOnce(&mut Vec<Timepoint>) -> T) -> (Arc<Self>, T) {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        let mut fence = spare.ok().flatten().unwrap_or_default();
        let outcome = add(&mut Arc::make_mut(&mut fence).0);
        (fence, outcome)
    }

    pub(crate) fn of(points: &[Timepoint]) -> Arc<Self> {
        Self::with(|all| all.extend_from_slice(points)).0
    }
}

/// A null fence has no points, and so is reached.
pub(super) fn points(fence: Option<&Fence>) -> &[Timepoint] {
    fence.map_or(&[], |fence| &fence.0)
}

pub(super) fn define(table: &mut FunctionTable<Host>) {
    table
        .define("fence.create", |_: &Host, _: &HalDevice, _flags: u64| {
            Ok(Fence::with(|points| points.push(Semaphore::new(0).at(1))).0)
        })
        .define("fence.join", |_: &Host, _flags: u64, fences: Variadic<'_, Option<&Fence>>| {
            joined(fences)
        })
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

/// The fence that is reached once all of these are, unless they have no points.
fn joined(mut fences: Variadic<'_, Option<&Fence>>) -> NativeResult<Option<Arc<Fence>>> {
    let (fence, read) = Fence::with(|all| {
        let read = fences.try_for_each(|fence| fence.map(|it| all.extend_from_slice(points(it))));
        if all.len() > MAX_UNPRUNED {
            all.retain(|point| !matches!(point.is_reached(), Ok(true)));
        }
        read
    });
    read?;
    if fence.0.is_empty() {
        fence.release();
        return Ok(None);
    }
    Ok(Some(fence))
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
        _ => joined(fences)?.map_or(Ok(()), |all| {
            let waited = Timepoint::wait_all(&all.0, timeout);
            all.release();
            waited
        }),
    };
    match waited {
        Ok(()) => Ok(OK),
        Err(error) if timeout.is_some() && error.kind() == ErrorKind::TimedOut => {
            Ok(DEADLINE_EXCEEDED)
        }
        Err(error) => Err(error.into()),
    }
}
