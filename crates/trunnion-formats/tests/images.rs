//! Tests with images from vendors' compilers, all built from the conformance suite's `kernels.cu`.

use trunnion_formats::amd::{Bundle, CodeObject};
use trunnion_formats::kernel::{Library, ParameterKind};
use trunnion_formats::nvidia::ptx::Architecture;
use trunnion_formats::nvidia::{self, Fatbin, Target};
use trunnion_formats::{Error, executable};

fn image(name: &str) -> Vec<u8> {
    let directory = "../../testing/trunnion-conformance/tests/conformance/user_kernels/images";
    std::fs::read(format!("{}/{directory}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Parses an image, selecting the code for an sm_86 or a gfx942.
fn read(bytes: &[u8]) -> Result<Option<Library<'static>>, Error> {
    let library = match &*executable::identify(bytes)?.format {
        executable::FATBIN => Fatbin::read(bytes)?.best_for(Architecture::new(8, 6)).transpose()?,
        executable::OFFLOAD_BUNDLE => match Bundle::read(bytes)?.best(|isa| isa.chip() == "gfx942")
        {
            Some(code) => Some(CodeObject::read(code)?.library()?.into_owned()),
            None => None,
        },
        _ => Some(nvidia::read(bytes)?),
    };
    Ok(library.map(Library::into_owned))
}

const IMAGES: [&str; 8] = [
    "kernels.ptx",
    "sm_80.cubin",
    "sm_100.cubin",
    "plain.fatbin",
    "lz4.fatbin",
    "zstd.fatbin",
    "kernels.hipfb",
    "compressed.hipfb",
];

#[test]
fn every_image_declares_the_kernels_of_the_source() {
    for name in IMAGES {
        let Library { mut kernels, mut globals, .. } = read(&image(name)).unwrap().unwrap();
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        globals.sort();
        let counts: Vec<_> = kernels.iter().map(|k| (&*k.name, k.parameters.len())).collect();
        let first = [("accumulate", 0), ("advance", 2), ("echo", 7)];
        assert_eq!(counts, [first, [("meet", 2), ("place", 1), ("reverse", 2)]].concat(), "{name}");
        let echo: Vec<_> = kernels[2].parameters.iter().map(|p| (p.offset, p.len)).collect();
        assert_eq!(echo, [(0, 1), (8, 8), (16, 2), (24, 16), (40, 8), (48, 4), (56, 8)], "{name}");
        assert_eq!(globals, ["scale", "totals"], "{name}");
    }
}

#[test]
fn a_fatbin_selects_the_newest_compatible_cubin_or_else_ptx() {
    let bytes = image("zstd.fatbin");
    let fatbin = Fatbin::read(&bytes).unwrap();
    for (major, minor, expected) in [
        (7, 5, None),
        (8, 0, Some("a cubin for sm_80")),
        (8, 9, Some("a cubin for sm_86")),
        (9, 0, Some("a cubin for sm_90a")),
        (10, 0, Some("PTX for sm_80")),
    ] {
        let best = fatbin.best_for(Architecture::new(major, minor));
        let target = best.map(|best| Target::of(&best.unwrap().code).unwrap().to_string());
        assert_eq!(target.as_deref(), expected);
    }
}

#[test]
fn ptx_that_only_resembles_a_declaration_is_skipped() {
    let text = b".version 8.0\n.target sm_80\n.file 1 \"a // .entry no( {\" // \xff\n\
        .extern .global .u32 theirs; .global .align 1 .b8 $str[2] = {1, 0}; .const .f32 a, b;\n\
        .func (.param .b32 r) f(.param .b32 p) { ld.global.u32 r, [p]; } .extern .entry later();\n\
        .entry k(.param.u64.ptr.global.align 16 x, /* .param .u8 c, */ .param .f64 y,\n\
        .param .align 4 .b8 z[0x6][2]) .pragma \"nounroll\"; .reqntid 8, 4 { ret; }\0.entry no() {}";
    let library = nvidia::read(text).unwrap();
    let [kernel] = &library.kernels[..] else { panic!("{:?}", library.kernels) };
    let found: Vec<_> = kernel.parameters.iter().map(|p| (p.kind, p.len)).collect();
    let buffer = ParameterKind::Buffer { alignment: 16, is_written: false };
    assert_eq!(found, [(buffer, 8), (ParameterKind::Float, 8), (ParameterKind::Unknown, 12)]);
    assert_eq!((kernel.workgroup_size, &*library.globals.concat()), (Some([8, 4, 1]), "ab"));
    assert!(library.code.ends_with(b"ret; }"));
}

#[test]
fn truncated_binaries_are_rejected_and_corruption_never_panics() {
    for name in IMAGES {
        let bytes = image(name);
        // Both ends of an image hold headers, so every offset there is tested.
        let ends = (0..120).chain(bytes.len() - 120..bytes.len());
        for at in ends.chain((120..bytes.len()).step_by(bytes.len() / 100 + 1)) {
            assert!(name == "kernels.ptx" || read(&bytes[..at]).is_err(), "{name} cut at {at}");
            let mut damaged = bytes.clone();
            damaged[at] ^= 0xA5;
            let _ = read(&damaged);
        }
    }
}
