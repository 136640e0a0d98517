//! Replays: one command buffer that is submitted many times.

use std::thread;

use trunnion_hal::{Binding, Buffer, CommandBuffer, Recorder};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(a_one_shot_runs_once);
    suite.add(changing_buffers_in_flight_build_one_graph);
    suite.add(an_unchanged_table_updates_nothing);
    suite.add(a_slot_may_change_its_kind_of_memory);
    suite.add(chains_of_1_and_1000_replay_in_order);
    suite.add(replays_in_flight_each_keep_their_own_table);
    suite.add(similar_recordings_each_use_their_own_parameters);
    suite.add(threads_share_a_kernel_and_a_command_buffer);
    suite.add(every_handle_may_be_dropped_in_flight);
    suite.add(random_programs_match_the_host);
}

fn a_one_shot_runs_once(fixture: &Fixture) {
    let [once, _] = fixture.one_shot_and_reusable(|recorder| fixture.step(recorder, row_in(0), 1));
    let row = fixture.row(0);
    assert_rejected(fixture.submit(&once, NO_SLOTS), &["slot 0"]);
    fixture.submit(&once, &[&row]).unwrap();
    assert_rejected(fixture.submit(&once.clone(), &[&row]), &["one submission"]);
    assert_row(&row, 1);
}

/// Records one command of each kind. Together they write `stepped(row + 1, 2)` to slot 1, where
/// `row` is the row in slot 0, and then clear slot 0.
fn every_command(fixture: &Fixture) -> CommandBuffer {
    let sum = fixture.row(0);
    fixture.commands(|recorder| {
        recorder.fill(row_in(1), &1u32.to_ne_bytes()).unwrap();
        recorder.barrier();
        fixture.add(recorder, [row_in(0), row_in(1), (&sum).into()]);
        recorder.barrier();
        recorder.update(row_in(0), &[0; ROW]).unwrap();
        recorder.copy(&sum, row_in(1)).unwrap();
        recorder.barrier();
        fixture.step(recorder, row_in(1), 2);
    })
}

// Guards against the failure in iree-org/iree#20095.
fn changing_buffers_in_flight_build_one_graph(fixture: &Fixture) {
    let calls: Vec<_> = (0..1000).map(|call| [fixture.row(call), fixture.row(0)]).collect();
    fixture.keep_busy();
    let before = fixture.statistics().graphs_built;
    let commands = every_command(fixture);
    for table in &calls {
        fixture.submit(&commands, &table[..]).unwrap();
    }
    assert_eq!(fixture.statistics().graphs_built - before, u64::from(!fixture.is_cpu()));
    for (call, [input, output]) in (0..).zip(&calls) {
        assert_row(input, 0);
        assert_row(output, stepped(call + 1, 2));
    }
}

// Guards against the failure in ggml-org/llama.cpp#9017, #19754.
fn an_unchanged_table_updates_nothing(fixture: &Fixture) {
    let commands = fixture.commands(|r| (0..8).for_each(|slot| fixture.step(r, row_in(slot), 1)));
    let mut rows = [(); 9].map(|()| fixture.row(0));
    let updates_for = |rows: &[Buffer]| {
        let before = fixture.statistics().graph_nodes_updated;
        fixture.submit(&commands, rows).unwrap();
        fixture.statistics().graph_nodes_updated - before
    };
    updates_for(&rows);
    assert_eq!(updates_for(&rows), 0);
    rows.swap(3, 8);
    // Without buffer device addresses, Vulkan has to record all the commands again.
    let most = if fixture.has_feature("bufferDeviceAddress") == Some(false) { 8 } else { 1 };
    assert!(updates_for(&rows) <= most, "one command uses the slot that changed");
    assert_eq!(updates_for(&rows), 0);
    for (index, steps) in [(0, 4), (3, 2), (8, 2)] {
        assert_row(&rows[index], (0..steps).fold(0, |word, _| stepped(word, 1)));
    }
}

fn a_slot_may_change_its_kind_of_memory(fixture: &Fixture) {
    let commands = every_command(fixture);
    let kinds = KINDS.into_iter().flat_map(|from| KINDS.map(|to| [from, to])).cycle();
    let buffer_with = |call, kind| fixture.buffer_with(kind, &bytes_of(&[call; ROW_WORDS]));
    let calls: Vec<_> =
        (0..18).zip(kinds).map(|(n, kinds)| kinds.map(|k| buffer_with(n, k))).collect();
    fixture.keep_busy();
    for table in &calls {
        fixture.submit(&commands, &table[..]).unwrap();
    }
    (0..).zip(&calls).for_each(|(call, [_, output])| assert_row(output, stepped(call + 1, 2)));
}

// Guards against the failure in ROCm/rocm-systems#10834.
fn chains_of_1_and_1000_replay_in_order(fixture: &Fixture) {
    for len in [1, 1000] {
        let chain = fixture.commands(|recorder| {
            for addend in 1..=len {
                fixture.step(recorder, row_in(0), addend);
                recorder.barrier();
            }
        });
        let rows = [fixture.row(0), fixture.row(1)];
        for row in [0, 1, 1, 0, 1, 0] {
            fixture.submit(&chain, &[&rows[row]]).unwrap();
        }
        for (start, row) in (0..).zip(&rows) {
            assert_row(row, (0..3).flat_map(|_| 1..=len).fold(start, stepped));
        }
    }
}

fn replays_in_flight_each_keep_their_own_table(fixture: &Fixture) {
    const STEPS: u32 = 20;
    let fixed = fixture.row(1);
    let chain = fixture.commands(|recorder| {
        for index in 0..STEPS {
            fixture.add(recorder, [row_in(index % 8), (&fixed).into(), row_in((index + 1) % 8)]);
            recorder.barrier();
        }
    });
    let tables: Vec<_> = (0..64).map(|call| [(); 8].map(|()| fixture.row(100 * call))).collect();
    fixture.keep_busy();
    tables.iter().for_each(|table| drop(fixture.submit(&chain, &table[..]).unwrap()));
    for (call, table) in (0..).zip(&tables) {
        (STEPS - 7..=STEPS).for_each(|sum| assert_row(&table[sum as usize % 8], 100 * call + sum));
    }
}

/// Records the same commands with different grids, constants, lengths and buffers each time, as a
/// model with dynamic shapes does.
fn similar_recordings_each_use_their_own_parameters(fixture: &Fixture) {
    let shapes = [(16, 1), (16, 1), (16, 2), (3, 2), (9, 2), (16, 1), (1, 7)];
    let rows = shapes.map(|_| [fixture.row(0), fixture.row(0)]);
    fixture.keep_busy();
    for (&(words, addend), [row, copy]) in shapes.iter().zip(&rows) {
        let part = |row| Buffer::span(row, 0, 4 * words as usize).unwrap();
        fixture.start(|recorder| {
            recorder.fill(part(row), &u32::to_ne_bytes(addend)).unwrap();
            for _ in 0..3 {
                recorder.barrier();
                fixture
                    .try_dispatch(recorder, "step", [words, 1, 1], &[addend], &[row.into()])
                    .unwrap();
            }
            recorder.barrier();
            recorder.copy(part(row), part(copy)).unwrap();
        });
    }
    for (&(words, addend), rows) in shapes.iter().zip(&rows) {
        let mut expected = [0; ROW_WORDS];
        expected[..words as usize].fill([addend; 3].into_iter().fold(addend, stepped));
        rows.iter().for_each(|row| assert_eq!(words_of(row), expected));
    }
}

// Guards against the failure in oneapi-src/level-zero#21, oneapi-src/unified-runtime#1629.
fn threads_share_a_kernel_and_a_command_buffer(fixture: &Fixture) {
    let shared = &fixture.step_of_slot_0(7);
    thread::scope(|scope| {
        for thread_index in 0..4 {
            scope.spawn(move || {
                let row = fixture.row(thread_index);
                let mut expected = thread_index;
                for round in 0..200 {
                    fixture.submit(shared, &[&row]).unwrap();
                    let completion = fixture
                        .start(|recorder| fixture.step(recorder, &row, thread_index + round));
                    expected = stepped(stepped(expected, 7), thread_index + round);
                    if round % 16 == thread_index {
                        completion.wait().unwrap();
                    }
                }
                assert_row(&row, expected);
            });
        }
    });
}

// Guards against the failure in coreylowman/cudarc#314.
fn every_handle_may_be_dropped_in_flight(fixture: &Fixture) {
    let outputs: Vec<_> = (0..30).map(|_| fixture.row(0)).collect();
    fixture.keep_busy();
    for (call, output) in (0..).zip(&outputs) {
        fixture.submit(&every_command(fixture), &[&fixture.row(call), output]).unwrap();
    }
    (0..).zip(&outputs).for_each(|(call, output)| assert_row(output, stepped(call + 1, 2)));
}

/// A command on rows, which are identified by their index.
#[derive(Clone, Copy)]
enum Op {
    Step(usize, u32),
    Add([usize; 3]),
    Copy(usize, usize),
    Fill(usize, u32),
    Update(usize, u32),
}

const ROWS: usize = 12;
/// Rows below this index are bound through slots, and the others statically.
const SLOTS: usize = 9;

impl Op {
    /// Returns random commands that share no row, and so need no barrier between them.
    fn wave(random: &mut fastrand::Rng) -> Vec<Self> {
        let mut rows: [usize; ROWS] = std::array::from_fn(|row| row);
        random.shuffle(&mut rows);
        let count = random.usize(..=ROWS / 3);
        let op = |&[a, b, c]: &[usize; 3]| match random.u8(..10) {
            0 => Self::Fill(a, random.u32(..)),
            1 => Self::Update(a, random.u32(..)),
            2 => Self::Copy(a, b),
            3..6 => Self::Add([a, b, c]),
            _ => Self::Step(a, random.u32(..)),
        };
        rows.as_chunks().0.iter().take(count).map(op).collect()
    }

    fn record<'a>(
        self,
        fixture: &Fixture,
        recorder: &mut Recorder,
        bind: impl Fn(usize) -> Binding<'a>,
    ) {
        match self {
            Self::Step(row, addend) => fixture.step(recorder, bind(row), addend),
            Self::Add(rows) => fixture.add(recorder, rows.map(bind)),
            Self::Copy(from, to) => recorder.copy(bind(from), bind(to)).unwrap(),
            Self::Fill(row, word) => recorder.fill(bind(row), &word.to_ne_bytes()).unwrap(),
            Self::Update(row, word) => {
                recorder.update(bind(row), &bytes_of(&[word; ROW_WORDS])).unwrap();
            }
        }
    }

    fn apply(self, words: &mut [u32; ROWS]) {
        match self {
            Self::Step(row, addend) => words[row] = stepped(words[row], addend),
            Self::Add([a, b, sum]) => words[sum] = words[a].wrapping_add(words[b]),
            Self::Copy(from, to) => words[to] = words[from],
            Self::Fill(row, word) | Self::Update(row, word) => words[row] = word,
        }
    }
}

/// The replays are not waited for, and a few slots swap their buffers between replays.
fn random_programs_match_the_host(fixture: &Fixture) {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let waves: Vec<_> = (0..random.usize(1..24)).map(|_| Op::wave(&mut random)).collect();
        let mut words = [(); ROWS].map(|()| random.u32(..));
        let mut rows = words.map(|word| fixture.row(word));
        let bind = |row: usize| if row < SLOTS { row_in(row as u32) } else { (&rows[row]).into() };
        let [once, reusable] = fixture.one_shot_and_reusable(|recorder| {
            for wave in &waves {
                wave.iter().for_each(|op| op.record(fixture, recorder, bind));
                recorder.barrier();
            }
        });
        fixture.keep_busy();
        for commands in [&once].into_iter().chain([&reusable; 8]) {
            fixture.submit(commands, &rows[..SLOTS]).unwrap();
            waves.iter().flatten().for_each(|op| op.apply(&mut words));
            for _ in 0..random.usize(..4) {
                let a = random.usize(..SLOTS);
                let b = random.usize(..SLOTS);
                rows.swap(a, b);
                words.swap(a, b);
            }
        }
        let expected = words.map(|word| vec![word; ROW_WORDS]);
        assert_eq!(rows.each_ref().map(words_of), expected, "seed {seed}");
    }
}
