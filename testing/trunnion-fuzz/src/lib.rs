//! Feeds corrupt input to each of trunnion's parsers, and to its bytecode verifier.
//!
//! For any input, a parser must return a value or an error, and never panic, hang or make a large
//! allocation. `cargo xtask fuzz` searches for a counterexample, and the tests try a fixed sample.

mod code;
mod data;
// The CLI is a binary, so its parser is compiled here a second time.
#[path = "../../../crates/trunnion-cli/src/flagfile/syntax.rs"]
mod flagfile_syntax;
#[cfg(feature = "seeds")]
pub mod seeds;

/// A fuzz target. It parses the bytes and uses the result as the runtime would, and returns an
/// error if the bytes are rejected.
pub type Parser = fn(&[u8]) -> Result<(), Box<dyn std::error::Error>>;

/// Every fuzz target, by name.
pub const PARSERS: [(&str, Parser); 12] = [
    ("module", code::module),
    ("elf", code::elf),
    ("container", code::container),
    ("ptx", code::ptx),
    ("nvidia", code::nvidia),
    ("amd", code::amd),
    ("spirv", code::spirv),
    ("vulkan", code::vulkan),
    ("numpy", data::numpy),
    ("weights", data::weights),
    ("text", data::text),
    ("flagfile", data::flagfile),
];

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Discards the error of a step whose failure should not stop the later steps. The error is still
/// formatted, to exercise its `Display`.
fn attempt<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|error| error.to_string()).ok()
}
