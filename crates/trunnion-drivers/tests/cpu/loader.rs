//! Loading real images, and damaged ones.

use std::ops::Range;

use object::{Object, ObjectSection};
use trunnion_formats::cpu::{Access, QUERY_SYMBOL, SharedObject};
use trunnion_hal::ErrorKind;

use crate::rig::*;

fn section(image: &[u8], name: &str) -> Range<usize> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(image).unwrap();
    let (start, len) = file.section_by_name(name).unwrap().file_range().unwrap();
    start as usize..(start + len) as usize
}

/// Replaces the only occurrence of `old` in a section.
fn patched(mut image: Vec<u8>, within: &str, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut starts = section(&image, within).filter(|&start| image[start..].starts_with(old));
    let (Some(start), None) = (starts.next(), starts.next()) else { panic!("not one {old:x?}") };
    image[start..][..new.len()].copy_from_slice(new);
    image
}

/// Returns copies of the image, each with some bits flipped in one byte of the range.
fn damaged(image: &[u8], bytes: Range<usize>) -> impl Iterator<Item = Vec<u8>> {
    bytes.flat_map(move |index| {
        [0x01, 0x10, 0x80, 0xFF].map(|bits| {
            let mut image = image.to_vec();
            image[index] ^= bits;
            image
        })
    })
}

#[test]
fn kernels_are_found_with_their_signatures() {
    let executable = load(&Rig::new(1), &image(), &[]).unwrap();
    let kernels = executable.kernels().iter();
    let found: Vec<_> = kernels.map(|k| (&*k.name, k.constant_count, k.binding_count)).collect();
    assert_eq!(found[..3], [("visit", 1, 1), ("mix", 1, 2), ("fail_at", 1, 1)]);
    assert_eq!(found.len(), 6);
}

#[test]
fn only_the_code_is_executable_and_nothing_stays_writable() {
    let (_rig, image) = (Rig::new(1), image());
    let object = SharedObject::parse(&image).unwrap();
    let [(code, Access::Execute)] = &object.page_protections().collect::<Vec<_>>()[..] else {
        panic!("{:?}", object.page_protections().collect::<Vec<_>>());
    };
    assert!(code.start > 0 && code.contains(&object.function(QUERY_SYMBOL).unwrap()));
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(" rwx"));
}

#[test]
fn an_unsupported_abi_version_error_names_the_supported_compilers() {
    // The query function's `cmp $6, %edi`.
    let image = patched(image(), ".text", &[0x83, 0xFF, 6], &[0x83, 0xFF, 9]);
    let phrases = ["version 9", "version 6", "3.11 to 3.14"];
    assert_error(load(&Rig::new(1), &image, &[]), ErrorKind::Unsupported, &phrases);
}

#[test]
fn an_import_is_rejected_by_name_unless_it_is_optional() {
    let (rig, image) = (Rig::new(1), image_of(include_str!("importer.mlir")));
    assert_error(load(&rig, &image, &[]), ErrorKind::Unsupported, &["from_a_plugin"]);
    let optional = patched(image, ".rodata", b"from_a_plugin", b"?");
    assert_eq!(load(&rig, &optional, &[]).unwrap().kernels()[0].name, "call");
}

#[test]
fn a_truncated_image_is_invalid_data() {
    let (rig, image) = (Rig::new(1), image());
    for len in 0..image.len() {
        assert_error(load(&rig, &image[..len], &[]), ErrorKind::InvalidData, &[]);
    }
}

/// Damaged headers can move the code, which would be unsafe to run, so this test only lays out the
/// image.
#[test]
fn damaged_headers_never_panic() {
    let image = image();
    let lay_out = |image: &[u8]| {
        let object = SharedObject::parse(image)?;
        let (query, len) = (object.function(QUERY_SYMBOL)?, object.memory_len());
        assert!(query < len && object.page_protections().all(|(pages, _)| pages.end <= len));
        object.write(&mut vec![0; len], u64::MAX - 0xFFF, |_| None)
    };
    lay_out(&image).unwrap();
    let headers = [0..section(&image, ".rodata").start, section(&image, ".dynamic")];
    let images = headers.into_iter().flat_map(|bytes| damaged(&image, bytes));
    assert!(images.filter(|image| lay_out(image).is_err()).count() > 1000);
}

#[test]
fn damaged_tables_are_rejected_and_never_followed_outside_the_image() {
    let (rig, image) = (Rig::new(1), image());
    for name in [".rela.dyn", ".rodata", ".data.rel.ro"] {
        let outcomes = damaged(&image, section(&image, name)).map(|image| load(&rig, &image, &[]));
        let kinds: Vec<_> = outcomes.filter_map(Result::err).map(|error| error.kind()).collect();
        assert!(kinds.contains(&ErrorKind::InvalidData), "{name}");
        // A changed flag or count can also produce a valid image that needs something unavailable.
        let expected = [ErrorKind::InvalidData, ErrorKind::Unsupported, ErrorKind::InvalidArgument];
        assert!(kinds.iter().all(|kind| expected.contains(kind)), "{name}: {kinds:?}");
    }
}
