//! The devices that this process has opened.
//!
//! Each is opened once and stays so until exit, since tensors serve only the device that made them, and two
//! models that both name `cuda` should take each other's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dlpark::ffi::{DLDevice, DLDeviceType};
use pyo3::{PyResult, Python, pyfunction};
use trunnion::{Buffer, Completion, Device, DeviceClass, MemoryKind, NativeHandle, Result};

use crate::wait;

pub const HOST: DLDevice = DLDevice { device_type: DLDeviceType::CPU, device_id: 0 };

/// How much that other libraries have given back is held, before one wait frees it all.
const MAX_RETURNED_BUFFERS: usize = 64;
const MAX_RETURNED_BYTES: usize = 256 << 20;

/// By name, and by process: after a fork, a device's threads and handles are the parent's.
static OPENED: Mutex<Vec<(u32, String, Arc<Opened>)>> = Mutex::new(Vec::new());

pub struct Opened {
    pub device: Device,
    /// DLPack's name for its memory, unless other libraries cannot reach that.
    pub place: Option<DLDevice>,
    /// The stream that its work is issued to, if it is such a device.
    pub stream: Option<u64>,
    /// The latest submission, which nobody may have waited for.
    latest: Mutex<Option<Completion>>,
    /// Memory that another library has let go of, though its kernels may still be using it.
    returned: Mutex<Vec<Buffer>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(opened: &[(u32, String, Arc<Opened>)], name: &str) -> Option<Arc<Opened>> {
    let process = std::process::id();
    opened.iter().find(|entry| entry.0 == process && entry.1 == name).map(|entry| entry.2.clone())
}

/// Lets each device close with the last thing that was made from it, as Python exits.
#[pyfunction]
pub fn release_devices(py: Python<'_>) {
    py.detach(|| {
        let entries = std::mem::take(&mut *lock(&OPENED));
        for (process, _, opened) in entries {
            // To close it would wait for another process's threads, or for work that was given up.
            if process != std::process::id() || opened.is_busy() {
                std::mem::forget(opened);
            }
        }
    });
}

impl Opened {
    pub fn named(py: Python<'_>, name: &str) -> PyResult<Arc<Self>> {
        if let Some(opened) = find(&lock(&OPENED), name) {
            return Ok(opened);
        }
        let opened = wait::on_this_thread(py, || Device::open(name).map(Self::share))?;
        lock(&OPENED).push((std::process::id(), name.into(), opened.clone()));
        Ok(opened)
    }

    /// The one device of this one's name.
    pub fn share(device: Device) -> Arc<Self> {
        let (mut opened, name) = (lock(&OPENED), device.info().name.clone());
        if let Some(earlier) = find(&opened, &name) {
            drop(opened);
            return earlier;
        }
        let new = Arc::new(Self::new(device));
        opened.push((std::process::id(), name, new.clone()));
        new
    }

    fn new(device: Device) -> Self {
        let info = device.info();
        let device_id = info.name.split_once(':').and_then(|(_, id)| id.parse().ok()).unwrap_or(0);
        let gpu = match info.driver {
            "cuda" => Some(DLDevice { device_type: DLDeviceType::CUDA, device_id }),
            "hip" => Some(DLDevice { device_type: DLDeviceType::ROCM, device_id }),
            _ => None,
        };
        Self {
            place: gpu.or((info.class == DeviceClass::Cpu).then_some(HOST)),
            stream: gpu.and_then(|_| device.native_handle(NativeHandle::Queue).ok()),
            latest: Mutex::default(),
            returned: Mutex::default(),
            device,
        }
    }

    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        self.device.allocate(MemoryKind::Device, len)
    }

    pub fn note_submission(&self, completion: &Completion) {
        *lock(&self.latest) = Some(completion.clone());
    }

    fn is_busy(&self) -> bool {
        lock(&self.latest).as_ref().is_some_and(|latest| matches!(latest.is_done(), Ok(false)))
    }

    /// Waits for what was submitted, so that the next use of the device is brief.
    pub fn settle(&self, py: Python<'_>) -> PyResult<()> {
        let Some(latest) = lock(&self.latest).take() else { return Ok(()) };
        wait::for_completion(py, &latest, Duration::MAX).map(drop).inspect_err(|_| {
            lock(&self.latest).get_or_insert(latest);
        })
    }

    /// Takes back a buffer that was exported.
    ///
    /// A library lets go of a tensor as soon as it has queued the last kernel that uses it. DLPack
    /// does not tell on which stream, nor whether that still exists. So the memory is not used again
    /// before all streams have been waited for.
    pub fn take_back(&self, buffer: Buffer) {
        if self.stream.is_some() {
            let mut returned = lock(&self.returned);
            if !returned
                .iter()
                .take(MAX_RETURNED_BUFFERS)
                .any(|held| held.shares_memory_with(&buffer))
            {
                returned.push(buffer);
            }
        }
    }

    /// Whether `buffer` was [taken back](Self::take_back), and the streams not waited for since.
    pub fn was_returned(&self, buffer: &Buffer) -> bool {
        lock(&self.returned).iter().any(|held| held.shares_memory_with(buffer))
    }

    /// Frees what was [taken back](Self::take_back), if that is enough to be worth the wait.
    pub fn tidy(&self) -> Result<()> {
        let is_worth_it = self.stream.is_some() && {
            let returned = lock(&self.returned);
            returned.len() >= MAX_RETURNED_BUFFERS
                || returned.iter().map(Buffer::len).sum::<usize>() >= MAX_RETURNED_BYTES
        };
        if is_worth_it { self.free_returned() } else { Ok(()) }
    }

    pub fn free_returned(&self) -> Result<()> {
        let mut returned = std::mem::take(&mut *lock(&self.returned));
        if returned.is_empty() {
            return Ok(());
        }
        self.device
            .wait_for_all_streams()
            .inspect_err(|_| lock(&self.returned).append(&mut returned))
    }
}
