//! `fuzz-seeds DIRECTORY` writes each parser's seed files into `DIRECTORY/NAME`.

use std::path::PathBuf;
use std::{env, fs, io};

use trunnion_fuzz::{PARSERS, seeds};

fn main() -> io::Result<()> {
    let root = PathBuf::from(
        env::args_os().nth(1).ok_or(io::Error::other("usage: fuzz-seeds DIRECTORY"))?,
    );
    for (name, _) in PARSERS {
        fs::create_dir_all(root.join(name))?;
        for (index, seed) in
            [seeds::valid(name), seeds::regressions(name)].concat().iter().enumerate()
        {
            fs::write(root.join(name).join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}
