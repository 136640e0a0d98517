//! Tests of reducing a module to one entry point.

use spirv::StorageClass;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::{Module, words};
use trunnion_rewrite::spirv::isolate;
use trunnion_testkit::spirv::{from_glsl_kernels, validate};

#[test]
fn an_isolated_entry_point_is_valid_and_has_only_its_own_shared_memory() {
    let source = "#version 450
        layout(local_size_x = 8) in;
        layout(binding = 0) buffer Values { float values[]; };
        #ifdef KERNEL_large
        shared float tile[1000];
        #else
        shared float tile[10];
        #endif
        void main() {
            precise float square = values[0] * values[0];
            tile[gl_LocalInvocationIndex] = square;
            barrier();
            values[1] = tile[3];
        }";
    let both = words(&from_glsl_kernels(source, &["large", "small"])).unwrap();
    for (name, bytes) in [("large", 4000), ("small", 40)] {
        let alone = isolate(&both, name).unwrap();
        validate(bytemuck::cast_slice(&alone), "vulkan1.1").unwrap();
        let [only] = &Module::inspect(&alone).unwrap().entry_points[..] else { panic!() };
        assert_eq!((&*only.name, only.workgroup_memory), (name, bytes));
        let variables = Index::new(&alone).unwrap().variables;
        let shared = variables.values().filter(|it| it.class == Some(StorageClass::Workgroup));
        assert_eq!(shared.count(), 1);
    }
}
