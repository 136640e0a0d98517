//! Tests of identifying the format and length of what the compiler emits for each device.

use bytes::Bytes;
use trunnion_formats::executable::identify;
use trunnion_formats::module::Module;
use trunnion_testkit::{Target, compile};

const SOURCE: &str = "
    func.func @negate(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = arith.negf %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }";

const HEADER_LEN: usize = 64;

/// Returns the zip entry name and the bytes of each executable in the compiled module.
fn executables(target: Target, flags: &[&str]) -> Vec<(String, Bytes)> {
    let file = std::fs::read(compile(SOURCE, target, flags)).unwrap().into();
    let rodata = Module::parse(&file).unwrap().rodata.into_iter();
    let named = rodata.filter_map(|segment| Some((segment.name?, segment.data)));
    named.filter(|(name, _)| name.contains("negate")).collect()
}

fn executable(target: Target) -> Vec<u8> {
    executables(target, &[]).remove(0).1.into()
}

#[track_caller]
fn assert_formats(target: Target, flags: &[&str], formats: &[&str]) {
    let images = executables(target, flags);
    assert_eq!(images.len(), formats.len());
    for ((name, image), format) in images.into_iter().zip(formats) {
        let identity = identify(&image).unwrap();
        assert_eq!((&*identity.format, identity.len), (*format, image.len()), "{name}");
        let embedded = [&[0][..], &image, b"what follows it in a file"].concat();
        assert_eq!(identify(&embedded[1..]).unwrap(), identity);
        for len in 0..image.len() {
            assert!(identify(&image[..len]).is_err(), "{name} cut to {len} bytes");
        }
    }
}

#[track_caller]
fn assert_rejected(bytes: &[u8], phrase: &str) {
    let error = identify(bytes).unwrap_err().to_string();
    assert!(error.contains(phrase), "{error}");
}

#[test]
fn cpu_code_is_named_by_its_processor() {
    assert_formats(Target::Cpu, &[], &["embedded-elf-x86_64"]);
    for (triple, format) in
        [("aarch64", "embedded-elf-arm_64"), ("riscv64", "embedded-elf-riscv_64")]
    {
        let triple = format!("--iree-llvmcpu-target-triple={triple}-unknown-linux-gnu");
        assert_formats(Target::CpuGeneric, &[&triple], &[format]);
    }
}

#[test]
fn gpu_code_is_named_as_the_compiler_names_it() {
    assert_formats(Target::Cuda, &[], &["cuda-nvptx-fb"]);
    assert_formats(Target::Hip, &[], &["rocm-hsaco-fb"]);
    assert_formats(Target::Amdgpu, &[], &["gfx1100"]);
    assert_formats(Target::Vulkan, &[], &["vulkan-spirv-fb"]);
    assert_formats(Target::Vulkan, &["--iree-vulkan-dispatch-abi=bda"], &["vulkan-spirv-bda-v1"]);
}

#[test]
fn code_that_needs_libraries_is_not_embedded() {
    let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let identity = identify(&program).unwrap();
    assert_eq!((&*identity.format, identity.len), ("system-elf-x86_64", program.len()));
}

#[test]
fn a_bare_code_object_is_distinguished_from_its_container() {
    let container = executable(Target::Hip);
    let start = container.windows(4).position(|window| window == b"\x7fELF").unwrap();
    // The code object is stored as a FlatBuffer string, so its length precedes it.
    let len = u32::from_le_bytes(container[start - 4..start].try_into().unwrap());
    let identity = identify(&container[start..]).unwrap();
    assert_eq!((&*identity.format, identity.len), ("gfx1100", len as usize));
}

#[test]
fn an_error_says_what_is_wrong() {
    let changed = |image: &[u8], at: usize, new: &[u8]| {
        [&image[..at], new, &image[at + new.len()..]].concat()
    };
    assert_rejected(SOURCE.as_bytes(), "not an executable");

    let cuda = executable(Target::Cuda);
    assert_rejected(&cuda[..HEADER_LEN - 1], "it has 63 of 64 bytes");
    assert_rejected(&cuda[..100], &format!("it has 100 of {} bytes", cuda.len()));
    assert_rejected(&changed(&cuda, 4, &[1]), "version 1");
    assert_rejected(&changed(&cuda, 8, &[0xFF; 8]), "cut short");

    let elf = executable(Target::Cpu);
    assert_rejected(&changed(&elf, 4, &[1]), "64-bit");
    assert_rejected(&changed(&elf, 5, &[2]), "little-endian");
    assert_rejected(&changed(&elf, 18, &[2, 0]), "unknown machine 2");
}

/// The HAL slices an image to the length that `identify` returns.
#[test]
fn corruption_never_panics_or_yields_a_length_past_the_end() {
    for target in [Target::Cpu, Target::Cuda, Target::Amdgpu, Target::Vulkan] {
        let mut image = executable(target);
        for at in 0..image.len() {
            let original = image[at];
            for byte in [0, 0x7F, 0x80, 0xFF, original ^ 1] {
                image[at] = byte;
                if let Ok(identity) = identify(&image) {
                    assert!(identity.len <= image.len(), "{target:?} with {byte} at {at}");
                }
            }
            image[at] = original;
        }
    }
}
