//! A device whose HSA calls can be intercepted, with the kernels of `kernels.cl` loaded.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use bytes::Bytes;
use trunnion_drivers::open_amdgpu;
use trunnion_hal::backend::Backend;
use trunnion_hal::{Binding, Buffer, CommandBuffer, Device, Executable, Recorder, Result};
use trunnion_testkit::{amd, cached_dir, conda, stdout_of};

use super::spy;
pub use crate::rig::{ROW, assert_error, assert_row, load, row_of, slot, stepped};

const SOURCE: &str = include_str!("kernels.cl");
const COMPILER: [&str; 2] = trunnion_testkit::amd::CLANG;

/// Compiles a bare code object for an architecture, which may include modes such as `:xnack+`.
pub fn image_for(chip: &str) -> Bytes {
    let version = if chip.contains("generic") { "6" } else { "5" };
    let directory = cached_dir("amd-kernels", &[SOURCE, COMPILER[0], chip], |directory| {
        let tools = conda(&COMPILER)?.join("bin");
        fs::write(directory.join("kernels.cl"), SOURCE).unwrap();
        let mut compile = Command::new(tools.join("clang-22"));
        compile.args(["--target=amdgcn-amd-amdhsa", "-nogpulib", "-O2", "-c", "kernels.cl"]);
        compile.args([format!("-mcpu={chip}"), format!("-mcode-object-version={version}")]);
        stdout_of(compile.current_dir(directory));
        let mut link = Command::new(tools.join("ld.lld"));
        stdout_of(
            link.args(["-shared", "kernels.o", "-o", "kernels.hsaco"]).current_dir(directory),
        );
        Ok(())
    });
    fs::read(directory.unwrap().join("kernels.hsaco")).unwrap().into()
}

pub fn backends(gpus: &[usize]) -> Result<Vec<Box<dyn Backend>>> {
    // SAFETY: the hooks only change results that describe the machine, or make calls fail.
    unsafe { open_amdgpu(spy::api(), gpus) }
}

pub fn open() -> Result<Device> {
    Ok(Device::new(backends(&[0])?.remove(0)))
}

pub struct Rig {
    device: Device,
    pub executable: Executable,
}

impl Deref for Rig {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl Rig {
    pub fn open() -> Self {
        Self::new(open().unwrap(), amd::chip()).unwrap()
    }

    pub fn new(device: Device, chip: &str) -> Result<Self> {
        Ok(Self { executable: load(&device, &image_for(chip))?, device })
    }

    /// Returns a row of device memory that is filled with `word`, after the upload has completed.
    pub fn row(&self, word: u32) -> Buffer {
        let row = self.upload(&row_of(word)).unwrap();
        self.wait_idle().unwrap();
        row
    }

    pub fn words(&self, words: &[u32]) -> Buffer {
        self.upload(bytemuck::cast_slice(words)).unwrap()
    }

    pub fn commands(&self, record: impl FnOnce(&mut Recorder)) -> CommandBuffer {
        let mut recorder = self.record();
        record(&mut recorder);
        recorder.finish().unwrap()
    }

    pub fn dispatch(
        &self,
        recorder: &mut Recorder,
        kernel: &str,
        grid: [u32; 3],
        constants: &[u32],
        rows: &[Binding<'_>],
    ) {
        let kernel = self.executable.kernel(kernel).unwrap();
        // SAFETY: each kernel accesses only its rows, and the tests record the barriers that they
        // need.
        unsafe { recorder.dispatch(&kernel, grid, constants, rows) }.unwrap();
    }

    pub fn dispatch_indirect(
        &self,
        recorder: &mut Recorder,
        kernel: &str,
        counts: &Buffer,
        constants: &[u32],
        row: Binding<'_>,
    ) {
        let kernel = self.executable.kernel(kernel).unwrap();
        // SAFETY: as for `dispatch`.
        unsafe { recorder.dispatch_indirect(&kernel, counts, constants, &[row]) }.unwrap();
    }

    /// Records a dispatch that applies [`stepped`] to each word of a row.
    pub fn step<'a>(&self, recorder: &mut Recorder, row: impl Into<Binding<'a>>, addend: u32) {
        self.dispatch(recorder, "advance", [1; 3], &[addend], &[row.into()]);
    }

    pub fn assert_works(&self) {
        let row = self.row(1);
        self.submit(&self.commands(|r| self.step(r, slot(0), 2)), &[&row]).unwrap();
        assert_row(&row, 33);
    }
}

pub fn words_of(buffer: &Buffer) -> Vec<u32> {
    buffer.to_vec().unwrap().as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect()
}
