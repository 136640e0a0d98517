//! The modules through which bytecode reaches its devices and its weights.
//!
//! A device has one queue, so queue affinities are ignored. So are the flags that only give hints.

mod buffers;
mod check;
mod commands;
mod devices;
mod fences;
mod hal_buffer;
mod inline;
mod lines;
mod queue;
mod transfer;
mod views;
mod visitors;
pub(crate) mod weights;

use std::borrow::Cow;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use devices::HalDevice;
pub(crate) use devices::{answers_to, compiled_as};
pub(crate) use fences::Fence;
pub(crate) use hal_buffer::HalBuffer;
pub(crate) use lines::KernelLines;
use trunnion_hal::internal;
use trunnion_vm::{self as vm, FunctionTable};
pub(crate) use views::View;

use crate::scopes::Scopes;
use crate::{Device, Module};

/// The newest version of `hal` that is offered. Version 6 differs only in how a dispatch names its
/// kernel, and is offered too.
const HAL_VERSION: u32 = 7;

// Sizes cross as 64-bit numbers, and are cast.
const _: () = assert!(usize::BITS == u64::BITS);

pub(crate) type OnProgress = Box<dyn FnMut(u64, u64) + Send>;

/// What the imports of one model share.
pub(crate) struct Host {
    /// At least one.
    devices: Vec<Arc<HalDevice>>,
    scopes: Scopes,
    modules: Vec<Module>,
    progress: internal::Mutex<Option<Progress>>,
    pub(crate) checks_made: Arc<AtomicU64>,
}

struct Progress {
    done: u64,
    total: u64,
    report: OnProgress,
}

impl Host {
    /// Takes each device with the subgroup size that its code assumes.
    pub(crate) fn new(
        devices: impl Iterator<Item = (Device, Option<u32>)>,
        scopes: Scopes,
        modules: Vec<Module>,
    ) -> Self {
        let devices =
            devices.map(|(device, size)| Arc::new(HalDevice::new(device, size))).collect();
        Self { devices, scopes, modules, progress: Default::default(), checks_made: Arc::default() }
    }

    fn first_device(&self) -> &HalDevice {
        &self.devices[0]
    }

    pub(crate) fn start_progress(&self, total: u64, report: OnProgress) {
        *self.progress.lock() = Some(Progress { done: 0, total, report });
    }

    pub(crate) fn end_progress(&self) {
        *self.progress.lock() = None;
    }

    fn note_loaded(&self, len: usize) {
        if let Some(Progress { done, total, report }) = &mut *self.progress.lock() {
            *done = done.saturating_add(len as u64).min(*total);
            report(*done, *total);
        }
    }
}

pub(crate) fn tables(host: &Arc<Host>) -> [FunctionTable<Host>; 5] {
    [
        hal(host),
        weights::table(host),
        inline::inline(host),
        inline::loader(host),
        check::table(host),
    ]
}

fn hal(host: &Arc<Host>) -> FunctionTable<Host> {
    let mut table = FunctionTable::new("hal", HAL_VERSION, host.clone());
    buffers::define(&mut table);
    commands::define(&mut table);
    devices::define(&mut table);
    fences::define(&mut table);
    queue::define(&mut table);
    views::define(&mut table);
    table
}

/// A buffer that holds a name or a message.
pub(crate) fn text(buffer: &vm::Buffer) -> Cow<'_, str> {
    match buffer.as_read_only() {
        Some(bytes) => String::from_utf8_lossy(bytes),
        None => String::from_utf8_lossy(&buffer.read()).into_owned().into(),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns an error from an import unless a condition holds.
macro_rules! require {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            return Err(trunnion_hal::error!($($error)+).into());
        }
    };
}

use require;
