//! A chain of dispatches whose buffers all change on every replay, timed as the floor's are.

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

/// For the longest chain: the host's microseconds, and the total beside the floor's.
const MOST_HOST_TIME: f64 = 20.0;
const MOST_OVER_THE_FLOOR: f64 = 1.15;

/// Prints the figures, and tells whether they meet their goals.
pub fn measure(device: &Device) -> Result<bool> {
    let (report, mut holds) = (run_floor()?, true);
    println!("| dispatches | host, µs | total, µs | best route's host | its total | ratio |");
    println!("| ---: | ---: | ---: | ---: | ---: | ---: |");
    for len in LENGTHS {
        let (host, total) = ours(device, len)?;
        let (floor_host, floor) = best_route(&report, len).ok_or("the floor has no right route")?;
        let ratio = total / floor;
        println!("| {len} | {host:.1} | {total:.1} | {floor_host:.1} | {floor:.1} | {ratio:.2} |");
        holds = host < MOST_HOST_TIME && ratio <= MOST_OVER_THE_FLOOR;
    }
    Ok(holds)
}

fn ours(device: &Device, len: u32) -> Result<(f64, f64)> {
    // SAFETY: the code is ours.
    let kernel = unsafe { device.load(include_bytes!("step.ptx").to_vec()) }?.kernel("step")?;
    let (kernel, mut recorder) = (kernel.with_workgroup_size([WIDTH, 1, 1])?, device.record());
    for index in 0..len {
        let [from, to] = [index, index + 1].map(|it| Slot(it % SLOTS).at_least(BYTES));
        // SAFETY: each buffer has a word for each thread.
        unsafe { recorder.launch(&kernel, [1; 3], args![from, to]) }?;
        recorder.barrier();
    }
    let chain = recorder.finish()?;
    let buffers = (0..SETS * SLOTS as usize).map(|_| device.upload(&[0; BYTES]));
    let buffers: Vec<Buffer> = buffers.collect::<trunnion::Result<_>>()?;
    let (mut hosts, mut totals) = (Vec::new(), Vec::new());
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

fn run_floor() -> Result<String> {
    let folder = temp_dir();
    fs::write(folder.path().join("floor.cu"), include_str!("cuda_replay_floor.cu"))?;
    let flags = ["-O2", "-arch=native", "-rdc=true", "floor.cu", "-o", "floor", "-lcudadevrt"];
    stdout_of(Command::new("nvcc").args(flags).current_dir(&folder));
    Ok(stdout_of(&mut Command::new(folder.path().join("floor"))))
}

/// The host's time and the total of the floor's fastest route, those with fixed buffers included.
fn best_route(report: &str, len: u32) -> Option<(f64, f64)> {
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
