//! An on-disk cache of a compiler's output: the kernels of drivers that compile code at load time,
//! or compiled models.
//!
//! The cache only saves time, so no operation fails: an entry that cannot be read is compiled
//! again, and an entry that cannot be written is skipped. Any number of threads and processes may
//! share a directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

/// The limit on the total size of the cached kernels.
const MAX_LEN: u64 = 256 << 20;

/// Each file counts as at least one disk block, so [`MAX_LEN`] also bounds the number of files.
const BLOCK_LEN: u64 = 4096;

type Hash = [u8; 32];

/// Each file is a binary, followed by its entry's key and the binary's CRC-32.
const TRAILER_LEN: usize = size_of::<Hash>() + size_of::<u32>();

/// The binaries of one version of a compiler.
#[derive(Clone, Debug)]
pub struct DiskCache {
    directory: Option<PathBuf>,
    /// The suffix of every cache file, including temporary ones. No other file is ever removed.
    suffix: &'static str,
    max_len: u64,
    device: Hash,
}

/// The slot for one binary in a [`DiskCache`], which may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    cache: &'a DiskCache,
    key: Hash,
}

impl DiskCache {
    /// Opens a cache in `directory`, or a disabled cache for `None`. `device` identifies the
    /// compiler: our driver's name, the GPU, and the version of the vendor's driver.
    pub fn new(directory: Option<&Path>, device: &[&[u8]]) -> Self {
        let directory = directory.map(PathBuf::from);
        Self { directory, suffix: ".trunnion-binary", max_len: MAX_LEN, device: hash(device) }
    }

    /// Opens a cache of compiled models. It may share its directory with the caches of kernels, but
    /// has its own limit of `max_len` bytes.
    pub fn for_models(directory: &Path, max_len: u64) -> Self {
        Self { suffix: ".trunnion-model", max_len, ..Self::new(Some(directory), &[]) }
    }

    /// Returns the entry for the binary compiled from `content`, which must include the code and
    /// every compiler option.
    pub fn entry(&self, content: &[&[u8]]) -> Entry<'_> {
        let version = env!("CARGO_PKG_VERSION").as_bytes();
        Entry { cache: self, key: hash(&[version, &self.device, &hash(content)]) }
    }

    /// Removes the least recently used files until the rest fit the size limit.
    fn prune(&self) -> io::Result<()> {
        let cache_file = |file: io::Result<fs::DirEntry>| {
            let file = file.ok()?;
            file.file_name().to_str()?.strip_suffix(self.suffix)?;
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().max(BLOCK_LEN), file.path()))
        };
        let mut files: Vec<_> = fs::read_dir(self.directory()?)?.filter_map(cache_file).collect();
        files.sort_unstable();
        let mut newer_len = 0u64;
        for (_, len, path) in files.into_iter().rev() {
            newer_len = newer_len.saturating_add(len);
            if newer_len > self.max_len {
                // Another process may have removed the file already.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn create_directory(&self) -> io::Result<&PathBuf> {
        let directory = self.directory()?;
        // The cached binaries are run as code, so only the user may access the directory.
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        Ok(directory)
    }

    fn directory(&self) -> io::Result<&PathBuf> {
        self.directory.as_ref().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Entry<'_> {
    /// Returns the bytes that were last written to this entry, unless they are missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let (mut contents, len) = self.read_with(|mut file| {
            let mut contents = Vec::new();
            file.read_to_end(&mut contents).map(|_| contents)
        })?;
        contents.truncate(len);
        Some(contents)
    }

    /// Like [`read`](Self::read), but `read_all` brings the entry's file into memory. Returns the
    /// file's contents, and the length of the binary at their start.
    pub fn read_with<T: AsRef<[u8]>>(
        &self,
        read_all: impl FnOnce(&File) -> io::Result<T>,
    ) -> Option<(T, usize)> {
        let path = self.path().ok()?;
        let read = || {
            let file = File::open(&path)?;
            if file.metadata()?.len() > self.cache.max_len {
                return Err(io::Error::other("the file is larger than the whole cache may be"));
            }
            let contents = read_all(&file)?;
            // A read-only cache is still usable.
            let _ = file.set_modified(SystemTime::now());
            let len = contents.as_ref().len().saturating_sub(TRAILER_LEN);
            let (binary, trailer) = contents.as_ref().split_at(len);
            if trailer != self.trailer(binary) {
                return Err(io::Error::other("the cached binary does not match its checksum"));
            }
            Ok((contents, len))
        };
        let log = |cause: &io::Error| {
            tracing::debug!("compiling again, because {} cannot be used: {cause}", path.display());
        };
        read().inspect_err(log).ok()
    }

    /// Claims the work of filling this entry, so that others wait instead of repeating a long
    /// compilation. Returns `None` while another thread or process has the claim. If the file
    /// system has no locks, every caller gets a claim.
    pub fn try_claim(&self) -> Option<Claim> {
        let open = || {
            self.cache.create_directory()?;
            let path = self.path()?.with_extension(format!("lock{}", self.cache.suffix));
            io::Result::Ok((File::options().create(true).append(true).open(&path)?, path))
        };
        let lock = open().ok();
        match lock.as_ref().map(|(file, _)| file.try_lock()) {
            Some(Err(TryLockError::WouldBlock)) => None,
            _ => Some(Claim(lock)),
        }
    }

    /// Replaces the entry with `binary` atomically, so that no reader sees a partial file.
    pub fn write(&self, binary: &[u8]) {
        let Some(directory) = &self.cache.directory else { return };
        let outcome = if (binary.len() + TRAILER_LEN) as u64 <= self.cache.max_len {
            self.replace(binary).and_then(|()| self.cache.prune())
        } else {
            Err(io::Error::other("the binary is larger than the whole cache may be"))
        };
        if let Err(cause) = outcome {
            tracing::info!("cannot update the cache in {}: {cause}", directory.display());
        }
    }

    /// Does not call `fsync`, because the checksum detects a file that a crash left incomplete.
    fn replace(&self, binary: &[u8]) -> io::Result<()> {
        let directory = self.cache.create_directory()?;
        let mut temporary =
            tempfile::Builder::new().suffix(self.cache.suffix).tempfile_in(directory)?;
        temporary.write_all(binary)?;
        temporary.write_all(&self.trailer(binary))?;
        temporary.as_file().set_modified(SystemTime::now())?;
        temporary.persist(self.path()?)?;
        Ok(())
    }

    fn trailer(&self, binary: &[u8]) -> Vec<u8> {
        [&self.key[..], &crc32fast::hash(binary).to_le_bytes()].concat()
    }

    fn path(&self) -> io::Result<PathBuf> {
        let name: String = self.key.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(self.cache.directory()?.join(name + self.cache.suffix))
    }
}

/// The right to fill an [`Entry`]. It ends when this value is dropped, or when its process dies.
#[derive(Debug)]
pub struct Claim(Option<(File, PathBuf)>);

impl Drop for Claim {
    fn drop(&mut self) {
        let Some((file, path)) = &self.0 else { return };
        // A failure here, or a race with another claim, can only cause a repeated compilation.
        let _ = fs::remove_file(path);
        // Closing the file would not release the lock if a forked child has inherited the file.
        let _ = file.unlock();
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

    fn cache_in(directory: &Path, device: &[&[u8]]) -> DiskCache {
        DiskCache {
            max_len: 3 * BLOCK_LEN,
            ..DiskCache::new(Some(&directory.join("cache")), device)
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
    fn a_damaged_file_is_a_miss_and_can_be_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = cache_in(scratch.path(), &[]);
        let entry = cache.entry(&[b"a"]);
        let other = cache.entry(&[b"b"]);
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
    fn pruning_removes_the_least_recently_used_and_keeps_unrelated_files() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = cache_in(scratch.path(), &[]);
        let entries = [b"a", b"b", b"c", b"d", b"e"].map(|content| cache.entry(&[content]));
        entries[..3].iter().for_each(|entry| entry.write(b"binary"));
        let unrelated = cache.directory().unwrap().join("letter.txt");
        fs::write(&unrelated, [0; 4 * BLOCK_LEN as usize]).unwrap();
        entries[0].read().unwrap();
        entries[3].write(b"binary");
        entries[4].write(&[0; 3 * BLOCK_LEN as usize]);
        assert_eq!(entries.map(|entry| entry.read().is_some()), [true, false, true, true, false]);
        assert!(unrelated.exists());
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
        assert_eq!(fs::read_dir(cache.directory().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn nothing_is_cached_if_the_directory_cannot_be_created() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = cache_in(file.path(), &[]);
        cache.entry(&[]).write(b"binary");
        assert_eq!(cache.entry(&[]).read(), None);
    }
}
