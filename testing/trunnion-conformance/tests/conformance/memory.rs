//! Buffers, pools, imports and queue-ordered allocation.

use bytes::Bytes;
use trunnion_hal::{BINDING_ALIGNMENT, DeviceClass, MemoryKind, Semaphore, Statistics};

use crate::fixture::*;
use crate::suite::Suite;

const MIB: usize = 1 << 20;

pub fn register(suite: &mut Suite) {
    suite.add(every_kind_holds_every_size);
    suite.add(kernels_use_every_kind);
    suite.add(slices_share_bytes_within_bounds);
    suite.add(live_buffers_never_overlap);
    suite.add(any_alignment_is_honoured);
    suite.add(any_address_finds_its_live_buffer);
    suite.add(freed_memory_is_used_again);
    suite.add(trim_frees_only_unused_memory);
    suite.add(memory_freed_in_flight_is_not_overwritten);
    suite.add(an_import_is_read_only_at_any_alignment);
    suite.add(an_import_is_released_once_after_its_work);
    suite.add(large_constants_are_used_in_place_on_an_integrated_gpu);
    suite.add(allocation_and_release_follow_their_waits);
    suite.add(a_chain_of_transient_buffers_shares_memory);
    suite.add(a_released_buffer_is_rejected);
}

fn every_kind_holds_every_size(fixture: &Fixture) {
    for kind in KINDS {
        for len in [0, 1, 3, 255, 256, 257, 4 * MIB, 4 * MIB + 1, 13 * MIB + 5] {
            let data = noise(len as u64, len);
            let buffer = fixture.buffer_with(kind, &data);
            assert_eq!((buffer.kind(), buffer.len(), buffer.is_read_only()), (kind, len, false));
            assert!(buffer.is_aligned_to(BINDING_ALIGNMENT));
            assert_holds(&buffer, &data);
        }
    }
}

fn kernels_use_every_kind(fixture: &Fixture) {
    let step = fixture.step_of_slot_0(5);
    for kind in KINDS {
        let row = fixture.buffer_with(kind, &bytes_of(&[2; ROW_WORDS]));
        fixture.submit(&step, &[&row]).unwrap();
        assert_row(&row, 67);
    }
}

fn slices_share_bytes_within_bounds(fixture: &Fixture) {
    for kind in KINDS {
        let whole = fixture.buffer_with(kind, b"0123456789");
        let inner = whole.slice(1, 8).unwrap().slice(2, 3).unwrap();
        inner.write(1, b"xy").unwrap();
        assert_holds(&whole, b"0123xy6789");
        assert_rejected(inner.slice(1, 3), &["3 bytes at offset 1", "of 3 bytes"]);
        assert_rejected(inner.span(usize::MAX, 2), &["do not fit"]);
        assert_rejected(inner.write(3, b"z"), &["do not fit"]);
        assert_rejected(inner.read(0, &mut [0; 4]), &["do not fit"]);
        drop(whole);
        let _next = fixture.buffer_with(kind, b"----------");
        assert_holds(&inner, b"3xy");
    }
}

fn live_buffers_never_overlap(fixture: &Fixture) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = Vec::new();
    for seed in 0..600 {
        let longest = 1 << random.usize(..19);
        let data = noise(seed, random.usize(..=longest));
        live.push((fixture.buffer_with(KINDS[random.usize(..3)], &data), data));
        if random.u8(..3) == 0 {
            live.swap_remove(random.usize(..live.len()));
        }
    }
    live.iter().for_each(|(buffer, data)| assert_holds(buffer, data));
}

fn any_alignment_is_honoured(fixture: &Fixture) {
    for kind in KINDS {
        let mut live = Vec::new();
        for power in 0..=22 {
            let data = noise(power, 1000);
            let alignment = 1 << power;
            let buffer = fixture.allocate_aligned(kind, data.len(), alignment).unwrap();
            assert!(buffer.is_aligned_to(alignment.max(BINDING_ALIGNMENT)));
            assert_eq!(fixture.locate(buffer.address()).unwrap().address, buffer.address());
            buffer.write(0, &data).unwrap();
            live.push((buffer, data));
        }
        live.iter().for_each(|(buffer, data)| assert_holds(buffer, data));
        assert_rejected(fixture.allocate_aligned(kind, 1, 0), &["power of two"]);
        assert_rejected(fixture.allocate_aligned(kind, 1, 48), &["power of two", "48"]);
    }
}

fn any_address_finds_its_live_buffer(fixture: &Fixture) {
    let other = fixture.another();
    let found = |address| {
        fixture.locate(address).map(|location| (location.address, location.len, location.kind))
    };
    for kind in KINDS {
        for len in [1, 1000, 9 * MIB + 1] {
            let [dropped, released] = [(); 2].map(|()| fixture.allocate(kind, len).unwrap());
            let starts = [dropped.address(), released.address()];
            for start in starts {
                for offset in [0, len / 2, len - 1] {
                    assert_eq!(found(start + offset as u64), Some((start, len, kind)));
                }
                assert_eq!((found(start - 1), found(start + len as u64)), (None, None));
                assert_eq!(other.locate(start), None);
            }
            drop(dropped);
            fixture.queue(&[], &[]).release(&released).unwrap();
            assert_eq!(starts.map(found), [None; 2]);
        }
    }
    assert_eq!([0, u64::MAX, (&raw const other).addr() as u64].map(found), [None; 3]);
}

fn freed_memory_is_used_again(fixture: &Fixture) {
    let round = || {
        let buffers = KINDS.map(|kind| [100, MIB, 20 * MIB].map(|len| fixture.allocate(kind, len)));
        assert!(buffers.as_flattened().iter().all(Result::is_ok));
        assert!(fixture.statistics().bytes_in_use >= 3 * 21 * MIB as u64);
    };
    round();
    let warm = fixture.statistics();
    assert_eq!(warm.bytes_in_use, 0);
    (0..100).for_each(|_| round());
    assert_eq!(fixture.statistics(), warm);
}

fn trim_frees_only_unused_memory(fixture: &Fixture) {
    let kept = fixture.row(9);
    for kind in KINDS {
        let large = fixture.allocate(kind, 20 * MIB).unwrap();
        fixture.start(|recorder| recorder.fill(&large, &[1]).unwrap());
    }
    fixture.trim().unwrap();
    assert!((1..20 * MIB as u64).contains(&fixture.statistics().bytes_reserved));
    assert_row(&kept, 9);
    drop(kept);
    fixture.trim().unwrap();
    assert_eq!(fixture.statistics().bytes_reserved, 0);
}

// Guards against the failure in coreylowman/cudarc#314.
fn memory_freed_in_flight_is_not_overwritten(fixture: &Fixture) {
    for kind in KINDS {
        for len in [100, 9 * MIB] {
            let old = noise(1, len);
            let new = noise(2, len);
            let source = fixture.buffer_with(kind, &old);
            let target = fixture.allocate(MemoryKind::Device, len).unwrap();
            fixture.keep_busy();
            fixture.start(|recorder| recorder.copy(&source, &target).unwrap());
            drop(source);
            let next = fixture.buffer_with(kind, &new);
            assert_holds(&target, &old);
            assert_holds(&next, &new);
        }
    }
}

fn an_import_is_read_only_at_any_alignment(fixture: &Fixture) {
    let file = Bytes::from(noise(3, 4 * ROW));
    let aligned = file.as_ptr().align_offset(BINDING_ALIGNMENT);
    for start in [aligned, aligned + 1, aligned + 4] {
        let bytes = file.slice(start..start + ROW);
        let before = fixture.statistics().bytes_imported_in_place;
        let weights = fixture.import(&bytes).unwrap();
        let in_place = fixture.statistics().bytes_imported_in_place > before;
        assert_eq!(in_place, fixture.is_cpu() && start == aligned);

        let zeros = fixture.row(0);
        let sum = fixture.row(0);
        fixture.start(|recorder| fixture.add(recorder, [&weights, &zeros, &sum].map(Into::into)));
        assert_holds(&sum, &bytes);

        assert!(weights.is_read_only());
        assert_rejected(weights.write(0, &[0]), &["read-only"]);
        assert_rejected(fixture.record().fill(&weights, &[0]), &["read-only"]);
        let clear = fixture.commands(|recorder| recorder.fill(row_in(0), &[0]).unwrap());
        assert_rejected(fixture.submit(&clear, &[&weights]), &["slot 0", "read-only"]);
        assert_holds(&weights, &bytes);
    }
    assert_holds(&fixture.import(&Bytes::new()).unwrap(), &[]);
}

// Guards against the failure in iree-org/iree#20849.
fn an_import_is_released_once_after_its_work(fixture: &Fixture) {
    let tracked = TrackedRows::default();
    let source = fixture.import(&tracked.row(7)).unwrap();
    let target = fixture.row(0);
    fixture.keep_busy();
    fixture.start(|recorder| recorder.copy(&source, &target).unwrap());
    drop(source);
    assert_row(&target, 7);
    assert_eq!(tracked.live_rows(), 0);
}

fn large_constants_are_used_in_place_on_an_integrated_gpu(fixture: &Fixture) {
    const LEN: usize = 2 << 20;
    let memory = Bytes::from(noise(4, LEN + BINDING_ALIGNMENT));
    let start = memory.as_ptr().align_offset(BINDING_ALIGNMENT);
    let bytes = memory.slice(start..start + LEN);
    // The second import overlaps the first, which is dropped while work still reads it.
    let constants = [&bytes, &bytes.slice(LEN / 2..)].map(|bytes| fixture.import(bytes).unwrap());
    let Statistics { bytes_imported_in_place, bytes_in_use, .. } = fixture.statistics();
    match fixture.info().class {
        DeviceClass::Cpu => assert_eq!(bytes_imported_in_place, 3 * LEN as u64 / 2),
        // The vendor's driver may reject either import, which is then copied.
        DeviceClass::IntegratedGpu => {}
        _ => assert_eq!(bytes_imported_in_place, 0),
    }
    assert!(bytes_in_use + bytes_imported_in_place >= 3 * LEN as u64 / 2);

    let zeros = fixture.row(0);
    for constant in constants {
        let sum = fixture.row(0);
        let last = constant.span(constant.len() - ROW, ROW).unwrap();
        fixture.keep_busy();
        fixture
            .start(|recorder| fixture.add(recorder, [last.into(), (&zeros).into(), (&sum).into()]));
        assert_rejected(fixture.record().fill(&constant, &[0]), &["read-only"]);
        drop(constant);
        assert_holds(&sum, &bytes[LEN - ROW..]);
    }
    drop(bytes);
    fixture.wait_idle().unwrap();
    assert!(memory.is_unique(), "an import still holds the bytes");
}

fn allocation_and_release_follow_their_waits(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let result = fixture.row(0);
    let in_use = fixture.statistics().bytes_in_use;
    let transient =
        fixture.queue(&[timeline.at(1)], &[timeline.at(2)]).allocate(MemoryKind::Device, ROW);
    let transient = transient.unwrap();
    fixture.queue(&[timeline.at(3)], &[timeline.at(4)]).release(&transient).unwrap();
    let commands = fixture.commands(|recorder| {
        recorder.fill(&transient, &6u32.to_ne_bytes()).unwrap();
        recorder.barrier();
        recorder.copy(&transient, &result).unwrap();
    });
    fixture.queue(&[timeline.at(2)], &[timeline.at(3)]).submit(&commands, NO_SLOTS).unwrap();
    assert_eq!(timeline.query().unwrap(), 0);
    assert!(fixture.statistics().bytes_in_use > in_use);

    timeline.signal(1).unwrap();
    timeline.wait(4).unwrap();
    assert_row(&result, 6);
    assert_eq!(fixture.statistics().bytes_in_use, in_use);
}

fn a_chain_of_transient_buffers_shares_memory(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let total = fixture.row(0);
    let accumulate = fixture.commands(|recorder| {
        recorder.copy(&total, row_in(0)).unwrap();
        recorder.barrier();
        fixture.step(recorder, row_in(0), 1);
        recorder.barrier();
        recorder.copy(row_in(0), &total).unwrap();
    });
    fixture.keep_busy();
    let mut handles = Vec::new();
    for start in (0..300).step_by(3) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|step| [timeline.at(start + step)]);
        let transient = fixture.queue(&a, &b).allocate(MemoryKind::Device, 16 * MIB).unwrap();
        fixture.queue(&b, &c).submit(&accumulate, &[&transient]).unwrap();
        fixture.queue(&c, &d).release(&transient).unwrap();
        handles.push(transient);
    }
    timeline.wait(300).unwrap();
    assert_row(&total, (0..100).fold(0, |word, _| stepped(word, 1)));
    assert!(fixture.statistics().bytes_reserved < 2 * 16 * MIB as u64);
}

fn a_released_buffer_is_rejected(fixture: &Fixture) {
    for kind in KINDS {
        let buffer = fixture.allocate(kind, ROW).unwrap();
        let recorded = fixture.commands(|recorder| fixture.step(recorder, &buffer, 1));
        fixture.queue(&[], &[]).release(&buffer).unwrap();
        let reusing = fixture.buffer_with(kind, &[3; ROW]);

        assert_rejected(fixture.submit(&recorded, NO_SLOTS), &["released"]);
        assert_rejected(
            fixture.submit(&fixture.step_of_slot_0(1), &[&buffer]),
            &["slot 0", "released"],
        );
        assert_rejected(buffer.to_vec(), &["released"]);
        assert_rejected(buffer.write(0, &[1]), &["released"]);
        assert_rejected(fixture.queue(&[], &[]).release(&buffer), &["released"]);
        drop((buffer, recorded));
        let _next = fixture.buffer_with(kind, &[4; ROW]);
        assert_holds(&reusing, &[3; ROW]);
    }
}
