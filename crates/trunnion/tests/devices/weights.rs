//! Weights, embedded and from files.

use std::sync::mpsc;

use trunnion::ErrorKind::{InvalidArgument, InvalidData, NotFound, Unsupported};
use trunnion::{Device, DeviceClass, Parameters};
use trunnion_testkit::temp_dir;

use crate::{assert_rejected, builder, call, cases, function, module, vector};

cases![
    weights_are_used_in_place_where_device_and_alignment_allow,
    embedded_weights_are_used_in_place_where_the_device_allows,
    weights_may_be_split_over_files,
    changing_a_weight_leaves_its_file_alone,
    a_kernel_that_writes_to_a_constant_leaves_its_file_alone,
    a_copy_or_a_fill_may_change_a_constant,
    buffers_may_be_packed_closer_than_by_default,
    missing_and_wrong_weights_are_named,
    writing_to_weights_is_rejected,
    progress_reports_include_the_weights,
];

const AFFINE: &str = r#"
    util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<16xf32>
    util.global private @b = #flow.parameter.named<"model"::"b"> : tensor<16xf32>
    func.func @affine(%x: tensor<16xf32>) -> tensor<16xf32> {
      %w = util.global.load @w : tensor<16xf32>
      %b = util.global.load @b : tensor<16xf32>
      %scaled = arith.mulf %x, %w : tensor<16xf32>
      %y = arith.addf %scaled, %b : tensor<16xf32>
      return %y : tensor<16xf32>
    }"#;

const W: (&str, &[f32]) = ("w", &[3.0; 16]);
const B: (&str, &[f32]) = ("b", &[100.0; 16]);

/// Returns the bytes of a safetensors file whose data starts at offset `start`.
pub fn safetensors(start: usize, tensors: &[(&str, &[f32])]) -> Vec<u8> {
    let mut entries = Vec::new();
    let mut data = Vec::new();
    for (name, elements) in tensors {
        let count = elements.len();
        let offsets = [data.len(), data.len() + size_of_val(*elements)];
        entries.push(format!(
            r#""{name}":{{"dtype":"F32","shape":[{count}],"data_offsets":{offsets:?}}}"#
        ));
        data.extend(elements.iter().flat_map(|element| element.to_le_bytes()));
    }
    let header = format!("{:1$}", format!("{{{}}}", entries.join(",")), start - 8);
    [&header.len().to_le_bytes(), header.as_bytes(), &data].concat()
}

/// Writes a [`safetensors`] file and maps it.
fn weights(start: usize, tensors: &[(&str, &[f32])]) -> Parameters {
    let dir = temp_dir();
    let path = dir.path().join("weights.safetensors");
    std::fs::write(&path, safetensors(start, tensors)).unwrap();
    // SAFETY: the file is private, and is deleted when this function returns, so it cannot change.
    unsafe { Parameters::map(path) }.unwrap()
}

fn affine_of_two(device: &Device, files: &[Parameters]) -> trunnion::Result<Vec<f32>> {
    let add = |builder: trunnion::ModelBuilder, file: &Parameters| {
        builder.parameters("model", file.clone())
    };
    let model = files.iter().fold(builder(device, AFFINE, &[]), add).build()?;
    Ok(call(&model.only_function()?, &[&vector(device, &[2.0; 16])]))
}

fn reads_host_memory(device: &Device) -> bool {
    device.info().class == DeviceClass::Cpu
}

fn weights_are_used_in_place_where_device_and_alignment_allow(device: Device) {
    for start in [257, 260, 264] {
        assert_eq!(affine_of_two(&device, &[weights(start, &[W, B])]).unwrap(), [106.0; 16]);
    }
    assert_eq!(device.statistics().bytes_imported_in_place, 0);
    assert_eq!(affine_of_two(&device, &[weights(256, &[W, B])]).unwrap(), [106.0; 16]);
    let in_place = if reads_host_memory(&device) { 128 } else { 0 };
    assert_eq!(device.statistics().bytes_imported_in_place, in_place);
}

fn embedded_weights_are_used_in_place_where_the_device_allows(device: Device) {
    let elements: Vec<_> = (0..2048u16).map(f32::from).collect();
    let source = format!(
        "func.func @offset(%x: tensor<2048xf32>) -> tensor<2048xf32> {{
          %b = arith.constant dense<{elements:?}> : tensor<2048xf32>
          %y = arith.addf %x, %b : tensor<2048xf32>
          return %y : tensor<2048xf32>
        }}"
    );
    let offset = function(&device, &source, &[]);
    assert_eq!(call(&offset, &[&vector(&device, &[0.0; 2048])]), elements);
    let in_place = if reads_host_memory(&device) { 8192 } else { 0 };
    assert_eq!(device.statistics().bytes_imported_in_place, in_place);
}

fn weights_may_be_split_over_files(device: Device) {
    let files = [weights(256, &[B]), weights(256, &[W])];
    assert_eq!(affine_of_two(&device, &files).unwrap(), [106.0; 16]);
}

fn changing_a_weight_leaves_its_file_alone(device: Device) {
    let source = r#"
        util.global private mutable @w = #flow.parameter.named<"w"> : tensor<16xf32>
        func.func @set_first(%x: tensor<2xf32>) -> tensor<16xf32> {
          %old = util.global.load @w : tensor<16xf32>
          %new = tensor.insert_slice %x into %old[0] [2] [1] : tensor<2xf32> into tensor<16xf32>
          %sum = arith.addf %old, %new : tensor<16xf32>
          util.global.store %new, @w : tensor<16xf32>
          return %sum : tensor<16xf32>
        }"#;
    let file = weights(256, &[W]);
    let x = vector(&device, &[10.0, 20.0]);
    for _ in 0..2 {
        let model = builder(&device, source, &[]).parameters("", file.clone()).build().unwrap();
        let set_first = model.only_function().unwrap();
        assert_eq!(call(&set_first, &[&x])[..3], [13.0, 23.0, 6.0]);
        assert_eq!(call(&set_first, &[&x])[..3], [20.0, 40.0, 6.0]);
    }
}

fn a_kernel_that_writes_to_a_constant_leaves_its_file_alone(device: Device) {
    let source = "
        func.func @add_square(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %start = util.unfoldable_constant dense<[[10.0, 20.0], [30.0, 40.0]]> : tensor<2x2xf32>
          %sum = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%start : tensor<2x2xf32>) -> tensor<2x2xf32>
          return %sum : tensor<2x2xf32>
        }";
    let a = trunnion::Tensor::from_slice(&device, &[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    for _ in 0..2 {
        assert_eq!(call(&function(&device, source, &[]), &[&a]), [17.0, 30.0, 45.0, 62.0]);
    }
}

fn a_copy_or_a_fill_may_change_a_constant(device: Device) {
    let source = "
        func.func @copy(%a: tensor<2xf32>) -> tensor<4xf32> {
          %start = util.unfoldable_constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
          %new = tensor.insert_slice %a into %start[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
          return %new : tensor<4xf32>
        }
        func.func @fill() -> tensor<4xf32> {
          %start = util.unfoldable_constant dense<[5.0, 6.0, 7.0, 8.0]> : tensor<4xf32>
          %nines = arith.constant dense<9.0> : tensor<2xf32>
          %new = tensor.insert_slice %nines into %start[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
          return %new : tensor<4xf32>
        }";
    let model = || builder(&device, source, &[]).build().unwrap();
    let copy = |value| model().function("copy")?.call(&[vector(&device, &[value; 2])]);
    let first = copy(0.0).unwrap();
    let second = copy(-1.0).unwrap();
    assert_eq!(first[0].to_vec::<f32>().unwrap(), [1.0, 0.0, 0.0, 4.0]);
    assert_eq!(second[0].to_vec::<f32>().unwrap(), [1.0, -1.0, -1.0, 4.0]);
    assert_eq!(call(&model().function("fill").unwrap(), &[]), [5.0, 9.0, 9.0, 8.0]);
}

/// With a smaller alignment, constants and intermediate values lie at offsets that are not
/// multiples of 64.
fn buffers_may_be_packed_closer_than_by_default(device: Device) {
    let source = "
        func.func @packed(%a: tensor<3xf32>) -> tensor<3xf32> {
          %w = util.unfoldable_constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
          %b = util.unfoldable_constant dense<[10.0, 20.0, 30.0]> : tensor<3xf32>
          %x = arith.mulf %a, %w : tensor<3xf32>
          %y = arith.addf %a, %b : tensor<3xf32>
          %kept:2 = util.optimization_barrier %x, %y : tensor<3xf32>, tensor<3xf32>
          %sum = arith.addf %kept#0, %kept#1 : tensor<3xf32>
          return %sum : tensor<3xf32>
        }";
    // SPIR-V kernels need their buffers aligned to 16 bytes.
    let uses_spirv = device.supports_format("vulkan-spirv-fb");
    let alignment = if uses_spirv { 16 } else { 4 };
    let flag = format!("--iree-stream-resource-min-offset-alignment={alignment}");
    let packed = function(&device, source, &[&flag]);
    assert_eq!(call(&packed, &[&vector(&device, &[3.0; 3])]), [16.0, 29.0, 42.0]);
}

fn missing_and_wrong_weights_are_named(device: Device) {
    assert_rejected(
        affine_of_two(&device, &[]),
        NotFound,
        &["\"model\"", "weights file under that scope"],
    );
    let misplaced = builder(&device, AFFINE, &[]).parameters("net", weights(256, &[W, B])).build();
    assert_rejected(misplaced, NotFound, &["\"model\"", "\"net\""]);

    let renamed = [weights(256, &[W, ("bias", B.1)])];
    assert_rejected(affine_of_two(&device, &renamed), NotFound, &["\"b\"", "\"bias\", \"w\""]);
    let short = [weights(256, &[W, ("b", &[0.0; 8])])];
    assert_rejected(affine_of_two(&device, &short), InvalidData, &["\"b\"", "64 bytes", "has 32"]);
    let long = [weights(256, &[W, ("b", &[0.0; 32])])];
    assert_rejected(affine_of_two(&device, &long), InvalidData, &["\"b\"", "64 bytes", "32xf32"]);
    let twice = [weights(256, &[W, B]), weights(256, &[B])];
    assert_rejected(affine_of_two(&device, &twice), InvalidArgument, &["\"b\" is in both"]);
}

fn writing_to_weights_is_rejected(device: Device) {
    let source = r#"
        func.func @save(%x: tensor<16xf32>) -> tensor<16xf32> {
          %scope = util.buffer.constant : !util.buffer = "model"
          %key = util.buffer.constant : !util.buffer = "w"
          %c0 = arith.constant 0 : i64
          %saved = flow.parameter.write %x -> %scope::%key[%c0] : tensor<16xf32>
          return %saved : tensor<16xf32>
        }"#;
    let model = builder(&device, source, &[]).parameters("model", weights(256, &[W])).build();
    let outcome = model.unwrap().only_function().unwrap().call(&[vector(&device, &[0.0; 16])]);
    assert_rejected(outcome, Unsupported, &["writes to its weights"]);
}

fn progress_reports_include_the_weights(device: Device) {
    let module = module(&device, AFFINE, &[]);
    let uses: Vec<_> = module.parameters().into_iter().map(|w| (w.scope, w.name, w.len)).collect();
    assert_eq!(uses, ["b", "w"].map(|name| ("model".into(), name.into(), 64)));

    let (sender, receiver) = mpsc::channel();
    let _model = builder(&device, AFFINE, &[])
        .parameters("model", weights(256, &[W, B]))
        .on_progress(move |done, total| sender.send((done, total)).unwrap())
        .build();
    // The iterator ends only if the model has dropped the callback, which owns the sender.
    let reports: Vec<_> = receiver.iter().collect();
    let (done, total) = *reports.last().unwrap();
    assert!(reports.len() >= 3 && reports.is_sorted(), "{reports:?}");
    assert_eq!(total, module.constant_len() + 128);
    assert!(total - done < 512, "only names are left: {reports:?}");
}
