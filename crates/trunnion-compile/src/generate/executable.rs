//! Writes a generated kernel as an executable that IREE's compiler only has to lower.

use super::kernel::{
    Interface, Kernel, LAYOUT, SHARED_BLOCK, SHARED_BLOCK_TYPE, Type, output_binding,
};
use super::machine::Language;
use super::templates::Generated;
use crate::Result;
use crate::error::ensure;
use crate::mlir::joined;

/// Stands for the kernel's name, so that equal kernels have equal text.
pub const NAME: &str = "<name>";

/// The least that the runtimes allow on any device.
const MAX_BINDINGS: usize = 32;
const MAX_GPU_CONSTANTS: usize = 28;
const MAX_CPU_CONSTANTS: usize = 64;

/// Returns the executable's text, and the arguments that a dispatch of it takes.
pub fn write(generated: &Generated) -> Result<(String, Interface)> {
    let Some(last) = generated.variants.last().map(|variant| &variant.kernel) else {
        return Err(crate::error::error!(Failed, "no tile of a generated kernel fits the target"));
    };
    let machine = last.machine;
    let outputs = generated.layouts.len();
    let mut interface = last.interface.clone();
    let max_constants = if machine.is_gpu() { MAX_GPU_CONSTANTS } else { MAX_CPU_CONSTANTS };
    ensure!(
        interface.inputs.len() + outputs <= MAX_BINDINGS
            && interface.constants.len() <= max_constants,
        Failed,
        "a generated kernel needs too many arguments"
    );
    let mut host_code = |build: &dyn Fn(&mut Kernel) -> String| {
        let mut k = Kernel::for_host(machine, interface.clone());
        let results = build(&mut k);
        interface.workload = k.interface.workload.clone();
        format!("{{\n{}hal.return {results}\n}}", k.text())
    };
    let name = |position: usize| {
        if position == 0 { NAME.to_owned() } else { format!("{NAME}_{position}") }
    };
    let mut exports = String::new();
    let mut functions = String::new();
    let block_bytes = generated.variants.iter().map(|variant| variant.kernel.local_bytes).max();
    let block_bytes = block_bytes.filter(|_| machine.speaks(Language::Ptx)).unwrap_or(0);
    let block_type = format!("memref<{block_bytes}xi8, #gpu.address_space<workgroup>>");
    if block_bytes > 0 {
        functions += &format!("memref.global \"private\" {SHARED_BLOCK} : {block_type}\n");
    }
    for (position, variant) in generated.variants.iter().enumerate() {
        let kernel = &variant.kernel;
        ensure!(
            kernel.cost.is_finite(),
            Failed,
            "a generated kernel cannot compute one of its operands"
        );
        exports += &format!("hal.executable.export public @{} layout({LAYOUT}) ", name(position));
        if position + 1 < generated.variants.len() {
            let condition = host_code(&|k| {
                let operands = [k.index(&generated.size), k.integer(Type::I64, variant.max_size)];
                let holds = k.compare("sle", operands[0], operands[1]);
                format!("{} : i1", k.name(holds))
            });
            exports += &format!(
                "condition(<arguments>) -> i1 {condition} fallback(@{}) ",
                name(position + 1)
            );
        }
        let count = host_code(&|k| {
            let [x, y] = (variant.grid)(k);
            let counts = [x, y, k.integer(Type::I64, 1)].map(|count| k.convert(count, Type::Index));
            format!("{} : index, index, index", joined(counts.map(|count| k.name(count))))
        });
        exports += &format!("count(<arguments>) -> (index, index, index) {count}");
        // Without its own size, a variant would get the whole block, and so fewer workgroups at
        // once.
        if kernel.local_bytes < block_bytes {
            exports += &format!(" <workgroup_local_memory = {}>", kernel.local_bytes);
        }
        exports += "\n";
        let mut attributes = String::new();
        let launch = match machine.gpu().map(|gpu| gpu.language) {
            None => String::new(),
            Some(Language::Ptx) => {
                attributes = format!(", nvvm.minctasm = {} : i32", kernel.resident_workgroups);
                if kernel.cluster_size > 1 {
                    attributes +=
                        &format!(", nvvm.cluster_dim = array<i32: {}, 1, 1>", kernel.cluster_size);
                }
                format!(" workgroup_size = [{}, 1, 1] subgroup_size = 32", kernel.threads)
            }
            Some(_) => format!(" workgroup_size = [{}, 1, 1]", kernel.threads),
        };
        functions += &format!(
            "func.func @{}() attributes {{translation_info = #iree_codegen.translation_info<\
             pipeline = #iree_codegen.no_pipeline{launch}>{attributes}}} {{\n{}return\n}}\n",
            name(position),
            kernel.text()
        );
    }
    let binding = |flags| format!("#hal.pipeline.binding<storage_buffer, \"{flags}\">");
    let inputs = interface.inputs.iter().map(|_| binding("ReadOnly|Indirect"));
    let bindings = inputs.chain((0..outputs).map(|_| binding("Indirect")));
    let layout = format!(
        "#hal.pipeline.layout<constants = {}, bindings = [{}], flags = Indirect>",
        interface.constants.len(),
        joined(bindings)
    );
    let workload =
        (0..interface.workload.len()).map(|position| format!("%workload{position}: index"));
    let arguments = joined(["%device: !hal.device".to_owned()].into_iter().chain(workload));
    let text = format!(
        "hal.executable.source private @{NAME} {{\n{exports}builtin.module {{\n{functions}}}\n}}"
    )
    .replace(LAYOUT, &layout)
    .replace(SHARED_BLOCK_TYPE, &block_type)
    .replace("<arguments>", &arguments);
    let text = (0..outputs).fold(text, |text, output| {
        text.replace(&output_binding(output), &(interface.inputs.len() + output).to_string())
    });
    Ok((text, interface))
}
