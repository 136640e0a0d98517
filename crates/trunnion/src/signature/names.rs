//! Finds a function's inputs and outputs by their names in the source model.

use std::fmt;

use trunnion_hal::{ensure, error};

use crate::{Error, Result, Signature, listed};

/// # Names
///
/// Only a module from trunnion's compiler records names.
impl Signature {
    /// Returns an input's name in the source model.
    pub fn input_name(&self, index: usize) -> Option<&str> {
        self.input_names.get(index)?.as_deref()
    }

    /// Returns an output's name in the source model.
    pub fn output_name(&self, index: usize) -> Option<&str> {
        self.output_names.get(index)?.as_deref()
    }

    /// Returns the position of the input named `name`.
    pub fn input_index(&self, name: &str) -> Result<usize> {
        let index = self.input_positions.get(name).copied();
        index.ok_or_else(|| self.unknown_name("input", name, &self.input_names))
    }

    /// Returns the position of the output named `name`.
    pub fn output_index(&self, name: &str) -> Result<usize> {
        let index = (0..self.outputs.len()).find(|&index| self.output_name(index) == Some(name));
        index.ok_or_else(|| self.unknown_name("output", name, &self.output_names))
    }

    /// Returns how messages refer to an input: `input "mask"`, or `input 1` if it has no name.
    pub fn input_label(&self, index: usize) -> impl fmt::Display {
        fmt::from_fn(move |f| match self.input_name(index) {
            // IREE's compiler makes up such a name for an input that has none.
            Some(name) if name != format!("input{index}") => write!(f, "input {name:?}"),
            _ => write!(f, "input {index}"),
        })
    }

    /// Puts values in the order of the inputs. `leading` are the values of the first inputs, and
    /// `named` are the others, in any order.
    ///
    /// Fails unless each input gets exactly one value.
    pub fn arrange_inputs<T>(
        &self,
        leading: impl IntoIterator<Item = T>,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        let count = self.inputs.len();
        let mut values: Vec<_> = leading.into_iter().map(Some).collect();
        let mut given = values.len();
        values.resize_with(count, || None);
        for (name, value) in named {
            let index = self.input_index(name.as_ref())?;
            let is_first = values[index].replace(value).is_none();
            ensure!(is_first, InvalidArgument, "{} is given twice", self.input_label(index));
            given += 1;
        }
        if given != count {
            let missing = (0..count).filter(|&index| values[index].is_none());
            return Err(self.wrong_count(given, missing));
        }
        Ok(values.into_iter().flatten().collect())
    }

    /// Builds the error for a call with `given` inputs, which lacks the inputs at `missing`.
    #[cold]
    pub(crate) fn wrong_count(&self, given: usize, missing: impl Iterator<Item = usize>) -> Error {
        let names: Vec<_> = missing.filter_map(|index| self.input_name(index)).collect();
        let advice = match &names[..] {
            [] => String::new(),
            names => format!("; missing: {}", listed(names.iter().map(|it| format!("{it:?}")))),
        };
        let count = self.inputs.len();
        error!(InvalidArgument, "{self} takes {count} inputs, but was given {given}{advice}")
    }

    #[cold]
    fn unknown_name(&self, role: &str, name: &str, names: &[Option<String>]) -> Error {
        let advice = if names.iter().any(Option::is_some) {
            let names = names.iter().flatten().map(|name| format!("{name:?}"));
            format!("its {role}s are {}", listed(names))
        } else {
            format!("the module records no names, so refer to each {role} by its position")
        };
        error!(InvalidArgument, "{} has no {role} {name:?}; {advice}", self.name().escape_debug())
    }
}
