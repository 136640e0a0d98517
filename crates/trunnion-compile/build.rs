//! Hashes the crate's source code into `BUILD_ID`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=TRUNNION_COMPILE_BUILD_ID={:016x}", hasher.finish());
    Ok(())
}

fn hash_tree(directory: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            hash_tree(&path, hasher)?;
        } else if path.is_file() {
            (&path, fs::read(&path)?).hash(hasher);
        }
    }
    Ok(())
}
