//! Weights that an integrated GPU uses in place. The drivers' tests run these on a simulated one.

use memmap2::MmapMut;
use trunnion::{Bytes, Device, DeviceClass, Model, Module, Parameters};
use trunnion_testkit::{Target, compile, temp_dir};

use crate::weights::safetensors;
use crate::{builder, call, cases, vector};

cases![large_weights_are_copied_to_a_discrete_gpu];

/// The elements of each of the two weights, which together are large enough for an import. The
/// count makes the weights share a page.
const COUNT: usize = (1 << 17) + 16;
const LEN: u64 = 2 * 4 * COUNT as u64;

/// Where the weights are in the host's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Anonymous,
    ReadOnly,
    Misaligned,
    MappedFile,
    ReadFile,
}

fn weights() -> [Vec<f32>; 2] {
    [0, 7].map(|first| (first..).take(COUNT).map(|n| n as f32).collect())
}

fn parameters(source: Source) -> Parameters {
    let [w, b] = weights();
    let start = if source == Source::Misaligned { 264 } else { 256 };
    let file = safetensors(start, &[("w", &w), ("b", &b)]);
    let directory = temp_dir();
    let path = directory.path().join("weights.safetensors");
    std::fs::write(&path, &file).unwrap();
    let mut memory = MmapMut::map_anon(file.len()).unwrap();
    memory.copy_from_slice(&file);
    let parameters = match source {
        // SAFETY: the file is private, and is deleted when this function returns.
        Source::MappedFile => unsafe { Parameters::map(path) },
        Source::ReadFile => Parameters::read(path),
        Source::ReadOnly => {
            Parameters::from_bytes(Bytes::from_owner(memory.make_read_only().unwrap()))
        }
        _ => Parameters::from_bytes(Bytes::from_owner(memory)),
    };
    parameters.unwrap()
}

/// Builds a model, and returns it with the bytes that were used in place and that were allocated.
fn counted(device: &Device, build: impl FnOnce() -> Model) -> (Model, [u64; 2]) {
    let counts = || {
        device.wait_idle().unwrap();
        let statistics = device.statistics();
        [statistics.bytes_imported_in_place, statistics.bytes_in_use]
    };
    let before = counts();
    let model = build();
    let after = counts();
    (model, [0, 1].map(|index| after[index] - before[index]))
}

/// Asserts that weights of `LEN` bytes were either used in place or copied, and not both.
#[track_caller]
fn assert_route([in_place, allocated]: [u64; 2], is_in_place: bool, what: &str) {
    let expected = if is_in_place { (LEN, false) } else { (0, true) };
    assert_eq!((in_place, allocated >= LEN), expected, "{what}: {allocated} bytes allocated");
    assert!(!is_in_place || allocated < 4096, "{what}: {allocated} bytes allocated");
}

fn affine(device: &Device, parameters: Parameters) -> (Model, [u64; 2]) {
    let source = r#"
        util.global private @w = #flow.parameter.named<"w"> : tensor<Nxf32>
        util.global private @b = #flow.parameter.named<"b"> : tensor<Nxf32>
        func.func @affine(%x: tensor<Nxf32>) -> tensor<Nxf32> {
          %w = util.global.load @w : tensor<Nxf32>
          %b = util.global.load @b : tensor<Nxf32>
          %scaled = arith.mulf %x, %w : tensor<Nxf32>
          %y = arith.addf %scaled, %b : tensor<Nxf32>
          return %y : tensor<Nxf32>
        }"#;
    let source = source.replace('N', &COUNT.to_string());
    counted(device, || builder(device, &source, &[]).parameters("", parameters).build().unwrap())
}

#[track_caller]
fn assert_affine(model: &Model) {
    let [w, b] = weights();
    let result = call(&model.only_function().unwrap(), &[&vector(model.device(), &[2.0; COUNT])]);
    assert!(result.into_iter().eq(w.iter().zip(b).map(|(w, b)| 2.0 * w + b)));
}

/// Loads weights from each source. Only anonymous memory may be used in place, if `can_import`.
pub fn check_each_source(device: &Device, can_import: bool) {
    use Source::*;
    for source in [Anonymous, ReadOnly, Misaligned, MappedFile, ReadFile] {
        let (model, counts) = affine(device, parameters(source));
        assert_route(counts, can_import && source == Anonymous, &format!("{source:?}"));
        assert_affine(&model);
    }
}

/// Checks that weights are copied if `reject` makes the next import fail.
pub fn check_rejected_import(device: &Device, reject: impl FnOnce()) {
    let weights = parameters(Source::Anonymous);
    reject();
    let (model, counts) = affine(device, weights);
    assert_route(counts, false, "after a rejection");
    assert_affine(&model);
}

/// Builds two models with the same weights, and drops either model first.
pub fn check_shared_weights(device: &Device, can_import_twice: bool) {
    for dropped in [0, 1] {
        let weights = parameters(Source::Anonymous);
        let (first, first_counts) = affine(device, weights.clone());
        let (second, second_counts) = affine(device, weights);
        assert_route(first_counts, true, "the first model");
        assert_route(second_counts, can_import_twice, "the second model");
        let mut models = vec![first, second];
        models.iter().for_each(assert_affine);
        drop(models.remove(dropped));
        device.trim().unwrap();
        assert_affine(&models[0]);
    }
}

/// Checks that a module which was read keeps the weights that its model uses in place.
pub fn check_embedded_weights(device: &Device) {
    let weights = weights().concat();
    let hex: String = weights.iter().map(|n| format!("{:08X}", n.to_bits().swap_bytes())).collect();
    let tensor = format!("tensor<{}xf32>", weights.len());
    let source = format!(
        r#"func.func @add(%x: {tensor}) -> {tensor} {{
          %w = arith.constant dense<"0x{hex}"> : {tensor}
          %sum = arith.addf %x, %w : {tensor}
          return %sum : {tensor}
        }}"#
    );
    let file = compile(&source, Target::for_device(&device.info().name), &[]);
    // SAFETY: the module is compiled from the source above, so its code is trusted.
    let module = unsafe { Module::read(file) }.unwrap();
    let (model, counts) =
        counted(device, || Model::builder(module).device(device).build().unwrap());
    assert_route(counts, true, "embedded weights");
    // SAFETY: no other model uses the module.
    unsafe { model.free_uploaded_weights() };
    let zeros = vector(device, &vec![0.0; weights.len()]);
    assert!(call(&model.only_function().unwrap(), &[&zeros]) == weights);
}

fn large_weights_are_copied_to_a_discrete_gpu(device: Device) {
    let (model, counts) = affine(&device, parameters(Source::Anonymous));
    // An integrated GPU takes either route, as its driver allows.
    let is_in_place = match device.info().class {
        DeviceClass::IntegratedGpu => counts[0] > 0,
        class => class == DeviceClass::Cpu,
    };
    assert_route(counts, is_in_place, &device.info().name);
    assert_affine(&model);
}
