//! The index of a sharded checkpoint, such as `model.safetensors.index.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};

use serde::Deserialize;

use crate::{Error, Result};

#[derive(Deserialize)]
struct ShardIndex {
    /// The file of each weight.
    weight_map: BTreeMap<String, PathBuf>,
}

/// Returns the distinct files that an index names, relative to the index's directory.
pub fn shard_names(index: &[u8]) -> Result<BTreeSet<PathBuf>> {
    let json = index.strip_prefix("\u{feff}".as_bytes()).unwrap_or(index);
    let ShardIndex { weight_map } = serde_json::from_slice(json).map_err(|cause| {
        Error::new(format!("this is not the index of a sharded model: {cause}"))
    })?;
    let names: BTreeSet<_> = weight_map.into_values().collect();
    let is_inside = |name: &PathBuf| {
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    match names.iter().find(|name| !is_inside(name)) {
        Some(name) => {
            Err(Error::new(format!("the shard {name:?} is outside the index's directory")))
        }
        None if names.is_empty() => Err(Error::new("the index names no shard")),
        None => Ok(names),
    }
}
