//! GPT-2's byte-pair tokenizer. Each token is a string of bytes.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use regex::Regex;

/// The pattern that splits a text into words before merging. No token spans two words.
const WORD: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+";

pub struct Vocabulary {
    tokens: Vec<Vec<u8>>,
    ids: HashMap<Vec<u8>, i64>,
    word: Regex,
}

impl Vocabulary {
    /// Reads a file with a line of hexadecimal for each token.
    pub fn open(file: &Path) -> Result<Self, Box<dyn Error>> {
        let text = std::fs::read_to_string(file).map_err(|e| format!("{}: {e}", file.display()))?;
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let tokens = text.lines().map(|line| line.as_bytes().chunks(2).map(byte).collect());
        let tokens: Option<Vec<Vec<u8>>> = tokens.collect();
        let tokens = tokens.ok_or_else(|| format!("{} is not hexadecimal", file.display()))?;
        let ids = tokens.iter().cloned().zip(0..).collect();
        Ok(Self { tokens, ids, word: Regex::new(WORD)? })
    }

    pub fn bytes(&self, token: i64) -> &[u8] {
        &self.tokens[token as usize]
    }

    pub fn encode(&self, mut text: &str) -> Vec<i64> {
        let mut ids = Vec::new();
        while let Some(found) = self.word.find(text) {
            let mut word = found.as_str();
            // The last space of a run of whitespace belongs to the following word.
            if word.trim().is_empty() && word.len() < text.len() {
                word = &word
                    [..word.floor_char_boundary(word.len() - 1).max(word.ceil_char_boundary(1))];
            }
            ids.extend(self.merge(word.as_bytes()).iter().map(|token| self.ids[token]));
            text = &text[word.len()..];
        }
        ids
    }

    /// Splits `word` into bytes, then repeatedly merges the adjacent pair with the lowest token id.
    fn merge(&self, word: &[u8]) -> Vec<Vec<u8>> {
        let mut parts: Vec<_> = word.iter().map(|&byte| vec![byte]).collect();
        loop {
            let pairs = parts.windows(2).enumerate();
            let joins = pairs.filter_map(|(at, pair)| Some((self.ids.get(&pair.concat())?, at)));
            let Some((_, at)) = joins.min() else { return parts };
            let second = parts.remove(at + 1);
            parts[at].extend(second);
        }
    }
}
