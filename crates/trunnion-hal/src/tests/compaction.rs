//! Tests what a backend receives for a recording: blocks, sidecars and the dense table.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::mock::{Mock, operands};
use super::*;
use crate::backend::{Address, Block, Command, MAX_BLOCK_COMMANDS, Program};
use crate::{BINDING_ALIGNMENT, Binding, Recorder, Span};

const ROW_LEN: usize = BINDING_ALIGNMENT;

/// A slot, or `None` for the static buffer, and the index of a row in that buffer.
type Row = (Option<u32>, usize);

#[derive(Clone, Copy, Debug)]
enum Step {
    Barrier,
    Fill(Row),
    Copy(Row, Row),
    Dispatch(Row, Row),
    Indirect(Row, Row, Row),
}

impl Step {
    fn bindings(self) -> Vec<Row> {
        match self {
            Self::Barrier => vec![],
            Self::Fill(a) => vec![a],
            Self::Copy(a, b) | Self::Dispatch(a, b) | Self::Indirect(a, b, _) => vec![a, b],
        }
    }

    fn counts(self) -> Option<Row> {
        if let Self::Indirect(.., counts) = self { Some(counts) } else { None }
    }

    fn rows(self) -> impl Iterator<Item = Row> {
        self.bindings().into_iter().chain(self.counts())
    }
}

fn slot(slot: u32) -> Row {
    (Some(slot), 0)
}

const STATIC: Row = (None, 0);

/// Steps that were recorded, and submitted with buffers just long enough.
struct Submitted {
    device: Device,
    commands: CommandBuffer,
    static_buffer: Buffer,
    buffers: BTreeMap<Slot, Buffer>,
    program: Arc<Program>,
    table: Vec<Address>,
}

impl Submitted {
    fn new(steps: &[Step]) -> Self {
        let (device, mock) = Mock::lazy();
        let rows = |count| device.allocate(MemoryKind::Host, count * ROW_LEN).unwrap();
        let (static_buffer, mut recorder) = (rows(4), device.record());
        record(&device, &mut recorder, &static_buffer, steps);
        let mut extents = BTreeMap::new();
        for (slot, row) in steps.iter().flat_map(|step| step.rows()) {
            let extent = extents.entry(slot).or_default();
            *extent = (row + 1).max(*extent);
        }
        let buffers = extents.into_iter().filter_map(|(slot, n)| Some((Slot(slot?), rows(n))));
        let (buffers, commands) = (buffers.collect(), recorder.finish().unwrap());
        device.submit(&commands, &buffers).unwrap();
        let (program, table) = mock.take_last_issue();
        Self { device, commands, static_buffer, buffers, program, table }
    }

    fn sidecars(&self) -> Vec<Vec<u32>> {
        let sidecar = |block| self.program.sidecar(block).map(|slot| slot.0).collect();
        self.program.blocks().iter().map(sidecar).collect()
    }

    fn entries_of(&self, command: usize) -> Vec<Option<u32>> {
        operands(&self.program.commands()[command]).iter().map(|operand| operand.entry).collect()
    }

    fn address(&self, (slot, row): Row) -> Address {
        let buffer = slot.map_or(&self.static_buffer, |slot| &self.buffers[&Slot(slot)]);
        Span::from(buffer).address() + (row * ROW_LEN) as Address
    }
}

fn record(device: &Device, recorder: &mut Recorder, static_buffer: &Buffer, steps: &[Step]) {
    let kernel = mock::kernel(device);
    let bind = |(slot, row): Row| -> Binding<'_> {
        slot.map_or_else(
            || static_buffer.span(row * ROW_LEN, ROW_LEN).unwrap().into(),
            |s| Slot(s).span(row * ROW_LEN, ROW_LEN),
        )
    };
    for &step in steps {
        match step {
            Step::Barrier => recorder.barrier(),
            Step::Fill(target) => recorder.fill(bind(target), &[1]).unwrap(),
            Step::Copy(source, target) => recorder.copy(bind(source), bind(target)).unwrap(),
            // SAFETY: the kernel does nothing.
            Step::Dispatch(a, b) => unsafe {
                recorder.dispatch(&kernel, [1; 3], &[], &[a, b].map(bind)).unwrap();
            },
            // SAFETY: the kernel does nothing.
            Step::Indirect(a, b, counts) => unsafe {
                recorder.dispatch_indirect(&kernel, bind(counts), &[], &[a, b].map(bind)).unwrap();
            },
        }
    }
}

#[test]
fn a_block_that_uses_only_slot_3_has_the_sidecar_3_and_binds_0() {
    once(|| {
        let submitted = Submitted::new(&[Step::Fill(slot(3))]);
        assert_eq!((submitted.sidecars(), submitted.entries_of(0)), (vec![vec![3]], vec![Some(0)]));
    });
}

#[test]
fn a_sidecar_has_distinct_slots_in_order_of_first_use() {
    once(|| {
        let steps = [Step::Copy(slot(9), slot(2)), Step::Barrier, Step::Dispatch(slot(5), slot(9))];
        let submitted = Submitted::new(&steps);
        assert_eq!(submitted.sidecars(), [[9, 2, 5]]);
        assert_eq!(submitted.entries_of(2), [Some(2), Some(0)]);
        assert_eq!(
            [0, 1, 2].map(|entry| submitted.program.users(entry)),
            [&[0, 2][..], &[0], &[2]]
        );
    });
}

#[test]
fn a_static_block_has_no_sidecar_and_its_neighbours_have_their_own() {
    once(|| {
        let rows = [slot(7), STATIC, slot(1)]
            .map(|operand_row| [Step::Fill(operand_row); MAX_BLOCK_COMMANDS]);
        let submitted = Submitted::new(&[rows.as_flattened(), &[Step::Fill(slot(7))]].concat());
        assert_eq!(submitted.sidecars(), [&[7][..], &[], &[1], &[7]]);
        assert_eq!(submitted.entries_of(MAX_BLOCK_COMMANDS), [None]);
        assert_eq!(submitted.table, [7, 1, 7].map(|number| submitted.address(slot(number))));
    });
}

#[test]
fn workgroup_counts_keep_their_slot_outside_the_sidecar() {
    once(|| {
        let submitted = Submitted::new(&[Step::Indirect(slot(4), STATIC, slot(6))]);
        assert_eq!(submitted.sidecars(), [[4]]);
        assert_eq!(submitted.entries_of(0), [Some(0), None, Some(1)]);
        assert_eq!(submitted.program.slot(1), Slot(6));
    });
}

#[test]
fn the_table_is_as_long_for_slot_1_000_000_as_for_slot_0() {
    once(|| {
        for number in [0, 1_000_000, u32::MAX] {
            assert_eq!(Submitted::new(&[Step::Fill(slot(number)); 3]).table.len(), 1);
        }
    });
}

#[test]
fn a_slot_past_the_capacity_is_rejected_and_takes_no_entry() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let mut recorder = device.record().with_slot_capacity(2);
        let rejected = recorder.copy(Slot(0).at_least(1), Slot(2).at_least(1));
        assert_eq!(kind_of(rejected), Some(ErrorKind::InvalidArgument));
        recorder.fill(Slot(1).at_least(1), &[1]).unwrap();
        let table = BTreeMap::from([(Slot(1), zero_byte(&device))]);
        device.submit(&recorder.finish().unwrap(), &table).unwrap();
        assert_eq!(mock.take_last_issue().1.len(), 1);
    });
}

/// Generates runs of repeated steps, so that blocks differ in the slots that they use.
fn recordings() -> impl Strategy<Value = Vec<Step>> {
    let slots = prop::sample::select(vec![0, 1, 2, 3, 4096, 1_000_000, u32::MAX]);
    let operand_row = || (prop::option::weighted(0.7, slots.clone()), 0..4usize);
    let step = prop_oneof![
        Just(Step::Barrier),
        operand_row().prop_map(Step::Fill),
        (operand_row(), operand_row()).prop_map(|(a, b)| if a == b {
            Step::Fill(a)
        } else {
            Step::Copy(a, b)
        }),
        (operand_row(), operand_row()).prop_map(|(a, b)| Step::Dispatch(a, b)),
        (operand_row(), operand_row(), operand_row())
            .prop_map(|(a, b, counts)| Step::Indirect(a, b, counts)),
    ];
    let run = (prop::collection::vec(step, 1..5), prop_oneof![1..3usize, 1..400usize]);
    prop::collection::vec(run.prop_map(|(steps, times)| steps.repeat(times)), 0..8)
        .prop_map(|runs| runs.concat())
}

fn check_blocks(steps: &[Step], submitted: &Submitted) {
    let mut next = (0, 0);
    for (block, sidecar) in submitted.program.blocks().iter().zip(submitted.sidecars()) {
        let Block { commands, entries } = block.clone();
        assert_eq!((commands.start, entries.start), next);
        assert!((1..=MAX_BLOCK_COMMANDS).contains(&commands.len()));
        next = (commands.end, entries.end);

        let mut seen = BTreeSet::new();
        let used = steps[commands.clone()].iter().flat_map(|step| step.bindings());
        let first_uses = used.filter_map(|(slot, _)| slot).filter(|&slot| seen.insert(slot));
        assert_eq!(sidecar, first_uses.collect::<Vec<_>>());
        for index in commands {
            for (operand_row, entry) in
                steps[index].bindings().iter().zip(submitted.entries_of(index))
            {
                assert_eq!(
                    entry.map(|entry| sidecar[entry as usize - entries.start]),
                    operand_row.0
                );
            }
        }
    }
    assert_eq!(next.0, steps.len());
    let counts: BTreeSet<_> = steps.iter().filter_map(|step| step.counts()?.0).collect();
    assert_eq!(submitted.table.len(), next.1 + counts.len());
}

fn check_commands(steps: &[Step], submitted: &Submitted) {
    let Submitted { program, table, .. } = submitted;
    assert_eq!(program.commands().len(), steps.len());
    let mut users = vec![BTreeSet::new(); table.len()];
    for (index, (command, step)) in (0..).zip(program.commands().iter().zip(steps)) {
        assert_eq!(matches!(command, Command::Barrier), matches!(step, Step::Barrier));
        assert_eq!(operands(command).len(), step.rows().count());
        for (operand, operand_row) in operands(command).into_iter().zip(step.rows()) {
            assert_eq!(operand.address(table), submitted.address(operand_row));
            assert_eq!(operand.entry.map(|entry| program.slot(entry as usize).0), operand_row.0);
            operand.entry.inspect(|&entry| _ = users[entry as usize].insert(index));
        }
    }
    for (entry, users) in users.into_iter().enumerate() {
        assert_eq!(program.users(entry), Vec::from_iter(users));
    }
}

fn check_extents(submitted: &Submitted) {
    for (&slot, buffer) in &submitted.buffers {
        let mut table = submitted.buffers.clone();
        table.insert(slot, buffer.slice(0, buffer.len() - 1).unwrap());
        let error = submitted.device.submit(&submitted.commands, &table).unwrap_err();
        assert!(error.to_string().starts_with(&format!("slot {}: ", slot.0)), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_recording_keeps_its_meaning(steps in recordings()) {
        once(move || {
            let submitted = Submitted::new(&steps);
            check_blocks(&steps, &submitted);
            check_commands(&steps, &submitted);
            check_extents(&submitted);
        });
    }
}
