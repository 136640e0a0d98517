//! Keeps on disk what a vendor's compiler made, for drivers that compile code as they load it.
//!
//! The cache only saves time, so nothing here fails: what cannot be read is compiled again, and what
//! cannot be written is not kept. Any number of threads and processes may share a folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

/// The most bytes that the files have together.
const MAX_LEN: u64 = 256 << 20;

/// A file takes at least this much of a disk, so this also bounds their number.
const BLOCK_LEN: u64 = 4096;

/// Ends the name of every file of ours, drafts too. No other file is ever removed.
const SUFFIX: &str = ".trunnion-binary";

type Hash = [u8; 32];

/// The binaries of one kind of device, with one version of its vendor's driver.
#[derive(Clone, Debug)]
pub struct DiskCache {
    folder: Option<PathBuf>,
    max_len: u64,
    device: Hash,
}

/// The place of one binary in a [`DiskCache`].
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    cache: &'a DiskCache,
    key: Hash,
}

impl DiskCache {
    /// A cache in `directory`, or one that keeps nothing. `device` identifies the compiler: our
    /// driver's name, the GPU, and the version of the vendor's driver.
    pub fn new(directory: Option<&Path>, device: &[&[u8]]) -> Self {
        Self { folder: directory.map(PathBuf::from), max_len: MAX_LEN, device: hash(device) }
    }

    /// The place for what is compiled from `content`: the code, and every option.
    pub fn entry(&self, content: &[&[u8]]) -> Entry<'_> {
        let version = env!("CARGO_PKG_VERSION").as_bytes();
        Entry { cache: self, key: hash(&[version, &self.device, &hash(content)]) }
    }

    /// Removes the files that were used longest ago, until the rest fit.
    fn prune(&self) -> io::Result<()> {
        let ours = |file: io::Result<fs::DirEntry>| {
            let file = file.ok()?;
            file.file_name().to_str()?.strip_suffix(SUFFIX)?;
            let about = file.metadata().ok()?;
            Some((about.modified().ok()?, about.len().max(BLOCK_LEN), file.path()))
        };
        let mut files: Vec<_> = fs::read_dir(self.folder()?)?.filter_map(ours).collect();
        files.sort_unstable();
        let mut newer_len = 0u64;
        for (_, len, path) in files.into_iter().rev() {
            newer_len = newer_len.saturating_add(len);
            if newer_len > self.max_len {
                // Another process may have been first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn folder(&self) -> io::Result<&PathBuf> {
        self.folder.as_ref().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Entry<'_> {
    /// Exactly the bytes that were last written here, unless they are gone or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let path = self.path().ok()?;
        let log = |cause: &io::Error| {
            tracing::debug!("compiling again, because {} cannot be used: {cause}", path.display());
        };
        self.read_file(&path).inspect_err(log).ok()
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = File::open(path)?;
        let mut checksum = Hash::default();
        let mut binary = Vec::new();
        (&file).read_exact(&mut checksum)?;
        (&file).take(self.cache.max_len).read_to_end(&mut binary)?;
        // A read-only cache is still usable.
        let _ = file.set_modified(SystemTime::now());
        if checksum == self.checksum(&binary) {
            Ok(binary)
        } else {
            Err(io::Error::other("the cached binary does not match its checksum"))
        }
    }

    /// Keeps `binary` in place of whatever was here. No reader sees a part of it.
    pub fn write(&self, binary: &[u8]) {
        let Some(directory) = &self.cache.folder else { return };
        let outcome = if (size_of::<Hash>() + binary.len()) as u64 <= self.cache.max_len {
            self.replace(binary).and_then(|()| self.cache.prune())
        } else {
            Err(io::Error::other("the binary is larger than the whole cache may be"))
        };
        if let Err(cause) = outcome {
            tracing::info!("cannot update the kernel cache in {}: {cause}", directory.display());
        }
    }

    /// Nothing is forced to the disk, as the checksum shows what a crash has left unfinished.
    fn replace(&self, binary: &[u8]) -> io::Result<()> {
        let folder = self.cache.folder()?;
        // What it holds is run as code, so it is the user's alone.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(folder)?;
        draft.write_all(&self.checksum(binary))?;
        draft.write_all(binary)?;
        draft.as_file().set_modified(SystemTime::now())?;
        draft.persist(self.path()?)?;
        Ok(())
    }

    fn checksum(&self, binary: &[u8]) -> Hash {
        hash(&[&self.key, binary])
    }

    fn path(&self) -> io::Result<PathBuf> {
        let name: String = self.key.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(self.cache.folder()?.join(name + SUFFIX))
    }
}

fn hash(parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_in(folder: &Path, device: &[&[u8]]) -> DiskCache {
        DiskCache {
            folder: Some(folder.join("cache")),
            max_len: 3 * BLOCK_LEN,
            device: hash(device),
        }
    }

    #[test]
    fn a_binary_is_found_only_by_its_content_device_and_driver() {
        let scratch = tempfile::tempdir().unwrap();
        let read = |device, content| cache_in(scratch.path(), device).entry(content).read();
        cache_in(scratch.path(), &[b"chip", b"1.0"]).entry(&[b"code", b"-O"]).write(b"binary");
        assert_eq!(read(&[b"chip", b"1.0"], &[b"code", b"-O"]).unwrap(), b"binary");
        assert_eq!(read(&[b"chip", b"1.1"], &[b"code", b"-O"]), None);
        assert_eq!(read(&[b"chap", b"1.0"], &[b"code", b"-O"]), None);
        assert_eq!(read(&[b"chip", b"1.0"], &[b"code-", b"O"]), None);
    }

    #[test]
    fn a_damaged_file_is_not_served_and_can_be_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = cache_in(scratch.path(), &[]);
        let (entry, other) = (cache.entry(&[b"a"]), cache.entry(&[b"b"]));
        [entry, other].iter().for_each(|entry| entry.write(b"binary"));
        let [whole, misplaced] = [entry, other].map(|e| fs::read(e.path().unwrap()).unwrap());
        let mut damaged = vec![misplaced, [&whole[..], b"!"].concat()];
        for at in 0..whole.len() {
            damaged.push(whole[..at].into());
            damaged.push([&whole[..at], &[!whole[at]], &whole[at + 1..]].concat());
        }
        for bytes in damaged {
            fs::write(entry.path().unwrap(), bytes).unwrap();
            assert_eq!(entry.read(), None);
        }
        entry.write(b"rebuilt");
        assert_eq!(entry.read().unwrap(), b"rebuilt");
    }

    #[test]
    fn what_was_used_longest_ago_goes_and_others_files_stay() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = cache_in(scratch.path(), &[]);
        let entries = [b"a", b"b", b"c", b"d", b"e"].map(|content| cache.entry(&[content]));
        entries[..3].iter().for_each(|entry| entry.write(b"binary"));
        let letter = cache.folder().unwrap().join("letter.txt");
        fs::write(&letter, [0; 4 * BLOCK_LEN as usize]).unwrap();
        entries[0].read().unwrap();
        entries[3].write(b"binary");
        entries[4].write(&[0; 3 * BLOCK_LEN as usize]);
        assert_eq!(entries.map(|entry| entry.read().is_some()), [true, false, true, true, false]);
        assert!(letter.exists());
    }

    #[test]
    fn a_reader_sees_a_whole_binary_while_others_write() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = DiskCache { max_len: MAX_LEN, ..cache_in(scratch.path(), &[]) };
        let entry = cache.entry(&[]);
        std::thread::scope(|scope| {
            for byte in 1..=4 {
                scope.spawn(move || {
                    for _ in 0..50 {
                        entry.write(&vec![byte; 1000 * usize::from(byte)]);
                        let read = entry.read().unwrap();
                        assert_eq!(read, vec![read[0]; 1000 * usize::from(read[0])]);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(cache.folder().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_made_keeps_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = cache_in(file.path(), &[]);
        cache.entry(&[]).write(b"binary");
        assert_eq!(cache.entry(&[]).read(), None);
    }
}
