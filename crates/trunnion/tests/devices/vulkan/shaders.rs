//! User kernels that are compute shaders.

use trunnion::MemoryKind;

use super::*;

cases![
    pointers_uniforms_and_lengths_follow_their_slots,
    a_subgroup_size_is_honoured_or_rejected,
    a_shader_that_is_not_rewritten_survives_new_memory_at_an_old_address,
    a_workgroup_past_the_limits_is_rejected,
];

fn pointers_uniforms_and_lengths_follow_their_slots(device: Device) {
    let source = "#version 450
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
        layout(set = 2, binding = 5) uniform Factors { uvec4 factors; };
        layout(binding = 1) readonly buffer Counted { uint head; uvec2 pairs[]; };
        layout(push_constant) uniform Values { uint addend; Words result; };
        void main() { result.at[0] = factors.w * pairs.length() + head + addend; }";
    let kernel = load(&device, from_glsl(source));
    if !has_addresses(&device) {
        return assert_rejected(kernel, ErrorKind::Unsupported, &["bufferDeviceAddress"]);
    }
    let mut recorder = device.record();
    let rows = [0, 1].map(|slot| Slot(slot).at_least(32));
    // SAFETY: each binding covers all the bytes that the shader accesses through it.
    unsafe {
        recorder.launch(
            &kernel.unwrap(),
            [1; 3],
            args![rows[0], 1000u32, rows[1], Slot(2).span(4, 4)],
        )
    }
    .unwrap();
    let commands = recorder.finish().unwrap();
    let tables: Vec<_> =
        (0..100).map(|n| [n, 2 * n, 0].map(|word| row(&device, word).unwrap())).collect();
    tables.iter().for_each(|table| drop(device.submit(&commands, &table[..]).unwrap()));
    for (n, table) in (0..).zip(&tables) {
        assert_eq!(words_of(&table[2])[..3], [0, 2 * n * 3 + n + 1000, 0]);
    }
}

fn a_subgroup_size_is_honoured_or_rejected(device: Device) {
    let source = "#version 450
        #extension GL_KHR_shader_subgroup_arithmetic : require
        layout(local_size_x = 128) in;
        layout(binding = 0) buffer Size { uint size; };
        void main() { uint all = subgroupAdd(1); if (gl_LocalInvocationID.x == 0) size = all; }";
    let code = from_glsl(source);
    let mut supported_sizes = 0;
    for size in (0..8).map(|power| 1 << power) {
        let kernel = match load(&device, Image::from(code.clone()).with_subgroup_size(size)) {
            Ok(kernel) => kernel,
            rejected => {
                assert_rejected(
                    rejected,
                    ErrorKind::Unsupported,
                    &[&format!("subgroups of {size}")],
                );
                continue;
            }
        };
        let mut recorder = device.record_once();
        let seen = row(&device, 0).unwrap();
        // SAFETY: the shader writes one word, which `seen` holds.
        unsafe { recorder.launch(&kernel, [1; 3], args![&seen]) }.unwrap();
        device.submit(&recorder.finish().unwrap(), &[]).unwrap();
        assert_eq!(words_of(&seen)[0], size);
        supported_sizes += 1;
    }
    assert!(supported_sizes > 0);
}

fn a_shader_that_is_not_rewritten_survives_new_memory_at_an_old_address(device: Device) {
    // Declaring `OpCapability VariablePointersStorageBuffer` after the header keeps the driver from
    // rewriting the shader.
    let mut code = from_glsl(ADVANCE);
    code.splice(20..20, [0x0002_0011, 4441].map(u32::to_le_bytes).concat());
    let commands = copy_and_advance(&device, &load(&device, code).unwrap()).unwrap();
    for word in 0..4 {
        let table =
            [row(&device, word), device.allocate(MemoryKind::Device, 9 << 20)].map(Result::unwrap);
        device.submit(&commands, &table[..]).unwrap();
        assert_eq!(words_of(&table[1].slice(0, ROW).unwrap()), [word * 31 + 2; ROW / 4]);
        drop(table);
        device.trim().unwrap();
    }
    assert!(device.statistics().graph_nodes_updated > 0);
}

fn a_workgroup_past_the_limits_is_rejected(device: Device) {
    let source = "#version 450
        layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const uint len = 1;
        shared uint kept[len];
        void main() { kept[0] = gl_WorkGroupSize.x; }";
    let with =
        |constants: &[u32]| load(&device, Image::from(from_glsl(source)).with_constants(constants));
    assert_eq!(with(&[64, 64]).unwrap().workgroup_size(), Some([64, 1, 1]));
    assert_rejected(with(&[1 << 20, 1]), ErrorKind::Unsupported, &["1048576 threads along x"]);
    assert_rejected(
        with(&[1, 1 << 20]),
        ErrorKind::Unsupported,
        &["4194304 bytes of shared memory"],
    );
    let flat = with(&[]).unwrap().with_workgroup_size([2, 2, 1]).unwrap();
    let mut recorder = device.record();
    // SAFETY: the shader accesses no buffers.
    unsafe { recorder.launch(&flat, [1; 3], &[]) }.unwrap();
    assert_rejected(recorder.finish(), ErrorKind::InvalidArgument, &["fixes an axis"]);
}
