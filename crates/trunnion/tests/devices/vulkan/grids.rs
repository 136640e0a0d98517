//! Grids of more than 65,535 workgroups along an axis, which most Vulkan devices cannot dispatch.

use super::*;

cases![
    a_static_grid_may_be_large,
    a_dynamic_grid_may_be_large,
    a_shader_sees_the_large_grid_that_was_requested,
    a_grid_of_too_many_workgroups_is_rejected,
];

fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index % 2039) as f32).collect()
}

fn a_static_grid_may_be_large(device: Device) {
    let add = function(&device, &ADD.replace("4xf32", "4096x4096xf32"), &[]);
    let values = ramp(4096 * 4096);
    let input = Tensor::from_slice(&device, &[4096, 4096], &values).unwrap();
    assert!(call(&add, &[&input, &input]).into_iter().eq(values.iter().map(|x| x + x)));
}

fn a_dynamic_grid_may_be_large(device: Device) {
    // A workgroup handles 64 elements. The driver folds the 65,537 workgroups into a grid that is
    // within the limits, and that grid has workgroups to spare.
    let values = ramp(64 * 65_536 + 1);
    let input = Tensor::from_slice(&device, &[1, values.len()], &values).unwrap();
    let abis = ["--iree-vulkan-dispatch-abi=descriptors", "--iree-vulkan-dispatch-abi=bda"];
    for abi in &abis[..1 + usize::from(has_addresses(&device))] {
        let square = function(&device, SQUARE_ANY, &[abi]);
        assert!(call(&square, &[&input]).into_iter().eq(values.iter().map(|x| x * x)), "{abi}");
    }
}

/// Each workgroup adds a sum of its two threads' global IDs to its own cell. The threads exchange
/// their values through shared memory and a barrier.
const SUM_GLOBAL_IDS: &str = "#version 450
    layout(local_size_x = 2) in;
    layout(binding = 0) buffer Cells { uint cells[]; };
    layout(push_constant) uniform Values { uint addend; };
    shared uint places[2];
    void main() {
        uvec3 place = gl_GlobalInvocationID, group = gl_WorkGroupID, grid = gl_NumWorkGroups;
        places[gl_LocalInvocationIndex] = place.x + 3 * place.y + 7 * place.z;
        barrier();
        if (gl_LocalInvocationID.x == 0) {
            uint cell = group.x + grid.x * (group.y + grid.y * group.z);
            cells[cell] += places[0] + places[1] + grid.z + addend;
        }
    }";

fn a_shader_sees_the_large_grid_that_was_requested(device: Device) {
    let kernel = load(&device, from_glsl(SUM_GLOBAL_IDS)).unwrap();
    for grid @ [width, height, depth] in [[65_537, 1, 1], [1, 65_537, 1], [2, 1, 65_537]] {
        let cell = |index: u32| {
            let [x, y, z] = [index % width, index / width % height, index / width / height];
            4 * x + 1 + 2 * (3 * y + 7 * z) + depth + 5
        };
        // The trailing zeros detect a workgroup that should not have run.
        let expected: Vec<_> = (0..width * height * depth).map(cell).chain([0; 16]).collect();
        let mut recorder = device.record();
        let len = 4 * expected.len();
        // SAFETY: each workgroup writes one cell, and the binding has a cell for each workgroup.
        unsafe { recorder.launch(&kernel, grid, args![5u32, Slot(0).at_least(len)]) }.unwrap();
        let commands = recorder.finish().unwrap();
        let buffers = [(); 3].map(|()| device.upload(&vec![0; len]).unwrap());
        device.submit(&commands, &[&buffers[0]]).unwrap();
        device.submit(&commands, &[&buffers[1]]).unwrap();
        device.profile(&commands, &[&buffers[2]]).unwrap();
        assert!(buffers.iter().all(|buffer| words_of(buffer) == expected), "{grid:?}");
    }
}

fn a_grid_of_too_many_workgroups_is_rejected(device: Device) {
    let kernel = load(&device, from_glsl(ADVANCE)).unwrap();
    let row = row(&device, 0).unwrap();
    let mut recorder = device.record();
    // SAFETY: the row has a word for each thread of a workgroup, and the launch is never submitted.
    unsafe { recorder.launch(&kernel, [1, 1 << 16, 1 << 16], args![2u32, &row]) }.unwrap();
    assert_rejected(
        recorder.finish(),
        ErrorKind::InvalidArgument,
        &["[1, 65536, 65536]", "in all"],
    );
}
