//! Intel's real driver, without a device. It executes no work, so these tests check what its calls
//! return and not the results of kernels.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use trunnion::ErrorKind;
use trunnion_testkit::level_zero::{INTEL_ARCHITECTURES, intel_driver};
use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::stdout_of;

use super::tour::{Images, tour};
use super::*;
use crate::assert_refused;

super::cases![takes_every_sequence_of_calls, loads_what_ocloc_makes, tells_of_globals_and_of_links];

pub fn trials() -> Vec<Trial> {
    let trial = |chip: &'static str, (name, body): Case| {
        let name = format!("level-zero::intel::{chip}::{name}");
        Trial::ignorable_test(name.clone(), move || {
            if std::env::var_os("TRUNNION_SLOW").is_none() {
                return Ok(Completion::ignored_with(
                    "`cargo xtask test level-zero --slow` runs it",
                ));
            }
            let (driver, cache) = (intel_driver(chip)?, temp_dir());
            let variables = driver.iter().map(|(name, value)| (*name, Some(OsStr::new(value))));
            let own_cache = ("TRUNNION_CACHE_DIR", Some(cache.path().as_os_str()));
            alone(&name, &variables.chain([own_cache]).collect::<Vec<_>>(), body);
            Ok(Completion::Completed)
        })
    };
    INTEL_ARCHITECTURES
        .iter()
        .flat_map(|chip| CASES.iter().map(|&case| trial(chip, case)))
        .collect()
}

/// The second run loads its binaries from the on-disk cache.
fn takes_every_sequence_of_calls() {
    let images = Images::new();
    for _ in 0..2 {
        tour(&images).unwrap();
    }
}

fn loads_what_ocloc_makes() {
    let [libraries, chip] =
        ["LD_LIBRARY_PATH", "ProductFamilyOverride"].map(|name| std::env::var(name).unwrap());
    let binary = |flags: &[&str]| {
        let folder = temp_dir();
        fs::write(folder.path().join("kernels.cl"), include_str!("kernels.cl")).unwrap();
        let mut ocloc = Command::new(Path::new(&libraries).join("../../bin/ocloc"));
        ocloc.args([
            "-file",
            "kernels.cl",
            "-output",
            "out",
            "-output_no_suffix",
            "-device",
            &chip,
        ]);
        stdout_of(ocloc.args(flags).current_dir(&folder));
        fs::read(folder.path().join("out")).unwrap()
    };
    let device = open();
    for flags in [&[][..], &["--format", "zebin"]] {
        let step = try_load(&device, binary(flags)).unwrap().kernel("step").unwrap();
        assert_eq!((step.info().binding_count, step.info().constant_count), (1, 1));
        let (step, mut recorder) = (step.with_workgroup_size([16, 1, 1]).unwrap(), device.record());
        record_step(&mut recorder, &step, row_in(0), 1);
        device.submit(&recorder.finish().unwrap(), &[&row(&device, 0)]).unwrap().wait().unwrap();
    }
    assert_refused(
        try_load(&device, binary(&["-exclude_ir"])),
        ErrorKind::Unsupported,
        &["SPIR-V"],
    );
}

fn tells_of_globals_and_of_links() {
    let (device, source) = (open(), "global int totals[4]; kernel void k() { totals[1] += 1; }");
    let totals = try_load(&device, from_opencl(source)).unwrap().global("totals").unwrap();
    assert_eq!(totals.to_vec().unwrap().len(), 16);
    let unlinked = try_load(&device, from_opencl(super::code::UNLINKED));
    assert_refused(unlinked, ErrorKind::InvalidData, &["build log", "nowhere"]);
}
