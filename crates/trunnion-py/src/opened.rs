//! The devices that this process has opened.
//!
//! Each is opened once and stays so until exit, since tensors serve only the device that made them, and two
//! models that both name `cuda` should take each other's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dlpark::ffi::{DLDevice, DLDeviceType};
use pyo3::{PyResult, Python, pyfunction};
use trunnion::{
    Buffer, Completion, Device, DeviceClass, DeviceOptions, MemoryKind, NativeHandle, Result,
};
use trunnion_drivers::Driver;
use trunnion_hal::internal::Mutex;

use crate::error::{invalid, raise};
use crate::{faults, wait};

pub const HOST: DLDevice = DLDevice { device_type: DLDeviceType::CPU, device_id: 0 };

/// How much that other libraries have given back is held, before one wait frees it all.
const MAX_RETURNED_BUFFERS: usize = 64;
const MAX_RETURNED_BYTES: usize = 256 << 20;

/// How long an interrupt waits for the kernels that a GPU has already been given.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(1);

/// By each name that has been used for them.
static OPENED: Mutex<Vec<(String, Arc<Opened>)>> = Mutex::for_static(Vec::new());

pub struct Opened {
    pub device: Device,
    options: DeviceOptions,
    /// DLPack's name for its memory, unless other libraries cannot reach that.
    pub place: Option<DLDevice>,
    /// The stream that its work is issued to, if it is such a device.
    pub stream: Option<u64>,
    /// The latest submission, which nobody may have waited for.
    latest: Mutex<Option<Completion>>,
    /// Memory that another library has let go of, though its kernels may still be using it.
    returned: Mutex<Vec<Buffer>>,
}

fn find(opened: &[(String, Arc<Opened>)], name: &str) -> Option<Arc<Opened>> {
    // An inherited GPU stays in the list, so that it is never closed. Opening it again is an error.
    let is_usable = |opened: &Opened| opened.device.hal().check_not_inherited().is_ok();
    opened.iter().find(|(known, it)| known == name && is_usable(it)).map(|(_, it)| it.clone())
}

pub fn has_gpu() -> bool {
    OPENED.lock().iter().any(|(_, opened)| opened.device.info().class != DeviceClass::Cpu)
}

/// Lets each device close with the last thing that was made from it, as Python exits.
#[pyfunction]
pub fn release_devices(py: Python<'_>) {
    py.detach(|| {
        let entries = std::mem::take(&mut *OPENED.lock());
        for (_, opened) in entries {
            // Closing a busy device would wait for work that nobody wants any more.
            if !opened.device.hal().is_idle() {
                std::mem::forget(opened);
            }
        }
    });
}

/// Keeps an interrupted call's GPU work, which cannot be stopped, from racing with the caller's next
/// use of the arrays that it borrowed.
pub fn order_after_interrupt() {
    let all: Vec<_> = OPENED.lock().iter().map(|(_, opened)| opened.clone()).collect();
    let start = Instant::now();
    for opened in all.iter().filter(|opened| opened.stream.is_some()) {
        let device = opened.device.hal();
        while !device.is_idle() && start.elapsed() < INTERRUPT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        if !device.is_idle() {
            // SAFETY: 0 names the vendor's default stream. A device that fails here runs nothing more.
            let _ = unsafe { device.make_stream_wait(0) };
        }
    }
}

impl Opened {
    pub fn named(py: Python<'_>, name: &str) -> PyResult<Arc<Self>> {
        Self::with_options(py, name, &DeviceOptions::new())
    }

    /// Opens a device, or returns the open one if `options` are the defaults or match its own.
    pub fn with_options(
        py: Python<'_>,
        name: &str,
        options: &DeviceOptions,
    ) -> PyResult<Arc<Self>> {
        let earlier = find(&OPENED.lock(), name);
        if let Some(earlier) = earlier {
            return earlier.check_options(options).map_err(raise);
        }
        let open = || Self::share(Device::open_with(name, options)?, options);
        let opened = wait::on_this_thread(py, open)?;
        OPENED.lock().push((name.into(), opened.clone()));
        Ok(opened)
    }

    /// Registers `device`, which was opened with `options`, unless a device of its name is already
    /// open. Returns the registered device.
    pub fn share(device: Device, options: &DeviceOptions) -> Result<Arc<Self>> {
        let name = device.info().name.clone();
        let mut opened = OPENED.lock();
        if let Some(earlier) = find(&opened, &name) {
            drop(opened);
            return earlier.check_options(options);
        }
        let new = Arc::new(Self::new(device, options.clone()));
        opened.push((name, new.clone()));
        Ok(new)
    }

    fn check_options(self: Arc<Self>, options: &DeviceOptions) -> Result<Arc<Self>> {
        if *options == self.options || *options == DeviceOptions::new() {
            return Ok(self);
        }
        Err(invalid(format_args!(
            "{} is already open with other options; pass the options when the device is first used",
            self.name()
        )))
    }

    fn new(device: Device, options: DeviceOptions) -> Self {
        let info = device.info();
        if info.class == DeviceClass::Cpu {
            faults::note_cpu_opened();
        }
        let device_id = info.name.split_once(':').and_then(|(_, id)| id.parse().ok()).unwrap_or(0);
        let dlpack_type = Driver::named(info.driver).and_then(|driver| driver.dlpack_types.first());
        let gpu =
            dlpack_type.map(|&(code, _)| DLDevice { device_type: DLDeviceType(code), device_id });
        Self {
            place: gpu.or((info.class == DeviceClass::Cpu).then_some(HOST)),
            stream: gpu.and_then(|_| device.native_handle(NativeHandle::Queue).ok()),
            latest: Mutex::default(),
            returned: Mutex::default(),
            options,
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
        *self.latest.lock() = Some(completion.clone());
    }

    /// Waits for what was submitted, so that the next use of the device is brief.
    pub fn settle(&self, py: Python<'_>) -> PyResult<()> {
        let Some(latest) = self.latest.lock().take() else { return Ok(()) };
        wait::for_completion(py, &latest, Duration::MAX).map(drop).inspect_err(|_| {
            self.latest.lock().get_or_insert(latest);
        })
    }

    /// Takes back a buffer that was exported.
    ///
    /// A library lets go of a tensor as soon as it has queued the last kernel that uses it. DLPack
    /// does not tell on which stream, nor whether that still exists. So the memory is not used again
    /// before all streams have been waited for.
    pub fn take_back(&self, buffer: Buffer) {
        if self.stream.is_some() {
            let mut returned = self.returned.lock();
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
        self.returned.lock().iter().any(|held| held.shares_memory_with(buffer))
    }

    /// Frees what was [taken back](Self::take_back), if that is enough to be worth the wait.
    pub fn tidy(&self) -> Result<()> {
        let is_worth_it = self.stream.is_some() && {
            let returned = self.returned.lock();
            returned.len() >= MAX_RETURNED_BUFFERS
                || returned.iter().map(Buffer::len).sum::<usize>() >= MAX_RETURNED_BYTES
        };
        if is_worth_it { self.free_returned() } else { Ok(()) }
    }

    pub fn free_returned(&self) -> Result<()> {
        let mut returned = std::mem::take(&mut *self.returned.lock());
        if returned.is_empty() {
            return Ok(());
        }
        self.device
            .wait_for_all_streams()
            .inspect_err(|_| self.returned.lock().append(&mut returned))
    }
}
