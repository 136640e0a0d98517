//! Tests of the rewrite for large grids. Khronos's validator checks each result, and the Vulkan
//! driver's tests run them.

use trunnion_formats::spirv::{Interface, Module, words};
use trunnion_formats::vulkan;
use trunnion_rewrite::spirv::addresses::to_addresses;
use trunnion_rewrite::spirv::{fold_grid, repair};
use trunnion_testkit::spirv::{from_glsl_kernels, validate};

use crate::vulkan_executable;

#[track_caller]
fn assert_each_entry_point_folds(module: &[u8]) {
    let words = repair(&words(module).unwrap()).unwrap();
    for entry in Module::inspect(&words).unwrap().entry_points {
        let Interface::Shader { descriptors, .. } = &entry.interface else { panic!("{entry:?}") };
        let (folded, grid) = fold_grid(&words, &entry, descriptors).unwrap();
        assert!(!descriptors.contains(&grid));
        validate(bytemuck::cast_slice(&folded), "vulkan1.3").unwrap();
        let [only] = &Module::inspect(&folded).unwrap().entry_points[..] else { panic!() };
        assert_eq!((&only.name, only.workgroup_size), (&entry.name, entry.workgroup_size));
        let by_address = to_addresses(&folded, &[descriptors, &[grid][..]].concat()).unwrap();
        validate(bytemuck::cast_slice(&by_address), "vulkan1.3").unwrap();
    }
}

#[test]
fn the_compilers_shaders_fold_in_old_and_new_versions() {
    let sums = "
        func.func @sums(%a: tensor<8x1024xf32>) -> tensor<8xf32> {
          %zero = arith.constant dense<0.0> : tensor<8xf32>
          %sums = linalg.reduce { arith.addf } ins(%a : tensor<8x1024xf32>) outs(%zero : tensor<8xf32>) dimensions = [1]
          return %sums : tensor<8xf32>
        }";
    for flags in [&[][..], &["--iree-vulkan-target=rdna3"]] {
        let executable = vulkan_executable(sums, flags);
        assert_each_entry_point_folds(vulkan::Executable::read(&executable).unwrap().modules[0]);
    }
}

#[test]
fn each_entry_point_of_a_users_module_folds_alone() {
    let source = "#version 450
        #extension GL_KHR_shader_subgroup_basic : require
        layout(binding = 0) buffer Words { uint words[]; };
        #ifdef KERNEL_wide
        layout(local_size_x = 8, local_size_y = 2) in;
        void main() { words[gl_GlobalInvocationID.y] = gl_SubgroupID + gl_NumWorkGroups.z; }
        #else
        void main() { words[gl_WorkGroupID.x] = gl_LocalInvocationIndex; }
        #endif";
    assert_each_entry_point_folds(&from_glsl_kernels(source, &["wide", "narrow"]));
}
