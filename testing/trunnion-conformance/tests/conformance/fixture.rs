//! The test fixture, which is an open device with the suite's kernels, and host references for
//! those kernels.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use trunnion_hal::{
    Binding, Buffer, CommandBuffer, Completion, Device, DeviceClass, Error, ErrorKind, Executable,
    Kernel, MemoryKind, Recorder, Result, Slot,
};
use trunnion_testkit::{Target, compile};

pub const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

/// The binding table for commands that use no slot.
pub const NO_SLOTS: &[Buffer] = &[];

/// The number of words in a row, the buffer that [`Fixture::step`] and [`Fixture::add`] work on. A
/// row is the smallest size that keeps consecutive bindings aligned.
pub const ROW_WORDS: usize = 16;
pub const ROW: usize = 4 * ROW_WORDS;

/// The iterations of the `spin` kernel: enough for the host to run far ahead of a GPU. A software
/// device's environment may set a smaller number.
static SPIN_ROUNDS: LazyLock<u32> = LazyLock::new(|| {
    std::env::var("TRUNNION_SPIN_ROUNDS").map_or(2_000_000, |rounds| rounds.parse().unwrap())
});

pub struct Fixture {
    pub name: &'static str,
    device: Device,
    executable: OnceLock<Executable>,
}

impl Deref for Fixture {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl Fixture {
    pub fn open(name: &'static str) -> Result<Self> {
        Ok(Self { name, device: trunnion_drivers::open(name)?, executable: OnceLock::new() })
    }

    /// Opens the same hardware again, as a device that shares nothing with this one.
    pub fn another(&self) -> Self {
        Self::open(self.name).unwrap()
    }

    pub fn is_cpu(&self) -> bool {
        self.info().class == DeviceClass::Cpu
    }

    pub fn is_amd(&self) -> bool {
        matches!(self.name, "amdgpu" | "hip")
    }

    pub fn uses_spirv(&self) -> bool {
        Target::for_device(self.name) == Target::Vulkan
    }

    /// Returns the suite's kernels, compiled for this device.
    pub fn image(&self) -> Bytes {
        image_for(Target::for_device(self.name))
    }

    pub fn try_load(&self, image: &Bytes) -> Result<Executable> {
        // SAFETY: every image is compiled from the suite's sources, so its code is trusted.
        unsafe { self.load(image) }
    }

    pub fn kernel(&self, name: &str) -> Kernel {
        self.executable.get_or_init(|| self.try_load(&self.image()).unwrap()).kernel(name).unwrap()
    }

    /// Allocates a buffer of `kind` that holds `data`.
    pub fn buffer_with(&self, kind: MemoryKind, data: &[u8]) -> Buffer {
        let buffer = self.allocate(kind, data.len()).unwrap();
        buffer.write(0, data).unwrap();
        buffer
    }

    pub fn words(&self, words: &[u32]) -> Buffer {
        self.upload(&bytes_of(words)).unwrap()
    }

    /// Allocates a row in device memory, with `value` in each word.
    pub fn row(&self, value: u32) -> Buffer {
        self.words(&[value; ROW_WORDS])
    }

    /// Records a reusable command buffer.
    pub fn commands(&self, record: impl FnOnce(&mut Recorder)) -> CommandBuffer {
        finish(self.record(), record)
    }

    /// Records the same commands as a one-shot and as a reusable command buffer, because a driver
    /// may execute the two differently.
    pub fn one_shot_and_reusable(&self, record: impl Fn(&mut Recorder)) -> [CommandBuffer; 2] {
        [self.record_once(), self.record()].map(|recorder| finish(recorder, &record))
    }

    /// Records and submits a one-shot command buffer.
    pub fn start(&self, record: impl FnOnce(&mut Recorder)) -> Completion {
        self.submit(&finish(self.record_once(), record), NO_SLOTS).unwrap()
    }

    /// Submits slow work, so that the work submitted next stays in flight for a while.
    pub fn keep_busy(&self) -> Completion {
        let state = self.row(1);
        self.start(|recorder| self.spin(recorder, &state))
    }

    pub fn try_dispatch(
        &self,
        recorder: &mut Recorder,
        kernel: &str,
        grid: [u32; 3],
        constants: &[u32],
        bindings: &[Binding<'_>],
    ) -> Result<()> {
        // SAFETY: each test binds buffers that cover its grid, and puts barriers between dependent
        // work.
        unsafe { recorder.dispatch(&self.kernel(kernel), grid, constants, bindings) }
    }

    /// Records a dispatch that applies [`stepped`] to each word of a row.
    pub fn step<'a>(&self, recorder: &mut Recorder, row: impl Into<Binding<'a>>, addend: u32) {
        let grid = [ROW_WORDS as u32, 1, 1];
        self.try_dispatch(recorder, "step", grid, &[addend], &[row.into()]).unwrap();
    }

    /// Records a reusable command buffer that applies [`stepped`] to the row in slot 0.
    pub fn step_of_slot_0(&self, addend: u32) -> CommandBuffer {
        self.commands(|recorder| self.step(recorder, row_in(0), addend))
    }

    /// Records an indirect `step`, which reads its workgroup counts from `counts` and updates one
    /// word of `row` per workgroup.
    pub fn try_step_indirect<'a>(
        &self,
        recorder: &mut Recorder,
        counts: impl Into<Binding<'a>>,
        row: impl Into<Binding<'a>>,
        addend: u32,
    ) -> Result<()> {
        // SAFETY: no test lets more workgroups run than a row has words.
        unsafe {
            recorder.dispatch_indirect(&self.kernel("step"), counts, &[addend], &[row.into()])
        }
    }

    /// Records a dispatch that writes the sum of the first two rows to the third.
    pub fn add(&self, recorder: &mut Recorder, rows: [Binding<'_>; 3]) {
        self.try_dispatch(recorder, "add", [ROW_WORDS as u32, 1, 1], &[], &rows).unwrap();
    }

    /// Records a slow dispatch that applies [`spun`] to the first word of a row.
    pub fn spin<'a>(&self, recorder: &mut Recorder, row: impl Into<Binding<'a>>) {
        self.try_dispatch(recorder, "spin", [1; 3], &[*SPIN_ROUNDS], &[row.into()]).unwrap();
    }
}

fn finish(mut recorder: Recorder, record: impl FnOnce(&mut Recorder)) -> CommandBuffer {
    record(&mut recorder);
    recorder.finish().unwrap()
}

pub fn image_for(target: Target) -> Bytes {
    image_with(target, &[])
}

pub fn image_with(target: Target, flags: &[&str]) -> Bytes {
    image_of(include_str!("kernels.mlir"), target, flags)
}

pub fn image_of(source: &str, target: Target, flags: &[&str]) -> Bytes {
    let flags = [flags, &["--compile-mode=hal-executable"]].concat();
    std::fs::read(compile(source, target, &flags)).unwrap().into()
}

/// Returns `image` with every occurrence of `old` replaced by `new`.
pub fn patched(image: &[u8], old: &[u8], new: &[u8]) -> Bytes {
    let mut changed = image.to_vec();
    for (start, _) in image.windows(old.len()).enumerate().filter(|(_, window)| *window == old) {
        changed[start..][..old.len()].copy_from_slice(new);
    }
    assert!(changed != image, "the image has no {}", old.escape_ascii());
    changed.into()
}

/// Returns a binding for one row at the start of the buffer in `slot`.
pub fn row_in(slot: u32) -> Binding<'static> {
    Slot(slot).at_least(ROW)
}

/// The host's reference for the `step` kernel.
pub fn stepped(word: u32, addend: u32) -> u32 {
    word.wrapping_mul(31).wrapping_add(addend)
}

/// The host's reference for the `spin` kernel.
pub fn spun(word: u32) -> u32 {
    (0..*SPIN_ROUNDS).fold(word, |state, _| (state ^ (state >> 7)).wrapping_mul(1_664_525))
}

pub fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn words_of(buffer: &Buffer) -> Vec<u32> {
    buffer.to_vec().unwrap().as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect()
}

/// Returns pseudo-random bytes, so that a comparison detects misplaced data.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_row(row: &Buffer, value: u32) {
    assert_eq!(words_of(row), [value; ROW_WORDS]);
}

/// Asserts that `buffer` holds `expected`. Reports only the first difference, because the buffers
/// may be too long to print.
#[track_caller]
pub fn assert_holds(buffer: &Buffer, expected: &[u8]) {
    let actual = buffer.to_vec().unwrap();
    assert_eq!(actual.len(), expected.len());
    if actual != expected {
        let at = actual.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        panic!("byte {at} of {buffer:?} is {}, not {}", actual[at], expected[at]);
    }
}

#[track_caller]
pub fn assert_error<T: Debug>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.expect_err("the call should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{error:?} does not say {phrase:?}");
    }
}

/// Asserts that `outcome` is an `InvalidArgument` error whose message contains each of `phrases`.
#[track_caller]
pub fn assert_rejected<T: Debug>(outcome: Result<T>, phrases: &[&str]) {
    assert_error(outcome, ErrorKind::InvalidArgument, phrases);
}

/// Returns the error with which tests fail a semaphore or a callback on purpose.
pub fn injected_error() -> Error {
    Error::new(ErrorKind::Io, "the input never came")
}

#[track_caller]
pub fn assert_injected_error<T: Debug>(outcome: Result<T>) {
    assert_error(outcome, injected_error().kind(), &[&injected_error().to_string()]);
}

/// Allocates aligned rows in host memory for imports, and counts the rows not yet dropped.
#[derive(Default)]
pub struct TrackedRows(Arc<AtomicUsize>);

#[repr(C, align(64))]
struct TrackedRow {
    row: [u8; ROW],
    live: Arc<AtomicUsize>,
}

impl TrackedRows {
    pub fn row(&self, value: u32) -> Bytes {
        self.0.fetch_add(1, SeqCst);
        let row = bytes_of(&[value; ROW_WORDS]).try_into().unwrap();
        Bytes::from_owner(TrackedRow { row, live: self.0.clone() })
    }

    pub fn live_rows(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl AsRef<[u8]> for TrackedRow {
    fn as_ref(&self) -> &[u8] {
        &self.row
    }
}

impl Drop for TrackedRow {
    fn drop(&mut self) {
        // Poison the row, so that work that still reads it produces a wrong result.
        std::hint::black_box(&mut self.row).fill(0xEE);
        self.live.fetch_sub(1, SeqCst);
    }
}
