//! Living with other code that uses the same device: its memory, its streams, and our handles.

use std::any::Any;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::backend::{StreamInterop, unsupported};
use crate::{Buffer, Completion, Device, MemoryKind, Result, ensure, error};

/// One of the vendor's objects behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NativeHandle {
    /// The device, such as a `CUdevice`.
    Device,
    /// The context, such as a `CUcontext`.
    Context,
    /// What its work is issued to, such as a `CUstream`.
    Queue,
}

impl Device {
    /// One of the vendor's objects, which stays the device's own and lasts as long as it does.
    pub fn native_handle(&self, which: NativeHandle) -> Result<u64> {
        self.0.ledger.check_not_inherited()?;
        (self.0.backend.introspection().and_then(|driver| driver.native_handle(which)))
            .ok_or_else(|| error!(Unsupported, "{} has no native {which:?}", self.0.name()))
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
        if len == 0 {
            return self.allocate(kind, 0);
        }
        self.0.check_alive()?;
        ensure!(
            address != 0 && len <= isize::MAX as usize && address.checked_add(len as u64).is_some(),
            InvalidArgument,
            "there can be no memory of {len} bytes at {address:#x}"
        );
        let memory = (self.0.backend.external_memory())
            .ok_or_else(|| unsupported(self.info(), "use memory that other code allocated"))?;
        // SAFETY: the caller vouches for the memory, and the buffer drops `owner` after the slab.
        let slab = unsafe { memory.import_external(kind, address, len) }?;
        Ok(Buffer::external(&self.0, kind, len, slab, owner))
    }

    /// A buffer of the kind [`Host`](MemoryKind::Host) that is the elements of `memory`, such as a
    /// `Vec` or a mapped file, with no copy. Map the buffer to see them again.
    pub fn register<T: Pod>(&self, memory: impl AsMut<[T]> + Send + 'static) -> Result<Buffer> {
        let mut raw = NonNull::from(Box::leak(Box::new(memory)));
        let owner = Unmoved(raw);
        // SAFETY: this is the only use of the value until it is dropped.
        let elements = unsafe { raw.as_mut() }.as_mut();
        let (len, address) = (size_of_val(elements), elements.as_mut_ptr().expose_provenance());
        // SAFETY: the elements stay borrowed until `owner` is dropped, and any bytes are elements.
        unsafe { self.import_raw(MemoryKind::Host, address as u64, len, owner) }
    }

    /// Makes the work that is issued from now on start after the work that is now on another's
    /// `stream`, such as a `CUstream`. The host does not wait.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of this device's vendor, or one of that vendor's default streams.
    pub unsafe fn wait_for_stream(&self, stream: u64) -> Result<Completion> {
        let mut turn = self.0.turn()?;
        turn.throttle()?;
        // SAFETY: the caller vouches for the stream, and the turn keeps other issues out.
        let answer = unsafe { self.streams()?.wait_for_stream(stream, turn.next_ticket()) };
        Ok(Completion::new(&self.0, turn.account(answer)?))
    }

    /// Makes the work that is put on another's `stream` from now on start after all the work that
    /// has been issued here. The host does not wait. Work that waits for a semaphore is not issued.
    ///
    /// # Safety
    ///
    /// As for [`wait_for_stream`](Self::wait_for_stream).
    pub unsafe fn make_stream_wait(&self, stream: u64) -> Result<()> {
        let _turn = self.0.turn()?;
        self.0.check_alive()?;
        // SAFETY: the caller vouches for the stream, and the turn keeps issues out.
        unsafe { self.streams()?.make_stream_wait(stream) }
    }

    /// Waits on the host for the work that is now on any stream of the device, ours included.
    pub fn wait_for_all_streams(&self) -> Result<()> {
        // First, so that a fault of ours loses the device.
        self.wait_idle()?;
        self.streams()?.wait_for_all_streams()
    }

    fn streams(&self) -> Result<&dyn StreamInterop> {
        (self.0.backend.stream_interop())
            .ok_or_else(|| unsupported(self.info(), "order its work against a stream"))
    }
}

/// A boxed value that is borrowed. To move a `Box` would end that borrow.
struct Unmoved<T: Any + Send>(NonNull<T>);

// SAFETY: it owns a value that is `Send`.
unsafe impl<T: Any + Send> Send for Unmoved<T> {}

impl<T: Any + Send> Drop for Unmoved<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the borrow is over.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
