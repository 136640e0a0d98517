use std::collections::HashMap;
use std::error::Error;
use std::{env, fs};

use trunnion::{Function, Model, Module, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let [first, second] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("pass two sentences".into());
    };
    println!("{:.2}", similarity(first, second)?);
    Ok(())
}

fn similarity(first: &str, second: &str) -> Result<f32> {
    // SAFETY: a module is native code. We compiled this one ourselves.
    let module = unsafe { Module::read("minilm.vmfb") }?;
    let encoder = Model::builder(module).build()?.function("main")?;
    let words = fs::read_to_string("minilm/vocab.txt")?;
    let vocabulary = words.lines().zip(0..).collect();

    let a = embed(&encoder, &tokenize(first, &vocabulary)?)?;
    let b = embed(&encoder, &tokenize(second, &vocabulary)?)?;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(x, y)| x * y).sum::<f32>();
    Ok(dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt())
}

/// Returns the sum of the tokens' vectors.
fn embed(encoder: &Function, ids: &[i64]) -> Result<Vec<f32>> {
    let row =
        |values: &[i64]| Tensor::from_slice(encoder.model().device(), &[1, ids.len()], values);
    let outputs = encoder.call_named(&[
        ("input_ids", row(ids)?),
        ("attention_mask", row(&vec![1; ids.len()])?),
        ("token_type_ids", row(&vec![0; ids.len()])?),
    ])?;
    let width = outputs[0].shape()[2];
    let vectors = outputs[0].to_vec::<f32>()?;
    Ok((0..width).map(|column| vectors[column..].iter().step_by(width).sum()).collect())
}

/// Splits each word into the longest pieces that the vocabulary has, as BERT does.
fn tokenize(text: &str, vocabulary: &HashMap<&str, i64>) -> Result<Vec<i64>> {
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b' ') {
        return Err("use only ASCII letters, digits and spaces".into());
    }
    let mut ids = vec![vocabulary["[CLS]"]];
    for mut word in text.to_lowercase().split_whitespace() {
        let mut prefix = "";
        while let Some((len, id)) = (1..=word.len())
            .rev()
            .find_map(|len| Some((len, *vocabulary.get(&*format!("{prefix}{}", &word[..len]))?)))
        {
            ids.push(id);
            (word, prefix) = (&word[len..], "##");
        }
    }
    ids.push(vocabulary["[SEP]"]);
    Ok(ids)
}
