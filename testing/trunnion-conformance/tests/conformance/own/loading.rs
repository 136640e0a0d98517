//! Loading the images of user kernels, and their global variables.

use trunnion_hal::{CpuKernel, ErrorKind, Workgroup};

use super::kernels::{BUNDLE, PTX, functions, images, other_images};
use super::*;

pub fn register(suite: &mut Suite) {
    suite.add(every_form_of_image_runs);
    suite.add(images_for_other_devices_are_each_explained);
    suite.add(can_run_predicts_a_load_without_loading);
    suite.add(an_image_that_is_cut_short_is_not_passed_over);
    suite.add(each_load_has_globals_of_its_own);
}

fn every_form_of_image_runs(rig: &Rig) {
    // An image that is embedded in a program may have any alignment.
    let shifted = |image: &[u8]| bytes::Bytes::from([&[0], image].concat()).slice(1..).into();
    let others = other_images(rig.name).into_iter().map(|image| try_load(rig, [shifted(image)]));
    for executable in others.chain([try_load(rig, images().into_iter().rev())]) {
        let (executable, row) = (executable.unwrap(), rig.row(1));
        rig.start(|recorder| advance(recorder, &executable, &row, 2));
        drop(executable);
        assert_row(&row, 33);
    }
}

fn can_run_predicts_a_load_without_loading(rig: &Rig) {
    let all: Vec<_> = images().into_iter().chain([rig.image().into()]).collect();
    let predicted: Vec<_> = all.iter().map(|image| rig.can_run(image).unwrap()).collect();
    assert_eq!(rig.statistics().executables_loaded, 0);
    let loaded: Vec<_> = all.into_iter().map(|image| try_load(rig, [image]).is_ok()).collect();
    assert_eq!(predicted, loaded);
    assert!(loaded.contains(&true) && loaded.contains(&false));
}

fn images_for_other_devices_are_each_explained(rig: &Rig) {
    let (later_ptx, old_bundle) = (PTX.replace("sm_60", "sm_990"), {
        patched(&patched(BUNDLE, b"gfx1100", b"gfx1010"), b"gfx942", b"gfx803")
    });
    let mut unfit = vec![later_ptx.into(), old_bundle.into()];
    unfit.extend((!rig.is_cpu()).then(functions));
    let detail = match rig.name {
        "cuda" => "PTX for sm_990",
        _ if rig.is_amd() => "gfx1010, gfx803",
        _ => "cuda-ptx",
    };
    let phrases = ["none of the images", &rig.info().architecture, "image 0", "image 1", detail];
    assert_error(try_load(rig, unfit), ErrorKind::Unsupported, &phrases);
    assert_refused(try_load(rig, []), &["no image"]);
    let twins = ["same"; 2].map(|name| CpuKernel::new(name, |_: &Workgroup| {}));
    assert_refused(try_load(rig, [twins.into()]), &["two kernels", "same"]);
    assert_eq!(rig.statistics().executables_loaded, 0);
}

fn an_image_that_is_cut_short_is_not_passed_over(rig: &Rig) {
    let halves = other_images(rig.name).into_iter().map(|image| &image[..image.len() / 2]);
    for damaged in halves.chain([&PTX.as_bytes()[..20]]) {
        let outcome = try_load(rig, [damaged.into()].into_iter().chain(images()));
        assert_error(outcome, ErrorKind::InvalidData, &["image 0"]);
    }
}

fn each_load_has_globals_of_its_own(rig: &Rig) {
    let (executable, other) = (load(rig), load(rig));
    assert_error(executable.global("sums"), ErrorKind::NotFound, &["sums"]);
    // Rust kernels and shaders have no global variables.
    if rig.is_cpu() || rig.name == "vulkan" {
        return;
    }
    let [totals, scale] = ["totals", "scale"].map(|name| executable.global(name).unwrap());
    let kernel = sized(&executable, "accumulate", 4);
    let commands = rig.commands(|recorder| try_launch(recorder, &kernel, 1, &[]).unwrap());
    rig.keep_busy();
    for factor in [10, 100] {
        scale.write(0, &bytes_of(&[factor])).unwrap();
        rig.submit(&commands, NO_SLOTS).unwrap();
    }
    drop((commands, kernel, executable, scale));
    assert_eq!(words_of(&totals), [1, 112, 223, 334]);
    assert_eq!(words_of(&other.global("totals").unwrap()), [1, 2, 3, 4]);
}
