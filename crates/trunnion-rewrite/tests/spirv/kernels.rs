//! Tests of the translation of shaders to kernels, and of what it rejects. Khronos's validator
//! checks each result, and the tests of `trunnion-ze-sim` and of the Level Zero driver run them.

use std::fs;

use trunnion_formats::kernel::ParameterKind;
use trunnion_formats::spirv::{Descriptor, DescriptorKind, Interface, Module, Parameter};
use trunnion_formats::vulkan::{Bindings, Executable};
use trunnion_rewrite::spirv::kernels::{Kernel, Options, RewriteError, rewrite};
use trunnion_testkit::spirv::{disassemble, from_glsl, validate};
use trunnion_testkit::{Target, WORKLOADS, workload};

use crate::{for_each_corruption, vulkan_executable};

const SUMS: &str = "
    func.func @sums(%a: tensor<8x1024xf32>) -> tensor<8xf32> {
      %zero = arith.constant dense<0.0> : tensor<8xf32>
      %sums = linalg.reduce { arith.addf } ins(%a : tensor<8x1024xf32>) outs(%zero : tensor<8xf32>) dimensions = [1]
      return %sums : tensor<8xf32>
    }";

const DEVICE: Options = Options { constants: &[], subgroup_size: None, subgroup_sizes: &[16, 32] };

fn first_kernel(image: &[u8], options: &Options) -> Result<Kernel, RewriteError> {
    let executable = Executable::read(image)?;
    rewrite(&executable, &executable.pipelines[0], options)
}

/// Returns a function that rewrites a shader with one buffer at binding 0 and up to 4 constants.
fn rewriter(options: Options<'static>) -> impl Fn(&[u8]) -> Result<Kernel, RewriteError> {
    let image = vulkan_executable(SUMS, &[]);
    move |shader| {
        let mut executable = Executable::read(&image).unwrap();
        let mut pipeline = executable.pipelines.remove(0);
        let buffer = Descriptor { set: 0, binding: 0, kind: DescriptorKind::Storage };
        (pipeline.name, pipeline.module, pipeline.constant_count) = ("main", 0, 4);
        (pipeline.bindings, executable.modules) =
            (Bindings::Descriptors(vec![buffer]), vec![shader]);
        rewrite(&executable, &pipeline, &options)
    }
}

fn shader(source: &str) -> Vec<u8> {
    from_glsl(&format!(
        "#version 450
        #extension GL_KHR_shader_subgroup_ballot : require
        #extension GL_KHR_shader_subgroup_arithmetic : require
        layout(binding = 0) buffer Buffer {{ uint x[]; }};
        {source}"
    ))
}

#[track_caller]
fn assert_unsupported(result: Result<Kernel, RewriteError>, phrase: &str) {
    let Err(RewriteError::Unsupported(error)) = result else { panic!("{phrase}: {result:?}") };
    assert!(error.to_string().contains(phrase), "{error}");
}

#[test]
fn every_kernel_of_the_workloads_is_valid_and_as_described() {
    let module_of = |name| {
        let flags = fs::read_to_string(workload(name, Target::Vulkan).flagfile).unwrap();
        fs::read(flags.lines().find_map(|line| line.strip_prefix("--module=")).unwrap()).unwrap()
    };
    let digits = include_bytes!("../../../../models/digits/digits.vmfb").to_vec();
    for file in WORKLOADS.into_iter().map(module_of).chain([digits]) {
        let mut rodata = trunnion_formats::module::Module::parse(&file.into()).unwrap().rodata;
        rodata.retain(|segment| segment.data.starts_with(b"VKE1"));
        assert!(!rodata.is_empty());
        for image in rodata {
            let executable = Executable::read(&image.data).unwrap();
            for pipeline in &executable.pipelines {
                let kernel = rewrite(&executable, pipeline, &DEVICE).unwrap();
                validate(bytemuck::cast_slice(&kernel.words), "opencl2.2").unwrap();
                let entry = Module::inspect(&kernel.words).unwrap().entry_points.remove(0);
                let mut parameters = vec![Parameter::Buffer; pipeline.binding_count()];
                let constant = Parameter::Value { size: 4, kind: ParameterKind::Integer };
                parameters.extend(vec![constant; pipeline.constant_count]);
                assert_eq!(entry.interface, Interface::Kernel { parameters });
                assert_eq!((&*entry.name, entry.subgroup_size), (pipeline.name, None));
                assert_eq!(entry.workgroup_size, Some(kernel.workgroup_size));
                assert_eq!(entry.workgroup_memory, kernel.workgroup_memory);
            }
        }
    }
}

#[test]
fn a_subgroup_size_is_pinned_or_rejected() {
    let image = vulkan_executable(SUMS, &["--iree-vulkan-target=rdna3"]);
    let compiled_for = |size| Options { subgroup_size: Some(size), ..DEVICE };
    let kernel = first_kernel(&image, &compiled_for(32)).unwrap();
    let entry = Module::inspect(&kernel.words).unwrap().entry_points.remove(0);
    assert_eq!((kernel.subgroup_size, entry.subgroup_size), (Some(32), Some(32)));
    assert_unsupported(first_kernel(&image, &DEVICE), "the size that it assumes is not known");
    assert_unsupported(
        first_kernel(&image, &compiled_for(64)),
        "subgroups of 64, and the device has only [16, 32]",
    );

    let portable = first_kernel(&vulkan_executable(SUMS, &[]), &compiled_for(64));
    assert_eq!(portable.unwrap().subgroup_size, None);
    let rows =
        "layout(local_size_x = 8, local_size_y = 8) in; void main() { x[0] = subgroupAdd(1); }";
    assert_unsupported(rewriter(compiled_for(32))(&shader(rows)), "rows of 8 threads");
}

#[test]
fn a_buffer_barrier_becomes_a_global_memory_barrier() {
    let kernel = rewriter(DEVICE)(&shader("void main() { memoryBarrierBuffer(); barrier(); }"));
    let text = disassemble(bytemuck::cast_slice(&kernel.unwrap().words));
    // 8 is AcquireRelease, 256 is WorkgroupMemory, and 512 is CrossWorkgroupMemory.
    assert!(text.contains("OpMemoryBarrier %uint_1 %uint_520"), "{text}");
    assert!(text.contains("OpControlBarrier %uint_2 %uint_2 %uint_264"), "{text}");
}

#[test]
fn unsupported_constructs_are_rejected_by_name() {
    let rewrite = rewriter(DEVICE);
    for (source, phrase) in [
        ("void main() { x[0] = bitfieldReverse(x[1]); }", "does not support OpBitReverse"),
        ("void main() { x[0] = x.length(); }", "does not support OpArrayLength"),
        ("void f() {} void main() { f(); }", "does not support OpFunctionCall"),
        ("void main() { x[0] = packHalf2x16(vec2(x[1])); }", "the function PackHalf2x16"),
        ("void main() { x[0] = subgroupBallot(true).x; }", "the capability GroupNonUniformBallot"),
        (
            "layout(binding = 0) volatile buffer V { uint v; }; void main() { v = 1; }",
            "the decoration Volatile",
        ),
        ("void main() { mat2 m = mat2(x[1]); x[0] = uint(m[0][x[2]]); }", "OpTypeMatrix"),
        (
            "layout(constant_id = 0) const uint n = 1; void main() { x[0] = n + 1; }",
            "OpSpecConstantOp",
        ),
        (
            "layout(push_constant) uniform P { uint p[4]; }; void main() { x[0] = p[x[1]]; }",
            "not a constant",
        ),
        (
            "layout(push_constant) uniform P { uvec2 p; }; void main() { x[0] = (p * p).x; }",
            "not one word",
        ),
    ] {
        assert_unsupported(rewrite(&shader(source)), phrase);
    }
    let product = "
        func.func @product(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf16> {
          %zero = arith.constant dense<0.0> : tensor<64x64xf16>
          %c = linalg.matmul ins(%a, %b : tensor<64x64xf16>, tensor<64x64xf16>)
              outs(%zero : tensor<64x64xf16>) -> tensor<64x64xf16>
          return %c : tensor<64x64xf16>
        }";
    let result =
        first_kernel(&vulkan_executable(product, &["--iree-vulkan-target=rdna3"]), &DEVICE);
    let phrase = "kernel \"product_dispatch_0_matmul_64x64x64_f16\": the rewrite for Level Zero does \
        not support the capability CooperativeMatrixKHR";
    assert_unsupported(result, phrase);
}

#[test]
fn corrupt_shaders_never_panic() {
    let options = Options { subgroup_size: Some(32), ..DEVICE };
    let varied = shader(
        "layout(push_constant) uniform P { float scale; };
        shared ivec3 tile[2];
        uint total = 3;
        void main() {
            switch (x[0]) { case 1: tile[x[1]].y = findMSB(x[2]) % 3; break; default: total++; }
            barrier();
            atomicCompSwap(x[3], total, subgroupAdd(uvec2(tile[0]) << gl_WorkGroupID.xy).x);
            x[4] = x[5] > 0 && x[6] > 0 ? uint(mod(scale, 2)) : uaddCarry(x[7], 1, total);
        }",
    );
    let rewrite = rewriter(options);
    let mut errors = 0;
    rewrite(&varied).unwrap();
    for_each_corruption(&varied, |bytes| errors += usize::from(rewrite(bytes).is_err()));
    assert!(errors > varied.len());

    let image = vulkan_executable(SUMS, &["--iree-vulkan-dispatch-abi=bda"]);
    let whole = Executable::read(&image).unwrap();
    for_each_corruption(whole.modules[0], |bytes| {
        let mut damaged = whole.clone();
        damaged.modules[0] = bytes;
        errors += usize::from(self::rewrite(&damaged, &whole.pipelines[0], &options).is_err());
    });
    assert!(errors > varied.len() + whole.modules[0].len());
}
