//! The Rust versions of the kernels in `kernels.cu`, and the kernels' images for every driver.

use std::cell::Cell;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use trunnion_hal::{CpuKernel, Image, Workgroup};

pub const PTX: &str = include_str!("images/kernels.ptx");
const SHADERS: &[u8] = include_bytes!("images/shaders.spv");
pub const BUNDLE: &[u8] = include_bytes!("images/kernels.hipfb");
const OPENCL: &[u8] = include_bytes!("images/opencl.spv");

/// Returns one image for each kind of device.
pub fn images() -> [Image; 5] {
    [
        PTX.into(),
        for_amd("kernels.hipfb", BUNDLE).into(),
        OPENCL.into(),
        SHADERS.into(),
        functions(),
    ]
}

/// Returns the further image formats that `driver` must accept.
pub fn other_images(driver: &str) -> Vec<&'static [u8]> {
    match driver {
        "cuda" => vec![
            include_bytes!("images/plain.fatbin"),
            include_bytes!("images/lz4.fatbin"),
            include_bytes!("images/zstd.fatbin"),
        ],
        "amdgpu" | "hip" => {
            let code_object: &[u8] = match trunnion_testkit::amd::chip() {
                "gfx1201" => include_bytes!("images/gfx1201.hsaco"),
                "gfx942" => include_bytes!("images/gfx942.hsaco"),
                _ => include_bytes!("images/gfx1100.hsaco"),
            };
            let compressed = include_bytes!("images/compressed.hipfb");
            vec![for_amd("compressed.hipfb", compressed), for_amd("kernels.hsaco", code_object)]
        }
        _ => vec![],
    }
}

/// Returns the image that `cargo xtask conformance` built for a real AMD GPU, or else the
/// checked-in image for the simulated GPUs.
fn for_amd(name: &str, checked_in: &'static [u8]) -> &'static [u8] {
    match std::env::var_os("TRUNNION_AMD_IMAGES") {
        Some(dir) => std::fs::read(Path::new(&dir).join(name)).unwrap().leak(),
        None => checked_in,
    }
}

pub fn functions() -> Image {
    Image::from([
        CpuKernel::new("echo", echo),
        CpuKernel::new("place", place),
        CpuKernel::new("advance", advance),
        CpuKernel::new("reverse", reverse),
    ])
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub wide: u64,
    pub real: f32,
    pub narrow: u32,
}

#[allow(clippy::too_many_arguments)]
fn echo(
    _: &Workgroup,
    byte: u8,
    out: &[Cell<u32>],
    half: u16,
    record: Record,
    maybe: &[u32],
    real: f32,
    wide: u64,
) {
    let maybe = maybe.first().copied().unwrap_or(0);
    let rest = [maybe, real.to_bits(), wide as u32, (wide >> 32) as u32];
    let words = [&[byte.into(), half.into()][..], bytemuck::cast_slice(&[record]), &rest].concat();
    out.iter().zip(words).for_each(|(cell, word)| cell.set(word));
}

fn place(group: &Workgroup, out: &[Cell<u32>]) {
    let [x, y, z] = group.id;
    let [width, height, depth] = group.size;
    let threads = width * height * depth;
    let first = ((z * group.grid[1] + y) * group.grid[0] + x) * threads;
    for at in 0..threads {
        let thread = (at % width) | (at / width % height) << 4 | (at / width / height) << 8;
        out[(first + at) as usize].set(thread | x << 12 | y << 16 | z << 20);
    }
}

fn advance(group: &Workgroup, addend: u32, words: &[Cell<u32>]) {
    let threads = group.size[0] as usize;
    for word in &words[group.id[0] as usize * threads..][..threads] {
        word.update(|word| word.wrapping_mul(31).wrapping_add(addend));
    }
}

fn reverse(group: &Workgroup, words: &[Cell<u32>], count: u32) {
    let words = &words[(group.id[0] * count) as usize..][..count as usize];
    let dynamic = &group.shared_memory::<u32>()[..count as usize];
    let first = words[0].get();
    dynamic.iter().zip(words).for_each(|(kept, word)| kept.set(word.get()));
    words.iter().zip(dynamic.iter().rev()).for_each(|(word, kept)| word.set(kept.get() + first));
}
