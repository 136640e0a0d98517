//! The device's description, and which executables it accepts and rejects.

use bytes::Bytes;
use trunnion_hal::{DeviceClass, ErrorKind};

use crate::mock::{MEMORY, calls_of, open, with_gpu};
use crate::rig::*;

/// The export's workgroup size, shared memory and constant count, as they are stored in the image.
const EXPORT_FIELDS: [u32; 5] = [1, 1, 1, 65537, 1];

fn with_export_fields(fields: [u32; 5]) -> Bytes {
    let [old, new] = [EXPORT_FIELDS, fields].map(|words| words.map(u32::to_le_bytes).concat());
    patched(&old, &new)
}

#[test]
fn a_device_reports_its_architecture_and_features() {
    with_gpu(|| {
        let device = open().unwrap();
        let info = device.info();
        assert_eq!(
            [&info.name, &info.description, &info.architecture],
            ["cuda:0", "Mock", "sm_86"]
        );
        assert_eq!((info.class, info.memory), (DeviceClass::DiscreteGpu, MEMORY as u64));
        assert_eq!((info.concurrency, info.max_grid), (82, [i32::MAX as u32, 65535, 65535]));
        let limits = (info.max_workgroup_size, info.max_workgroup_threads, info.max_shared_memory);
        assert_eq!(limits, ([1024, 1024, 64], 1024, 101_376));
        let features = ["sm_80", "sm_86", "sm_89", "avx2"].map(|name| device.has_feature(name));
        assert_eq!(features, [Some(true), Some(true), Some(false), None]);
        let keys = ["compute_capability_major", "compute_capability_minor", "warp"];
        assert_eq!(keys.map(|key| device.query("cuda.device", key)), [Some(8), Some(6), None]);
    });
}

#[test]
fn what_the_device_cannot_run_never_reaches_the_vendor() {
    use ErrorKind::{InvalidData, Unsupported};
    let cases: [(_, _, &[&str]); 8] = [
        (patched(b"sm_80", b"sm_90"), Unsupported, &["sm_90", "cuda:0 (sm_86)"]),
        (patched(b"//\n/", b"\x7fELF"), InvalidData, &["module 0", "cubin"]),
        (patched(b".version", b".wersion"), InvalidData, &["module 0", "not PTX"]),
        (with_export_fields([1, 0, 1, 0, 1]), InvalidData, &["export 0", "one.step", "[1, 0, 1]"]),
        (
            with_export_fields([1, 1, 65, 0, 1]),
            Unsupported,
            &["one.step", "65 threads along z", "64"],
        ),
        (with_export_fields([64, 32, 1, 0, 1]), Unsupported, &["2048 threads", "1024"]),
        (with_export_fields([1, 1, 1, 101_377, 1]), Unsupported, &["101377 bytes", "101376"]),
        (with_export_fields([1, 1, 1, 0, 129]), Unsupported, &["129 constants", "128"]),
    ];
    with_gpu(|| {
        let device = open().unwrap();
        for (image, kind, phrases) in cases {
            let expected = if kind == Unsupported { Ok(false) } else { Err(kind) };
            assert_eq!(device.can_run(&(&image).into()).map_err(|error| error.kind()), expected);
            assert_eq!(calls_of(|| assert_error(load(&device, &image), kind, phrases)), []);
        }
    });
}

#[test]
fn an_image_is_examined_without_the_vendors_library() {
    with_gpu(|| {
        let device = open().unwrap();
        let image = trunnion_hal::Image::from(image());
        assert_eq!(image.format().unwrap(), "cuda-nvptx-fb");
        assert_eq!(calls_of(|| assert!(device.can_run(&image).unwrap())), []);
        assert_eq!(device.statistics().executables_loaded, 0);
    });
}

#[test]
fn code_that_the_vendor_rejects_is_invalid_data_with_the_reason() {
    with_gpu(|| {
        let device = open().unwrap();
        for (image, phrase) in [
            (patched(b"ret;", b"rot;"), "line 7: the kernel never returns"),
            (patched(b"one_step", b"two_step"), "kernel \"one.step\" of module 0"),
        ] {
            assert_error(load(&device, &image), ErrorKind::InvalidData, &[phrase]);
        }
    });
}

#[test]
fn no_damaged_byte_causes_a_panic_or_a_leak() {
    let image = image();
    with_gpu(|| {
        let device = open().unwrap();
        let damages = (0..image.len()).flat_map(|at| [0x01, 0x80, 0xFF].map(|bits| (at, bits)));
        let rejected = damages.filter(|&(at, bits)| {
            let mut damaged = image.to_vec();
            damaged[at] ^= bits;
            load(&device, &damaged.into()).is_err()
        });
        assert!(rejected.count() > 100);
    });
}

#[test]
fn an_executable_may_outlive_the_handle_to_its_device() {
    with_gpu(|| {
        let executable = load(&open().unwrap(), &image()).unwrap();
        let info = &executable.kernels()[0];
        assert_eq!((&*info.name, info.constant_count, info.binding_count), ("one.step", 1, 1));
    });
}
