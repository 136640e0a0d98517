//! Tests of `Module::inspect` with shaders and kernels from glslang and an OpenCL C compiler.

use trunnion_formats::Result;
use trunnion_formats::kernel::ParameterKind::{Float, Integer, Value};
use trunnion_formats::spirv::DescriptorKind::{Storage, Uniform};
use trunnion_formats::spirv::{Capability, Descriptor, Interface, Module, Parameter, words};
use trunnion_testkit::spirv::{from_glsl, from_opencl};

use crate::{assert_rejected, for_each_corruption};

const SHADER: &str = "#version 450
    #extension GL_KHR_shader_subgroup_arithmetic : require
    layout(local_size_x = 8, local_size_y = 4, local_size_z_id = 0) in;
    layout(set = 1, binding = 0) uniform Scale { float scale; };
    layout(set = 0, binding = 5) buffer Out { float y[]; };
    layout(set = 0, binding = 2) readonly buffer In { float x[]; };
    layout(set = 0, binding = 3) buffer Unused { float unused[]; };
    layout(push_constant) uniform Push { uint n; vec3 shift; };
    shared float tile[32];
    shared float spare[1000];
    float fetch(uint i) { return x[i] * scale; }
    void main() {
        tile[gl_LocalInvocationIndex] = fetch(n);
        barrier();
        y[0] = subgroupAdd(tile[0]) + shift.z;
    }";

const KERNELS: &str = "
    typedef struct { char a; double b; short c; } Padded;
    typedef struct __attribute__((packed)) { char a; int b; } Packed;
    global int total = 1;
    constant int factor = 2;
    kernel void every(global float *y, constant int *x, local float *scratch, char small,
                      ulong large, float3 vector, Padded padded, Packed packed, float real,
                      read_only image2d_t image) {
        y[0] = x[0] + scratch[0] + small + large + vector.z + padded.c + packed.b + real;
    }
    __attribute__((reqd_work_group_size(16, 2, 1), intel_reqd_sub_group_size(8)))
    kernel void pinned(global int *y) {
        local int tile[32];
        tile[get_local_id(0)] = y[1];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[0] = tile[y[2]] + total * factor;
    }";

fn inspect(bytes: &[u8]) -> Result<Module> {
    Module::inspect(&words(bytes)?)
}

#[test]
fn a_shader_lists_only_what_it_uses() {
    let module = inspect(&from_glsl(SHADER)).unwrap();
    assert_eq!(module.version, (1, 3));
    assert!(module.capabilities.contains(&Capability::GroupNonUniformArithmetic));
    let [main] = &module.entry_points[..] else { panic!("{module:?}") };
    assert_eq!((&*main.name, main.workgroup_size), ("main", Some([8, 4, 1])));
    assert_eq!(main.workgroup_memory, 128);
    let descriptors = [(0, 2, Storage), (0, 5, Storage), (1, 0, Uniform)]
        .map(|(set, binding, kind)| Descriptor { set, binding, kind });
    // A vec3 is aligned to 16 bytes, and takes 12.
    let expected = Interface::Shader { descriptors: descriptors.into(), push_constant_len: 28 };
    assert_eq!(main.interface, expected);
}

#[test]
fn a_kernel_lists_its_parameters_with_their_sizes_in_c() {
    use Parameter::{Buffer, Opaque, WorkgroupMemory};
    let module = inspect(&from_opencl(KERNELS)).unwrap();
    let [every, pinned] = &module.entry_points[..] else { panic!("{module:?}") };
    let values = [(1, Integer), (8, Integer), (16, Value), (24, Value), (5, Value), (4, Float)];
    let values = values.map(|(size, kind)| Parameter::Value { size, kind });
    let parameters = [&[Buffer, Buffer, WorkgroupMemory][..], &values, &[Opaque]].concat();
    assert_eq!(every.interface, Interface::Kernel { parameters });
    assert_eq!((every.workgroup_size, every.subgroup_size), (None, None));
    assert_eq!((pinned.workgroup_size, pinned.subgroup_size), (Some([16, 2, 1]), Some(8)));
    assert_eq!((every.workgroup_memory, pinned.workgroup_memory), (0, 128));
    assert_eq!(module.globals, ["total"]);
}

#[test]
fn an_error_says_what_is_wrong() {
    let shader = from_glsl(SHADER);
    assert_rejected(inspect(SHADER.as_bytes()), "not little-endian SPIR-V");
    assert_rejected(inspect(&shader[..101]), "101 bytes are not whole words");
    assert_rejected(inspect(&shader[..16]), "no header");
    assert_rejected(inspect(&shader[..24]), "claims 2 of the 1 words");
    assert_rejected(inspect(&shader[..shader.len() - 4]), "has no end");
    let painter = "#version 450
        layout(binding = 4, rgba8) uniform image2D canvas;
        void main() { imageStore(canvas, ivec2(0), vec4(1)); }";
    assert_rejected(inspect(&from_glsl(painter)), "binding 4 of set 0 is an image");
}

#[test]
fn corrupt_modules_never_panic() {
    for module in [from_glsl(SHADER), from_opencl(KERNELS)] {
        let mut errors = 0;
        for_each_corruption(&module, |bytes| errors += usize::from(inspect(bytes).is_err()));
        assert!(errors > module.len());
    }
}
