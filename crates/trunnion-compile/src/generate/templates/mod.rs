//! The algorithms that kernels are generated from. Each takes the target's parameters, and gets
//! its operands' elements from the evaluator, so that any prologue and epilogue is fused.

mod attention;
mod cpu_attention;
mod cpu_multiply;
mod cpu_partition;
mod cpu_product;
mod epilogue;
mod gpu_attention;
mod gpu_multiply;
mod gpu_pipeline;
mod gpu_product;
mod gpu_tiling;
mod loops;
mod tile;

pub use attention::fuses_attention;
pub use loops::pack;

use super::evaluate::Context;
use super::graph::Op;
use super::index::Index;
use super::kernel::{Interface, Kernel, Type, Value};
use super::buffer::{Buffer, Contents};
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
    /// The result's axes, from the outermost in memory to the innermost.
    pub layout: Vec<usize>,
}

/// What all templates need.
#[derive(Clone, Copy)]
pub struct Request<'g> {
    pub context: Context<'g>,
    pub index_type: Type,
    /// Whether the result must be stored in row-major order.
    pub is_row_major: bool,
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

fn linear_grid(count: Index) -> Grid {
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

pub fn generate(request: Request<'_>, group: &Group) -> Generated {
    let graph = request.context.graph;
    let mut generated = apply_template(request, group);
    if graph.machine.speaks(Language::Ptx) && std::env::var("TUNE_NO_PREFETCH").is_err() {
        // Other buffers hold what earlier kernels have just written, which is in the cache.
        let is_cold = |buffer: &&Buffer| match buffer.contents {
            Contents::Node(id) => graph[id].is_constant || matches!(graph[id].op, Op::Input(_)),
            Contents::Packed(_) => true,
        };
        for Variant { kernel, .. } in &mut generated.variants {
            let inputs = kernel.interface.inputs.iter().filter(is_cold);
            let small: Vec<_> = inputs.filter(|it| it.length.estimate() <= MAX_PREFETCHED_BYTES / it.element.bytes()).cloned().collect();
            kernel.prefetch_at_start(&small, kernel.expected_workgroups);
        }
    }
    generated
}

fn apply_template(request: Request<'_>, group: &Group) -> Generated {
    let graph = request.context.graph;
    let epilogue = match &group.work {
        Work::Loops(loops) => return loops::generate(request, group.root, loops),
        Work::Tiled(epilogue) => epilogue,
    };
    let output = Output::new(request, group.root, epilogue);
    let (name, (variants, size)) = match (&graph[epilogue.core].op, graph.machine) {
        (Op::Attention(attention), Machine::Cpu(cpu)) => ("attention", cpu_attention::generate(&output, cpu, attention)),
        (Op::Attention(attention), Machine::Gpu(gpu)) => ("attention", gpu_attention::generate(&output, gpu, attention)),
        (&Op::Product { left, right }, Machine::Cpu(cpu)) => {
            ("product", cpu_product::generate(&output, cpu, left, right))
        }
        (&Op::Product { left, right }, Machine::Gpu(gpu)) => {
            ("product", gpu_product::generate(&output, gpu, left, right))
        }
        _ => unreachable!("only products and attention have epilogues"),
    };
    Generated { name, variants, size, layout: output.layout }
}
