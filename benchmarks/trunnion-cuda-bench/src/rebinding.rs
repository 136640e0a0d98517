//! Times a chain of dispatches whose buffers all change on every replay, and compares it with the
//! same chain in `plain_cuda.cu`.

use std::fs;
use std::process::Command;
use std::time::Instant;

use trunnion::{Buffer, Device, Slot, args};
use trunnion_testkit::{stdout_of, temp_dir};

use crate::{Result, median, microseconds_since};

const LENGTHS: [u32; 2] = [100, 1000];
const SLOTS: u32 = 8;
const SETS: usize = 4;
const WIDTH: u32 = 256;
const BYTES: usize = 4 * WIDTH as usize;
const WARM_UPS: u32 = 20;
const REPLAYS: u32 = 200;

/// Prints a table of the host's time to submit a chain, and of the time until the chain completes.
pub fn measure(device: &Device) -> Result {
    let report = run_plain_cuda()?;
    println!("| dispatches | host, µs | total, µs | plain CUDA's host | its total | ratio |");
    println!("| ---: | ---: | ---: | ---: | ---: | ---: |");
    for len in LENGTHS {
        let (host, total) = time_trunnion(device, len)?;
        let fastest = fastest_strategy(&report, len);
        let (plain_host, plain) = fastest.ok_or("no strategy in plain CUDA was correct")?;
        let ratio = total / plain;
        println!("| {len} | {host:.1} | {total:.1} | {plain_host:.1} | {plain:.1} | {ratio:.2} |");
    }
    Ok(())
}

/// Returns the median host time and the median total time of a replay, in microseconds.
fn time_trunnion(device: &Device, len: u32) -> Result<(f64, f64)> {
    // SAFETY: `step.ptx` is part of this program, and only accesses its two arguments.
    let kernel = unsafe { device.load(include_bytes!("step.ptx").to_vec()) }?.kernel("step")?;
    let kernel = kernel.with_workgroup_size([WIDTH, 1, 1])?;
    let mut recorder = device.record();
    for index in 0..len {
        let [from, to] = [index, index + 1].map(|it| Slot(it % SLOTS).at_least(BYTES));
        // SAFETY: each buffer has a word for each thread.
        unsafe { recorder.launch(&kernel, [1; 3], args![from, to]) }?;
        recorder.barrier();
    }
    let chain = recorder.finish()?;
    let buffers = (0..SETS * SLOTS as usize).map(|_| device.upload(&[0; BYTES]));
    let buffers: Vec<Buffer> = buffers.collect::<trunnion::Result<_>>()?;
    let mut hosts = Vec::new();
    let mut totals = Vec::new();
    for (round, table) in (0..WARM_UPS + REPLAYS).zip(buffers.chunks(SLOTS as usize).cycle()) {
        let row =
            |first: u32| (first..first + WIDTH).flat_map(u32::to_ne_bytes).collect::<Vec<_>>();
        table[0].write(0, &row(7919 * round))?;
        device.wait_idle()?;
        let start = Instant::now();
        let completion = device.submit(&chain, table)?;
        let host = microseconds_since(start);
        completion.wait()?;
        let total = microseconds_since(start);
        if table[(len % SLOTS) as usize].to_vec()? != row(7919 * round + len) {
            return Err(format!("replay {round} of {len} dispatches is wrong").into());
        }
        if round >= WARM_UPS {
            hosts.push(host);
            totals.push(total);
        }
    }
    Ok((median(hosts), median(totals)))
}

/// Builds and runs `plain_cuda.cu`, and returns its report.
fn run_plain_cuda() -> Result<String> {
    let directory = temp_dir();
    fs::write(directory.path().join("plain.cu"), include_str!("plain_cuda.cu"))?;
    let flags = ["-O2", "-arch=native", "-rdc=true", "plain.cu", "-o", "plain", "-lcudadevrt"];
    stdout_of(Command::new("nvcc").args(flags).current_dir(&directory));
    Ok(stdout_of(&mut Command::new(directory.path().join("plain"))))
}

/// The host time and the total time of the fastest correct strategy in `report`, for a chain of
/// `len` kernels. Strategies with fixed buffers count too.
fn fastest_strategy(report: &str, len: u32) -> Option<(f64, f64)> {
    let times = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [count, .., "host", host, "us", "total", total, "us", "right"]
            if count.parse() == Ok(len) =>
        {
            Some((host.parse().ok()?, total.parse().ok()?))
        }
        _ => None,
    };
    report.lines().filter_map(times).min_by(|a: &(f64, f64), b| a.1.total_cmp(&b.1))
}
