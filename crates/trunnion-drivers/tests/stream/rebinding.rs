//! The strategies by which a graph is rebound to new buffers, and the edges between its kernels.

use trunnion_hal::{Buffer, CommandBuffer, ErrorKind, args};
use trunnion_testkit::in_own_process;

use crate::failures::{fail_each_call_of, retry_once};
use crate::mock::{PTX, calls_of, gpu, open, with_gpu, with_rig};
use crate::replay::{ALLOCATOR, LAUNCH, UPDATE, WAIT};
use crate::rig::*;

const PUBLISH: (&str, usize) = ("cuLaunchKernel", 1);

fn with_hopper(test: impl FnOnce(&Rig)) {
    with_gpu(|| {
        gpu().is_hopper = true;
        test(&Rig::new(open().unwrap()).unwrap());
    });
}

/// Records `len` sequential steps that cycle through `slots` slots.
fn chain(rig: &Rig, len: u32, slots: u32) -> CommandBuffer {
    let stages: Vec<_> = (0..len).map(|index| [index % slots]).collect();
    rig.stages(&stages.iter().map(|stage| &stage[..]).collect::<Vec<_>>())
}

fn tables(rig: &Rig, count: u32, slots: u32) -> Vec<Vec<Buffer>> {
    (0..count).map(|table| (0..slots).map(|_| rig.row(table)).collect()).collect()
}

fn call(rig: &Rig, commands: &CommandBuffer, table: &[Buffer]) -> Vec<(&'static str, usize)> {
    calls_of(|| rig.submit(commands, table).unwrap().wait().unwrap())
}

#[test]
fn buffers_that_keep_changing_cost_one_launch_and_no_allocation_however_long_the_program() {
    for len in [16, 200] {
        with_hopper(|rig| {
            let (commands, tables) = (chain(rig, len, 8), tables(rig, 6, 8));
            call(rig, &commands, &tables[0]);
            assert_eq!(call(rig, &commands, &tables[1]), [(UPDATE, len as usize), LAUNCH, WAIT]);
            call(rig, &commands, &tables[2]);
            assert_eq!(call(rig, &commands, &tables[3]), [LAUNCH, PUBLISH, WAIT]);
            assert_eq!(call(rig, &commands, &tables[3]), [LAUNCH, WAIT]);
            let replay = |table: &Vec<_>| rig.submit(&commands, table).unwrap().wait().unwrap();
            let ((), made) = ALLOCATOR.on_this_thread(|| tables[4..].iter().for_each(replay));
            assert_eq!((made.count, rig.statistics().graphs_built), (0, 1));
            for (start, table) in (0..).zip(&tables) {
                let steps = len as usize / 8 * if start == 3 { 2 } else { 1 };
                table.iter().for_each(|row| assert_row(row, stepped(start, &vec![1; steps])));
            }
        });
    }
}

#[test]
fn changes_to_few_nodes_stay_updates() {
    with_rig(|rig| {
        let (commands, mut table) = (chain(rig, 60, 4), tables(rig, 1, 4).remove(0));
        call(rig, &commands, &table);
        for row in tables(rig, 1, 5).remove(0) {
            let old = std::mem::replace(&mut table[0], row);
            assert_eq!(call(rig, &commands, &table), [(UPDATE, 15), LAUNCH, WAIT]);
            assert_row(&old, stepped(0, &[1; 15]));
        }
    });
}

#[test]
fn stable_addresses_go_back_into_the_nodes() {
    with_rig(|rig| {
        let (commands, tables) = (chain(rig, 16, 1), tables(rig, 4, 1));
        tables[..3].iter().for_each(|table| drop(call(rig, &commands, table)));
        let updates = |calls: Vec<(&str, usize)>| calls.contains(&(UPDATE, 16));
        assert_eq!((0..100).filter(|_| updates(call(rig, &commands, &tables[2]))).count(), 1);
        assert_eq!(call(rig, &commands, &tables[3]), [(UPDATE, 16), LAUNCH, WAIT]);
        assert_row(&tables[2][0], stepped(2, &[1; 16 * 101]));
        assert_row(&tables[3][0], stepped(3, &[1; 16]));
    });
}

#[test]
fn only_the_parts_of_a_long_table_that_changed_are_published() {
    with_rig(|rig| {
        let (commands, mut tables) = (chain(rig, 300, 300), tables(rig, 4, 300));
        tables[..3].iter().for_each(|table| drop(call(rig, &commands, table)));
        assert_eq!(counter(rig, "tables_published"), 10);
        tables[2][299] = tables[3][0].clone();
        assert_eq!(call(rig, &commands, &tables[2]), [LAUNCH, PUBLISH, WAIT]);
        tables[2][..299].iter().for_each(|row| assert_row(row, stepped(2, &[1, 1])));
        assert_row(&tables[3][0], stepped(3, &[1]));
    });
}

#[test]
fn a_user_kernel_reads_the_table_while_a_copy_node_is_updated() {
    with_rig(|rig| {
        // Remove the global variables, because a module that has any gets no table-reading variant.
        let is_variable = |line: &str| line.starts_with(".visible") && !line.contains(".entry");
        let text: Vec<_> = PTX.lines().filter(|line| !is_variable(line)).collect();
        let advance = load(rig, &text.join("\n").into()).unwrap().kernel("advance").unwrap();
        let advance = advance.with_workgroup_size([ROW as u32 / 4, 1, 1]).unwrap();
        let mut recorder = rig.record();
        for _ in 0..20 {
            // SAFETY: the row has a word for each thread.
            unsafe { recorder.launch(&advance, [1; 3], args![7u32, slot(0)]) }.unwrap();
            recorder.barrier();
        }
        recorder.copy(slot(0), slot(1)).unwrap();
        let (commands, tables) = (recorder.finish().unwrap(), tables(rig, 4, 2));
        tables[..3].iter().for_each(|table| drop(call(rig, &commands, table)));
        assert_eq!(call(rig, &commands, &tables[3]), [(UPDATE, 1), LAUNCH, PUBLISH, WAIT]);
        (0..).zip(&tables).for_each(|(start, it)| assert_row(&it[1], stepped(start, &[7; 20])));
    });
}

fn programmatic_edges(stages: &[&[u32]]) -> u64 {
    let rig = Rig::new(open().unwrap()).unwrap();
    let rows = tables(&rig, 1, 10).remove(0);
    rig.submit(&rig.stages(stages), &rows).unwrap();
    assert_row(&rows[0], stepped(0, &vec![1; stages.len()]));
    counter(&rig, "programmatic_edges")
}

#[test]
fn a_kernel_with_one_predecessor_starts_early_where_gpu_and_driver_allow() {
    let (line, wide): (&[&[u32]], Vec<_>) = (&[&[0], &[0], &[0]], (0..10).collect());
    for (is_hopper, is_before_12_3, stages, edges) in [
        (true, false, line, 2),
        (true, true, line, 0),
        (false, false, line, 0),
        // Forks and joins have no programmatic edges. Two of the eight branches have two kernels.
        (true, false, &[&[0], &wide, &[0]], 2),
    ] {
        with_gpu(|| {
            gpu().is_hopper = is_hopper;
            gpu().is_before_12_3 = is_before_12_3;
            assert_eq!(programmatic_edges(stages), edges);
        });
    }
}

const VARIABLE: &str = "TRUNNION_CUDA_PROGRAMMATIC_EDGES";

#[test]
fn disabling_programmatic_edges_leaves_the_code_unchanged() {
    in_own_process(
        "rebinding::disabling_programmatic_edges_leaves_the_code_unchanged",
        &[(VARIABLE, Some("0".as_ref()))],
        || {
            with_gpu(|| {
                gpu().is_hopper = true;
                assert_eq!(programmatic_edges(&[&[0], &[0]]), 0);
                let loaded = gpu().images.remove(0);
                assert!(image().windows(loaded.len()).any(|window| window == loaded));
            });
        },
    );
}

#[test]
fn an_invalid_environment_variable_is_rejected() {
    in_own_process(
        "rebinding::an_invalid_environment_variable_is_rejected",
        &[(VARIABLE, Some("of".as_ref()))],
        || {
            with_gpu(|| assert_error(open(), ErrorKind::InvalidArgument, &[VARIABLE, "0 or 1"]));
        },
    );
}

#[test]
fn any_one_call_may_fail_while_switching_to_a_published_table() {
    fail_each_call_of(|| {
        gpu().is_hopper = true;
        let rig = retry_once(|| Rig::new(open()?));
        let commands = chain(&rig, 16, 1);
        let rows = [0, 1, 2, 3].map(|word| retry_once(|| rig.upload(&row_of(word))));
        for (word, row) in (0..).zip(&rows) {
            retry_once(|| rig.submit(&commands, &[row]));
            assert_eq!(retry_once(|| row.to_vec()), row_of(stepped(word, &[1; 16])));
        }
    });
}

#[test]
fn the_options_choose_the_rewrites() {
    let defaults = trunnion_drivers::DeviceOptions::new;
    for (options, has_edges, has_tables) in [
        (defaults(), true, true),
        (defaults().cuda_programmatic_edges(false), false, true),
        (defaults().cuda_rewrite(false), false, false),
    ] {
        with_gpu(|| {
            gpu().is_hopper = true;
            let api = crate::mock::api_with(|name| Some(name)).unwrap();
            let rig = Rig::new(crate::mock::open_with_options(api, &options).unwrap()).unwrap();
            let commands = rig.stages(&[&[0][..]; 40]);
            let rows = [0; 12].map(|word| rig.row(word));
            rows.iter().for_each(|row| drop(rig.submit(&commands, &[row]).unwrap()));
            rig.wait_idle().unwrap();
            assert_eq!(counter(&rig, "programmatic_edges") > 0, has_edges, "{options:?}");
            assert_eq!(counter(&rig, "tables_published") > 0, has_tables, "{options:?}");
        });
    }
}
