//! Runs each parser on a fixed, seeded sample of mutated files.

use std::process::ExitCode;

use trunnion_fuzz::{PARSERS, Parser, seeds};
use trunnion_testkit::{CountingAllocator, Trial, run_tests};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Each parser gets about this many bytes in total, in at most `MAX_ROUNDS` files.
const TOTAL_LEN: usize = 8 << 20;
const MAX_ROUNDS: usize = 10_000;

fn main() -> ExitCode {
    let test = |(name, parser): (&'static str, Parser)| {
        Trial::test(name, move || {
            check_mutations(name, parser);
            Ok(())
        })
    };
    run_tests(PARSERS.map(test))
}

fn check_mutations(name: &str, parser: Parser) {
    let parse = |file: &[u8]| {
        let (outcome, allocated) =
            ALLOCATOR.on_this_thread(|| parser(file).map_err(|e| e.to_string()));
        // The count includes memory that was freed, and a decompressor's window.
        let allowed = (16 << 20) + 1024 * file.len() as u64;
        assert!(
            allocated.bytes < allowed,
            "{} bytes were allocated for {}",
            allocated.bytes,
            file.len()
        );
        outcome
    };
    seeds::regressions(name).iter().for_each(|file| drop(parse(file)));

    let seeds = seeds::valid(name);
    seeds.iter().for_each(|seed| parse(seed).unwrap());
    let rounds = (TOTAL_LEN * seeds.len() / seeds.concat().len()).min(MAX_ROUNDS);
    let mut random = Random(0x5EED);
    let is_rejected = |seed: &&Vec<u8>| {
        let mut file = seed.to_vec();
        (0..=random.below(3)).for_each(|_| mutate(&mut file, &mut random));
        parse(&file).is_err()
    };
    let rejected = seeds.iter().cycle().take(rounds).filter(is_rejected).count();
    assert!((rounds / 10..rounds).contains(&rejected), "{rejected} of {rounds} were rejected");
}

fn mutate(file: &mut Vec<u8>, random: &mut Random) {
    // Most of a file's structure is in its nonzero bytes, and near its start.
    let limit = [file.len(), file.len().min(2048)][random.below(2)];
    let at = (0..8).map(|_| random.below(limit)).find(|&at| file[at] != 0).unwrap_or(0);
    let extremes = [0, 1, u32::MAX.into(), 1 << 40, 1 << 63, u64::MAX - 7, u64::MAX];
    let bytes = match random.below(10) {
        0 => return file.truncate(at + 1),
        1 => return drop(file.splice(at..at, *b"999999999")),
        2 | 3 => extremes[random.below(extremes.len())].to_le_bytes().to_vec(),
        4 => vec![b"0123456789,()[]{}'\"<>x=-"[random.below(24)]],
        5 => vec![file[at] ^ 1 << random.below(8)],
        // Bytes copied from elsewhere in the file often form an almost valid id or offset.
        6 | 7 => file.iter().skip(random.below(limit) / 4 * 4 + at % 4).take(4).copied().collect(),
        _ => vec![random.below(256) as u8],
    };
    file[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
}

/// A seeded xorshift generator, so that failures are reproducible.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % limit
    }
}
