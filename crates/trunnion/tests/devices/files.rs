//! A model keeps working after a file that was read, not mapped, has changed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trunnion::ErrorKind::{InvalidArgument, InvalidData, Io};
use trunnion::{Device, DeviceClass, Model, Module, Parameters, Tensor};
use trunnion_testkit::{Target, TempDir, compile, temp_dir};

use crate::{assert_rejected, builder, call, cases, vector};

cases![
    weights_that_were_read_outlive_their_file,
    slices_of_weights_outlive_their_file,
    weights_that_change_before_the_load_ends_are_an_error,
    a_module_that_was_read_outlives_its_file,
    the_executable_cache_does_not_read_another_models_mapping,
    embedded_weights_are_checked_wherever_they_are_read,
];

/// With this many elements, a weights file stays open until the model is built, and a weight spans
/// several pages.
const LEN: usize = 1 << 16;

const WEIGHTED: &str = r#"
    util.global private @a = #flow.parameter.named<"a"> : tensor<3xf32>
    util.global private @w = #flow.parameter.named<"w"> : tensor<65536xf32>
    util.global private mutable @m = #flow.parameter.named<"m"> : tensor<3xf32>
    func.func @get() -> (tensor<3xf32>, tensor<65536xf32>, tensor<3xf32>) {
      %a = util.global.load @a : tensor<3xf32>
      %w = util.global.load @w : tensor<65536xf32>
      %m = util.global.load @m : tensor<3xf32>
      %sum = arith.addf %m, %a : tensor<3xf32>
      util.global.store %sum, @m : tensor<3xf32>
      return %a, %w, %sum : tensor<3xf32>, tensor<65536xf32>, tensor<3xf32>
    }"#;

fn ramp() -> Vec<f32> {
    (0..LEN).map(|n| n as f32).collect()
}

/// Writes a safetensors file in which no weight is aligned.
fn weights_file() -> (TempDir, PathBuf) {
    let a = [1.0, 2.0, 3.0];
    let m = [10.0, 20.0, 30.0];
    let w = ramp();
    let dir = temp_dir();
    let path = dir.path().join("weights.safetensors");
    fs::write(&path, crate::weights::safetensors(260, &[("a", &a), ("m", &m), ("w", &w)])).unwrap();
    (dir, path)
}

fn is_open(path: &Path) -> bool {
    let path = path.canonicalize().unwrap();
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|open| open == path))
}

fn weights_that_were_read_outlive_their_file(device: Device) {
    let (_dir, path) = weights_file();
    let weights = Parameters::read(&path).unwrap();
    assert!(is_open(&path));
    let model = builder(&device, WEIGHTED, &[]).parameters("", weights).build().unwrap();
    assert!(!is_open(&path));
    fs::write(&path, "").unwrap();
    let results = model.only_function().unwrap().call(&[]).unwrap();
    let floats = |tensor: &Tensor| tensor.to_vec::<f32>().unwrap();
    let expected = [vec![1.0, 2.0, 3.0], ramp(), vec![11.0, 22.0, 33.0]];
    assert!(results.iter().map(floats).eq(expected));
    // A result may alias the model's constant, which a caller must not be able to change.
    if let Err(error) = results[1].buffer().write(0, &[1; 4]) {
        assert_eq!(error.kind(), InvalidArgument);
    }
    assert!(floats(&model.only_function().unwrap().call(&[]).unwrap()[1]) == ramp());
}

fn slices_of_weights_outlive_their_file(device: Device) {
    let source = |key: &str, offset: u32| {
        format!(
            r#"func.func @slice(%choice: i32) -> tensor<2xf32> {{
              %w = util.buffer.constant : !util.buffer = "w"
              %m = util.buffer.constant : !util.buffer = "m"
              %is_w = arith.trunci %choice : i32 to i1
              %chosen = arith.select %is_w, %w, %m : !util.buffer
              %offset = arith.constant {offset} : i64
              %slice = flow.parameter.load {key}[%offset] : tensor<2xf32>
              return %slice : tensor<2xf32>
            }}"#
        )
    };
    let [in_the_call, in_init] =
        ["--iree-opt-const-expr-hoisting=false", "--iree-opt-const-eval=false"];
    for (key, offset, flag, expected) in [
        ("%w", 0, in_the_call, [0.0, 1.0]),
        ("%w", 400, in_init, [100.0, 101.0]),
        ("%chosen", 0, in_the_call, [10.0, 20.0]),
    ] {
        let (_dir, path) = weights_file();
        let builder = builder(&device, &source(key, offset), &[flag]);
        let model = builder.parameters("", Parameters::read(&path).unwrap()).build().unwrap();
        fs::write(&path, "").unwrap();
        let results = model.only_function().unwrap().call_values(&[0i32.into()]).unwrap();
        assert_eq!(crate::floats(&results[0]), expected);
    }
}

fn weights_that_change_before_the_load_ends_are_an_error(device: Device) {
    let changes: [fn(File); 2] = [
        |file| file.set_len(1000).unwrap(),
        |file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap(),
    ];
    for change in changes {
        let (_dir, path) = weights_file();
        let builder =
            builder(&device, WEIGHTED, &[]).parameters("", Parameters::read(&path).unwrap());
        // The first progress report comes after the checks that precede the module's initializer,
        // so the file changes in the middle of the load.
        let on_progress = move |_, _| change(File::options().write(true).open(&path).unwrap());
        assert_rejected(
            builder.on_progress(on_progress).build(),
            Io,
            &["changed after it was opened"],
        );
    }
}

/// Writes a private copy of a module that adds [`ramp`] to its input.
fn module_file(device: &Device) -> (TempDir, PathBuf) {
    let weights: String =
        ramp().iter().map(|n| format!("{:08X}", n.to_bits().swap_bytes())).collect();
    let source = format!(
        r#"func.func @add(%x: tensor<{LEN}xf32>) -> tensor<{LEN}xf32> {{
          %w = arith.constant dense<"0x{weights}"> : tensor<{LEN}xf32>
          %sum = arith.addf %x, %w : tensor<{LEN}xf32>
          return %sum : tensor<{LEN}xf32>
        }}"#
    );
    let dir = temp_dir();
    let path = dir.path().join("add.vmfb");
    fs::copy(compile(&source, Target::for_device(&device.info().name), &[]), &path).unwrap();
    (dir, path)
}

fn assert_adds(model: &Model) {
    let zeros = vector(model.device(), &vec![0.0; LEN]);
    assert!(call(&model.only_function().unwrap(), &[&zeros]) == ramp());
}

fn a_module_that_was_read_outlives_its_file(device: Device) {
    let (_dir, path) = module_file(&device);
    // SAFETY: the module is compiled from this test's source, so its code is trusted.
    let module = unsafe { Module::read(&path) }.unwrap();
    fs::write(&path, "").unwrap();
    let model = Model::builder(module).device(&device).build().unwrap();
    // SAFETY: no other model uses the module.
    unsafe { model.free_uploaded_weights() };
    assert_adds(&model);
    if device.info().driver.starts_with("local") {
        assert_eq!(device.statistics().bytes_imported_in_place, 4 * LEN as u64);
    }
}

fn the_executable_cache_does_not_read_another_models_mapping(device: Device) {
    let [(_first_dir, first), (_second_dir, second)] = [(); 2].map(|()| module_file(&device));
    let load = |path| {
        // SAFETY: the module is compiled from this test's source, and a mapped file changes only
        // after its model has been dropped.
        Model::builder(unsafe { Module::open(path) }.unwrap()).device(&device).build().unwrap()
    };
    let first_model = load(&first);
    let _keeps_the_executable_cached = load(&second);
    drop(first_model);
    device.wait_idle().unwrap();
    fs::write(&first, "").unwrap();
    assert_adds(&load(&second));
    assert_eq!(device.statistics().executables_loaded, 1);
}

fn embedded_weights_are_checked_wherever_they_are_read(device: Device) {
    let (_dir, path) = module_file(&device);
    let mut file = fs::read(&path).unwrap();
    let weights: &[u8] = bytemuck::cast_slice(&[1000f32, 1001.0]);
    let at = file.windows(8).position(|window| window == weights).unwrap();
    file[at] ^= 1;
    fs::write(&path, &file).unwrap();
    let misaligned = trunnion::Bytes::from([&[0], &file[..]].concat()).slice(1..);
    let build = |module| Model::builder(module).device(&device).build();
    let words = ["checksum of its weights"];
    // SAFETY: the code is compiled from this test's source (only a weight is corrupted), and the
    // file does not change again.
    unsafe {
        assert_rejected(Module::read(&path), InvalidData, &words);
        assert_rejected(Module::from_slice(&file), InvalidData, &words);
        assert_rejected(Module::from_bytes(misaligned).and_then(build), InvalidData, &words);
        if device.info().class != DeviceClass::Cpu {
            assert_rejected(Module::open(&path).and_then(build), InvalidData, &words);
        }
    }
}
