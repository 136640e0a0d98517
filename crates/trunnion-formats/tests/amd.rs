//! AMD's ISA names, code objects and containers.

use trunnion_formats::amd::{ArgumentKind, CodeObject, Executable, Isa};
use trunnion_formats::executable::identify;
use trunnion_formats::native;
use trunnion_testkit::{Target, compile};

const SOURCE: &str = r#"
    #binding = #hal.pipeline.binding<storage_buffer>
    #layout = #hal.pipeline.layout<constants = 1, bindings = [#binding, #binding]>
    hal.executable.source public @kernels {
      hal.executable.export public @"a$b" ordinal(0) layout(#layout)
          count(%device: !hal.device, %x: index) -> (index, index, index) {
            hal.return %x, %x, %x : index, index, index
          }
      builtin.module {
        func.func @"a$b"() attributes {translation_info = #iree_codegen.translation_info<
            pipeline = #iree_gpu.pipeline<BaseLowering> workgroup_size = [64, 2, 1]>} {
          %groups = hal.interface.workgroup.count[1] : index
          %value = hal.interface.constant.load layout(#layout) ordinal(0) : i32
          %out = hal.interface.binding.subspan layout(#layout) binding(1) : memref<99xi32>
          memref.store %value, %out[%groups] : memref<99xi32>
          return
        }
      }
    }"#;

fn image(device: &str, flags: &[&str]) -> Vec<u8> {
    let device = format!("--iree-hal-target-device={device}");
    let flags = [&[&device, "--compile-mode=hal-executable"], flags].concat();
    std::fs::read(compile(SOURCE, Target::Vm, &flags)).unwrap()
}

const GFX1100: &[&str] = &["--iree-rocm-target=gfx1100"];

fn isa(name: &str) -> Isa {
    Isa::parse(name).unwrap()
}

#[test]
fn modes_parse_in_any_order_and_print_in_canonical_order() {
    let full = isa("amdgcn-amd-amdhsa--gfx90a:xnack-:sramecc+");
    assert_eq!((full.chip(), &*full.to_string()), ("gfx90a", "gfx90a:sramecc+:xnack-"));
    for wrong in ["", "gfx", "sm_80", "gfx942:", "gfx942:xnack", "gfx942:a+", "gfx9:xnack+:xnack-"]
    {
        assert_eq!(Isa::parse(wrong), None, "{wrong}");
    }
}

/// The rules are those of "Target ID" and "Generic Processors" in LLVM's AMDGPUUsage.
#[test]
fn a_gpu_runs_code_for_its_architecture_or_family_in_its_modes() {
    let gpu = isa("gfx942:sramecc+:xnack-");
    for code in ["gfx942", "gfx942:xnack-", "gfx942:sramecc+:xnack-", "gfx9-4-generic:sramecc+"] {
        assert!(gpu.runs(&isa(code)), "{code}");
    }
    for code in
        ["gfx950", "gfx942:xnack+", "gfx942:sramecc-", "gfx9-generic", "gfx9-4-generic:xnack+"]
    {
        assert!(!gpu.runs(&isa(code)), "{code}");
    }
    assert!(isa("gfx1151").runs(&isa("gfx11-generic")));
    assert!(!isa("gfx1100").runs(&isa("gfx1101")) && !isa("gfx1100").runs(&isa("gfx1100:xnack-")));
}

#[test]
fn a_container_and_its_code_object_report_the_same_isa() {
    let modes = ["--iree-rocm-target=gfx942", "--iree-rocm-target-features=+sramecc,-xnack"];
    for (flags, name) in [(GFX1100, "gfx1100"), (&modes, "gfx942:sramecc+:xnack-")] {
        let image = image("amdgpu", flags);
        let executable = Executable::read(&image).unwrap();
        for bytes in [&image, executable.modules[0].bytes] {
            let identity = identify(&[bytes, b"and more"].concat()).unwrap();
            assert_eq!((&*identity.format, identity.len), (name, bytes.len()));
        }
        let bare = Executable::read(executable.modules[0].bytes).unwrap();
        assert!(bare.modules == executable.modules);
        assert_eq!(bare.exports[0].kernel, executable.exports[0].kernel);
        // Only the container has debug information.
        let lines = [&bare, &executable].map(|it| it.exports[0].origin.location.line > 0);
        assert_eq!(lines, [false, true]);
    }
}

#[test]
fn arguments_are_laid_out_as_the_metadata_says() {
    let image = image("amdgpu", GFX1100);
    let kernel = Executable::read(&image).unwrap().exports.remove(0).kernel;
    assert_eq!((&*kernel.name, &*kernel.symbol, kernel.block), ("a$b", "a$b.kd", Some([64, 2, 1])));
    assert_eq!((kernel.binding_count(), kernel.constant_count(), kernel.kernarg_len), (2, 1, 280));
    let offset = |kind| kernel.arguments.iter().find(|a| a.kind == kind).unwrap().offset;
    let kinds = [
        ArgumentKind::Value,
        ArgumentKind::BlockCount(1),
        ArgumentKind::GroupSize(2),
        ArgumentKind::GridDimensions,
    ];
    assert_eq!(kinds.map(offset), [16, 24 + 4, 24 + 16, 24 + 64]);
}

#[test]
fn an_executable_for_hip_holds_code_objects() {
    let for_hip = image("hip", GFX1100);
    let for_hsa = image("amdgpu", GFX1100);
    assert_eq!(identify(&for_hip).unwrap().format, native::HIP_FORMAT);
    let executable = native::Executable::read(&for_hip).unwrap();
    let export = &executable.exports[0];
    assert_eq!((export.name, export.block, export.binding_count), ("a$b", [64, 2, 1], 2));
    assert_eq!(CodeObject::read(executable.modules[export.module]).unwrap().isa, isa("gfx1100"));
    assert!(native::Executable::read(&for_hsa).is_err() && Executable::read(&for_hip).is_err());
}

#[test]
fn errors_describe_the_corruption() {
    let image = image("amdgpu", GFX1100);
    let changes: [(&[u8], &[u8], &str); 7] = [
        (b"\x06\0\0\0a$b.kd", b"\x06\0\0\0a$c.kd", "no module has the kernel \"a$c.kd\""),
        (b"\x40\0\0\0\x02\0\0\0\x01", b"\x20\0\0\0\x02\0\0\0\x01", "its code needs [64, 2, 1]"),
        (b"by_value", b"by_magic", "1 constants and 2 bindings, and its code takes 0 and 2"),
        (b".offset\x10", b".offset\x0c", "argument 2 has 4 bytes at 12"),
        (b"segment_align\x08", b"segment_align\x07", ".kernarg_segment_align has an invalid value"),
        (b"ELF\x02\x01\x01\x40\x03", b"ELF\x02\x01\x01\x40\x01", "has version 3"),
        (b"ELF\x02\x01\x01\x40", b"ELF\x02\x01\x01\x41", "not for HSA"),
    ];
    for (old, new, phrase) in changes {
        let mut damaged = image.clone();
        let start = image.windows(old.len()).position(|window| window == old).expect(phrase);
        damaged[start..][..old.len()].copy_from_slice(new);
        let error = Executable::read(&damaged).expect_err(phrase).to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

#[test]
fn a_corrupt_image_that_parses_still_meets_the_invariants() {
    let image = image("amdgpu", GFX1100);
    for at in 0..image.len() {
        assert!(Executable::read(&image[..at]).is_err(), "cut at {at}");
        for byte in [0, 0xFF, image[at] ^ 0x10] {
            let mut damaged = image.clone();
            damaged[at] = byte;
            for export in Executable::read(&damaged).map_or(Vec::new(), |read| read.exports) {
                let kernel = export.kernel;
                assert!(kernel.arguments.iter().all(|a| a.offset + a.len <= kernel.kernarg_len));
                assert!(kernel.block.is_some_and(|block| !block.contains(&0)));
            }
        }
    }
}
