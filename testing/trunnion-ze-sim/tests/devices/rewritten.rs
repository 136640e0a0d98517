//! Runs shaders that were rewritten into kernels, and compares their output with numpy's.

use std::fs;

use trunnion_formats::module::Module;
use trunnion_formats::spirv::{self, Interface};
use trunnion_formats::vulkan::{Bindings, Executable, Pipeline};
use trunnion_rewrite::spirv::kernels::{Kernel, Options, rewrite};
use trunnion_testkit::spirv::{disassemble, from_assembly, from_glsl, validate};
use trunnion_testkit::{Target, compile, run_python};

use crate::fixture::*;
use crate::shaders::CASES;
use crate::suite::Suite;

pub struct Case {
    pub name: &'static str,
    pub source: Source,
    pub grid: [u32; 3],
    pub constants: &'static [u32],
    /// Python code that sets `inputs`, the arrays for all bindings but the last, and `expected`,
    /// the final contents of the last binding. The last binding starts as zeros.
    pub numpy: &'static str,
}

pub enum Source {
    /// GLSL that follows [`HEAD`], and text replacements in its SPIR-V assembly for instructions
    /// that GLSL cannot express.
    Glsl(&'static str, &'static [(&'static str, &'static str)]),
    /// An MLIR function that compiles to a single dispatch, and the compiler flags.
    Mlir(&'static str, &'static [&'static str]),
}

const HEAD: &str = "#version 450
    #extension GL_EXT_scalar_block_layout : require
    #extension GL_EXT_shader_atomic_int64 : require
    #extension GL_EXT_shader_explicit_arithmetic_types : require
    #extension GL_KHR_shader_subgroup_arithmetic : require
    #extension GL_KHR_shader_subgroup_clustered : require
    #extension GL_KHR_shader_subgroup_shuffle : require
    #extension GL_KHR_shader_subgroup_shuffle_relative : require
    #define BUFFER(index, type, name) layout(binding = index) buffer name##_ { type name[]; };
    #define I gl_GlobalInvocationID.x
";

const NEGATE: &str = "
    func.func @negate(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = arith.negf %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }";

pub fn register(suite: &mut Suite) {
    for case in CASES {
        suite.passes(&format!("rewritten::{}", case.name), |fixture| case.run(fixture));
    }
}

/// Rewrites a pipeline for a device that supports more than one subgroup size, so that the kernel
/// must request its size. Specialization constant 0 is set to 5.
pub fn rewritten(
    executable: &Executable,
    pipeline: &Pipeline,
    subgroup_size: Option<u32>,
) -> Kernel {
    let options = Options { constants: &[5], subgroup_size, subgroup_sizes: &[16, 32] };
    rewrite(executable, pipeline, &options).unwrap()
}

impl Case {
    pub fn kernel(&self) -> Kernel {
        let (mlir, flags) = match self.source {
            Source::Glsl(..) => (NEGATE, &[][..]),
            Source::Mlir(source, flags) => (source, flags),
        };
        let file = fs::read(compile(mlir, Target::Vulkan, flags)).unwrap().into();
        let rodata = Module::parse(&file).unwrap().rodata;
        let image = &rodata.iter().find(|segment| segment.data.starts_with(b"VKE1")).unwrap().data;
        let shader;
        let mut executable = Executable::read(image).unwrap();
        let [pipeline] = &mut executable.pipelines[..] else { panic!("expected one dispatch") };
        // Only IREE's compiler creates executable containers, so a GLSL shader is substituted into
        // the container of a trivial function.
        if let Source::Glsl(source, changes) = self.source {
            let text = disassemble(&from_glsl(&[HEAD, source].concat()));
            shader = from_assembly(&changes.iter().fold(text, |text, (old, new)| {
                assert!(text.contains(old), "the assembly does not contain {old}");
                text.replace(old, new)
            }));
            let mut module = spirv::Module::inspect(&spirv::words(&shader).unwrap()).unwrap();
            let Interface::Shader { descriptors, .. } = module.entry_points.remove(0).interface
            else {
                panic!("not a shader")
            };
            (pipeline.name, pipeline.constant_count) = ("main", self.constants.len());
            pipeline.bindings = Bindings::Descriptors(descriptors);
            executable.modules = vec![&shader];
        }
        rewritten(&executable, &executable.pipelines[0], Some(32))
    }

    fn run(&self, fixture: &Fixture) {
        let directory = run_python(&format!(
            "
            import numpy as np
            random, nan, inf = np.random.default_rng(0), np.nan, np.inf
            np.seterr(all='ignore')
            {}
            for index, array in enumerate(inputs):
                np.ascontiguousarray(array).tofile(str(index))
            np.ascontiguousarray(expected).tofile('floats' if expected.dtype == 'f4' else 'exact')",
            self.numpy.trim_start()
        ));
        let read = |name: &str| fs::read(directory.path().join(name));
        let expected = read("floats").or_else(|_| read("exact")).unwrap();

        let rewritten = self.kernel();
        let module = bytemuck::cast_slice(&rewritten.words);
        validate(module, "spv1.3").unwrap();
        let kernel = fixture.kernel_in(fixture.build(module), &rewritten.name);
        let [x, y, z] = rewritten.workgroup_size;
        ze!(zeKernelSetGroupSize(kernel, x, y, z));
        let last = rewritten.binding_count as u32 - 1;
        for index in 0..last {
            set_argument(kernel, index, fixture.host_memory(&read(&index.to_string()).unwrap()));
        }
        let output = fixture.host_memory(&vec![0u8; expected.len()]);
        set_argument(kernel, last, output);
        self.constants
            .iter()
            .zip(last + 1..)
            .for_each(|(&constant, index)| set_argument(kernel, index, constant));
        fixture.run(|list| launch(list, kernel, self.grid));

        if read("exact").is_ok() {
            let found = fixture.read::<u8>(output, expected.len());
            let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
            return assert_eq!(wrong, None, "the first wrong byte");
        }
        let expected = expected.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        for (index, (found, expected)) in
            fixture.read::<f32>(output, expected.len()).into_iter().zip(expected).enumerate()
        {
            let is_same = found == expected || found.is_nan() && expected.is_nan();
            let is_close = (found / expected - 1.0).abs() < 3e-6;
            assert!(is_same || is_close, "element {index} is {found}, but should be {expected}");
        }
    }
}
