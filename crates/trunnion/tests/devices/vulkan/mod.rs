//! Behaviour specific to the Vulkan driver. The conformance suite covers what all drivers share.

mod grids;
mod shaders;
mod simulated;

use trunnion::{
    Buffer, CommandBuffer, Device, ErrorKind, Model, Module, Result, Slot, Tensor, Value,
};
use trunnion::{Image, Kernel, args};
use trunnion_testkit::spirv::from_glsl;
use trunnion_testkit::{Devices, Target, Trial, compile};

use crate::{ADD, SQUARE_ANY, assert_rejected, builder, call, cases, function, vector};

cases![
    the_bda_format_needs_buffer_device_addresses,
    code_for_a_specific_gpu_is_correct_or_rejected,
    queries_match_the_devices_features,
];

pub fn tests(devices: &Devices<Device>) -> Vec<Trial> {
    let on_any = [CASES, grids::CASES, shaders::CASES].concat().into_iter();
    let on_any = on_any.flat_map(|(name, body)| devices.tests_on(&["vulkan"], name, body));
    on_any.chain(simulated::tests()).collect()
}

fn has_addresses(device: &Device) -> bool {
    device.has_feature("bufferDeviceAddress").unwrap()
}

fn words_of(buffer: &Buffer) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&buffer.to_vec().unwrap())
}

fn load(device: &Device, image: impl Into<Image>) -> Result<Kernel> {
    // SAFETY: the shaders are built from these tests' sources, so their code is trusted.
    unsafe { device.load(image) }?.kernel("main")
}

const ROW: usize = 64;

const ADVANCE: &str = "#version 450
    layout(local_size_x = 16) in;
    layout(binding = 0) buffer Words { uint words[]; };
    layout(push_constant) uniform Values { uint addend; };
    void main() { words[gl_LocalInvocationID.x] = words[gl_LocalInvocationID.x] * 31 + addend; }";

/// Records a copy of the row in slot 0 to slot 1, and then `word * 31 + 2` on each word of slot 1.
fn copy_and_advance(device: &Device, advance: &Kernel) -> Result<CommandBuffer> {
    let mut recorder = device.record();
    let [from, to] = [0, 1].map(|slot| Slot(slot).at_least(ROW));
    recorder.copy(from, to)?;
    recorder.barrier();
    // SAFETY: each thread updates one word, and the row has a word for each thread.
    unsafe { recorder.launch(advance, [1; 3], args![2u32, to]) }?;
    recorder.finish()
}

fn row(device: &Device, word: u32) -> Result<Buffer> {
    device.upload(bytemuck::cast_slice(&[word; ROW / 4]))
}

fn the_bda_format_needs_buffer_device_addresses(device: Device) {
    let only = ["--iree-vulkan-dispatch-abi=bda"];
    let both = ["--iree-vulkan-dispatch-abi=all"];
    let flags = if has_addresses(&device) { only } else { both };
    let add = function(&device, ADD, &flags);
    let square = function(&device, SQUARE_ANY, &flags);
    let inputs = [1.0, 2.0, 3.0].map(|element| vector(&device, &[element; 4]));
    let sums = inputs.each_ref().map(|input| call(&add, &[input, &inputs[0]]));
    assert_eq!(sums, [2.0, 3.0, 4.0].map(|element| [element; 4]));
    let matrix = Tensor::from_slice(&device, &[1, 3], &[1f32, 2.0, 3.0]).unwrap();
    assert_eq!(call(&square, &[&matrix]), [1.0, 4.0, 9.0]);
    if !has_addresses(&device) {
        let rejected = builder(&device, ADD, &only).build();
        assert_rejected(rejected, ErrorKind::Unsupported, &["vulkan-spirv-bda-v1"]);
    }
}

fn code_for_a_specific_gpu_is_correct_or_rejected(device: Device) {
    let sums = "
        func.func @sums(%a: tensor<64x64xf32>) -> tensor<4xf32> {
          %flat = tensor.collapse_shape %a [[0, 1]] : tensor<64x64xf32> into tensor<4096xf32>
          %rows = tensor.expand_shape %flat [[0, 1]] output_shape [4, 1024] : tensor<4096xf32> into tensor<4x1024xf32>
          %zero = arith.constant dense<0.0> : tensor<4xf32>
          %sums = linalg.reduce { arith.addf } ins(%rows : tensor<4x1024xf32>) outs(%zero : tensor<4xf32>) dimensions = [1]
          return %sums : tensor<4xf32>
        }";
    let product = "
        func.func @product(%a: tensor<64x64xf32>) -> tensor<64x64xf32> {
          %narrow = arith.truncf %a : tensor<64x64xf32> to tensor<64x64xf16>
          %half = util.optimization_barrier %narrow : tensor<64x64xf16>
          %zero = arith.constant dense<0.0> : tensor<64x64xf16>
          %product = linalg.matmul ins(%half, %half : tensor<64x64xf16>, tensor<64x64xf16>) outs(%zero : tensor<64x64xf16>) -> tensor<64x64xf16>
          %apart = util.optimization_barrier %product : tensor<64x64xf16>
          %wide = arith.extf %apart : tensor<64x64xf16> to tensor<64x64xf32>
          return %wide : tensor<64x64xf32>
        }";
    let a: Vec<_> = (0..4096).map(|at| (at * at / 7 % 4) as f32).collect();
    let dot = |at: usize| (0..64).map(|k| a[at / 64 * 64 + k] * a[k * 64 + at % 64]).sum();
    let is_old = device.info().architecture == "vulkan-1.2";
    let cases: [(_, Vec<f32>, _); 2] = [
        (sums, a.chunks(1024).map(|row| row.iter().sum()).collect(), "subgroups of 32 threads"),
        (product, (0..4096).map(dot).collect(), if is_old { "SPIR-V 1.6" } else { "cooperative" }),
    ];
    let input = Tensor::from_slice(&device, &[64, 64], &a).unwrap();
    for target_flag in ["--iree-vulkan-target=rdna3", "--iree-vulkan-target=ampere"] {
        for (source, expected, need) in &cases {
            match builder(&device, source, &[target_flag]).build() {
                Ok(model) => {
                    assert_eq!(call(&model.only_function().unwrap(), &[&input]), *expected)
                }
                rejected => {
                    assert!(!device.info().description.contains("NVIDIA H"), "{rejected:?}");
                    assert_rejected(rejected, ErrorKind::Unsupported, &[need, "vulkan:0"]);
                }
            }
        }
    }
}

/// Returns the device's answers to a module's queries for the supported float widths,
/// `shaderFloat64`, and the grid limit along y.
fn query_answers(device: &Device) -> Vec<i32> {
    let source = r#"
        func.func @ask() -> (i32, i32, i32) {
          %c0 = arith.constant 0 : index
          %device = hal.devices.get %c0 : !hal.device
          %a, %widths = hal.device.query<%device : !hal.device> key("hal.dispatch" :: "compute.bitwidths.fp") : i1, i32 = -1 : i32
          %b, %doubles = hal.device.query<%device : !hal.device> key("vulkan.feature" :: "shader_float64") : i1, i32 = -1 : i32
          %c, %grid = hal.device.query<%device : !hal.device> key("vulkan.device" :: "max_compute_workgroup_count_y") : i1, i32 = -1 : i32
          return %widths, %doubles, %grid : i32, i32, i32
        }"#;
    // SAFETY: the module is compiled from this test's source, and cached modules never change.
    let module = unsafe { Module::open(compile(source, Target::Vulkan, &[])) }.unwrap();
    let ask = Model::builder(module).device(device).build().unwrap().only_function().unwrap();
    let number = |value| if let Value::I32(number) = value { number } else { panic!("{value:?}") };
    ask.call_values(&[]).unwrap().into_iter().map(number).collect()
}

fn queries_match_the_devices_features(device: Device) {
    let [halves, doubles] =
        ["shaderFloat16", "shaderFloat64"].map(|name| i32::from(device.has_feature(name).unwrap()));
    assert_eq!(
        query_answers(&device),
        [halves + 2 * doubles, doubles, device.info().max_grid[1] as i32]
    );
}
