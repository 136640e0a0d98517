//! Feeds damaged input to each of trunnion's parsers, and to its verifier.
//!
//! Whatever the bytes, a parser gives a value or an error: never a panic, a hang or a large
//! allocation. `cargo xtask fuzz` searches for an exception, and the tests try a fixed sample.

mod code;
mod data;
// The CLI is a binary, so its parser is compiled here a second time.
#[path = "../../../crates/trunnion-cli/src/flagfile/syntax.rs"]
mod flagfile_syntax;
#[cfg(feature = "seeds")]
pub mod seeds;

/// Reads the bytes and uses what it finds, as the runtime would. It fails if they are refused.
pub type Parser = fn(&[u8]) -> Result<(), Box<dyn std::error::Error>>;

/// Each by its name.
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

/// For a step whose refusal does not end the others. Its message is made all the same.
fn attempt<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|error| error.to_string()).ok()
}
