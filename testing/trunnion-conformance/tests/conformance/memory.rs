//! Buffers, pools, imports and queue-ordered allocation.

use bytes::Bytes;
use trunnion_hal::{BINDING_ALIGNMENT, MemoryKind, Semaphore};

use crate::rig::*;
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
    suite.add(trim_gives_back_only_what_is_unused);
    suite.add(memory_freed_in_flight_is_not_overwritten);
    suite.add(an_import_is_read_only_at_any_alignment);
    suite.add(an_import_is_given_back_once_after_its_work);
    suite.add(allocation_and_release_follow_their_waits);
    suite.add(a_chain_of_transient_buffers_shares_memory);
    suite.add(a_released_buffer_is_refused);
}

fn every_kind_holds_every_size(rig: &Rig) {
    for kind in KINDS {
        for len in [0, 1, 3, 255, 256, 257, 4 * MIB, 4 * MIB + 1, 13 * MIB + 5] {
            let data = noise(len as u64, len);
            let buffer = rig.holding(kind, &data);
            assert_eq!((buffer.kind(), buffer.len(), buffer.is_read_only()), (kind, len, false));
            assert!(buffer.is_aligned_to(BINDING_ALIGNMENT));
            assert_holds(&buffer, &data);
        }
    }
}

fn kernels_use_every_kind(rig: &Rig) {
    let step = rig.step_of_slot_0(5);
    for kind in KINDS {
        let row = rig.holding(kind, &bytes_of(&[2; ROW_WORDS]));
        rig.submit(&step, &[&row]).unwrap();
        assert_row(&row, 67);
    }
}

fn slices_share_bytes_within_bounds(rig: &Rig) {
    for kind in KINDS {
        let whole = rig.holding(kind, b"0123456789");
        let inner = whole.slice(1, 8).unwrap().slice(2, 3).unwrap();
        inner.write(1, b"xy").unwrap();
        assert_holds(&whole, b"0123xy6789");
        assert_refused(inner.slice(1, 3), &["3 bytes at offset 1", "of 3 bytes"]);
        assert_refused(inner.span(usize::MAX, 2), &["do not fit"]);
        assert_refused(inner.write(3, b"z"), &["do not fit"]);
        assert_refused(inner.read(0, &mut [0; 4]), &["do not fit"]);
        drop(whole);
        let _next = rig.holding(kind, b"----------");
        assert_holds(&inner, b"3xy");
    }
}

fn live_buffers_never_overlap(rig: &Rig) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = Vec::new();
    for seed in 0..600 {
        let longest = 1 << random.usize(..19);
        let data = noise(seed, random.usize(..=longest));
        live.push((rig.holding(KINDS[random.usize(..3)], &data), data));
        if random.u8(..3) == 0 {
            live.swap_remove(random.usize(..live.len()));
        }
    }
    live.iter().for_each(|(buffer, data)| assert_holds(buffer, data));
}

fn any_alignment_is_honoured(rig: &Rig) {
    for kind in KINDS {
        let mut live = Vec::new();
        for power in 0..=22 {
            let (data, alignment) = (noise(power, 1000), 1 << power);
            let buffer = rig.allocate_aligned(kind, data.len(), alignment).unwrap();
            assert!(buffer.is_aligned_to(alignment.max(BINDING_ALIGNMENT)));
            assert_eq!(rig.locate(buffer.address()).unwrap().address, buffer.address());
            buffer.write(0, &data).unwrap();
            live.push((buffer, data));
        }
        live.iter().for_each(|(buffer, data)| assert_holds(buffer, data));
        assert_refused(rig.allocate_aligned(kind, 1, 0), &["power of two"]);
        assert_refused(rig.allocate_aligned(kind, 1, 48), &["power of two", "48"]);
    }
}

fn any_address_finds_its_live_buffer(rig: &Rig) {
    let other = rig.another();
    let found = |address| rig.locate(address).map(|it| (it.address, it.len, it.kind));
    for kind in KINDS {
        for len in [1, 1000, 9 * MIB + 1] {
            let [dropped, released] = [(); 2].map(|()| rig.allocate(kind, len).unwrap());
            let starts = [dropped.address(), released.address()];
            for start in starts {
                for offset in [0, len / 2, len - 1] {
                    assert_eq!(found(start + offset as u64), Some((start, len, kind)));
                }
                assert_eq!((found(start - 1), found(start + len as u64)), (None, None));
                assert_eq!(other.locate(start), None);
            }
            drop(dropped);
            rig.queue(&[], &[]).release(&released).unwrap();
            assert_eq!(starts.map(found), [None; 2]);
        }
    }
    assert_eq!([0, u64::MAX, (&raw const other).addr() as u64].map(found), [None; 3]);
}

fn freed_memory_is_used_again(rig: &Rig) {
    let round = || {
        let buffers = KINDS.map(|kind| [100, MIB, 20 * MIB].map(|len| rig.allocate(kind, len)));
        assert!(buffers.as_flattened().iter().all(Result::is_ok));
        assert!(rig.statistics().bytes_in_use >= 3 * 21 * MIB as u64);
    };
    round();
    let warm = rig.statistics();
    assert_eq!(warm.bytes_in_use, 0);
    (0..100).for_each(|_| round());
    assert_eq!(rig.statistics(), warm);
}

fn trim_gives_back_only_what_is_unused(rig: &Rig) {
    let kept = rig.row(9);
    for kind in KINDS {
        let large = rig.allocate(kind, 20 * MIB).unwrap();
        rig.start(|recorder| recorder.fill(&large, &[1]).unwrap());
    }
    rig.trim().unwrap();
    assert!((1..20 * MIB as u64).contains(&rig.statistics().bytes_reserved));
    assert_row(&kept, 9);
    drop(kept);
    rig.trim().unwrap();
    assert_eq!(rig.statistics().bytes_reserved, 0);
}

// coreylowman/cudarc#314
fn memory_freed_in_flight_is_not_overwritten(rig: &Rig) {
    for kind in KINDS {
        for len in [100, 9 * MIB] {
            let (old, new) = (noise(1, len), noise(2, len));
            let source = rig.holding(kind, &old);
            let target = rig.allocate(MemoryKind::Device, len).unwrap();
            rig.keep_busy();
            rig.start(|recorder| recorder.copy(&source, &target).unwrap());
            drop(source);
            let next = rig.holding(kind, &new);
            assert_holds(&target, &old);
            assert_holds(&next, &new);
        }
    }
}

fn an_import_is_read_only_at_any_alignment(rig: &Rig) {
    let file = Bytes::from(noise(3, 4 * ROW));
    let aligned = file.as_ptr().align_offset(BINDING_ALIGNMENT);
    for start in [aligned, aligned + 1, aligned + 4] {
        let bytes = file.slice(start..start + ROW);
        let before = rig.statistics().bytes_imported_in_place;
        let weights = rig.import(&bytes).unwrap();
        let in_place = rig.statistics().bytes_imported_in_place > before;
        assert_eq!(in_place, rig.is_cpu() && start == aligned);

        let (zeros, sum) = (rig.row(0), rig.row(0));
        rig.start(|recorder| rig.add(recorder, [&weights, &zeros, &sum].map(Into::into)));
        assert_holds(&sum, &bytes);

        assert!(weights.is_read_only());
        assert_refused(weights.write(0, &[0]), &["read-only"]);
        assert_refused(rig.record().fill(&weights, &[0]), &["read-only"]);
        let clear = rig.commands(|recorder| recorder.fill(row_in(0), &[0]).unwrap());
        assert_refused(rig.submit(&clear, &[&weights]), &["slot 0", "read-only"]);
        assert_holds(&weights, &bytes);
    }
    assert_holds(&rig.import(&Bytes::new()).unwrap(), &[]);
}

// iree-org/iree#20849
fn an_import_is_given_back_once_after_its_work(rig: &Rig) {
    let lender = Lender::default();
    let (source, target) = (rig.import(&lender.row(7)).unwrap(), rig.row(0));
    rig.keep_busy();
    rig.start(|recorder| recorder.copy(&source, &target).unwrap());
    drop(source);
    assert_row(&target, 7);
    assert_eq!(lender.rows_out(), 0);
}

fn allocation_and_release_follow_their_waits(rig: &Rig) {
    let (time, result) = (Semaphore::new(0), rig.row(0));
    let in_use = rig.statistics().bytes_in_use;
    let transient = rig.queue(&[time.at(1)], &[time.at(2)]).allocate(MemoryKind::Device, ROW);
    let transient = transient.unwrap();
    rig.queue(&[time.at(3)], &[time.at(4)]).release(&transient).unwrap();
    let commands = rig.commands(|recorder| {
        recorder.fill(&transient, &6u32.to_ne_bytes()).unwrap();
        recorder.barrier();
        recorder.copy(&transient, &result).unwrap();
    });
    rig.queue(&[time.at(2)], &[time.at(3)]).submit(&commands, NO_SLOTS).unwrap();
    assert_eq!(time.query().unwrap(), 0);
    assert!(rig.statistics().bytes_in_use > in_use);

    time.signal(1).unwrap();
    time.wait(4).unwrap();
    assert_row(&result, 6);
    assert_eq!(rig.statistics().bytes_in_use, in_use);
}

fn a_chain_of_transient_buffers_shares_memory(rig: &Rig) {
    let (time, total) = (Semaphore::new(0), rig.row(0));
    let accumulate = rig.commands(|recorder| {
        recorder.copy(&total, row_in(0)).unwrap();
        recorder.barrier();
        rig.step(recorder, row_in(0), 1);
        recorder.barrier();
        recorder.copy(row_in(0), &total).unwrap();
    });
    rig.keep_busy();
    let mut handles = Vec::new();
    for start in (0..300).step_by(3) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|step| [time.at(start + step)]);
        let transient = rig.queue(&a, &b).allocate(MemoryKind::Device, 16 * MIB).unwrap();
        rig.queue(&b, &c).submit(&accumulate, &[&transient]).unwrap();
        rig.queue(&c, &d).release(&transient).unwrap();
        handles.push(transient);
    }
    time.wait(300).unwrap();
    assert_row(&total, (0..100).fold(0, |word, _| stepped(word, 1)));
    assert!(rig.statistics().bytes_reserved < 2 * 16 * MIB as u64);
}

fn a_released_buffer_is_refused(rig: &Rig) {
    for kind in KINDS {
        let buffer = rig.allocate(kind, ROW).unwrap();
        let recorded = rig.commands(|recorder| rig.step(recorder, &buffer, 1));
        rig.queue(&[], &[]).release(&buffer).unwrap();
        let heir = rig.holding(kind, &[3; ROW]);

        assert_refused(rig.submit(&recorded, NO_SLOTS), &["released"]);
        assert_refused(rig.submit(&rig.step_of_slot_0(1), &[&buffer]), &["slot 0", "released"]);
        assert_refused(buffer.to_vec(), &["released"]);
        assert_refused(buffer.write(0, &[1]), &["released"]);
        assert_refused(rig.queue(&[], &[]).release(&buffer), &["released"]);
        drop((buffer, recorded));
        let _next = rig.holding(kind, &[4; ROW]);
        assert_holds(&heir, &[3; ROW]);
    }
}
