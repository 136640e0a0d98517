//! `fuzz-seeds FOLDER` writes each parser's seeds into `FOLDER/NAME`.

use std::path::PathBuf;
use std::{env, fs, io};

use trunnion_fuzz::{PARSERS, seeds};

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    for (name, _) in PARSERS {
        fs::create_dir_all(root.join(name))?;
        for (index, seed) in [seeds::of(name), seeds::found(name)].concat().iter().enumerate() {
            fs::write(root.join(name).join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}
