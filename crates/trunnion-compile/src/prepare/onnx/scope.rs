//! Emits a graph's nodes in order, and tracks the values that they define.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSet, ValueInfo};
use super::unsupported::UnsupportedNodes;
use super::{FixedShapes, Model, Node, data, element_of};
use crate::error::{ensure, error};
use crate::mlir::{Builder, Element, Input, Tensor};
use crate::prepare::ops;
use crate::prepare::weights::SeparateWeights;
use crate::{ErrorKind, Result};

/// The latest version of ONNX's operators whose changes are implemented.
const NEWEST_OPSET: i64 = 29;

/// How deep subgraphs and function calls may nest.
const MAX_DEPTH: usize = 32;

/// The maximum number of nodes to emit. A function's nodes count once for each call, and a
/// subgraph's nodes are emitted several times, so a small file can expand to very many nodes.
const MAX_NODES: usize = 1 << 20;

#[derive(Clone)]
pub enum Value<'a> {
    Tensor(Tensor<'a>),
    /// A sequence of tensors, whose length is known when the model is compiled.
    Sequence(Vec<Tensor<'a>>),
    /// An optional input that is left out, or an optional value that is empty.
    Absent,
}

impl<'a> From<Tensor<'a>> for Value<'a> {
    fn from(tensor: Tensor<'a>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> Value<'a> {
    pub fn into_tensor(self) -> Result<Tensor<'a>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.resolved()),
            Self::Sequence(_) => Err(error!(Unsupported, "a sequence is not supported here")),
            Self::Absent => Err(error!(InvalidData, "a required value is missing")),
        }
    }
}

/// The model inputs whose elements a value depends on. Errors about the value name these inputs.
pub(super) type Origins<'a> = Rc<BTreeSet<&'a str>>;

/// The names that one graph or function defines.
pub struct Scope<'s, 'a> {
    pub(super) b: &'a Builder,
    pub(super) model: &'a Model,
    /// The scope of the enclosing graph, whose names a subgraph may use.
    outer: Option<&'s Scope<'s, 'a>>,
    values: HashMap<&'a str, (Value<'a>, Origins<'a>)>,
    opsets: &'a [OperatorSet],
    /// The attributes of the function call that the nodes belong to.
    pub(super) call_attributes: Rc<HashMap<&'a str, &'a AttributeProto>>,
    depth: usize,
}

impl<'s, 'a> Scope<'s, 'a> {
    pub fn top_level(b: &'a Builder, model: &'a Model) -> Self {
        let values = HashMap::new();
        let call_attributes = Rc::default();
        Self { b, model, outer: None, values, opsets: &model.opsets, call_attributes, depth: 0 }
    }

    fn nested(&self) -> Result<Scope<'_, 'a>> {
        ensure!(
            self.depth < MAX_DEPTH,
            Unsupported,
            "subgraphs and functions nest more than {MAX_DEPTH} deep"
        );
        let call_attributes = self.call_attributes.clone();
        let depth = self.depth + 1;
        Ok(Scope { outer: Some(self), values: HashMap::new(), call_attributes, depth, ..*self })
    }

    pub fn add_input(
        &mut self,
        declared: &'a ValueInfo,
        fixed: &FixedShapes<'_>,
        is_updated: bool,
    ) -> Result<Input<'a>> {
        let b = self.b;
        let subject = format!("input {:?}", declared.name);
        b.set_subject(&subject);
        let import = || {
            let kind = declared.tensor_type().ok_or_else(|| {
                error!(
                    Unsupported,
                    "sequences, maps and optional values are not supported as inputs"
                )
            })?;
            let shape = fixed.of(declared).ok_or_else(|| {
                error!(
                    Unsupported,
                    "the model must declare this input's rank, unless its shape is fixed when the \
                     model is compiled"
                )
            })?;
            let element = element_of(kind.elem_type.into())?;
            self.require_support(element)?;
            b.input(&declared.name, element, &shape, is_updated)
        };
        let input = import().map_err(|error| error.context(subject))?;
        self.values.insert(
            &declared.name,
            (input.tensor.clone().into(), Rc::new([&*declared.name].into())),
        );
        Ok(input)
    }

    pub fn output(&self, declared: &ValueInfo) -> Result<Tensor<'a>> {
        let find = || {
            let tensor = self.find(&declared.name)?.0.into_tensor()?;
            ensure!(
                declared.value_type.is_none() || declared.tensor_type().is_some(),
                Unsupported,
                "optional values are not supported as outputs"
            );
            if let Some(kind) = declared.tensor_type().filter(|kind| kind.elem_type != 0) {
                let stated = element_of(kind.elem_type.into())?;
                let actual = tensor.element;
                ensure!(
                    stated == actual,
                    InvalidData,
                    "the element type is declared as {stated}, but computed as {actual}"
                );
            }
            self.require_support(tensor.element)?;
            Ok(tensor)
        };
        find().map_err(|error| error.context(format_args!("output {:?}", declared.name)))
    }

    fn require_support(&self, element: Element) -> Result<()> {
        ensure!(
            element != Element::F64 || self.b.has_float64,
            Unsupported,
            "the device cannot compute in float64"
        );
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Result<(Value<'a>, Origins<'a>)> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok((Value::Absent, Origins::default())),
            (Some(found), _) => Ok(found.clone()),
            (None, Some(outer)) => outer.find(name),
            (None, None) => {
                Err(error!(InvalidData, "no input, weight or earlier node defines {name:?}"))
            }
        }
    }

    /// Defines a graph's weights and the results of its nodes.
    pub fn run(
        &mut self,
        graph: &'a GraphProto,
        mut separate: Option<&mut SeparateWeights>,
    ) -> Result<()> {
        ensure!(
            graph.sparse_initializer.is_empty(),
            Unsupported,
            "sparse weights are not supported"
        );
        let learned = if separate.is_some() { graph.learned_values() } else { HashSet::new() };
        for weight in &graph.initializer {
            let is_learned = learned.contains(&*weight.name);
            let tensor = data::constant(self.b, self.model, weight);
            let mut tensor =
                tensor.map_err(|error| error.context(format_args!("weight {:?}", weight.name)))?;
            if let (Some(separate), Some(data)) = (&mut separate, tensor.constant_data())
                && separate.take(&weight.name, tensor.element, &weight.dims, data, is_learned)
            {
                tensor = self.b.parameter(&weight.name, tensor.element, &weight.dims);
            }
            self.values.insert(&weight.name, (tensor.into(), Origins::default()));
        }
        self.run_nodes(&graph.node)
    }

    fn run_nodes(&mut self, nodes: &'a [NodeProto]) -> Result<()> {
        let mut unsupported = UnsupportedNodes::new(self.model);
        for node in nodes {
            let subject = label(node);
            ensure!(
                self.b.subject_count() < MAX_NODES,
                Unsupported,
                "the model expands to more than {MAX_NODES} nodes"
            );
            self.b.set_subject(&subject);
            let Err(error) = self.run_node(node) else { continue };
            // After an unsupported node, the top-level graph goes on, to report all such nodes at
            // once. A node that needs a missing value then fails too, but not as unsupported.
            let goes_on = self.depth == 0
                && self.opset("").err().is_none_or(|error| error.kind() != ErrorKind::Unsupported)
                && (error.kind() == ErrorKind::Unsupported || !unsupported.is_empty());
            if !goes_on {
                return Err(error.context(subject));
            }
            unsupported.add(node, &error);
        }
        unsupported.into_result()
    }

    fn run_node(&mut self, proto: &'a NodeProto) -> Result<()> {
        let inputs = proto.input.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let reads_elements = !matches!(&*proto.op_type, "Shape" | "Size");
        let origins = inputs
            .iter()
            .filter(|_| reads_elements)
            .flat_map(|(_, origins)| origins.iter().copied());
        let origins = Rc::new(origins.collect::<BTreeSet<_>>());
        let results = match self.model.function(proto) {
            Some(function) => self.call(function, proto, inputs)?,
            None => {
                let node = Node::new(self, proto, self.opset(&proto.domain)?, inputs);
                let results = ops::lower(&node)?;
                node.require_all_used()?;
                results
            }
        };
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result = results
                .get(index)
                .ok_or_else(|| error!(Unsupported, "output {index} is not supported"))?;
            if let Value::Tensor(tensor) = result
                && tensor.is_on_device()
            {
                self.require_support(tensor.element)?;
            }
            self.values.insert(name, (result.clone(), origins.clone()));
        }
        Ok(())
    }

    /// Returns the opset version that the model imports for a domain.
    fn opset(&self, domain: &str) -> Result<i64> {
        let is_standard = |domain: &str| matches!(domain, "" | "ai.onnx");
        let is_match = |set: &&OperatorSet| {
            set.domain == domain || is_standard(&set.domain) && is_standard(domain)
        };
        let set = self.opsets.iter().chain(&self.model.opsets).find(is_match);
        let version = set
            .ok_or_else(|| {
                error!(InvalidData, "the model imports no operator set for the domain {domain:?}")
            })?
            .version;
        ensure!(
            !is_standard(domain) || version <= NEWEST_OPSET,
            Unsupported,
            "opset {version} is newer than {NEWEST_OPSET}, the latest that is supported; \
             export the model with opset {NEWEST_OPSET} or earlier"
        );
        Ok(version)
    }

    fn call(
        &self,
        function: &'a FunctionProto,
        node: &'a NodeProto,
        inputs: Vec<(Value<'a>, Origins<'a>)>,
    ) -> Result<Vec<Value<'a>>> {
        let defaults =
            function.attribute_proto.iter().map(|attribute| (&*attribute.name, attribute));
        let given =
            node.attribute.iter().filter_map(|a| Some((&*a.name, self.resolve_attribute(a)?)));
        let call_attributes = Rc::new(defaults.chain(given).collect());
        let mut body = Scope {
            outer: None,
            opsets: &function.opset_import,
            call_attributes,
            ..self.nested()?
        };
        let inputs =
            inputs.into_iter().chain(std::iter::repeat((Value::Absent, Origins::default())));
        body.values.extend(function.input.iter().map(String::as_str).zip(inputs));
        body.run_nodes(&function.node)?;
        function.output.iter().map(|name| Ok(body.find(name)?.0)).collect()
    }

    /// Resolves an attribute in a function's body that refers to an attribute of the call. Any
    /// other attribute is returned unchanged.
    pub(super) fn resolve_attribute(
        &self,
        attribute: &'a AttributeProto,
    ) -> Option<&'a AttributeProto> {
        match &*attribute.ref_attr_name {
            "" => Some(attribute),
            name => self.call_attributes.get(name).copied(),
        }
    }

    pub(super) fn run_subgraph(
        &self,
        graph: &'a GraphProto,
        inputs: Vec<Value<'a>>,
    ) -> Result<Vec<Value<'a>>> {
        let wanted = graph.run_time_inputs().count();
        let given = inputs.len();
        ensure!(
            wanted == given,
            InvalidData,
            "a subgraph takes {wanted} inputs, but receives {given}"
        );
        let mut body = self.nested()?;
        let subject = self.b.subject();
        let inputs = inputs.into_iter().map(|input| (input, Origins::default()));
        body.values.extend(graph.run_time_inputs().map(|input| &*input.name).zip(inputs));
        let outcome = body.run(graph, None);
        self.b.set_subject(&subject);
        outcome?;
        graph.output.iter().map(|output| Ok(body.find(&output.name)?.0)).collect()
    }
}

/// Returns the name of a node in error messages.
fn label(node: &NodeProto) -> String {
    format!("{} node {}", node.op_type.escape_debug(), node.quoted_name())
}
