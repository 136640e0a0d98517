//! A node's inputs and attributes, as an operator reads them.

use std::cell::RefCell;
use std::collections::HashSet;

use super::proto::{AttributeKind, AttributeProto, NodeProto};
use super::scope::Origins;
use super::{Scope, Value, data, element_of};
use crate::Result;
use crate::error::{ensure, error};
use crate::mlir::{Builder, Element, Scalar, Tensor};

/// A node that is being lowered. It records which inputs and attributes the operator reads, and any
/// that remain unread are an error, so none is silently ignored.
pub struct Node<'s, 'a> {
    pub b: &'a Builder,
    /// The version of the operator's domain.
    pub opset: i64,
    scope: &'s Scope<'s, 'a>,
    proto: &'a NodeProto,
    inputs: Vec<(Value<'a>, Origins<'a>)>,
    used_inputs: RefCell<HashSet<usize>>,
    used_attributes: RefCell<HashSet<&'a str>>,
}

/// Returns the position of an axis. A negative axis counts from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!(
        (0..rank as i64).contains(&position),
        InvalidData,
        "axis {axis} is out of range for {rank} dimensions"
    );
    Ok(position as usize)
}

impl<'s, 'a> Node<'s, 'a> {
    pub(super) fn new(
        scope: &'s Scope<'s, 'a>,
        proto: &'a NodeProto,
        opset: i64,
        inputs: Vec<(Value<'a>, Origins<'a>)>,
    ) -> Self {
        let used_inputs = RefCell::default();
        let used_attributes = RefCell::default();
        Self { b: scope.b, opset, scope, proto, inputs, used_inputs, used_attributes }
    }

    pub(super) fn require_all_used(&self) -> Result<()> {
        for (index, (input, _)) in self.inputs.iter().enumerate() {
            let is_used =
                matches!(input, Value::Absent) || self.used_inputs.borrow().contains(&index);
            ensure!(is_used, Unsupported, "input {index} is not supported");
        }
        for attribute in
            self.proto.attribute.iter().filter(|a| self.scope.resolve_attribute(a).is_some())
        {
            let name = &*attribute.name;
            ensure!(
                self.used_attributes.borrow().contains(name),
                Unsupported,
                "the attribute {name:?} is not supported"
            );
        }
        Ok(())
    }

    pub fn operator(&self) -> &'a str {
        &self.proto.op_type
    }

    pub fn domain(&self) -> &'a str {
        &self.proto.domain
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn value(&self, index: usize) -> Value<'a> {
        self.used_inputs.borrow_mut().insert(index);
        self.inputs.get(index).map_or(Value::Absent, |(value, _)| value.clone())
    }

    pub fn input(&self, index: usize) -> Result<Tensor<'a>> {
        self.value(index)
            .into_tensor()
            .map_err(|error| error.context(format_args!("input {index}")))
    }

    pub fn optional(&self, index: usize) -> Result<Option<Tensor<'a>>> {
        if matches!(self.value(index), Value::Absent) {
            Ok(None)
        } else {
            self.input(index).map(Some)
        }
    }

    /// Returns an input, or an error if `is_allowed` rejects its element type.
    pub fn typed(&self, index: usize, is_allowed: impl Fn(Element) -> bool) -> Result<Tensor<'a>> {
        let input = self.input(index)?;
        ensure!(
            is_allowed(input.element),
            Unsupported,
            "input {index} cannot have the element type {}",
            input.element
        );
        Ok(input)
    }

    pub fn floats(&self, index: usize) -> Result<Tensor<'a>> {
        self.typed(index, Element::is_float)
    }

    pub fn numbers(&self, index: usize) -> Result<Tensor<'a>> {
        self.typed(index, |element| element != Element::Bool)
    }

    /// Returns an input that must have the same element type as `other`.
    pub fn like(&self, index: usize, other: &Tensor<'a>) -> Result<Tensor<'a>> {
        let input = self.input(index)?;
        let actual = input.element;
        let wanted = other.element;
        ensure!(actual == wanted, InvalidData, "input {index} is {actual}, but must be {wanted}");
        Ok(input)
    }

    pub fn optional_like(&self, index: usize, other: &Tensor<'a>) -> Result<Option<Tensor<'a>>> {
        self.optional(index)?.map(|_| self.like(index, other)).transpose()
    }

    /// Returns all the inputs. There must be at least one, and all must have the same element type.
    pub fn variadic(&self) -> Result<Vec<Tensor<'a>>> {
        let first = self.input(0)?;
        (0..self.input_count()).map(|index| self.like(index, &first)).collect()
    }

    /// Names an input for a message, with the model's inputs that it is computed from.
    pub fn describe_input(&self, index: usize) -> String {
        let Some((name, (_, origins))) = self.proto.input.get(index).zip(self.inputs.get(index))
        else {
            return format!("input {index}");
        };
        let origins: Vec<_> = origins.iter().take(4).map(|origin| format!("{origin:?}")).collect();
        match origins.join(", ") {
            origins if origins.is_empty() => format!("{name:?}"),
            origins if origins == format!("{name:?}") => format!("input {origins}"),
            origins => format!("{name:?} (computed from input {origins})"),
        }
    }

    /// Accepts attributes that do not affect the result.
    pub fn ignore(&self, names: &[&'a str]) {
        self.used_attributes.borrow_mut().extend(names);
    }

    fn attribute(&self, name: &'a str, kind: AttributeKind) -> Result<Option<&'a AttributeProto>> {
        self.ignore(&[name]);
        let attribute = self.proto.attribute.iter().find(|attribute| attribute.name == name);
        let attribute = attribute.and_then(|attribute| self.scope.resolve_attribute(attribute));
        ensure!(
            attribute.is_none_or(|a| a.kind == kind as i32),
            InvalidData,
            "the attribute {name:?} must be of type {kind:?}"
        );
        Ok(attribute)
    }

    pub fn optional_int(&self, name: &'a str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeKind::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &'a str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &'a str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    /// Returns an attribute that is a positive size or count. The attribute is required if
    /// `default` is `None`.
    pub fn positive(&self, name: &'a str, default: Option<i64>) -> Result<i64> {
        let value = self.optional_int(name)?.or(default).ok_or_else(|| missing(name))?;
        ensure!(
            (1..=i32::MAX.into()).contains(&value),
            InvalidData,
            "the attribute {name:?} cannot be {value}"
        );
        Ok(value)
    }

    pub fn flag(&self, name: &'a str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Returns the attribute `axis`, resolved for a tensor of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, rank)
    }

    /// Returns an attribute that names an element type. ONNX's `UNDEFINED` (0) counts as absent.
    pub fn element(&self, name: &'a str) -> Result<Option<Element>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(element_of).transpose()
    }

    pub fn optional_float(&self, name: &'a str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeKind::Float)?.map(|attribute| attribute.f.into()))
    }

    pub fn float(&self, name: &'a str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn ints(&self, name: &'a str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, AttributeKind::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn required_ints(&self, name: &'a str) -> Result<&'a [i64]> {
        self.ints(name)?.ok_or_else(|| missing(name))
    }

    pub fn float_list(&self, name: &'a str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, AttributeKind::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&self, name: &'a str) -> Result<Option<String>> {
        Ok(self
            .attribute(name, AttributeKind::String)?
            .map(|a| String::from_utf8_lossy(&a.s).into_owned()))
    }

    pub fn texts(&self, name: &'a str) -> Result<Vec<String>> {
        let texts =
            self.attribute(name, AttributeKind::Strings)?.into_iter().flat_map(|a| &a.strings);
        Ok(texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect())
    }

    /// Returns a string attribute that must be one of `options`. The first option is the default.
    pub fn choice(&self, name: &'a str, options: &[&'static str]) -> Result<&'static str> {
        let text = self.text(name)?;
        let chosen = options.iter().find(|option| text.as_ref().is_none_or(|text| text == *option));
        chosen.copied().ok_or_else(|| {
            error!(Unsupported, "{name} {:?} is not supported", text.unwrap_or_default())
        })
    }

    pub fn tensor(&self, name: &'a str) -> Result<Option<Tensor<'a>>> {
        let proto =
            self.attribute(name, AttributeKind::Tensor)?.and_then(|attribute| attribute.t.as_ref());
        proto.map(|proto| data::constant(self.b, self.scope.model, proto)).transpose()
    }

    /// Returns a list of integers, which older opsets pass as the attribute `name` and newer opsets
    /// as input `index`.
    pub fn list(&self, name: &'a str, index: usize) -> Result<Option<Vec<Scalar<'a>>>> {
        match self.ints(name)? {
            Some(values) => Ok(Some(self.b.indices(values))),
            None => self.optional(index)?.map(|input| input.read()).transpose(),
        }
    }

    pub fn required_list(&self, name: &'a str, index: usize) -> Result<Vec<Scalar<'a>>> {
        self.list(name, index)?.ok_or_else(|| error!(InvalidData, "{name:?} is missing"))
    }

    /// Emits the subgraph in the attribute `name`, and returns its outputs.
    pub fn run(&self, name: &'a str, inputs: Vec<Value<'a>>) -> Result<Vec<Value<'a>>> {
        let graph =
            self.attribute(name, AttributeKind::Graph)?.and_then(|attribute| attribute.g.as_ref());
        self.scope.run_subgraph(graph.ok_or_else(|| missing(name))?, inputs)
    }
}

fn missing(name: &str) -> crate::Error {
    error!(InvalidData, "the attribute {name:?} is missing")
}
