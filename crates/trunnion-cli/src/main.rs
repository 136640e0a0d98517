//! Runs, times and inspects models compiled by IREE.

mod append;
mod bench;
mod call;
mod check;
mod compat;
mod compile;
mod console;
mod devices;
mod expected;
mod flagfile;
mod flags;
mod inspect;
mod interrupt;
mod load;
mod mapped;
mod outputs;
mod overwrite;
mod profile;
mod progress;
mod replace;
mod results;
mod run;
mod staging;
mod statistics;
mod tolerance;
mod values;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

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
    console::eprint_line(format_args!("error: {}", describe(&error)));
    if error.is::<flags::UsageError>() { USAGE_ERROR.into() } else { ExitCode::FAILURE }
}

/// Joins the messages of `error` and its causes. The message of a library error already includes
/// its source, so the chain ends there.
fn describe(error: &anyhow::Error) -> String {
    let mut messages = Vec::new();
    for cause in error.chain() {
        messages.push(cause.to_string());
        if cause.is::<trunnion::Error>() {
            break;
        }
    }
    messages.join(": ")
}

fn execute(stdout: &mut Stdout) -> Result<()> {
    #[cfg(feature = "cpu")]
    trunnion::exit_on_kernel_fault()?;
    let arguments = compat::with_subcommand(std::env::args_os());
    let arguments =
        compat::unsupported_flags::remove(flagfile::expand(arguments, &Cli::command())?)?;
    let cli = compat::listing::make_module_optional(Cli::command(), &arguments);
    let mut command = match cli.try_get_matches_from(arguments) {
        Ok(matches) => Cli::from_arg_matches(&matches)?.command,
        Err(help) if !help.use_stderr() => return Ok(help.print().map_err(Stdout::add_context)?),
        Err(usage) => return Err(usage.into()),
    };
    if let Some(flags) = command.model() {
        flags.machine.set_affinity()?;
    }
    console::start_logging(command.verbosity());
    if let Some(flags) = command.call().filter(|flags| flags.listing.is_given()) {
        return flags.listing.print(&flags.model.device_options(), stdout);
    }
    command.resolve_file_modes();
    overwrite::check(&command)?;
    match command {
        Command::Run(flags) => run::run(&flags, stdout),
        Command::Bench(flags) => match &flags.benchmark {
            Some(benchmark) => compat::benchmark::bench(&flags.call, benchmark, stdout),
            None => bench::bench(&flags, stdout),
        },
        Command::Check(flags) => check::check(&flags, stdout),
        Command::Compile(flags) => compile::compile(&flags, stdout),
        Command::Verify(flags) => verify::verify(&flags, stdout),
        Command::Devices(_) => Ok(devices::list(stdout)?),
        Command::Inspect(flags) => inspect::inspect(&flags, stdout),
        Command::Completions { shell } => {
            // The generator would panic if it could not write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trunnion", &mut script);
            Ok(stdout.write_all(&script)?)
        }
    }
}
