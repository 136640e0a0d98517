//! Keeps large constants away from IREE's compiler, and writes them into the finished module.
//!
//! The compiler would need several copies of each constant, as text and as data, although it only
//! has to know the sizes. So the source names resources that it does not define. Before the last
//! stage, each becomes a marker followed by zeros, which the data then overwrites.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use trunnion_formats::{ElementType, module};

use crate::error::{ensure, error};
use crate::mlir::{ConstantData, RESOURCE_PREFIX};
use crate::{Result, Tools};

/// The constants that a module's source omits, by the numbers of their resources.
pub(crate) type Deferred = BTreeMap<usize, ConstantData>;

/// A marker is a prefix that all markers share, and then the number of its resource.
const PREFIX_LEN: usize = 16;
const MARKER_LEN: usize = PREFIX_LEN + size_of::<usize>();

/// The space that a lowered module reserves for deferred constants.
pub(crate) struct Reserved {
    prefix: Vec<u8>,
    constants: Deferred,
}

/// Replaces each of the `constants` in the text of a lowered module by a marker and zeros.
pub(crate) fn reserve(lowered: &mut String, constants: &Deferred) -> Result<Reserved> {
    // The text has all the other constants, so none of them contains its hash. Unlike a random
    // prefix, the hash gives equal models equal text.
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&*lowered);
    let prefix = [*b"deferred", hash.to_le_bytes()].concat();
    let mut reserved = Reserved { prefix, constants: Deferred::new() };
    let mut text = String::with_capacity(lowered.len());
    let mut copied = 0;
    for (start, _) in lowered.match_indices(RESOURCE_PREFIX) {
        let Some(mention) = Mention::parse(&lowered[start..]) else { continue };
        let Some(data) = constants.get(&mention.number) else { continue };
        // A node's name may look like a resource, but is always inside a string.
        let line = lowered[..start].rsplit('\n').next().unwrap_or_default();
        if line.matches('"').count() % 2 == 1 {
            continue;
        }
        let len = data.len();
        ensure!(mention.data_len == len, Failed, "the compiler changed the type of a constant");
        let marker = [&reserved.prefix[..], &mention.number.to_le_bytes()].concat();
        let _ = write!(
            text,
            "{}#util.composite<{len}xi8, [dense<\"0x{}\"> : vector<{MARKER_LEN}xi8>, \
             #util.byte_pattern<0> : tensor<{}xi8>]>",
            &lowered[copied..start],
            const_hex::encode(marker),
            len - MARKER_LEN
        );
        copied = start + mention.text_len;
        reserved.constants.insert(mention.number, data.clone());
    }
    *lowered = text + &lowered[copied..];
    Ok(reserved)
}

impl Reserved {
    /// Writes the constants into the compiled module.
    pub(crate) fn fill(self, compiled: &mut [u8], tools: &Tools) -> Result<()> {
        if self.constants.is_empty() {
            return Ok(());
        }
        tools.report("writing the weights");
        let misplaced = || error!(Failed, "the compiler did not reserve space for a constant");
        let mut missing: BTreeSet<_> = self.constants.keys().collect();
        let mut rest = &mut *compiled;
        while let Some(start) = memchr::memmem::find(rest, &self.prefix) {
            ensure!(!tools.is_cancelled(), Failed, "the compilation was cancelled");
            let number = rest[start + PREFIX_LEN..].first_chunk().ok_or_else(misplaced)?;
            let number = usize::from_le_bytes(*number);
            let data = self.constants.get(&number).ok_or_else(misplaced)?;
            let space;
            (space, rest) = rest[start..].split_at_mut_checked(data.len()).ok_or_else(misplaced)?;
            space.copy_from_slice(&data.bytes()?);
            missing.remove(&number);
        }
        if !missing.is_empty() {
            return Err(misplaced());
        }
        module::update_checksums(compiled).map_err(|cause| error!(Failed, "{cause}"))
    }
}

/// An attribute such as `dense_resource<constant3> : tensor<2x3xf32>`.
struct Mention {
    number: usize,
    data_len: usize,
    text_len: usize,
}

impl Mention {
    fn parse(text: &str) -> Option<Self> {
        let (number, rest) = text.strip_prefix(RESOURCE_PREFIX)?.split_once('>')?;
        let (tensor, rest) = rest.strip_prefix(" : tensor<")?.split_once('>')?;
        let mut parts = tensor.rsplit('x');
        let element: ElementType = parts.next()?.parse().ok()?;
        let shape: Vec<usize> = parts.map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let data_len = element.byte_len(&shape)?;
        Some(Self { number: number.parse().ok()?, data_len, text_len: text.len() - rest.len() })
    }
}
