//! Applies the shapes that a user has fixed to a model's inputs.

use std::collections::HashMap;

use super::proto::{Dimension, GraphProto, ValueInfo};
use crate::Result;
use crate::error::{ensure, error};
use crate::mlir::joined;

/// The sizes that replace dynamic dimensions of a graph's inputs.
#[derive(Default)]
pub struct FixedShapes<'a> {
    by_input: HashMap<&'a str, Vec<i64>>,
    /// The size of each named dimension of the fixed inputs, or `None` if they give it several
    /// sizes. That is no error, because some exporters use one name for unrelated dimensions.
    by_symbol: HashMap<&'a str, Option<i64>>,
}

impl<'a> FixedShapes<'a> {
    /// Checks `shapes`, which are pairs of an input's name and its shape, against the graph.
    pub fn new(graph: &'a GraphProto, shapes: &[(String, Vec<usize>)]) -> Result<Self> {
        let mut fixed = Self::default();
        for (name, shape) in shapes {
            fixed
                .add(graph, name, shape)
                .map_err(|error| error.context(format_args!("cannot fix the shape of {name:?}")))?;
        }
        Ok(fixed)
    }

    fn add(&mut self, graph: &'a GraphProto, name: &str, shape: &[usize]) -> Result<()> {
        let input = graph.run_time_inputs().find(|input| input.name == name).ok_or_else(|| {
            let names: Vec<_> = graph.run_time_inputs().map(|input| &input.name).collect();
            error!(InvalidArgument, "the model has no such input; its inputs are {names:?}")
        })?;
        ensure!(!self.by_input.contains_key(name), InvalidArgument, "it is given twice");
        let shape = shape.iter().map(|&size| i64::try_from(size).ok());
        let shape = (shape.collect::<Option<Vec<_>>>())
            .ok_or_else(|| error!(InvalidArgument, "a dimension is too large"))?;
        if let Some(declared) = dimensions(input) {
            let agrees = |(own, &size)| static_size(own).is_none_or(|own| own == size);
            ensure!(
                declared.len() == shape.len() && declared.iter().zip(&shape).all(agrees),
                InvalidArgument,
                "{shape:?} does not match the model's [{}]",
                joined(declared.iter().map(describe))
            );
            for (dimension, &size) in declared.iter().zip(&shape) {
                if let Some(symbol) = symbol(dimension) {
                    let known = self.by_symbol.entry(symbol).or_insert(Some(size));
                    *known = known.filter(|&known| known == size);
                }
            }
        }
        self.by_input.insert(&input.name, shape);
        Ok(())
    }

    /// Returns an input's shape, with `None` for each dimension that stays dynamic. Returns `None`
    /// if the rank is unknown.
    pub fn of(&self, input: &ValueInfo) -> Option<Vec<Option<i64>>> {
        if let Some(shape) = self.by_input.get(&*input.name) {
            return Some(shape.iter().copied().map(Some).collect());
        }
        let size = |own| static_size(own).or_else(|| *self.by_symbol.get(symbol(own)?)?);
        Some(dimensions(input)?.iter().map(size).collect())
    }
}

/// Returns the name of each dimension of an input or an output, or nothing if none has a name.
pub fn dimension_names(port: &ValueInfo) -> Vec<Option<String>> {
    let declared = dimensions(port).unwrap_or_default();
    let names: Vec<_> = declared.iter().map(|it| symbol(it).map(String::from)).collect();
    if names.iter().any(Option::is_some) { names } else { Vec::new() }
}

fn dimensions(input: &ValueInfo) -> Option<&[Dimension]> {
    Some(&input.tensor_type()?.shape.as_ref()?.dim)
}

/// Some exporters write -1 for a dynamic dimension.
fn static_size(dimension: &Dimension) -> Option<i64> {
    dimension.dim_value.filter(|&size| size >= 0)
}

/// Returns the name of a dynamic dimension, unless it is a placeholder that exporters give to every
/// unknown size.
fn symbol(dimension: &Dimension) -> Option<&str> {
    Some(&*dimension.dim_param).filter(|name| !["", "?", "*", "-1", "None"].contains(name))
}

fn describe(dimension: &Dimension) -> String {
    static_size(dimension).map_or_else(
        || symbol(dimension).unwrap_or("?").escape_debug().to_string(),
        |size| size.to_string(),
    )
}
