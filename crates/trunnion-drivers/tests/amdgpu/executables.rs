//! Loading bare code objects, and laying out arguments as their metadata specifies.

use bytes::Bytes;
use trunnion_formats::executable::identify;
use trunnion_hal::ErrorKind;
use trunnion_testkit::{Target, amd, compile};

use super::rig::*;
use super::spy;

super::cases![
    a_bare_code_object_reports_its_isa_size_and_kernels,
    values_and_hidden_arguments_arrive,
    invalid_launches_are_rejected,
    code_for_another_architecture_or_mode_never_reaches_hsa,
];

fn a_bare_code_object_reports_its_isa_size_and_kernels() {
    let rig = Rig::open();
    let image = image_for(amd::chip());
    let padded = Bytes::from([&image[..], &[0xFF; 100]].concat());
    let identity = identify(&padded).unwrap();
    assert_eq!((&*identity.format, identity.len), (amd::chip(), image.len()));
    let executable = load(&rig, &padded).unwrap();
    assert_eq!(rig.statistics().executables_loaded, 1);
    let kernels = executable.kernels().iter().take(3);
    let found: Vec<_> = kernels.map(|k| (&*k.name, k.constant_count, k.binding_count)).collect();
    assert_eq!(found, [("advance", 1, 1), ("five", 1, 5), ("echo", 7, 1)]);
}

fn values_and_hidden_arguments_arrive() {
    let rig = Rig::open();
    let grid = [5, 1, 2];
    let counts = rig.words(&grid);
    let constants = [0xFFFF_FF01, 0xFFFF_0202, 3, 4, 5, 6, 7];
    let commands = rig.commands(|recorder| {
        rig.dispatch(recorder, "echo", grid, &constants, &[slot(0)]);
        rig.dispatch_indirect(recorder, "echo", &counts, &constants, slot(1));
    });
    let rows = [rig.row(9), rig.row(9)];
    rig.submit(&commands, &rows[..]).unwrap();
    // The hidden counts are followed by the workgroup sizes and remainders, in 16 bits each, and
    // the number of dimensions.
    let expected = [1, 0x202, 3, 4, 5, 6, 7, 5, 1, 2, 2 | 3 << 16, 4, 0, 3, 9, 9];
    rows.iter().for_each(|row| assert_eq!(words_of(row), expected));
}

fn invalid_launches_are_rejected() {
    let rig = Rig::open();
    let finish = |kernel, grid, constants: &[u32], rows: &[_]| {
        let mut recorder = rig.record();
        rig.dispatch(&mut recorder, kernel, grid, constants, rows);
        recorder.finish()
    };
    let any_size = rig.executable.kernel("any_size").unwrap();
    // SAFETY: the dispatch is rejected, so the kernel never runs.
    let no_size = unsafe { rig.record().dispatch(&any_size, [1; 3], &[], &[slot(0)]) };
    assert_error(no_size, ErrorKind::InvalidArgument, &["any_size", "launch"]);
    let local = finish("wants_local", [1; 3], &[], &[]);
    assert_error(local, ErrorKind::Unsupported, &["wants_local", "dynamic_shared_pointer"]);
    finish("advance", [(1 << 28) - 1, 1, 1], &[0], &[slot(0)]).unwrap();
    let too_many_threads = finish("advance", [1 << 28, 1, 1], &[0], &[slot(0)]);
    assert_error(too_many_threads, ErrorKind::InvalidArgument, &["advance", "268435455"]);
    rig.assert_works();
}

fn code_for_another_architecture_or_mode_never_reaches_hsa() {
    let rig = Rig::open();
    let own = rig.info().architecture.clone();
    assert!(rig.supports_format(&own));
    Rig::new(open().unwrap(), &own).unwrap().assert_works();

    // A container that declares the right ISA, but holds code for another.
    let source =
        include_str!("../stream/step.mlir").replace(", workgroup_local_memory = 65537", "");
    let file = compile(&source, Target::for_device("amdgpu"), &["--compile-mode=hal-executable"]);
    let mut mislabelled = std::fs::read(file).unwrap();
    let elf = mislabelled.windows(4).position(|window| window == b"\x7fELF").unwrap();
    mislabelled[elf + 48] = 0x36;

    let other_mode = if own.ends_with("xnack+") { "gfx942:xnack-" } else { "gfx942:xnack+" };
    let images = [
        ("gfx1030", mislabelled.into()),
        ("gfx1101", image_for("gfx1101")),
        (other_mode, image_for(other_mode)),
    ];
    let calls = spy::listen();
    for (isa, image) in images {
        assert_error(load(&rig, &image), ErrorKind::Unsupported, &[isa, &own]);
    }
    assert_eq!(calls.take(), []);
}
