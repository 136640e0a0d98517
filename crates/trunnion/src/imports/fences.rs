//! `hal.fence.*`.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use trunnion_hal::error;
use trunnion_vm::{FunctionTable, NativeResult, Object, Variadic};

use super::ImportState;
use super::devices::HalDevice;
use crate::{ErrorKind, Semaphore, Timepoint};

// The status codes that bytecode distinguishes.
const OK: i32 = 0;
const DEADLINE_EXCEEDED: i32 = 4;
const DEFERRED: i32 = 17;

const FOREVER: u32 = u32::MAX;

/// A join of more timepoints than this drops those that are already reached. Otherwise a fence that
/// every call joins onto would grow without bound.
const MAX_UNPRUNED: usize = 32;

/// The maximum length of a thread's free list of fences.
const MAX_FREE_FENCES: usize = 256;

thread_local! {
    /// Empty fences that keep their capacity, so that a warm call does not allocate for fences.
    static FREE_LIST: RefCell<Vec<Arc<Fence>>> = const { RefCell::new(Vec::new()) };
}

/// A set of timepoints that are waited for, or signalled, together.
#[derive(Clone, Default)]
pub(crate) struct Fence(pub(crate) Vec<Timepoint>);

impl Object for Fence {
    const TYPE_NAME: &'static str = "hal.fence";

    fn release(mut self: Arc<Self>) {
        let Some(Self(points)) = Arc::get_mut(&mut self) else { return };
        points.clear();
        // While the thread is exiting, its free list may be gone. The fence is then just dropped.
        let _ = FREE_LIST.try_with(|free_list| {
            let mut free_list = free_list.borrow_mut();
            if free_list.len() < MAX_FREE_FENCES {
                free_list.push(self);
            }
        });
    }
}

impl Fence {
    /// Takes an empty fence, from the free list if possible, and lets `add` fill in its timepoints.
    #[inline]
    fn with<T>(add: impl FnOnce(&mut Vec<Timepoint>) -> T) -> (Arc<Self>, T) {
        let reused = FREE_LIST.try_with(|free_list| free_list.borrow_mut().pop());
        let mut fence = reused.ok().flatten().unwrap_or_default();
        let outcome = add(&mut Arc::make_mut(&mut fence).0);
        (fence, outcome)
    }

    pub(crate) fn of(points: &[Timepoint]) -> Arc<Self> {
        Self::with(|all| all.extend_from_slice(points)).0
    }
}

/// A null fence has no timepoints, so it always counts as reached.
pub(super) fn points(fence: Option<&Fence>) -> &[Timepoint] {
    fence.map_or(&[], |fence| &fence.0)
}

pub(super) fn define(table: &mut FunctionTable<ImportState>) {
    table
        .define("fence.create", |_: &ImportState, _: &HalDevice, _flags: u64| {
            Ok(Fence::with(|points| points.push(Semaphore::new(0).at(1))).0)
        })
        .define(
            "fence.join",
            |_: &ImportState, _flags: u64, fences: Variadic<'_, Option<&Fence>>| joined(fences),
        )
        .define("fence.query", query)
        .define("fence.signal", |_: &ImportState, Fence(points): &Fence| {
            Ok(points.iter().try_for_each(|point| point.semaphore().signal(point.value()))?)
        })
        .define("fence.fail", |_: &ImportState, Fence(points): &Fence, status: i32| {
            let error = error!(Failed, "the module failed a fence with status {status}");
            points.iter().for_each(|point| point.semaphore().fail(error.clone()));
            Ok(())
        })
        .define("fence.await", wait);
}

/// Returns a fence that is reached once all of `fences` are, or `None` if it would be empty.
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

/// A failed fence fails the call, here and in `wait`, because returning a status code to the
/// bytecode would lose the error message.
fn query(_: &ImportState, fence: Option<&Fence>) -> NativeResult<i32> {
    let mut status = OK;
    for point in points(fence) {
        if !point.is_reached()? {
            status = DEFERRED;
        }
    }
    Ok(status)
}

fn wait(
    _: &ImportState,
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
