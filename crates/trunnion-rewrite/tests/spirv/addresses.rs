//! Tests of the address rewrite. Khronos's validator checks each result, and the Vulkan driver's
//! tests run them.

use trunnion_formats::kernel::ParameterKind::{self, Float, Integer, Value};
use trunnion_formats::spirv::{Interface, Module, cooperative_matrices, push_constants, words};
use trunnion_formats::{Result, vulkan};
use trunnion_rewrite::spirv::addresses::{ROOT_LEN, to_addresses};
use trunnion_rewrite::spirv::{repair, specialize};
use trunnion_testkit::spirv::{disassemble, from_glsl, validate};

use crate::{assert_rejected, for_each_corruption, vulkan_executable};

const EVERY_USE: &str = "#version 450
    #extension GL_EXT_buffer_reference : require
    layout(local_size_x_id = 0) in;
    layout(constant_id = 1) const bool doubles = false;
    layout(buffer_reference) buffer Words { uint at[]; };
    struct Item { vec2 pair; float single; };
    layout(binding = 0) readonly buffer Wide { vec4 wide[]; };
    layout(binding = 1) coherent buffer Mixed { uint count; Item items[]; };
    layout(set = 1, binding = 4, row_major) uniform Turn { mat4 turn; };
    layout(push_constant) uniform Pushed { float scale; Words words; uint n; vec3 shift; };
    float first(uint i) { return wide[i].y + turn[i][1]; }
    void main() {
        uint i = gl_GlobalInvocationID.x;
        vec4 whole = turn[2] * wide[i];
        items[i].pair = whole.xy * scale + shift.xy;
        items[i].single = doubles ? first(i) : first(n);
        words.at[i] = atomicAdd(count, items.length());
    }";

const SUMS: &str = "
    func.func @sums(%a: tensor<8x1024xf32>) -> tensor<8xf32> {
      %zero = arith.constant dense<0.0> : tensor<8xf32>
      %sums = linalg.reduce { arith.addf } ins(%a : tensor<8x1024xf32>) outs(%zero : tensor<8xf32>) dimensions = [1]
      return %sums : tensor<8xf32>
    }";

fn rewritten(module: &[u8]) -> Result<Vec<u8>> {
    let words = repair(&words(module)?)?;
    let descriptors = match Module::inspect(&words)?.entry_points.pop().map(|it| it.interface) {
        Some(Interface::Shader { descriptors, .. }) => descriptors,
        _ => Vec::new(),
    };
    Ok(bytemuck::cast_slice(&to_addresses(&words, &descriptors)?).into())
}

#[track_caller]
fn assert_takes_only_the_root(module: &[u8]) {
    validate(module, "vulkan1.2").unwrap();
    let interface = Interface::Shader { descriptors: vec![], push_constant_len: ROOT_LEN as u64 };
    assert_eq!(
        Module::inspect(&words(module).unwrap()).unwrap().entry_points[0].interface,
        interface
    );
}

fn only_module(source: &str, flags: &[&str]) -> Vec<u8> {
    vulkan::Executable::read(&vulkan_executable(source, flags)).unwrap().modules[0].into()
}

#[test]
fn the_compilers_kernels_become_valid_shaders_without_descriptors() {
    let bytes = "
        func.func @double(%a: tensor<?xi8>) -> tensor<?xi8> {
          %double = arith.addi %a, %a : tensor<?xi8>
          return %double : tensor<?xi8>
        }";
    for source in [SUMS, bytes] {
        for flags in [&[][..], &["--iree-vulkan-target=rdna3"]] {
            assert_takes_only_the_root(&rewritten(&only_module(source, flags)).unwrap());
        }
    }
}

#[test]
fn each_access_declares_the_alignment_of_its_layout() {
    let module = rewritten(&from_glsl(EVERY_USE)).unwrap();
    assert_takes_only_the_root(&module);
    let text = disassemble(&module);
    let alignments = |access: &str| {
        let lines = text.lines().filter(|line| line.contains(access));
        lines.filter_map(|line| line.split_once("Aligned ")?.1.parse().ok()).collect::<Vec<u32>>()
    };
    // The loads are a column of a row-major matrix, and an element of `wide`.
    assert_eq!(alignments("OpLoad %v4float"), [4, 16]);
    // `items` starts at offset 8 and has a stride of 16. The last store goes through the shader's
    // own pointer, `words`.
    assert_eq!(alignments("OpStore"), [8, 8, 4]);
    assert!(text.contains("Coherent") && !text.contains("OpArrayLength"), "{text}");
}

#[test]
fn from_version_1_4_on_the_entry_point_lists_the_new_variable() {
    let source = "
        func.func @product(%a: tensor<64x64xf16>, %c: tensor<64x64xf16>) -> tensor<64x64xf16> {
          %d = linalg.matmul ins(%a, %a : tensor<64x64xf16>, tensor<64x64xf16>) outs(%c : tensor<64x64xf16>) -> tensor<64x64xf16>
          return %d : tensor<64x64xf16>
        }";
    let module = only_module(source, &["--iree-vulkan-target=ampere"]);
    let matrices = cooperative_matrices(&words(&module).unwrap()).unwrap();
    assert!(matrices.iter().any(|it| it.to_string() == "16x16xf16 as a sum"), "{matrices:?}");

    // The compiler omits the memory model that cooperative matrices need.
    let text = disassemble(&rewritten(&module).unwrap())
        .replace("OpCapability Shader", "OpCapability Shader\nOpCapability VulkanMemoryModel")
        .replace("64 GLSL450", "64 Vulkan");
    let mut module = trunnion_testkit::spirv::from_assembly(&text);
    module[5] = 6;
    validate(&module, "vulkan1.3").unwrap();
}

#[test]
fn an_unsupported_use_of_a_buffer_is_rejected() {
    let source = "#version 450
        layout(binding = 0) buffer Values { float values[]; };
        void main() { values[0] = modf(values[1], values[2]); }";
    // glslang passes `modf` a temporary instead of the buffer's pointer, so the unsupported use is
    // added to the assembly.
    let text = disassemble(&from_glsl(source));
    let load = text.lines().find(|line| line.contains("OpLoad %float")).unwrap();
    let pointer = load.split(' ').next_back().unwrap();
    let copied = text.replace(load, &format!("{load}\nOpCopyMemory {pointer} {pointer}"));
    assert_rejected(rewritten(&trunnion_testkit::spirv::from_assembly(&copied)), "OpCopyMemory");
}

#[test]
fn push_constants_are_parameters() {
    let words = words(&from_glsl(EVERY_USE)).unwrap();
    let found = push_constants(&words, "main").unwrap();
    let found: Vec<_> = found.iter().map(|it| (it.kind, it.offset, it.len)).collect();
    assert_eq!(
        found,
        [(Float, 0, 4), (ParameterKind::BUFFER, 8, 8), (Integer, 16, 4), (Value, 32, 12)]
    );
    assert_rejected(push_constants(&words, "other"), "no entry point");
}

#[test]
fn constants_specialize_a_shader() {
    let words = specialize(&words(&from_glsl(EVERY_USE)).unwrap(), &[96, 1, 7]).unwrap();
    assert_eq!(Module::inspect(&words).unwrap().entry_points[0].workgroup_size, Some([96, 1, 1]));
    assert!(disassemble(bytemuck::cast_slice(&words)).contains("%doubles = OpSpecConstantTrue"));
}

#[test]
fn corrupt_modules_never_panic() {
    let source = "#version 450
        layout(binding = 0) buffer Values { vec2 values[]; };
        layout(push_constant) uniform Pushed { uint n; };
        void main() { values[n].x = values.length(); }";
    let mut errors = 0;
    for_each_corruption(&from_glsl(source), |module| {
        errors += usize::from(rewritten(module).is_err());
        if let Ok(words) = words(module) {
            let _ = (specialize(&words, &[1]), push_constants(&words, "main"));
        }
    });
    assert!(errors > 100);
}
