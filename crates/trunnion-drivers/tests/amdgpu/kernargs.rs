//! Kernel arguments in VRAM: their publication, their fix-up, and what the host writes for them.

use std::slice;

use trunnion_hal::{Buffer, CommandBuffer, MemoryKind, Slot};
use trunnion_sys::hsa::*;

use super::replay::{packets, summarize};
use super::rig::*;
use super::spy::{self, REAL};

super::cases![
    a_kernel_publishes_once_and_patches_only_for_a_changed_table,
    a_static_command_buffer_is_published_once,
    the_bytes_that_the_host_writes_follow_the_slots,
    overlapping_replays_keep_their_own_tables,
    indirect_dispatches_follow_their_table_and_their_place_in_the_ring,
    the_host_writes_the_arguments_when_vram_is_full,
];

/// Records `len` dependent steps with addend 1, which use the first `slots` slots in turn.
fn chain(rig: &Rig, len: u32, slots: u32) -> CommandBuffer {
    rig.commands(|recorder| {
        for index in 0..len {
            rig.step(recorder, slot(index % slots), 1);
            recorder.barrier();
        }
    })
}

fn is_in_vram(rig: &Rig, packet: &hsa_kernel_dispatch_packet_t) -> bool {
    // SAFETY: all zeros is a valid value of the struct, and the call writes at most `size` bytes.
    let owner = unsafe {
        let size = size_of::<hsa_amd_pointer_info_t>() as u32;
        let mut info = hsa_amd_pointer_info_t { size, ..std::mem::zeroed() };
        let [count, agents] = [std::ptr::null_mut::<u32>(); 2];
        (REAL.hsa_amd_pointer_info)(packet.kernarg_address, &mut info, None, count, agents.cast());
        info.agentOwner.handle
    };
    rig.native_handle(trunnion_hal::NativeHandle::Device).unwrap() == owner
}

fn a_kernel_publishes_once_and_patches_only_for_a_changed_table() {
    const LEN: usize = 9;
    let packets = packets();
    let rig = Rig::open();
    let rows = [rig.row(0), rig.row(1)];
    let commands = chain(&rig, LEN as u32, 1);
    packets.take();
    let mut addresses = Vec::new();
    for (row, writers) in [(0, &["|sRUNs"][..]), (0, &[]), (1, &["|sRUNs"]), (1, &[])] {
        rig.submit(&commands, &[&rows[row]]).unwrap();
        let packets = packets.take();
        let (before, steps) = packets.split_at(packets.len() - LEN);
        assert_eq!(before.iter().map(summarize).collect::<Vec<_>>(), writers);
        assert_eq!(summarize(&steps[0]), "|sRUNa");
        assert!(steps.iter().all(|packet| is_in_vram(&rig, packet)));
        addresses.push(steps[0].kernarg_address);
    }
    assert!(addresses.iter().all(|&address| address == addresses[0]));
    (0..).zip(&rows).for_each(|(word, row)| assert_row(row, stepped(word, &[1; 2 * LEN])));

    // One dispatch fewer is not worth a fix-up.
    packets.take();
    rig.submit(&chain(&rig, LEN as u32 - 1, 1), &[&rows[0]]).unwrap();
    let places: Vec<_> = packets.take().iter().map(|packet| is_in_vram(&rig, packet)).collect();
    assert_eq!(places, [false; LEN - 1]);
}

fn a_static_command_buffer_is_published_once() {
    let packets = packets();
    let rig = Rig::open();
    let row = rig.row(0);
    let commands = rig.commands(|recorder| rig.step(recorder, &row, 5));
    packets.take();
    for expected in [&[false, true][..], &[true], &[true]] {
        rig.submit(&commands, &[] as &[Buffer]).unwrap();
        let places: Vec<_> = packets.take().iter().map(|packet| is_in_vram(&rig, packet)).collect();
        assert_eq!(places, expected);
    }
    assert_row(&row, stepped(0, &[5; 3]));
}

/// The host can write arguments only to the kernarg ring, which this test fills with a marker
/// before each replay.
fn the_bytes_that_the_host_writes_follow_the_slots() {
    const MARKER: u64 = 0xA5A5_A5A5_A5A5_A5A5;
    /// The arguments of the fix-up kernel itself.
    const FIXED: usize = 32;
    let rig = Rig::open();
    let allocations = spy::hook(Vec::new(), |made, call| {
        let result = call.forward();
        if call.name == "hsa_amd_memory_pool_allocate" {
            made.push((call.made(), call.args[1] as usize));
        }
        result
    });
    // The first submission allocates the ring.
    let whole = rig.allocate(MemoryKind::Device, 20 * ROW).unwrap();
    let mut recorder = rig.record_once();
    recorder.fill(&whole, &[0]).unwrap();
    let zero = recorder.finish().unwrap();
    allocations.take();
    rig.submit(&zero, &[] as &[Buffer]).unwrap().wait().unwrap();
    let [(ring, ring_len)] = allocations.take()[..] else { panic!("the ring was not allocated") };
    // SAFETY: the ring is host memory that lives as long as the device. Each slice is used while
    // the device is idle.
    let ring = || unsafe { slice::from_raw_parts_mut(ring as *mut u64, ring_len / 8) };

    let rows: Vec<_> = (0..20).map(|index| whole.slice(index * ROW, ROW).unwrap()).collect();
    let mut steps = [0; 20];
    for (len, slots) in [(20, 2), (200, 2), (500, 2), (200, 10)] {
        let commands = chain(&rig, len as u32, slots as u32);
        let mut bytes_written = |first: usize| {
            ring().fill(MARKER);
            rig.submit(&commands, &rows[first..]).unwrap().wait().unwrap();
            steps[first..first + slots].iter_mut().for_each(|count| *count += len / slots);
            8 * ring().iter().filter(|&&word| word != MARKER).count()
        };
        assert!(bytes_written(0) >= 8 * len, "the first replay publishes every argument");
        allocations.take();
        let rebound = FIXED + 8 * slots;
        assert_eq!([0, 10, 10, 0].map(bytes_written), [0, rebound, 0, rebound], "{len} dispatches");
        assert_eq!(allocations.take(), []);
    }
    rows.iter().zip(steps).for_each(|(row, count)| assert_row(row, stepped(0, &vec![1; count])));
}

/// The first block is static, and the later ones bind both slots at an offset.
fn overlapping_replays_keep_their_own_tables() {
    let rig = Rig::open();
    let fixed = rig.row(0);
    let buffers = [0, 1, 2].map(|word| rig.upload(&row_of(word).repeat(2)).unwrap());
    let addends: Vec<_> = (0..520).collect();
    let commands = rig.commands(|recorder| {
        for &addend in &addends {
            rig.step(recorder, &fixed, addend);
            recorder.barrier();
        }
        for &addend in &addends {
            rig.step(recorder, Slot(addend % 2).span(ROW, ROW), addend);
            recorder.barrier();
        }
    });
    let tables = [[0, 1], [1, 2], [1, 2], [1, 0], [2, 2], [0, 1]];
    let mut expected = [0, 1, 2];
    for (round, table) in tables.into_iter().enumerate() {
        let bound = table.map(|index| &buffers[index]);
        if round == 4 {
            assert_eq!(rig.profile(&commands, &bound).unwrap().len(), 2 * addends.len());
        } else {
            rig.submit(&commands, &bound).unwrap();
        }
        for &addend in &addends {
            let word = &mut expected[table[addend as usize % 2]];
            *word = stepped(*word, &[addend]);
        }
    }
    assert_row(&fixed, stepped(0, &addends.repeat(tables.len())));
    for ((first, second), buffer) in (0..).zip(expected).zip(&buffers) {
        assert_eq!(buffer.to_vec().unwrap(), [row_of(first), row_of(second)].concat());
    }
}

/// Each replay's packets are elsewhere in the ring, and `echo` reports the hidden workgroup counts
/// that were written among the resident arguments.
fn indirect_dispatches_follow_their_table_and_their_place_in_the_ring() {
    const LEN: usize = 5;
    let packets = packets();
    let rig = Rig::open();
    let echo = rig.executable.kernel("echo").unwrap();
    let commands = rig.commands(|recorder| {
        for index in 0..LEN {
            let row = Slot(1).span(index * ROW, ROW);
            // SAFETY: the kernel writes only its row.
            unsafe { recorder.dispatch_indirect(&echo, Slot(0).at_least(12), &[0; 7], &[row]) }
                .unwrap();
        }
    });
    let counts = rig.words(&[0; 3]);
    let output = rig.allocate(MemoryKind::Device, LEN * ROW).unwrap();
    let replay = |counts: &Buffer, grid: [u32; 3]| {
        counts.write(0, bytemuck::cast_slice(&grid)).unwrap();
        packets.take();
        rig.submit(&commands, &[counts, &output]).unwrap();
        let writers = packets.take().len() - (2 * LEN + 1);
        words_of(&output).chunks(ROW / 4).for_each(|row| assert_eq!(row[7..10], grid));
        writers
    };
    assert_eq!(replay(&counts, [2, 1, 3]), 1);
    assert_eq!(replay(&counts, [1, 4, 1]), 0);
    assert_eq!(replay(&rig.words(&[0; 3]), [3, 2, 2]), 1);
}

fn the_host_writes_the_arguments_when_vram_is_full() {
    let rig = Rig::open();
    let rows = [rig.row(0), rig.row(1)];
    let full = spy::hook((), |(), call| match call.name {
        "hsa_amd_memory_pool_allocate" => HSA_STATUS_ERROR_OUT_OF_RESOURCES.into(),
        _ => call.forward(),
    });
    let commands = chain(&rig, 20, 1);
    drop(full);
    rows.iter().for_each(|row| _ = rig.submit(&commands, &[row]).unwrap());
    (0..).zip(&rows).for_each(|(word, row)| assert_row(row, stepped(word, &[1; 20])));
}
