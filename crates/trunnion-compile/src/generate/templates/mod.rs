//! The algorithms that kernels are generated from. Each takes the target's parameters, and gets
//! its operands' elements from the evaluator, so that any prologue and epilogue is fused.

mod attention;
mod cpu_attention;
mod cpu_multiply;
mod cpu_partition;
mod cpu_product;
mod cpu_winograd;
mod epilogue;
mod gpu_attention;
mod gpu_cycles;
mod gpu_multiply;
mod gpu_pipeline;
mod gpu_product;
mod gpu_tiling;
mod gpu_warpgroup;
mod loops;
mod tile;

use std::collections::HashSet;

pub use attention::fuses_attention;
pub use loops::pack;

use super::buffer::{Buffer, Contents};
use super::evaluate::Context;
use super::graph::{NodeId, Op};
use super::index::Index;
use super::kernel::{Interface, Kernel, Type, Value};
use super::machine::{Language, Machine};
use super::schedule::{Group, Work};
use epilogue::Output;

/// A larger buffer would push its own start, or another kernel's data, out of a GPU's cache.
const MAX_PREFETCHED_BYTES: i64 = 12 << 20;

/// Emits the host's computation of a grid.
pub type Grid = Box<dyn Fn(&mut Kernel) -> [Value; 2]>;

/// One form of a kernel.
pub struct Variant {
    pub kernel: Kernel,
    pub grid: Grid,
    /// The variant is used if [`Generated::size`] is at most this, and no earlier variant is.
    pub max_size: i64,
}

/// The kernel of one dispatch.
pub struct Generated {
    /// The algorithm, which becomes part of the kernel's name.
    pub name: &'static str,
    /// The last variant takes all remaining sizes, and has the arguments of all variants.
    pub variants: Vec<Variant>,
    /// The dynamic size by which the host chooses a variant.
    pub size: Index,
    /// Each result's axes, from the outermost in memory to the innermost.
    pub layouts: Vec<Vec<usize>>,
}

/// What all templates need.
#[derive(Clone, Copy)]
pub struct Request<'g> {
    pub context: Context<'g>,
    pub index_type: Type,
    /// The nodes that must be stored in row-major order.
    pub row_major: &'g HashSet<NodeId>,
}

impl Request<'_> {
    fn kernel(self, interface: Interface) -> Kernel {
        Kernel::new(self.context.graph.machine, self.index_type, interface)
    }

    /// Builds a variant for each form, which comes with its greatest size.
    fn variants<F>(
        self,
        forms: Vec<(F, i64)>,
        build: impl Fn(&mut Kernel, F) -> Grid,
    ) -> Vec<Variant> {
        let mut interface = Interface::default();
        let variant = |(form, max_size)| {
            let mut kernel = self.kernel(interface.clone());
            let grid = build(&mut kernel, form);
            interface = kernel.interface.clone();
            Variant { kernel, grid, max_size }
        };
        forms.into_iter().map(variant).collect()
    }
}

/// Finishes a kernel whose grid has one axis.
fn linear_grid(k: &mut Kernel, context: Context<'_>, count: Index) -> Grid {
    let graph = context.graph;
    if graph.machine.speaks(Language::Ptx) && context.may_pack {
        // Other buffers hold what earlier kernels have just written, which is in the cache.
        let is_cold = |buffer: &Buffer| match buffer.contents {
            Contents::Node(id) => graph[id].is_constant || matches!(graph[id].op, Op::Input(_)),
            _ => true,
        };
        let mut buffers = k.interface.inputs.clone();
        buffers.retain(|it| {
            is_cold(it) && it.length.estimate() <= MAX_PREFETCHED_BYTES / it.element.bytes()
        });
        k.prefetch_at_start(&buffers, count.evaluate(&|_| 1));
    }
    Box::new(move |k| [k.index(&count), k.index(&1.into())])
}

/// Chooses a form for each of some increasing sizes, and returns the distinct forms with the
/// greatest size of each.
fn forms_by_size<F: PartialEq>(sizes: &[i64], choose: impl Fn(i64) -> F) -> Vec<(F, i64)> {
    let mut forms: Vec<(F, i64)> = Vec::new();
    for (position, &size) in sizes.iter().enumerate() {
        let next = sizes.get(position + 1);
        let limit = next.map_or(i64::MAX, |next| next.saturating_mul(size).isqrt());
        let form = choose(size);
        forms.pop_if(|last| last.0 == form);
        forms.push((form, limit));
    }
    forms
}

/// Generates the kernel of a launch. Its groups are all loops, or products on a GPU, or just one.
pub fn generate(request: Request<'_>, groups: &[Group]) -> Generated {
    let mut loops = Vec::new();
    let mut outputs = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        match &group.work {
            Work::Loops(work) => loops.push((group.root, work)),
            Work::Tiled(epilogue) => {
                outputs.push(Output::new(request, number, group.root, epilogue))
            }
        }
    }
    let Some(first) = outputs.first() else { return loops::generate(request, &loops) };
    let (name, (variants, size)) = match (&first.core().op, request.context.graph.machine) {
        (Op::Attention(attention), Machine::Cpu(cpu)) => {
            ("attention", cpu_attention::generate(first, cpu, attention))
        }
        (Op::Attention(attention), Machine::Gpu(gpu)) => {
            ("attention", gpu_attention::generate(first, gpu, attention))
        }
        (_, Machine::Cpu(cpu)) => match cpu_winograd::image_of(first) {
            Some(image) => ("product_winograd", cpu_winograd::generate(first, cpu, image)),
            None => ("product", cpu_product::generate(first, cpu)),
        },
        (_, Machine::Gpu(gpu)) => ("product", gpu_product::generate(&outputs, gpu)),
    };
    Generated { name, variants, size, layouts: outputs.into_iter().map(|it| it.layout).collect() }
}
