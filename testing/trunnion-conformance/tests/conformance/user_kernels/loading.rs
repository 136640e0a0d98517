//! Loading the images of user kernels, and their global variables.

use trunnion_hal::{CpuKernel, ErrorKind, Workgroup};

use super::kernels::{BUNDLE, PTX, functions, images, other_images};
use super::*;

pub fn register(suite: &mut Suite) {
    suite.add(every_form_of_image_runs);
    suite.add(images_for_other_devices_are_each_explained);
    suite.add(can_run_predicts_a_load_without_loading);
    suite.add(a_truncated_image_is_not_skipped);
    suite.add(each_load_has_globals_of_its_own);
}

fn every_form_of_image_runs(fixture: &Fixture) {
    // An image that is embedded in a program may have any alignment.
    let shifted = |image: &[u8]| bytes::Bytes::from([&[0], image].concat()).slice(1..).into();
    let others =
        other_images(fixture.name).into_iter().map(|image| try_load(fixture, [shifted(image)]));
    for executable in others.chain([try_load(fixture, images().into_iter().rev())]) {
        let executable = executable.unwrap();
        let row = fixture.row(1);
        fixture.start(|recorder| advance(recorder, &executable, &row, 2));
        drop(executable);
        assert_row(&row, 33);
    }
}

fn can_run_predicts_a_load_without_loading(fixture: &Fixture) {
    let all: Vec<_> = images().into_iter().chain([fixture.image().into()]).collect();
    let predicted: Vec<_> = all.iter().map(|image| fixture.can_run(image).unwrap()).collect();
    assert_eq!(fixture.statistics().executables_loaded, 0);
    let loaded: Vec<_> = all.into_iter().map(|image| try_load(fixture, [image]).is_ok()).collect();
    assert_eq!(predicted, loaded);
    assert!(loaded.contains(&true) && loaded.contains(&false));
}

fn images_for_other_devices_are_each_explained(fixture: &Fixture) {
    let later_ptx = PTX.replace("sm_60", "sm_990");
    let old_bundle = patched(BUNDLE, b"gfx1100", b"gfx1010");
    let old_bundle = patched(&old_bundle, b"gfx1201", b"gfx1011");
    let old_bundle = patched(&old_bundle, b"gfx942", b"gfx803");
    let mut unsupported = vec![later_ptx.into(), old_bundle.into()];
    unsupported.extend((!fixture.is_cpu()).then(functions));
    let detail = match fixture.name {
        "cuda" => "PTX for sm_990",
        _ if fixture.is_amd() => "gfx1010, gfx1011, gfx803",
        _ => "cuda-ptx",
    };
    let phrases =
        ["none of the images", &fixture.info().architecture, "image 0", "image 1", detail];
    assert_error(try_load(fixture, unsupported), ErrorKind::Unsupported, &phrases);
    assert_rejected(try_load(fixture, []), &["no image"]);
    let same_name = ["same"; 2].map(|name| CpuKernel::new(name, |_: &Workgroup| {}));
    assert_rejected(try_load(fixture, [same_name.into()]), &["two kernels", "same"]);
    assert_eq!(fixture.statistics().executables_loaded, 0);
}

fn a_truncated_image_is_not_skipped(fixture: &Fixture) {
    let halves = other_images(fixture.name).into_iter().map(|image| &image[..image.len() / 2]);
    for damaged in halves.chain([&PTX.as_bytes()[..20]]) {
        let outcome = try_load(fixture, [damaged.into()].into_iter().chain(images()));
        assert_error(outcome, ErrorKind::InvalidData, &["image 0"]);
    }
}

fn each_load_has_globals_of_its_own(fixture: &Fixture) {
    let executable = load(fixture);
    let other = load(fixture);
    assert_error(executable.global("sums"), ErrorKind::NotFound, &["sums"]);
    // Rust kernels and shaders have no global variables.
    if fixture.is_cpu() || fixture.name == "vulkan" {
        return;
    }
    let [totals, scale] = ["totals", "scale"].map(|name| executable.global(name).unwrap());
    let kernel = sized_kernel(&executable, "accumulate", 4);
    let commands = fixture.commands(|recorder| try_launch(recorder, &kernel, 1, &[]).unwrap());
    fixture.keep_busy();
    for factor in [10, 100] {
        scale.write(0, &bytes_of(&[factor])).unwrap();
        fixture.submit(&commands, NO_SLOTS).unwrap();
    }
    drop((commands, kernel, executable, scale));
    assert_eq!(words_of(&totals), [1, 112, 223, 334]);
    assert_eq!(words_of(&other.global("totals").unwrap()), [1, 2, 3, 4]);
}
