//! Runs, times and inspects models compiled by IREE.

mod bench;
mod call;
mod check;
mod compile;
mod console;
mod devices;
mod expected;
mod flagfile;
mod flags;
mod inspect;
mod load;
mod outputs;
mod progress;
mod results;
mod run;
mod staging;
mod values;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::console::Stdout;
use crate::flags::{Cli, Command};

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let mut stdout = Stdout::new();
    let outcome = execute(&mut stdout);
    let flushed = stdout.flush();
    let Err(error) = outcome.and_then(|()| Ok(flushed?)) else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        // There is nowhere left to report that stderr failed.
        let _ = usage.print();
        return USAGE_ERROR.into();
    }
    console::tell(format_args!("error: {error:#}"));
    if error.is::<flagfile::Malformed>() { USAGE_ERROR.into() } else { ExitCode::FAILURE }
}

fn execute(stdout: &mut Stdout) -> Result<()> {
    #[cfg(feature = "cpu")]
    trunnion::exit_on_kernel_fault()?;
    let arguments = flagfile::expand(std::env::args_os(), &Cli::command())?;
    match Cli::try_parse_from(arguments).map(|cli| cli.command) {
        Ok(Command::Run(flags)) => run::run(&flags, stdout),
        Ok(Command::Bench(flags)) => bench::bench(&flags, stdout),
        Ok(Command::Check(flags)) => check::check(&flags, stdout),
        Ok(Command::Compile(flags)) => compile::compile(&flags, stdout),
        Ok(Command::Devices) => Ok(devices::list(stdout)?),
        Ok(Command::Inspect(flags)) => inspect::inspect(&flags, stdout),
        Ok(Command::Completions { shell }) => {
            // The generator would panic if it could not write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trunnion", &mut script);
            Ok(stdout.write_all(&script)?)
        }
        Err(help) if !help.use_stderr() => Ok(help.print().map_err(Stdout::explain)?),
        Err(usage) => Err(usage.into()),
    }
}
