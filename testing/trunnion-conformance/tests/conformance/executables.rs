//! Loading compiled executables, and the executable cache.

use std::thread;

use bytes::Bytes;
use trunnion_drivers::DRIVERS;
use trunnion_formats::executable::identify;
use trunnion_hal::ErrorKind;
use trunnion_testkit::Target;

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(tells_its_kernels);
    suite.add(runs_its_own_format_and_refuses_others);
    suite.add(code_for_another_chip_names_both);
    suite.add(each_distinct_image_is_loaded_once);
    suite.add(racing_threads_load_an_image_once);
    suite.add(an_image_may_lie_at_any_address);
    suite.add(a_command_buffer_keeps_its_kernels_loaded);
    suite.add(what_is_no_executable_is_invalid_data);
}

fn tells_its_kernels(rig: &Rig) {
    let executable = rig.try_load(&rig.image()).unwrap();
    let kernels = executable.kernels().iter();
    let found: Vec<_> = kernels.map(|k| (&*k.name, k.constant_count, k.binding_count)).collect();
    let declared =
        [("add", 0, 3), ("step", 1, 1), ("geometry", 0, 1), ("spin", 1, 1), ("poke", 1, 1)];
    assert_eq!(found, declared);
    assert_eq!(executable.kernel("spin").unwrap().ordinal(), 3);
    assert_eq!(executable.kernel_at(1).unwrap().info().name, "step");
    assert_error(executable.kernel("sub"), ErrorKind::NotFound, &["sub", "add", "poke"]);
    assert_error(executable.kernel_at(5), ErrorKind::NotFound, &["there are 5"]);
}

// iree-org/iree#17970
fn runs_its_own_format_and_refuses_others(rig: &Rig) {
    let driver = DRIVERS.iter().find(|driver| driver.name == rig.name).unwrap();
    for (target, format) in [
        (Target::Cpu, "embedded-elf-x86_64"),
        (Target::Cuda, "cuda-nvptx-fb"),
        (Target::Vulkan, "vulkan-spirv-fb"),
    ] {
        let (image, is_ours) = (image_for(target), target == Target::for_device(rig.name));
        assert_eq!(identify(&image).unwrap().format, format);
        assert_eq!((rig.supports_format(format), (driver.runs_format)(format)), (is_ours, is_ours));
        if !is_ours {
            let names = [format, &rig.info().architecture];
            assert_error(rig.try_load(&image), ErrorKind::Unsupported, &names);
        }
    }
    assert!(!rig.supports_format("") && !rig.supports_format("metal-msl-fb"));
}

// iree-org/iree#17970
fn code_for_another_chip_names_both(rig: &Rig) {
    if rig.is_amd() {
        let ours = &rig.info().architecture;
        let other = if ours.starts_with("gfx90a") { "gfx942" } else { "gfx90a" };
        let device = format!("--iree-hal-target-device={}", rig.name);
        let image = image_with(Target::Vm, &[&device, &format!("--iree-rocm-target={other}")]);
        return assert_error(rig.try_load(&image), ErrorKind::Unsupported, &[other, ours]);
    }
    let (old, new, chip): (&[u8], &[u8], _) = match rig.is_cpu() {
        // Replace `OpCapability Matrix` with `Geometry`, a graphics capability.
        _ if rig.takes_spirv() => (b"\x11\0\x02\0\0\0\0\0", b"\x11\0\x02\0\x02\0\0\0", "Geometry"),
        true => (b"\x03\0\x3e\0\x01\0\0\0", b"\x03\0\xb7\0\x01\0\0\0", "arm_64"),
        false => (b"\n\n.version 7.6\n.target sm_80", b"\n.version 7.6\n.target sm_990", "sm_990"),
    };
    let outcome = rig.try_load(&patched(&rig.image(), old, new));
    assert_error(outcome, ErrorKind::Unsupported, &[chip, &rig.info().architecture]);
}

fn each_distinct_image_is_loaded_once(rig: &Rig) {
    let image = rig.image();
    let padded = Bytes::from([&image[..], b"whatever follows it in a file"].concat());
    assert_eq!(identify(&padded).unwrap().len, image.len());
    let _same = [&image, &rig.image(), &padded].map(|image| rig.try_load(image).unwrap());
    assert_eq!(rig.statistics().executables_loaded, 1);

    let renamed = rig.try_load(&patched(&image, b"geometry", b"topology")).unwrap();
    assert_eq!(renamed.kernels()[2].name, "topology");
    assert_eq!(rig.statistics().executables_loaded, 2);
}

fn racing_threads_load_an_image_once(rig: &Rig) {
    let image = rig.image();
    let _loaded = thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| rig.try_load(&image).unwrap()));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(rig.statistics().executables_loaded, 1);
}

fn an_image_may_lie_at_any_address(rig: &Rig) {
    let shifted = Bytes::from([&[0][..], &rig.image()].concat()).slice(1..);
    let _loaded = rig.try_load(&shifted).unwrap();
    let row = rig.row(1);
    rig.start(|recorder| rig.step(recorder, &row, 2));
    assert_row(&row, 33);
    assert_eq!(rig.statistics().executables_loaded, 1);
}

fn a_command_buffer_keeps_its_kernels_loaded(rig: &Rig) {
    let row = rig.row(1);
    let commands = rig.commands(|recorder| {
        let executable = rig.try_load(&patched(&rig.image(), b"geometry", b"topology")).unwrap();
        let (step, grid) = (executable.kernel("step").unwrap(), [ROW_WORDS as u32, 1, 1]);
        // SAFETY: each workgroup updates one word, and the row has a word for each workgroup.
        unsafe { recorder.dispatch(&step, grid, &[2], &[(&row).into()]) }.unwrap();
    });
    rig.keep_busy();
    rig.submit(&commands, NO_SLOTS).unwrap();
    drop(commands);
    assert_row(&row, 33);
}

// llvm/llvm-project#207208
fn what_is_no_executable_is_invalid_data(rig: &Rig) {
    let image = rig.image();
    for len in [0, 3, 4, 63, 64, image.len() / 2, image.len() - 1] {
        assert_error(rig.try_load(&image.slice(..len)), ErrorKind::InvalidData, &[]);
    }
    let text = Bytes::from_static(b"func.func @main() { return }");
    assert_error(rig.try_load(&text), ErrorKind::InvalidData, &["not an executable"]);
    assert_eq!(rig.statistics().executables_loaded, 0);
}
