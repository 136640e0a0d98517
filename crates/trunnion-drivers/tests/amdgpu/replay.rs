//! The packets of a replay, and the table that they are patched from.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use trunnion_hal::backend::*;
use trunnion_hal::{Buffer, Device, DeviceInfo, MemoryKind, Result, Slot};
use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

use super::rig::*;
use super::spy::{self, Hooked};
use super::system::listing;

super::cases![
    barriers_and_system_fences_are_only_where_needed,
    every_dispatch_on_gfx12_acquires_from_the_system,
    static_blocks_are_published_once,
    slot_3_of_4_is_ordinal_0_in_plain_and_profiled_replay,
    one_block_may_have_more_than_4096_slots,
    a_program_may_be_longer_than_the_ring,
    replays_in_flight_outgrow_and_wrap_the_kernarg_memory,
];

type Packet = hsa_kernel_dispatch_packet_t;

/// Copies each packet that is rung for, on a device that has had none.
fn packets() -> Hooked<Vec<Packet>> {
    let (queue, next) = (Cell::new(0), Cell::new(0));
    spy::hook(Vec::new(), move |packets, call| {
        match (call.name, call.args) {
            ("hsa_queue_store_write_index_screlease", &[address, _]) => queue.set(address),
            // SAFETY: the queue is live, and the GPU has not been told of these packets yet.
            ("hsa_signal_store_screlease", &[_, last]) => unsafe {
                let hsa_queue_t { base_address, size, .. } = *(queue.get() as *const hsa_queue_t);
                let places = (next.replace(last + 1)..=last).map(|index| index % u64::from(size));
                packets
                    .extend(places.map(|at| base_address.cast::<Packet>().add(at as usize).read()));
            },
            _ => {}
        }
        call.pass_on()
    })
}

/// `|` for the barrier bit, the scope acquired, the type, the scope released, and `!` for a signal.
fn sketch(packet: &Packet) -> String {
    let field = |shift: u32, names: &[&'static str]| {
        names[usize::from(packet.header >> shift) % names.len()]
    };
    let scopes = ["", "a", "s", "?"];
    let signal = if packet.completion_signal.handle == 0 { "" } else { "!" };
    let kind = field(0, &["?", "INVALID", "RUN", "WAIT"]);
    [field(8, &["", "|"]), field(9, &scopes), kind, field(11, &scopes), signal].concat()
}

fn barriers_and_system_fences_are_only_where_needed() {
    let packets = packets();
    let rig = Rig::open();
    let (counts, rows) = (rig.words(&[1; 3]), [(); 3].map(|()| rig.row(0)));
    // A digit steps that slot, `i` steps slot 0 indirectly, and `|` is a barrier.
    for (program, expected) in [
        ("", "|WAITs!"),
        ("|0||", "|sRUNs!"),
        ("0|0|0", "|sRUNa |aRUNa |aRUNs!"),
        ("012|01|2", "|sRUNa aRUNa aRUNa |aRUNa aRUNa |aRUNs!"),
        ("0|01", "|sRUNa |aRUNa aRUNa |WAITs!"),
        ("1i", "|sRUNa aRUNs INVALID |WAITs!"),
    ] {
        let commands = rig.commands(|recorder| {
            for command in program.chars() {
                match command.to_digit(10) {
                    Some(index) => rig.step(recorder, slot(index), 1),
                    None if command == '|' => recorder.barrier(),
                    None => rig.dispatch_indirect(recorder, "advance", &counts, &[1], slot(0)),
                }
            }
        });
        packets.take();
        rig.submit(&commands, &rows[..]).unwrap().wait().unwrap();
        assert_eq!(packets.take().iter().map(sketch).collect::<Vec<_>>().join(" "), expected);
    }
}

fn every_dispatch_on_gfx12_acquires_from_the_system() {
    let rig = {
        let _isas = listing(&["gfx1209", amd::chip()]);
        Rig::open()
    };
    let (packets, row) = (packets(), rig.allocate(MemoryKind::Device, 2 * ROW).unwrap());
    let commands = rig.commands(|recorder| {
        (0..2).for_each(|index| recorder.fill(row.span(index * ROW, ROW).unwrap(), &[0]).unwrap());
    });
    rig.submit(&commands, &[] as &[Buffer]).unwrap();
    assert_eq!(
        packets.take().iter().map(sketch).collect::<Vec<_>>(),
        ["|sRUNa", "sRUNa", "|WAITs!"]
    );
}

/// The first block is static, and the second has one dispatch, of a slot.
fn static_blocks_are_published_once() {
    let packets = packets();
    let rig = Rig::open();
    let (fixed, rows) = (rig.row(0), [rig.row(1), rig.row(2)]);
    let addends: Vec<_> = (0..MAX_BLOCK_COMMANDS as u32 / 2).collect();
    let commands = rig.commands(|recorder| {
        for &addend in &addends {
            rig.step(recorder, &fixed, addend);
            recorder.barrier();
        }
        rig.step(recorder, slot(0), 1);
    });
    packets.take();
    let [first, second] = rows.each_ref().map(|row| {
        rig.submit(&commands, &[row]).unwrap();
        packets.take().iter().map(|packet| packet.kernarg_address).collect::<Vec<_>>()
    });
    assert_eq!(first[..addends.len()], second[..addends.len()]);
    assert_row(&fixed, stepped(stepped(0, &addends), &addends));
    assert_row(&rows[0], 32);
    assert_row(&rows[1], 63);

    // Those reads have used the memory in which templates are filled in, and left these alone.
    for (&addend, arguments) in addends.iter().zip(first) {
        // SAFETY: the command buffer keeps its arguments, which are a pointer and a word.
        assert_eq!(unsafe { arguments.cast::<u32>().add(2).read() }, addend);
    }
}

/// What a driver was given: each block's sidecar, and each table.
#[derive(Default)]
struct Given {
    sidecars: Vec<Vec<Slot>>,
    entries: Vec<Option<u32>>,
    tables: Vec<Vec<Address>>,
}

/// Stands between the HAL and the driver.
struct Tap<T: ?Sized>(Arc<Mutex<Given>>, Box<T>);

// SAFETY: every call is passed on unchanged.
unsafe impl Backend for Tap<dyn Backend> {
    fn info(&self) -> &DeviceInfo {
        self.1.info()
    }

    fn supports_format(&self, format: &str) -> bool {
        self.1.supports_format(format)
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        self.1.allocate(kind, len)
    }

    unsafe fn load(
        &self,
        image: &Bytes,
        options: &LoadOptions,
    ) -> Result<Box<dyn BackendExecutable>> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.1.load(image, options) }
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn BackendCommandBuffer>> {
        let sidecars = program.blocks().iter().map(|block| program.sidecar(block).collect());
        let entries = program.commands().iter().flat_map(|command| match command {
            Command::Dispatch(dispatch) => &dispatch.bindings[..],
            _ => &[],
        });
        let entries = entries.map(|operand| operand.entry).collect();
        *self.0.lock().unwrap() = Given { sidecars: sidecars.collect(), entries, tables: vec![] };
        Ok(Box::new(Tap(self.0.clone(), self.1.prepare(program)?)))
    }

    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        self.1.wait(ticket, timeout)
    }
}

impl BackendCommandBuffer for Tap<dyn BackendCommandBuffer> {
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress> {
        self.0.lock().unwrap().tables.push(table.into());
        // SAFETY: the caller's promise is the same.
        unsafe { self.1.issue(table, ticket) }
    }

    unsafe fn issue_timed(&mut self, table: &[Address], ticket: Ticket) -> Result<Box<dyn Timer>> {
        self.0.lock().unwrap().tables.push(table.into());
        // SAFETY: the caller's promise is the same.
        unsafe { self.1.issue_timed(table, ticket) }
    }
}

fn tapped() -> (Rig, impl Fn() -> Given) {
    let given = Arc::<Mutex<Given>>::default();
    let device = Device::new(Box::new(Tap(given.clone(), backends(&[0]).unwrap().remove(0))));
    (Rig::new(device, amd::chip()).unwrap(), move || std::mem::take(&mut *given.lock().unwrap()))
}

fn slot_3_of_4_is_ordinal_0_in_plain_and_profiled_replay() {
    let (rig, given) = tapped();
    let rows = [0, 1, 2, 3].map(|word| rig.row(word));
    let mut recorder = rig.record().with_slot_capacity(4);
    rig.step(&mut recorder, slot(3), 5);
    let commands = recorder.finish().unwrap();
    rig.submit(&commands, &rows[..]).unwrap();
    assert_eq!(rig.profile(&commands, &rows[..]).unwrap()[0].kernel, "advance");

    let Given { sidecars, entries, tables } = given();
    assert_eq!((sidecars, entries), (vec![vec![Slot(3)]], vec![Some(0)]));
    assert!(matches!(&tables[..], [plain, profiled] if plain.len() == 1 && plain == profiled));
    for (row, word) in rows.iter().zip([0, 1, 2, stepped(3, &[5, 5])]) {
        assert_row(row, word);
    }
}

fn one_block_may_have_more_than_4096_slots() {
    const SLOTS: u32 = 5 * 900;
    let (rig, given) = tapped();
    let commands = rig.commands(|recorder| {
        for first in (0..SLOTS).step_by(5) {
            let slots = [0, 1, 2, 3, 4].map(|index| slot(first + index));
            rig.dispatch(recorder, "five", [1; 3], &[first], &slots);
        }
    });
    assert_eq!(given().sidecars.iter().map(Vec::len).collect::<Vec<_>>(), [SLOTS as usize]);

    let wholes = [(); 2].map(|()| rig.allocate(MemoryKind::Device, SLOTS as usize * ROW).unwrap());
    let [forward, mut backward] = wholes.each_ref().map(|whole| -> Vec<Buffer> {
        (0..whole.len()).step_by(ROW).map(|start| whole.slice(start, ROW).unwrap()).collect()
    });
    backward.reverse();
    rig.submit(&commands, &forward).unwrap();
    assert_eq!(rig.profile(&commands, &backward).unwrap().len(), 900);
    assert!(wholes[0].to_vec().unwrap() == (0..SLOTS).flat_map(row_of).collect::<Vec<_>>());
    assert!(wholes[1].to_vec().unwrap() == (0..SLOTS).rev().flat_map(row_of).collect::<Vec<_>>());
}

/// Most of its dispatches are indirect, so that some pair of packets lies across each seam.
fn a_program_may_be_longer_than_the_ring() {
    let packets = packets();
    let rig = Rig::open();
    let (once, never, rows) = (rig.words(&[1; 3]), rig.words(&[1, 0, 1]), [rig.row(0), rig.row(1)]);
    let commands = rig.commands(|recorder| {
        for addend in 0..3000 {
            match addend % 4 {
                0 => rig.step(recorder, slot(0), addend),
                1 => rig.dispatch_indirect(recorder, "advance", &never, &[addend], slot(0)),
                _ => rig.dispatch_indirect(recorder, "advance", &once, &[addend], slot(0)),
            }
            recorder.barrier();
        }
    });
    packets.take();
    rig.submit(&commands, &[&rows[0]]).unwrap();
    assert!(packets.take().len() > 4096);
    assert_eq!(rig.profile(&commands, &[&rows[1]]).unwrap().len(), 3000);
    let addends: Vec<_> = (0..3000).filter(|addend| addend % 4 != 1).collect();
    (0..).zip(&rows).for_each(|(word, row)| assert_row(row, stepped(word, &addends)));
}

/// `echo` takes some 300 bytes of arguments, and at first there is room for 1 MiB of them.
fn replays_in_flight_outgrow_and_wrap_the_kernarg_memory() {
    let rig = Rig::open();
    let calls = spy::listen();
    let mut outputs = Vec::new();
    for (len, replays) in [(1500, 4), (1900, 1)] {
        let commands = rig.commands(|recorder| {
            for index in 0..len {
                let row = Slot(0).span(index as usize * ROW, ROW);
                rig.dispatch(recorder, "echo", [1; 3], &[0, index, 0, 0, 0, 0, 0], &[row]);
            }
        });
        for _ in 0..replays {
            let output = rig.allocate(MemoryKind::Device, len as usize * ROW).unwrap();
            rig.submit(&commands, &[&output]).unwrap();
            outputs.push((output, len));
        }
    }
    let grants = calls.take().into_iter().filter(|(name, _)| name.ends_with("allow_access"));
    assert_eq!(grants.count(), 2, "the memory is made, and then made larger");
    for (output, len) in outputs {
        assert!(words_of(&output).into_iter().skip(1).step_by(ROW / 4).eq(0..len));
    }
}
