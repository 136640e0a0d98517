//! Measurements for the report of `cargo xtask conformance`, which are not tests.
//!
//! With `--describe DRIVER` or `--time-replays DRIVER`, the program prints lines of the form
//! `name: value` about the driver's first device.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use trunnion_drivers::Driver;
use trunnion_hal::{CommandBuffer, Result, error};
use trunnion_testkit::DEVICES;

use crate::fixture::*;

const DISPATCHES: u32 = 200;
const SLOTS: u32 = 8;

/// Rebound replays cycle through more tables than any driver keeps recordings for.
const TABLES: usize = 9;

/// The bounds on the replays that are timed. Past the first, timing stops after `TIME_LIMIT`.
const REPLAYS: [usize; 2] = [5, 500];
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// Returns `None` if the command line is for the test harness.
pub fn run_if_requested() -> Option<ExitCode> {
    let [_, mode, driver] = &std::env::args().collect::<Vec<_>>()[..] else { return None };
    let driver = DEVICES.iter().find(|&name| name == driver)?;
    let outcome = match &**mode {
        "--describe" => describe(driver),
        "--time-replays" => time_replays(driver),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            println!("error: {}", error.to_string().replace('\n', " "));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// Prints what the list of devices has before it opens the device, which may fail or crash.
fn describe(driver: &'static str) -> Result<()> {
    let devices = Driver::named(driver).map_or(Ok(Vec::new()), Driver::devices)?;
    let info = devices.first().ok_or_else(|| error!(Unavailable, "the driver lists none"))?;
    println!("device: {}", info.description);
    println!("architecture: {}", info.architecture);
    println!("class: {:?}", info.class);
    println!("memory: {:.1} GiB", info.memory as f64 / f64::from(1 << 30));
    let print_version = |version: &String| println!("driver version: {version}");
    info.driver_version.iter().for_each(print_version);
    let opened = Fixture::open(driver)?;
    if info.driver_version.is_none() {
        opened.info().driver_version.iter().for_each(print_version);
    }
    Ok(())
}

fn time_replays(driver: &'static str) -> Result<()> {
    let fixture = Fixture::open(driver)?;
    let commands = fixture.commands(|recorder| {
        for index in 0..DISPATCHES {
            fixture.step(recorder, row_in(index % SLOTS), index);
            recorder.barrier();
        }
    });
    let build = if cfg!(debug_assertions) { "unoptimized" } else { "optimized" };
    println!("replay: {DISPATCHES} dispatches in sequence on {SLOTS} buffers, {build} build");
    for (name, tables) in [("unchanged", 1), ("rebound", TABLES)] {
        let (count, [host, total]) = measure(&fixture, &commands, tables)?;
        println!(
            "  {name}: host {host:.1?}, total {total:.1?} (medians of {count}), results right"
        );
    }
    Ok(())
}

/// Replays `commands` with each of `table_count` tables in turn, and checks every buffer. Returns
/// how many replays were timed, and the median times until a submission returned and completed.
fn measure(
    fixture: &Fixture,
    commands: &CommandBuffer,
    table_count: usize,
) -> Result<(usize, [Duration; 2])> {
    let mut expected = vec![[1; SLOTS as usize]; table_count];
    let tables: Vec<_> = expected.iter().map(|words| words.map(|word| fixture.row(word))).collect();
    let mut replay = |round: usize| -> Result<_> {
        let start = Instant::now();
        let done = fixture.submit(commands, &tables[round % table_count][..])?;
        let host = start.elapsed();
        done.wait()?;
        let total = start.elapsed();
        for index in 0..DISPATCHES {
            let word = &mut expected[round % table_count][(index % SLOTS) as usize];
            *word = stepped(*word, index);
        }
        Ok([host, total])
    };

    (0..TABLES).try_for_each(|round| replay(round).map(drop))?;
    let start = Instant::now();
    let rounds = (0..REPLAYS[1]).take_while(|&n| n < REPLAYS[0] || start.elapsed() < TIME_LIMIT);
    let mut times = rounds.map(replay).collect::<Result<Vec<_>>>()?;
    for (row, &word) in tables.iter().flatten().zip(expected.iter().flatten()) {
        if row.to_vec()? != bytes_of(&[word; ROW_WORDS]) {
            return Err(error!(Failed, "replays with {table_count} tables gave wrong results"));
        }
    }
    let medians = [0, 1].map(|which| {
        times.sort_unstable_by_key(|pair| pair[which]);
        times[times.len() / 2][which]
    });
    Ok((times.len(), medians))
}
