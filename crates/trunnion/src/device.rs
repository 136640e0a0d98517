//! An open device: as much of the HAL's as is stable.

use std::fmt;

use bytemuck::Pod;
use trunnion_hal::internal::import_all;

use crate::{
    BindingTable, Buffer, Bytes, CommandBuffer, Completion, DeviceGroup, DeviceInfo, DeviceOptions,
    DispatchTime, Executable, Image, Location, MemoryKind, NativeHandle, Queue, Recorder, Result,
    Statistics, Timepoint,
};

/// An open device. Clones share it, and it closes with the last thing made from it, whose drop waits
/// for the work that has been issued. Work that still waits for a semaphore holds its buffers and
/// commands. If those are the last, the thread that starts it also waits for it, past any time-out.
///
/// Each [`open`](Self::open) gives a device apart, with a queue and pools of its own. Buffers and
/// tensors serve only the one that made them, so open once and clone.
///
/// After a `fork`, the child can go on using a CPU device and its models. Every use of an inherited
/// GPU fails with [`DeviceLost`](crate::ErrorKind::DeviceLost), and dropping one frees nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Device(pub(crate) trunnion_hal::Device);

impl Device {
    /// Opens a device by its driver's name, or by that and its index: `cpu`, `local-sync`, `cuda`,
    /// `cuda:1`. `cpu` means `local-task`, which spreads work over threads.
    pub fn open(name: &str) -> Result<Self> {
        trunnion_drivers::open(name).map(Self)
    }

    /// As [`open`](Self::open), with options.
    ///
    /// ```
    /// use trunnion::{Device, DeviceOptions};
    ///
    /// let device = Device::open_with("cpu", &DeviceOptions::new().threads(3))?;
    /// assert_eq!(device.info().concurrency, 3);
    /// # Ok::<(), trunnion::Error>(())
    /// ```
    pub fn open_with(name: &str, options: &DeviceOptions) -> Result<Self> {
        trunnion_drivers::open_with(name, options).map(Self)
    }

    /// Opens several devices of one driver, such as `["amdgpu:0", "amdgpu:2"]`, to share what that
    /// driver can share among them: on `amdgpu`, an executable is loaded once for all. A group that
    /// cannot run the same code may be refused, though each of its devices opens alone.
    pub fn open_group(names: &[&str]) -> Result<DeviceGroup> {
        trunnion_drivers::open_group(names).map(DeviceGroup::new)
    }

    /// As [`open_group`](Self::open_group), with options for all the devices.
    pub fn open_group_with(names: &[&str], options: &DeviceOptions) -> Result<DeviceGroup> {
        trunnion_drivers::open_group_with(names, options).map(DeviceGroup::new)
    }

    /// No part of the stable API, as its argument's crate is internal.
    #[doc(hidden)]
    pub fn from_hal(device: trunnion_hal::Device) -> Self {
        Self(device)
    }

    /// No part of the stable API, as its result's crate is internal.
    #[doc(hidden)]
    pub fn hal(&self) -> &trunnion_hal::Device {
        &self.0
    }
}

/// What it is.
impl Device {
    /// The device and its limits.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    /// Whether it can load executables of a format, as the compiler names it.
    pub fn supports_format(&self, format: &str) -> bool {
        self.0.supports_format(format)
    }

    /// Whether its processor has a feature, as LLVM names it, or `None` if that cannot be told.
    pub fn has_feature(&self, name: &str) -> Option<bool> {
        self.0.has_feature(name)
    }

    /// What the device has done and what it holds.
    pub fn statistics(&self) -> Statistics {
        self.0.statistics()
    }

    /// Returns the name and value of each counter that is specific to the device's driver. The
    /// names are for diagnostics, and may change in any release.
    ///
    /// `cuda` counts `programmatic_edges`, the graph edges that let a kernel start while its
    /// predecessor finishes, and `tables_published`, the launches that passed a replay's addresses
    /// to its kernels in place of graph node updates.
    pub fn driver_counters(&self) -> Vec<(&'static str, u64)> {
        self.0.driver_counters()
    }
}

/// Memory.
impl Device {
    /// A buffer of `len` bytes, whose contents are unspecified.
    pub fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Buffer> {
        self.0.allocate(kind, len)
    }

    /// As [`allocate`](Self::allocate), at a multiple of `alignment`, which is a power of two.
    pub fn allocate_aligned(
        &self,
        kind: MemoryKind,
        len: usize,
        alignment: usize,
    ) -> Result<Buffer> {
        self.0.allocate_aligned(kind, len, alignment)
    }

    /// A buffer in device memory that holds a copy of `data`.
    pub fn upload(&self, data: &[u8]) -> Result<Buffer> {
        self.0.upload(data)
    }

    /// A read-only buffer of `bytes`: used in place where the device and their alignment allow, and
    /// copied where not.
    pub fn import(&self, bytes: &Bytes) -> Result<Buffer> {
        Ok(import_all(&self.0, std::slice::from_ref(bytes), crate::file::copy, drop)?
            .swap_remove(0))
    }

    /// Whether a buffer was made by this device.
    #[inline]
    pub fn owns(&self, buffer: &Buffer) -> bool {
        self.0.owns(buffer)
    }

    /// The live buffer that holds the byte at `address`, if this device allocated one there.
    pub fn locate(&self, address: u64) -> Option<Location> {
        self.0.locate(address)
    }

    /// Waits until the device is idle, and gives the pools' unused memory back to the vendor.
    pub fn trim(&self) -> Result<()> {
        self.0.trim()
    }
}

/// Code and work.
impl Device {
    /// Whether the device can run `image`, judged by the format, architecture, capabilities and
    /// workgroups that the image declares. The reason for a `false` is logged at the `DEBUG` level.
    ///
    /// Nothing is loaded and none of the image's code runs, so the vendor's loader may still reject
    /// the image. CPU code does not declare the processor features that it needs, nor a Level Zero
    /// native binary its GPU. Fails if the image is damaged.
    ///
    /// ```
    /// use trunnion::{Device, Image};
    ///
    /// let image = Image::from(".version 8.0\n.target sm_80\n.address_size 64\n");
    /// assert_eq!(image.format()?, "cuda-ptx");
    /// assert!(!Device::open("cpu")?.can_run(&image)?);
    /// # Ok::<(), trunnion::Error>(())
    /// ```
    pub fn can_run(&self, image: &Image) -> Result<bool> {
        self.0.can_run(image)
    }

    /// Loads an image, or finds the same one in the cache.
    ///
    /// # Safety
    ///
    /// Loading may run the image's code, so the caller vouches for it, as for a library.
    pub unsafe fn load(&self, image: impl Into<Image>) -> Result<Executable> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.load(image) }
    }

    /// Loads the first of some images that the device can run, or says why none will do. An image
    /// that is damaged is not passed over.
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load), for each.
    pub unsafe fn load_any(&self, images: impl IntoIterator<Item = Image>) -> Result<Executable> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.load_any(images) }
    }

    /// Starts a command buffer that can be submitted any number of times.
    pub fn record(&self) -> Recorder {
        self.0.record()
    }

    /// Starts a command buffer for one submission, which is cheaper to prepare.
    pub fn record_once(&self) -> Recorder {
        self.0.record_once()
    }

    /// Starts a command buffer after all the work that has been issued, with `bindings` in its slots.
    pub fn submit(
        &self,
        commands: &CommandBuffer,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Completion> {
        self.0.submit(commands, bindings)
    }

    /// As [`submit`](Self::submit), and waits to tell when each dispatch ran. A driver that cannot
    /// time them fails with [`Unsupported`](crate::ErrorKind::Unsupported), and runs nothing.
    pub fn profile(
        &self,
        commands: &CommandBuffer,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Vec<DispatchTime>> {
        self.0.profile(commands, bindings)
    }

    /// Begins an operation that starts once all of `waits` are reached, and then reaches `signals`.
    #[inline]
    pub fn queue<'a>(&'a self, waits: &'a [Timepoint], signals: &'a [Timepoint]) -> Queue<'a> {
        self.0.queue(waits, signals)
    }

    /// Waits for all the work that has been issued. Work that still waits for a semaphore has not.
    pub fn wait_idle(&self) -> Result<()> {
        self.0.wait_idle()
    }
}

/// Living with other code that uses the same device.
impl Device {
    /// One of the vendor's objects, which stays the device's own and lasts as long as it does.
    pub fn native_handle(&self, which: NativeHandle) -> Result<u64> {
        self.0.native_handle(which)
    }

    /// A buffer of `len` bytes that other code allocated at `address`, with no copy. `owner` is
    /// dropped, on any thread, once the buffer and all work that uses it are gone.
    ///
    /// The host's ordinary memory is of the kind [`Host`](MemoryKind::Host), and is registered with
    /// the device meanwhile.
    ///
    /// # Safety
    ///
    /// The memory is of that kind, is initialised, and stays valid until `owner` is dropped. No other
    /// code, and no other buffer, uses it in a way that races with a use of this buffer.
    pub unsafe fn import_raw(
        &self,
        kind: MemoryKind,
        address: u64,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.import_raw(kind, address, len, owner) }
    }

    /// A buffer of the kind [`Host`](MemoryKind::Host) that is the elements of `memory`, such as a
    /// `Vec` or a mapped file, with no copy. Map the buffer to see them again.
    pub fn register<T: Pod>(&self, memory: impl AsMut<[T]> + Send + 'static) -> Result<Buffer> {
        self.0.register(memory)
    }

    /// Makes the work that is issued from now on start after the work that is now on another's
    /// `stream`, such as a `CUstream`. The host does not wait.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of this device's vendor, or one of that vendor's default streams.
    pub unsafe fn wait_for_stream(&self, stream: u64) -> Result<Completion> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.wait_for_stream(stream) }
    }

    /// Makes the work that is put on another's `stream` from now on start after all the work that
    /// has been issued here. The host does not wait. Work that waits for a semaphore is not issued.
    ///
    /// # Safety
    ///
    /// As for [`wait_for_stream`](Self::wait_for_stream).
    pub unsafe fn make_stream_wait(&self, stream: u64) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.make_stream_wait(stream) }
    }

    /// Waits on the host for the work that is now on any stream of the device, as before memory
    /// that was lent to unknown code is used again. No stream may be being captured.
    pub fn wait_for_all_streams(&self) -> Result<()> {
        self.0.wait_for_all_streams()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
