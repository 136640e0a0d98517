//! Generates text with distilgpt2: the prompt in one call, and then a call for each token. The KV
//! cache stays on the device.
//!
//!     python crates/trunnion/examples/generate/prepare.py gpt
//!     cargo run --release -p trunnion --example generate -- gpt "Once upon a time"
//!
//! An optional third argument names the device. `prepare.py` lists the packages to install, and
//! accepts compiler flags that target a GPU.

mod vocabulary;

use std::error::Error;
use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use trunnion::{Device, Function, Model, Module, Tensor};
use vocabulary::Vocabulary;

/// The maximum number of tokens in a text. Must match `CONTEXT` in `prepare.py`.
const CONTEXT: usize = 128;
const LAYERS: usize = 6;
/// The shape of one layer's cache: positions, keys and values, heads, and the head dimension.
const CACHE_SHAPE: [usize; 4] = [CONTEXT, 2, 12, 64];
const END_OF_TEXT: i64 = 50256;
const NEW_TOKENS: usize = 40;

/// The model's state after the tokens that it has processed so far.
struct Decoder {
    device: Device,
    step: Function,
    cache: Vec<Tensor>,
    len: usize,
}

impl Decoder {
    fn new(model: &Model) -> trunnion::Result<Self> {
        let device = model.device();
        let zeros = vec![0f32; CACHE_SHAPE.iter().product()];
        Ok(Self {
            device: device.clone(),
            step: model.function("main")?,
            cache: (0..LAYERS)
                .map(|_| Tensor::from_slice(device, &CACHE_SHAPE, &zeros))
                .collect::<Result<_, _>>()?,
            len: 0,
        })
    }

    /// Processes more tokens in one call, and returns the most likely next token.
    fn feed(&mut self, tokens: &[i64]) -> trunnion::Result<i64> {
        self.len += tokens.len();
        let positions: Vec<i64> = (0..).take(self.len).collect();
        let vector = |values: &[i64]| Tensor::from_slice(&self.device, &[values.len()], values);
        let mut inputs = vec![vector(tokens)?, vector(&positions)?];
        // The old cache is not needed again. Donating it lets the call update it in place.
        inputs.extend(self.cache.drain(..).map(Tensor::donate));
        let mut outputs = self.step.call(&inputs)?;
        // The returned cache stays on the device for the next call. Only the logits are downloaded.
        self.cache = outputs.split_off(1);
        let logits = outputs[0].to_vec::<f32>()?;
        let best = (0..).zip(logits).max_by(|(_, a), (_, b)| a.total_cmp(b));
        Ok(best.map_or(END_OF_TEXT, |(token, _)| token))
    }
}

fn generate(directory: &Path, text: &str, device: Option<&String>) -> Result<(), Box<dyn Error>> {
    // SAFETY: the module's native code is trusted, because `prepare.py` compiled it.
    let module = unsafe { Module::read(directory.join("step.vmfb")) }?;
    let vocabulary = Vocabulary::open(&directory.join("vocabulary.txt"))?;
    let prompt = vocabulary.encode(text);
    if !(1..=CONTEXT).contains(&prompt.len()) {
        return Err(format!("the text has {} tokens; give 1 to {CONTEXT}", prompt.len()).into());
    }

    let mut builder = Model::builder(module);
    if let Some(name) = device {
        builder = builder.device(&Device::open(name)?);
    }
    let mut decoder = Decoder::new(&builder.build()?)?;

    let mut next = decoder.feed(&prompt)?;
    let mut out = stdout();
    out.write_all(text.as_bytes())?;
    for count in 1.. {
        if next == END_OF_TEXT {
            break;
        }
        out.write_all(vocabulary.bytes(next))?;
        out.flush()?;
        if count == NEW_TOKENS || decoder.len == CONTEXT {
            break;
        }
        next = decoder.feed(&[next])?;
    }
    Ok(writeln!(out)?)
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let ([directory, text] | [directory, text, _]) = &args[..] else {
        eprintln!("usage: generate DIRECTORY TEXT [DEVICE]");
        return ExitCode::from(2);
    };
    match generate(Path::new(directory), text, args.get(2)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
