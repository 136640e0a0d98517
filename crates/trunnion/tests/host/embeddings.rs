//! A table of embeddings is not mapped in large pages, and the other weights are.

use std::fs;

use trunnion::Parameters;
use trunnion_testkit::temp_dir;

const MIB: u64 = 1 << 20;
const HEADER_LEN: u64 = 4096;
const WEIGHT_LEN: u64 = 9 * MIB;

/// Which of the 2 MiB pages of a file of these weights lie whole in one region of the process.
fn whole_pages(names: [&str; 3]) -> Vec<u64> {
    let entries = (0..).zip(names).map(|(index, name)| {
        let (start, end) = (index * WEIGHT_LEN, (index + 1) * WEIGHT_LEN);
        format!(
            r#""{name}":{{"dtype":"U8","shape":[{WEIGHT_LEN}],"data_offsets":[{start},{end}]}}"#
        )
    });
    let mut header = format!("{{{}}}", Vec::from_iter(entries).join(",")).into_bytes();
    header.resize(HEADER_LEN as usize - 8, b' ');
    let folder = temp_dir();
    let path = folder.path().join("weights.safetensors");
    let data = vec![0; 3 * WEIGHT_LEN as usize];
    fs::write(&path, [&(HEADER_LEN - 8).to_le_bytes(), &header[..], &data].concat()).unwrap();
    // SAFETY: nothing changes the file.
    let _weights = unsafe { Parameters::map(&path) }.unwrap();

    let (maps, path) =
        (fs::read_to_string("/proc/self/maps").unwrap(), path.canonicalize().unwrap());
    let regions = maps.lines().filter(|line| line.ends_with(path.to_str().unwrap()));
    let pages = regions.flat_map(|line| {
        let words: Vec<_> =
            line.split([' ', '-']).filter_map(|it| u64::from_str_radix(it, 16).ok()).collect();
        let [start, end, offset, ..] = words[..] else { panic!("{line}") };
        offset.div_ceil(2 * MIB)..(offset + end - start) / (2 * MIB)
    });
    pages.collect()
}

#[test]
fn only_the_pages_within_the_table_are_cut() {
    assert_eq!(whole_pages(["up", "down", "head"]), Vec::from_iter(0..13));
    for name in ["model.embed_tokens.weight", "token_embd.weight", "wte.weight"] {
        assert_eq!(whole_pages([name, "up", "down"]), [0, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
        assert_eq!(whole_pages(["up", name, "down"]), [0, 1, 2, 3, 4, 9, 10, 11, 12]);
    }
}
