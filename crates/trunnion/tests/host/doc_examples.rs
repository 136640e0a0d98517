//! The Rust examples of the README, which are run, and of the docs, which are only compiled.

#![allow(
    dead_code,
    unused_variables,
    clippy::undocumented_unsafe_blocks,
    reason = "they are excerpts"
)]

use std::cell::Cell;
use std::fs::{self, File};
use std::path::Path;

use trunnion::*;
use trunnion_testkit::rust_blocks;

type Outcome = std::result::Result<(), Box<dyn std::error::Error>>;

#[test]
fn every_rust_block_of_the_docs_is_in_this_file() {
    let without_whitespace = |code: &str| code.split_whitespace().collect::<String>();
    let here = without_whitespace(include_str!("doc_examples.rs"));
    let root = Path::new("../..");
    let pages = ["docs", "docs/drivers"].map(|dir| fs::read_dir(root.join(dir)).unwrap());
    let pages = pages.into_iter().flatten().map(|entry| entry.unwrap().path());
    // The Rust in `testing-amd.md` quotes the simulator's source, and the tutorial has its own
    // test.
    let is_exempt = |page: &Path| page.ends_with("testing-amd.md") || page.ends_with("tutorial.md");
    let pages = pages.filter(|page| page.is_file() && !is_exempt(page));
    for page in pages.chain([root.join("README.md")]) {
        for (line, code) in rust_blocks(&fs::read_to_string(&page).unwrap()) {
            let page = page.display();
            assert!(
                here.contains(&without_whitespace(&code)),
                "copy {page}:{line} into {}",
                file!()
            );
        }
    }
}

#[test]
#[rustfmt::skip]
fn the_readme_reads_a_seven() -> Outcome {
    use trunnion::{Model, Module, Tensor};

    // A module is native code, so loading one is `unsafe`, as with `dlopen`.
    let module = unsafe { Module::open("models/digits/digits.vmfb") }?;
    let model = Model::builder(module).build()?;
    let image = Tensor::from_npy(model.device(), std::fs::read("models/digits/seven.npy")?)?;
    let scores = model.function("main")?.call(&[image])?[0].to_vec::<f32>()?;
    assert!((scores[7] - 0.93).abs() < 0.01, "{scores:?}");
    Ok(())
}

#[rustfmt::skip]
fn loading_a_model() -> Outcome {
    let module = unsafe { Module::read("minilm.vmfb") }?;
    let weights = Parameters::read("minilm.safetensors")?;
    let model = Model::builder(module)
        .device(&Device::open("cuda:0")?)
        .parameters("model", weights)
        .build()?;
    Ok(())
}

#[cfg(feature = "compile")]
#[rustfmt::skip]
fn loading_an_onnx_model(device: Device, [ids, mask]: [Tensor; 2]) -> Outcome {
    let module = unsafe { Compiler::new().device(&device).load("model.onnx") }?;
    let model = Model::builder(module).device(&device).build()?;
    let outputs = model.function("main")?.call_named(&[("input_ids", ids), ("attention_mask", mask)])?;
    Ok(())
}

#[rustfmt::skip]
async fn replaying_a_kernel(n: u32, [a, b, c]: [Buffer; 3]) -> Outcome {
    use trunnion::{Device, args};

    let device = Device::open("cuda")?;
    // SAFETY: we trust this code.
    let executable = unsafe { device.load(std::fs::read("saxpy.ptx")?) }?;
    let saxpy = executable.kernel("saxpy")?.with_workgroup_size([256, 1, 1])?;

    let mut recorder = device.record();
    let [x, y] = [(); 2].map(|()| recorder.slot().at_least(4 * n as usize));
    // SAFETY: the kernel touches `n` floats of each buffer.
    unsafe { recorder.launch(&saxpy, [n.div_ceil(256), 1, 1], args![2.0f32, x, y, n]) }?;
    let step = recorder.finish()?;

    device.submit(&step, &[&a, &b])?.wait()?;
    device.submit(&step, &[&b, &c])?.await?;
    Ok(())
}

#[rustfmt::skip]
fn a_function_as_a_kernel(device: Device) -> Outcome {
    const PTX: &str = "";
    fn saxpy(group: &Workgroup, a: f32, x: &[f32], y: &[Cell<f32>], n: u32) {
        let first = group.id[0] * group.size[0];
        for at in first as usize..n.min(first + group.size[0]) as usize {
            y[at].set(y[at].get() + a * x[at]);
        }
    }

    let images = [Image::from(PTX), Image::from([CpuKernel::new("saxpy", saxpy)])];
    let executable = unsafe { device.load_any(images) }?;
    Ok(())
}

#[rustfmt::skip]
fn tracing_a_call(model: Model, function: Function, inputs: Vec<Tensor>) -> Outcome {
    let trace = Trace::new();
    trace.watch(model.device())?;       // Or `Model::builder(module).trace(&trace)`, to see the load.
    function.call(&inputs)?;
    let profile = trace.finish();
    profile.write_json(File::create("trace.json")?)?;
    let slowest = &profile.kernels()[0];
    Ok(())
}
