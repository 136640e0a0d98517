//! Times the call that submits a replay, with the same buffers and with others each time.

use std::time::{Duration, Instant};

use trunnion::Device;
use trunnion_testkit::amd;

use crate::subjects::{chain_table, record_chain};

const REPLAYS: u32 = 200;

pub fn report() {
    let device = Device::open("amdgpu").unwrap();
    println!("one submission on a simulated {}: median µs", amd::chip());
    println!("  dispatches  rebound  unchanged");
    for len in [200, 2000] {
        let [rebound, unchanged] =
            [2, 1].map(|tables| median(&device, len, tables).as_secs_f64() * 1e6);
        println!("{len:12}{rebound:9.2}{unchanged:11.2}");
    }
}

/// Returns the median time to submit a chain of `len` dispatches with each of `tables` tables in
/// turn. The device is idle at each submission, so the time includes no wait.
fn median(device: &Device, len: u32, tables: u32) -> Duration {
    let chain = record_chain(device, len);
    let buffers: Vec<_> = (0..tables).map(|_| chain_table(device, 1)).collect();
    let time = |replay: u32| {
        let start = Instant::now();
        let submitted = device.submit(&chain, &buffers[(replay % tables) as usize][..]);
        let elapsed = start.elapsed();
        submitted.unwrap().wait().unwrap();
        elapsed
    };
    let mut times: Vec<_> = (0..REPLAYS).map(time).collect();
    for table in &buffers {
        assert_eq!(table[0].to_vec().unwrap(), (REPLAYS / tables * len).to_ne_bytes());
    }
    times.sort();
    times[times.len() / 2]
}
