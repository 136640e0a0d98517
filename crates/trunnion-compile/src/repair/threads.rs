//! Removes a race from `topk` and `scan` on NVIDIA's and AMD's GPUs.
//!
//! IREE's compiler assigns 64 rows and 64 threads to each workgroup of these operations, but does
//! not distribute the rows among the threads. So every thread updates every row in place, with no
//! barrier. A workgroup of one row and one thread is correct, and duplicates no work.

use super::Edit;
use crate::ir::Operation;

const OPERATIONS: [&str; 2] = ["iree_linalg_ext.topk", "iree_linalg_ext.scan"];
const TARGETS: [&str; 2] = ["#hal.executable.target<\"cuda\"", "#hal.executable.target<\"rocm\""];

pub(super) fn use_one_thread_per_row(module: &Operation) -> Vec<Edit> {
    let is_affected = |operation: &&Operation| {
        operation.name == "hal.executable.variant"
            && (operation.attribute("target"))
                .is_some_and(|target| TARGETS.iter().any(|start| target.starts_with(start)))
    };
    let variants = module.descendants().into_iter().filter(is_affected);
    let operations = variants.flat_map(Operation::descendants);
    operations.filter(|it| OPERATIONS.contains(&it.name)).filter_map(configure).collect()
}

/// Returns the edit that configures an operation, or `None` if the source already configures it.
fn configure(operation: &Operation) -> Option<Edit> {
    if ["compilation_info", "lowering_config"].iter().any(|it| operation.attribute(it).is_some()) {
        return None;
    }
    let (mut attributes, types) = operation.trailing_attributes();
    let dimension: usize = operation.attribute("dimension")?.split(' ').next()?.parse().ok()?;
    let is_size = |word: &&str| *word == "?" || word.parse::<u64>().is_ok();
    let rank = types.split_once("tensor<")?.1.split('x').take_while(is_size).count();
    let tile: Vec<_> = (0..rank).map(|axis| u8::from(axis != dimension)).collect();
    let configuration = format!(
        "compilation_info = #iree_codegen.compilation_info<\
         lowering_config = #iree_codegen.lowering_config<tile_sizes = [{tile:?}]>, \
         translation_info = #iree_codegen.translation_info<\
         pipeline = #iree_gpu.pipeline<Distribute> workgroup_size = [1, 1, 1]>>"
    );
    attributes.push(&configuration);
    Some((operation.tail_span.clone(), format!(" {{{}}}{types}", attributes.join(", "))))
}
