//! The CRC-32 checksums of a zipped module's entries.

use crate::zip::{self, Entry};
use crate::{Error, Result};

/// The checksums of a module's weights. Loading does not read the weights, so it does not verify
/// these.
#[derive(Clone)]
pub struct WeightChecksums(Vec<Entry>);

impl WeightChecksums {
    /// Verifies every entry except the weights, whose checksums are kept for later.
    pub(super) fn verify_code(entries: Vec<Entry>) -> Result<Self> {
        // The compiler names an entry by its kind: executables end in `.so` or `.fb`.
        let (weights, code): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.name.ends_with(".bin"));
        for entry in &code {
            let what = if entry.name == "module.fb" { "bytecode" } else { "executable" };
            check(entry, crc32fast::hash(&entry.stored), what)?;
        }
        Ok(Self(weights))
    }

    /// Returns the parts of the file that hold weights.
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|entry| &entry.stored[..])
    }

    /// Returns an error if any weights differ from what the compiler wrote. `crc32` hashes one
    /// segment, which lets the caller decide how the bytes are read.
    pub fn verify(&self, crc32: impl Fn(&[u8]) -> u32) -> Result<()> {
        self.0.iter().try_for_each(|entry| check(entry, crc32(&entry.stored), "weights"))
    }
}

impl std::fmt::Debug for WeightChecksums {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|entry| (&entry.name, entry.crc))).finish()
    }
}

/// Makes the checksums of a module from IREE's compiler match contents that were changed in place.
pub fn update_checksums(file: &mut [u8]) -> Result<()> {
    if zip::is_archive(file) { zip::update_checksums(file) } else { Ok(()) }
}

fn check(entry: &Entry, found: u32, what: &str) -> Result<()> {
    if found == entry.crc {
        return Ok(());
    }
    Err(Error::new(format!(
        "the module is damaged: the checksum of its {what} {:?} is {found:08x}, and should be \
         {:08x}; copy or compile it again",
        entry.name, entry.crc
    )))
}
