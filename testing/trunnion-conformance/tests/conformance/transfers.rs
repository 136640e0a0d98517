//! Copy, fill, update and barrier.

use trunnion_hal::{Binding, Buffer, MemoryKind, Recorder, Slot};

use crate::fixture::*;
use crate::suite::Suite;

const OFFSETS: [usize; 6] = [0, 1, 2, 3, 7, 64];
const LENS: [usize; 9] = [0, 1, 2, 3, 5, 16, 63, 257, 4099];
/// Each case has a separate region of this many bytes, so that a write past its end is detected.
const CELL: usize = 4 * (64 + 4099 + 13);

pub fn register(suite: &mut Suite) {
    suite.add(copies_between_all_kinds_at_unaligned_offsets);
    suite.add(many_aligned_copies_of_unequal_lengths);
    suite.add(fills_with_each_pattern_at_unaligned_offsets);
    suite.add(updates_at_unaligned_offsets);
    suite.add(long_transfers);
    suite.add(an_update_copies_its_data_when_recorded);
    suite.add(a_replayed_upload_rereads_host_memory);
    suite.add(barriers_order_transfers);
    suite.add(conflicting_transfers_stay_in_bounds);
    suite.add(empty_command_buffers_complete_in_order);
    suite.add(invalid_commands_are_rejected_and_recording_continues);
}

/// Returns the start and length of each case in bytes, with [`OFFSETS`] and [`LENS`] scaled by
/// `width`.
fn cases(width: usize) -> impl Iterator<Item = (usize, usize)> {
    let shapes = OFFSETS.into_iter().flat_map(|offset| LENS.map(|len| (offset, len)));
    shapes.enumerate().map(move |(cell, (offset, len))| (cell * CELL + offset * width, len * width))
}

const CASES_LEN: usize = OFFSETS.len() * LENS.len() * CELL;

/// Maps a buffer index, a start and a length to a static or a dynamic binding.
type Part<'a> = &'a dyn Fn(usize, usize, usize) -> Binding<'a>;

/// Asserts that the commands change the first buffer from `before` to `after`, as one-shot and as
/// reusable command buffers, with static and with dynamic bindings.
#[track_caller]
fn check(
    fixture: &Fixture,
    buffers: &[Buffer],
    [before, after]: [&[u8]; 2],
    record: impl Fn(&mut Recorder, Part<'_>),
) {
    let statics: Part<'_> = &|index, start, len| buffers[index].span(start, len).unwrap().into();
    let slots: Part<'_> = &|index, start, len| Slot(index as u32).span(start, len);
    for part in [statics, slots] {
        for commands in fixture.one_shot_and_reusable(|recorder| record(recorder, part)) {
            buffers[0].write(0, before).unwrap();
            fixture.submit(&commands, buffers).unwrap();
            assert_holds(&buffers[0], after);
        }
    }
}

fn copies_between_all_kinds_at_unaligned_offsets(fixture: &Fixture) {
    let source = noise(1, CELL);
    let before = noise(2, CASES_LEN);
    let mut after = before.clone();
    for (from, (start, len)) in cases(1).enumerate() {
        after[start..][..len].copy_from_slice(&source[from..][..len]);
    }
    for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
        let buffers = [fixture.buffer_with(to, &before), fixture.buffer_with(from, &source)];
        check(fixture, &buffers, [&before, &after], |recorder, part| {
            for (from, (start, len)) in cases(1).enumerate() {
                recorder.copy(part(1, from, len), part(0, start, len)).unwrap();
            }
        });
    }
}

/// A driver may batch aligned copies. One copy has an odd length, and the last reads what the
/// others wrote.
fn many_aligned_copies_of_unequal_lengths(fixture: &Fixture) {
    let lens = [16, 4096, 48, 33_008, 512].repeat(14).into_iter().chain([5, 32, 70_000]);
    let mut end = 0;
    let ranges: Vec<_> = lens
        .map(|len| {
            let start = usize::next_multiple_of(end + 1, 16);
            end = start + len;
            (start, len)
        })
        .collect();
    let source = noise(1, end);
    let before = noise(2, end + 8192);
    let mut after = before.clone();
    for &(start, len) in &ranges {
        after[start..][..len].copy_from_slice(&source[start - 16..][..len]);
    }
    after.copy_within(..8192, end);
    for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
        let buffers = [fixture.buffer_with(to, &before), fixture.buffer_with(from, &source)];
        check(fixture, &buffers, [&before, &after], |recorder, part| {
            for &(start, len) in &ranges {
                recorder.copy(part(1, start - 16, len), part(0, start, len)).unwrap();
            }
            recorder.barrier();
            recorder.copy(part(0, 0, 8192), part(0, end, 8192)).unwrap();
        });
    }
}

fn fills_with_each_pattern_at_unaligned_offsets(fixture: &Fixture) {
    let before = noise(3, CASES_LEN);
    for pattern in [&[0xA1][..], &[0xB1, 0xB2], &[0xC1, 0xC2, 0xC3, 0xC4]] {
        let mut after = before.clone();
        for (start, len) in cases(pattern.len()) {
            after[start..][..len].copy_from_slice(&pattern.repeat(len / pattern.len()));
        }
        for kind in KINDS {
            check(
                fixture,
                &[fixture.buffer_with(kind, &before)],
                [&before, &after],
                |recorder, part| {
                    for (start, len) in cases(pattern.len()) {
                        recorder.fill(part(0, start, len), pattern).unwrap();
                    }
                },
            );
        }
    }
}

fn updates_at_unaligned_offsets(fixture: &Fixture) {
    let before = noise(4, CASES_LEN);
    let mut after = before.clone();
    for (start, len) in cases(1) {
        after[start..][..len].copy_from_slice(&noise(start as u64, len));
    }
    for kind in KINDS {
        check(
            fixture,
            &[fixture.buffer_with(kind, &before)],
            [&before, &after],
            |recorder, part| {
                for (start, len) in cases(1) {
                    recorder.update(part(0, start, len), &noise(start as u64, len)).unwrap();
                }
            },
        );
    }
}

/// The transfers are long enough for a driver to split each into chunks.
fn long_transfers(fixture: &Fixture) {
    const LEN: usize = (5 << 20) + 12;
    let before = noise(5, 3 * LEN + 9);
    let data = noise(6, LEN);
    let after = [&before[..4], &[1, 2, 3, 4].repeat(LEN / 4), &before[LEN + 4..][..1], &data];
    let after = [&after.concat(), &before[2 * LEN + 5..][..2], &data, &before[3 * LEN + 7..]];
    let buffers = [fixture.upload(&before).unwrap()];
    check(fixture, &buffers, [&before, &after.concat()], |recorder, part| {
        recorder.fill(part(0, 4, LEN), &[1, 2, 3, 4]).unwrap();
        recorder.update(part(0, LEN + 5, LEN), &data).unwrap();
        recorder.barrier();
        recorder.copy(part(0, LEN + 5, LEN), part(0, 2 * LEN + 7, LEN)).unwrap();
    });
}

// Guards against the failure in ROCm/hip#3902.
fn an_update_copies_its_data_when_recorded(fixture: &Fixture) {
    let mut data = vec![1; ROW];
    let update = fixture.commands(|recorder| {
        recorder.update(row_in(0), &data).unwrap();
        data.fill(2);
    });
    drop(data);
    for _ in 0..10 {
        fixture.trim().unwrap();
        let _reusing_freed_memory =
            [(); 8].map(|()| fixture.buffer_with(MemoryKind::Host, &[3; ROW]));
        let row = fixture.row(0);
        fixture.submit(&update, &[&row]).unwrap();
        assert_holds(&row, &[1; ROW]);
    }
}

// Guards against the failure in ROCm/hip#3902.
fn a_replayed_upload_rereads_host_memory(fixture: &Fixture) {
    let host = fixture.buffer_with(MemoryKind::Host, &[0; ROW]);
    let device = fixture.row(0);
    let upload = fixture.commands(|recorder| recorder.copy(&host, &device).unwrap());
    for byte in 1..10 {
        host.map_mut().unwrap().fill(byte);
        fixture.submit(&upload, NO_SLOTS).unwrap();
        assert_holds(&device, &[byte; ROW]);
    }
}

fn barriers_order_transfers(fixture: &Fixture) {
    const LEN: usize = 1 << 18;
    const HOPS: usize = 12;
    let before = noise(7, (HOPS + 1) * LEN);
    let after = [&vec![9; HOPS * LEN], &before[..LEN]].concat();
    check(fixture, &[fixture.upload(&before).unwrap()], [&before, &after], |recorder, part| {
        for start in (0..HOPS).map(|hop| hop * LEN) {
            recorder.copy(part(0, start, LEN), part(0, start + LEN, LEN)).unwrap();
            recorder.barrier();
            recorder.fill(part(0, start, LEN), &[9]).unwrap();
        }
    });
}

/// Safe code can omit a barrier. Each byte must then hold one of the values written to it.
fn conflicting_transfers_stay_in_bounds(fixture: &Fixture) {
    const LEN: usize = 1 << 18;
    let buffer = fixture.upload(&[0; LEN + 2]).unwrap();
    let inner = buffer.slice(1, LEN).unwrap();
    fixture.start(|recorder| (1..=4).for_each(|byte| recorder.fill(&inner, &[byte]).unwrap()));
    let bytes = buffer.to_vec().unwrap();
    assert_eq!((bytes[0], bytes[LEN + 1]), (0, 0));
    assert!(bytes[1..=LEN].iter().all(|byte| (1..=4).contains(byte)));
}

fn empty_command_buffers_complete_in_order(fixture: &Fixture) {
    for barriers in [0, 1, 3] {
        for commands in
            fixture.one_shot_and_reusable(|recorder| (0..barriers).for_each(|_| recorder.barrier()))
        {
            let earlier = fixture.keep_busy();
            fixture.submit(&commands, NO_SLOTS).unwrap().wait().unwrap();
            assert!(earlier.is_done().unwrap());
        }
    }
}

fn invalid_commands_are_rejected_and_recording_continues(fixture: &Fixture) {
    let buffer = fixture.upload(b"abcdefgh").unwrap();
    let part = |start, len| buffer.span(start, len).unwrap();
    let mut recorder = fixture.record();
    assert_rejected(recorder.copy(part(0, 2), part(4, 3)), &["2 bytes", "target 3"]);
    assert_rejected(recorder.copy(part(0, 4), part(3, 4)), &["overlap"]);
    assert_rejected(recorder.copy(Slot(0).span(3, 4), Slot(0).span(0, 4)), &["overlap"]);
    assert_rejected(recorder.fill(part(0, 6), &[0; 3]), &["3 bytes", "1, 2 or 4"]);
    assert_rejected(recorder.fill(part(0, 6), &[]), &["0 bytes"]);
    assert_rejected(recorder.fill(part(0, 6), &[0; 4]), &["6 bytes", "4-byte"]);
    assert_rejected(recorder.fill(part(1, 2), &[0; 2]), &["multiple of 2"]);
    assert_rejected(recorder.update(part(0, 2), b"xyz"), &["3 bytes", "target 2"]);
    assert_rejected(recorder.fill(Slot(0).span(usize::MAX, 1), &[0]), &["slot 0"]);
    recorder.copy(part(0, 4), part(4, 4)).unwrap();
    fixture.submit(&recorder.finish().unwrap(), NO_SLOTS).unwrap();
    assert_holds(&buffer, b"abcdabcd");
}
