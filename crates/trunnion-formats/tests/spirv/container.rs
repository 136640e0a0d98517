//! Tests of IREE's Vulkan executable container.

use std::collections::BTreeSet;

use trunnion_formats::Result;
use trunnion_formats::spirv::{self, Capability, Descriptor, DescriptorKind, EntryPoint, Module};
use trunnion_formats::vulkan::{Bindings, Executable};

use crate::{assert_rejected, for_each_corruption, vulkan_executable};

/// This kernel binds three buffers, and takes each input's length as two constants.
const ADD: &str = "
    func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
      %sum = arith.addf %a, %b : tensor<?xf32>
      return %sum : tensor<?xf32>
    }";

const BY_ADDRESS: &str = "--iree-vulkan-dispatch-abi=bda";

fn entry_points(executable: &Executable) -> Result<Vec<EntryPoint>> {
    let entry_point = |pipeline: &trunnion_formats::vulkan::Pipeline| {
        let module = Module::inspect(&spirv::words(executable.modules[pipeline.module])?)?;
        pipeline.entry_point(&module.entry_points).cloned()
    };
    executable.pipelines.iter().map(entry_point).collect()
}

#[test]
fn descriptors_are_listed_in_the_order_of_a_dispatch() {
    let image = vulkan_executable(ADD, &[]);
    let executable = Executable::read(&image).unwrap();
    let [pipeline] = &executable.pipelines[..] else { panic!("{executable:?}") };
    assert_eq!(pipeline.name, "add_dispatch_0_elementwise_D_f32");
    let storage = |binding| Descriptor { set: 0, binding, kind: DescriptorKind::Storage };
    assert_eq!(pipeline.bindings, Bindings::Descriptors([0, 1, 2].map(storage).into()));
    assert_eq!((pipeline.constant_count, pipeline.push_constant_len()), (4, 16));
    assert_eq!(pipeline.subgroup_size, None);
    assert_eq!(pipeline.origin.function, pipeline.name);
    let location = pipeline.origin.location;
    assert_eq!((location.file, location.line), ("source.mlir", 2));
    assert_eq!(entry_points(&executable).unwrap()[0].workgroup_size, Some([64, 1, 1]));
}

#[test]
fn an_address_table_comes_before_the_constants() {
    let image = vulkan_executable(ADD, &[BY_ADDRESS]);
    let executable = Executable::read(&image).unwrap();
    let pipeline = &executable.pipelines[0];
    assert!(matches!(pipeline.bindings, Bindings::Addresses(_)));
    assert_eq!(pipeline.binding_count(), 3);
    assert_eq!((pipeline.constant_count, pipeline.push_constant_len()), (4, 48));
    let module = Module::inspect(&spirv::words(executable.modules[0]).unwrap()).unwrap();
    assert!(module.capabilities.contains(&Capability::PhysicalStorageBufferAddresses));
    assert_eq!(module.extensions, ["SPV_KHR_physical_storage_buffer"]);
    entry_points(&executable).unwrap();
}

#[test]
fn a_matrix_kernel_states_its_subgroup_size() {
    let product = "
        func.func @product(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf16> {
          %zero = arith.constant dense<0.0> : tensor<64x64xf16>
          %c = linalg.matmul ins(%a, %b : tensor<64x64xf16>, tensor<64x64xf16>)
              outs(%zero : tensor<64x64xf16>) -> tensor<64x64xf16>
          return %c : tensor<64x64xf16>
        }";
    let image = vulkan_executable(product, &["--iree-vulkan-target=rdna3"]);
    let executable = Executable::read(&image).unwrap();
    assert_eq!(executable.pipelines[0].subgroup_size, Some(32));
    entry_points(&executable).unwrap();
}

#[test]
fn other_bytes_are_rejected() {
    assert_rejected(Executable::read(b"CDA1"), "not a Vulkan executable");
}

#[test]
fn corruption_is_described_and_never_panics() {
    let mut errors = BTreeSet::new();
    for flags in [&[][..], &[BY_ADDRESS]] {
        for_each_corruption(&vulkan_executable(ADD, flags), |bytes| {
            let read = Executable::read(bytes).and_then(|executable| entry_points(&executable));
            errors.extend(read.err().map(|error| error.to_string()));
        });
    }
    for phrase in [
        "module 0: the module has no code",
        "pipeline 0: the entry point has no name",
        "module 0 is out of range: there are only 0",
        "layout 0 is out of range: there are only 0",
        "descriptor set 1 is out of range: there are only 1",
        "binding 0 is declared twice",
        "descriptor type 0 is not a buffer",
        "the binding has 3 descriptors, not 1",
        "the 17 bytes of push constants at offset 0 are not whole words",
        "constants, and at most 65535 are allowed",
        "dispatch ABI 3 is unknown",
        "the pipeline needs 52 bytes of push constants, and its layout has only 48",
        "is not an entry point of module 0",
        "uses a Storage buffer at binding 2 of set 0, which its layout lacks",
        "has 16 bytes of push constants, but its layout has 0",
    ] {
        assert!(errors.iter().any(|error| error.contains(phrase)), "no error says {phrase:?}");
    }
}
