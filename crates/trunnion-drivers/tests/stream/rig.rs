//! A device with one kernel, and the same arithmetic on the host.

use std::fmt::Debug;
use std::ops::Deref;

use bytes::Bytes;
use trunnion_hal::{
    Binding, Buffer, CommandBuffer, Device, ErrorKind, Executable, Kernel, Recorder, Result, Slot,
};
use trunnion_testkit::{Target, compile};

pub const SOURCE: &str = include_str!("step.mlir");

/// The size in bytes of a *row*, the buffer that one step updates.
pub const ROW: usize = 64;

pub struct Rig {
    device: Device,
    pub kernel: Kernel,
}

impl Deref for Rig {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

pub fn image() -> Bytes {
    image_for("cuda")
}

pub fn image_for(driver: &str) -> Bytes {
    // An AMD GPU has 65,536 bytes of shared memory in all.
    let source = if driver == "hip" { &SOURCE.replace("65537", "4097") } else { SOURCE };
    let flags = ["--compile-mode=hal-executable"];
    std::fs::read(compile(source, Target::for_device(driver), &flags)).unwrap().into()
}

pub fn load(device: &Device, image: &Bytes) -> Result<Executable> {
    // SAFETY: the only code that is ever run is the compiler's, from `step.mlir`.
    unsafe { device.load(image) }
}

/// Returns the image with the first occurrence of `old` replaced by `new`.
pub fn patched(old: &[u8], new: &[u8]) -> Bytes {
    let mut image = image().to_vec();
    let start = image.windows(old.len()).position(|window| window == old).unwrap();
    image[start..][..old.len()].copy_from_slice(new);
    image.into()
}

impl Rig {
    pub fn new(device: Device) -> Result<Self> {
        let image = image_for(device.info().driver);
        Ok(Self { kernel: load(&device, &image)?.kernel("one.step")?, device })
    }

    /// Returns a row of device memory that is filled with `word`, after the upload has completed.
    pub fn row(&self, word: u32) -> Buffer {
        let row = self.upload(&row_of(word)).unwrap();
        self.wait_idle().unwrap();
        row
    }

    /// Records [`stepped`] for each word of a row.
    pub fn step<'a>(&self, recorder: &mut Recorder, row: impl Into<Binding<'a>>, addend: u32) {
        // SAFETY: the row has a word for each workgroup, and tests put barriers where they belong.
        unsafe {
            recorder.dispatch(&self.kernel, [ROW as u32 / 4, 1, 1], &[addend], &[row.into()])
        }
        .unwrap();
    }

    /// Records the stages with barriers between them. Each steps the rows in its slots with addend
    /// 1.
    pub fn stages(&self, stages: &[&[u32]]) -> CommandBuffer {
        let mut recorder = self.record();
        for stage in stages {
            stage.iter().for_each(|&index| self.step(&mut recorder, slot(index), 1));
            recorder.barrier();
        }
        recorder.finish().unwrap()
    }
}

pub fn slot(index: u32) -> Binding<'static> {
    Slot(index).at_least(ROW)
}

pub fn row_of(word: u32) -> Vec<u8> {
    word.to_ne_bytes().repeat(ROW / 4)
}

/// Returns what the kernel of `step.mlir` makes of `word` after one step for each addend.
pub fn stepped(word: u32, addends: &[u32]) -> u32 {
    addends.iter().fold(word, |word, addend| word.wrapping_mul(31).wrapping_add(*addend))
}

#[track_caller]
pub fn assert_row(row: &Buffer, word: u32) {
    assert_eq!(row.to_vec().unwrap(), row_of(word));
}

#[track_caller]
pub fn assert_error<T: Debug>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{error:?} does not say {phrase:?}");
    }
}

/// Returns the value of the driver counter with this name.
pub fn counter(device: &Device, name: &str) -> u64 {
    device.driver_counters().into_iter().find(|&(known, _)| known == name).unwrap().1
}
