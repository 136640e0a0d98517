//! Keeps NaN in minima and maxima on NVIDIA's and AMD's GPUs.
//!
//! IREE's compiler replaces these operations by ones that ignore a NaN: always for AMD, and for
//! NVIDIA unless the architecture is a plain number from `sm_80` on, which `sm_90a` is not.

use super::Edit;
use crate::ir::Operation;

/// Each operation, and its form that ignores a NaN.
const OPERATIONS: [(&str, &str); 2] =
    [("arith.maximumf", "maxnumf"), ("arith.minimumf", "minnumf")];

pub(super) fn keep_nan(module: &Operation) -> Vec<Edit> {
    let is_affected = |operation: &&Operation| {
        let target =
            operation.attribute("target").filter(|_| operation.name == "hal.executable.variant");
        let architecture = target.and_then(|it| it.split_once("arch = \"sm_")?.1.split('"').next());
        architecture.is_some_and(|it| !it.parse().is_ok_and(|level: u32| level >= 80))
            || target.is_some_and(|it| it.starts_with("#hal.executable.target<\"rocm\""))
    };
    let variants = module.descendants().into_iter().filter(is_affected);
    variants.flat_map(Operation::descendants).filter_map(expand).collect()
}

fn expand(operation: &Operation) -> Option<Edit> {
    let (_, plain) = OPERATIONS.into_iter().find(|(name, _)| *name == operation.name)?;
    let [a, b] = operation.operands[..] else { return None };
    let kind = operation.result_type()?;
    let result = operation.result;
    let name = format!("%extreme{}", result.strip_prefix('%')?);
    let types = match kind.rsplit_once('x') {
        Some((shape, _)) => format!("{shape}xi1>, {kind}"),
        None => kind.into(),
    };
    let text = format!(
        "{name} = arith.{plain} {a}, {b} : {kind}\n\
         {name}_nan = arith.addf {a}, {b} : {kind}\n\
         {name}_test = arith.cmpf uno, {a}, {b} : {kind}\n\
         {result} = arith.select {name}_test, {name}_nan, {name} : {types}\n"
    );
    Some((operation.line_span.clone(), text))
}
