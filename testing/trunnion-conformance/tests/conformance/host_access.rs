//! The host never touches a buffer that work in flight uses.

use std::thread;

use trunnion_hal::{MemoryKind, Semaphore};

use crate::fixture::*;
use crate::suite::Suite;

const MAPPABLE: [MemoryKind; 2] = [MemoryKind::Host, MemoryKind::Shared];

pub fn register(suite: &mut Suite) {
    suite.add(reads_and_writes_at_unaligned_offsets);
    suite.add(a_write_split_across_threads_is_complete);
    suite.add(a_read_waits_for_work_in_flight);
    suite.add(a_write_comes_between_earlier_and_later_work);
    suite.add(a_mapping_waits_for_work_in_flight);
    suite.add(device_memory_cannot_be_mapped);
    suite.add(a_mapped_buffer_cannot_be_submitted);
    suite.add(mappings_follow_rusts_borrow_rules);
    suite.add(blocked_work_fails_if_its_buffer_is_mapped);
    suite.add(a_read_never_sees_half_of_a_submission);
}

fn reads_and_writes_at_unaligned_offsets(fixture: &Fixture) {
    const LEN: usize = 10 << 20;
    for kind in KINDS {
        let mut expected = noise(0, LEN);
        let buffer = fixture.buffer_with(kind, &expected);
        for (offset, len) in [(1, 1), (3, 61), (LEN - 1, 1), (LEN, 0), (77, (9 << 20) + 3)] {
            let data = noise(offset as u64, len);
            buffer.write(offset, &data).unwrap();
            expected[offset..][..len].copy_from_slice(&data);
            let mut part = vec![0; len];
            buffer.read(offset / 2, &mut part).unwrap();
            assert!(part == expected[offset / 2..][..len], "{len} bytes at {}", offset / 2);
        }
        assert_holds(&buffer, &expected);
    }
}

fn a_write_split_across_threads_is_complete(fixture: &Fixture) {
    // The period divides no power of two, so no two chunks of the write hold the same bytes.
    let data = noise(0, 1_000_003).repeat(35);
    let buffer = fixture.allocate(MemoryKind::Device, data.len() + 2).unwrap();
    fixture.keep_busy();
    fixture.start(|recorder| recorder.fill(&buffer, &[9]).unwrap());
    buffer.write(1, &data).unwrap();
    assert!(buffer.to_vec().unwrap() == [&[9], &data[..], &[9]].concat());
}

fn a_read_waits_for_work_in_flight(fixture: &Fixture) {
    let expected = spun(1);
    for kind in KINDS {
        let word = fixture.buffer_with(kind, &bytes_of(&[1]));
        fixture.start(|recorder| fixture.spin(recorder, &word));
        assert_eq!(words_of(&word), [expected]);
    }
}

// Guards against the failure in ROCm/hip#3902.
fn a_write_comes_between_earlier_and_later_work(fixture: &Fixture) {
    let copy = fixture.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    for kind in KINDS {
        let input = fixture.allocate(kind, ROW).unwrap();
        let outputs: Vec<_> = (0..20).map(|_| fixture.row(0)).collect();
        fixture.keep_busy();
        let mut data = [0; ROW];
        for (byte, output) in (1..).zip(&outputs) {
            data.fill(byte);
            input.write(0, &data).unwrap();
            fixture.submit(&copy, &[&input, output]).unwrap();
        }
        (1..).zip(&outputs).for_each(|(byte, output)| assert_holds(output, &[byte; ROW]));
    }
}

fn a_mapping_waits_for_work_in_flight(fixture: &Fixture) {
    let step = fixture.step_of_slot_0(1);
    for kind in MAPPABLE {
        let row = fixture.buffer_with(kind, &[0; ROW]);
        fixture.keep_busy();
        fixture.submit(&step, &[&row]).unwrap();
        assert_eq!(*row.map().unwrap(), bytes_of(&[1; ROW_WORDS]));

        fixture.keep_busy();
        fixture.submit(&step, &[&row]).unwrap();
        row.map_mut().unwrap().copy_from_slice(&bytes_of(&[2; ROW_WORDS]));
        fixture.submit(&step, &[&row]).unwrap();
        assert_eq!(*row.slice(4, 4).unwrap().map().unwrap(), bytes_of(&[63]));
    }
}

fn device_memory_cannot_be_mapped(fixture: &Fixture) {
    assert_rejected(fixture.row(0).map(), &["cannot be mapped", "host or shared"]);
    assert_rejected(fixture.row(0).map_mut(), &["cannot be mapped"]);
}

fn a_mapped_buffer_cannot_be_submitted(fixture: &Fixture) {
    let step = fixture.step_of_slot_0(1);
    for kind in MAPPABLE {
        let row = fixture.buffer_with(kind, &[0; ROW]);
        let recorded = fixture.commands(|recorder| fixture.step(recorder, &row, 1));
        let part = row.slice(8, 8).unwrap();
        let mapping = part.map().unwrap();
        assert_rejected(fixture.submit(&step, &[&row]), &["slot 0", "mapped"]);
        assert_rejected(fixture.submit(&recorded, NO_SLOTS), &["mapped"]);
        assert_rejected(fixture.queue(&[], &[]).release(&row), &["mapped"]);
        drop(mapping);
        fixture.submit(&step, &[&row]).unwrap();
        assert_row(&row, 1);
    }
}

fn mappings_follow_rusts_borrow_rules(fixture: &Fixture) {
    for kind in MAPPABLE {
        let buffer = fixture.buffer_with(kind, b"abc");
        let first = buffer.map().unwrap();
        let second = buffer.map().unwrap();
        assert_holds(&buffer, &first);
        drop(first);
        assert_rejected(buffer.map_mut(), &["mapped"]);
        assert_rejected(buffer.write(0, &second), &["mapped"]);
        drop(second);

        let mut exclusive = buffer.map_mut().unwrap();
        assert_rejected(buffer.map(), &["mapped"]);
        assert_rejected(buffer.map_mut(), &["mapped"]);
        assert_rejected(buffer.read(0, &mut exclusive), &["mapped"]);
        exclusive[1] = b'B';
        drop(exclusive);
        assert_holds(&buffer, b"aBc");
    }
}

fn blocked_work_fails_if_its_buffer_is_mapped(fixture: &Fixture) {
    let gate = Semaphore::new(0);
    let done = Semaphore::new(0);
    let row = fixture.buffer_with(MemoryKind::Host, &[0; ROW]);
    fixture
        .queue(&[gate.at(1)], &[done.at(1)])
        .submit(&fixture.step_of_slot_0(1), &[&row])
        .unwrap();
    let mapping = row.map().unwrap();
    gate.signal(1).unwrap();
    assert_rejected(done.wait(1), &["slot 0", "mapped"]);
    fixture.wait_idle().unwrap();
    assert_eq!(*mapping, [0; ROW]);
}

fn a_read_never_sees_half_of_a_submission(fixture: &Fixture) {
    for kind in KINDS {
        let rows = fixture.buffer_with(kind, &[0; 2 * ROW]);
        let both = fixture.commands(|recorder| {
            fixture.step(recorder, rows.span(0, ROW).unwrap(), 1);
            recorder.barrier();
            fixture.step(recorder, rows.span(ROW, ROW).unwrap(), 1);
        });
        thread::scope(|scope| {
            scope.spawn(|| (0..300).for_each(|_| drop(fixture.submit(&both, NO_SLOTS).unwrap())));
            for _ in 0..300 {
                let words = words_of(&rows);
                assert_eq!(words, [words[0]; 2 * ROW_WORDS]);
            }
        });
    }
}
