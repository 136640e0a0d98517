//! Loading compiled executables, and the executable cache.

use std::thread;

use bytes::Bytes;
use trunnion_drivers::DRIVERS;
use trunnion_formats::executable::identify;
use trunnion_hal::ErrorKind;
use trunnion_testkit::Target;

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(an_executable_lists_its_kernels);
    suite.add(runs_its_own_format_and_rejects_others);
    suite.add(an_architecture_mismatch_names_both_architectures);
    suite.add(each_distinct_image_is_loaded_once);
    suite.add(racing_threads_load_an_image_once);
    suite.add(an_image_may_lie_at_any_address);
    suite.add(a_command_buffer_keeps_its_kernels_loaded);
    suite.add(truncated_images_and_text_are_invalid_data);
}

fn an_executable_lists_its_kernels(fixture: &Fixture) {
    let executable = fixture.try_load(&fixture.image()).unwrap();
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

// Guards against the failure in iree-org/iree#17970.
fn runs_its_own_format_and_rejects_others(fixture: &Fixture) {
    let driver = DRIVERS.iter().find(|driver| driver.name == fixture.name).unwrap();
    for (target, format) in [
        (Target::Cpu, "embedded-elf-x86_64"),
        (Target::Cuda, "cuda-nvptx-fb"),
        (Target::Vulkan, "vulkan-spirv-fb"),
    ] {
        let image = image_for(target);
        let is_ours = target == Target::for_device(fixture.name);
        assert_eq!(identify(&image).unwrap().format, format);
        assert_eq!(
            (fixture.supports_format(format), (driver.runs_format)(format)),
            (is_ours, is_ours)
        );
        if !is_ours {
            let names = [format, &fixture.info().architecture];
            assert_error(fixture.try_load(&image), ErrorKind::Unsupported, &names);
        }
    }
    assert!(!fixture.supports_format("") && !fixture.supports_format("metal-msl-fb"));
}

// Guards against the failure in iree-org/iree#17970.
fn an_architecture_mismatch_names_both_architectures(fixture: &Fixture) {
    if fixture.is_amd() {
        let ours = &fixture.info().architecture;
        let other = if ours.starts_with("gfx90a") { "gfx942" } else { "gfx90a" };
        let device = format!("--iree-hal-target-device={}", fixture.name);
        let image = image_with(Target::Vm, &[&device, &format!("--iree-rocm-target={other}")]);
        return assert_error(fixture.try_load(&image), ErrorKind::Unsupported, &[other, ours]);
    }
    let (old, new, architecture): (&[u8], &[u8], _) = if fixture.uses_spirv() {
        // Replace `OpCapability Matrix` with `Geometry`, a graphics capability.
        (b"\x11\0\x02\0\0\0\0\0", b"\x11\0\x02\0\x02\0\0\0", "Geometry")
    } else if fixture.is_cpu() {
        // Change the machine in the ELF header from x86-64 to AArch64.
        (b"\x03\0\x3e\0\x01\0\0\0", b"\x03\0\xb7\0\x01\0\0\0", "arm_64")
    } else {
        (b"\n\n.version 7.6\n.target sm_80", b"\n.version 7.6\n.target sm_990", "sm_990")
    };
    let outcome = fixture.try_load(&patched(&fixture.image(), old, new));
    assert_error(outcome, ErrorKind::Unsupported, &[architecture, &fixture.info().architecture]);
}

fn each_distinct_image_is_loaded_once(fixture: &Fixture) {
    let image = fixture.image();
    let padded = Bytes::from([&image[..], b"whatever follows it in a file"].concat());
    assert_eq!(identify(&padded).unwrap().len, image.len());
    let _same = [&image, &fixture.image(), &padded].map(|image| fixture.try_load(image).unwrap());
    assert_eq!(fixture.statistics().executables_loaded, 1);

    let renamed = fixture.try_load(&patched(&image, b"geometry", b"topology")).unwrap();
    assert_eq!(renamed.kernels()[2].name, "topology");
    assert_eq!(fixture.statistics().executables_loaded, 2);
}

fn racing_threads_load_an_image_once(fixture: &Fixture) {
    let image = fixture.image();
    let _loaded = thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| fixture.try_load(&image).unwrap()));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(fixture.statistics().executables_loaded, 1);
}

fn an_image_may_lie_at_any_address(fixture: &Fixture) {
    let shifted = Bytes::from([&[0][..], &fixture.image()].concat()).slice(1..);
    let _loaded = fixture.try_load(&shifted).unwrap();
    let row = fixture.row(1);
    fixture.start(|recorder| fixture.step(recorder, &row, 2));
    assert_row(&row, 33);
    assert_eq!(fixture.statistics().executables_loaded, 1);
}

fn a_command_buffer_keeps_its_kernels_loaded(fixture: &Fixture) {
    let row = fixture.row(1);
    let commands = fixture.commands(|recorder| {
        let executable =
            fixture.try_load(&patched(&fixture.image(), b"geometry", b"topology")).unwrap();
        let step = executable.kernel("step").unwrap();
        let grid = [ROW_WORDS as u32, 1, 1];
        // SAFETY: each workgroup updates one word, and the row has a word for each workgroup.
        unsafe { recorder.dispatch(&step, grid, &[2], &[(&row).into()]) }.unwrap();
    });
    fixture.keep_busy();
    fixture.submit(&commands, NO_SLOTS).unwrap();
    drop(commands);
    assert_row(&row, 33);
}

// Guards against the failure in llvm/llvm-project#207208.
fn truncated_images_and_text_are_invalid_data(fixture: &Fixture) {
    let image = fixture.image();
    for len in [0, 3, 4, 63, 64, image.len() / 2, image.len() - 1] {
        assert_error(fixture.try_load(&image.slice(..len)), ErrorKind::InvalidData, &[]);
    }
    let text = Bytes::from_static(b"func.func @main() { return }");
    assert_error(fixture.try_load(&text), ErrorKind::InvalidData, &["not an executable"]);
    assert_eq!(fixture.statistics().executables_loaded, 0);
}
