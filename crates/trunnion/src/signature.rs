//! The types of a module's entry points.

mod names;

use std::collections::HashMap;
use std::fmt;

use trunnion_formats::metadata::{self, Access, Metadata};
use trunnion_vm as vm;

use crate::{ElementType, ValueKind, ValueType, declared_writes, listed};

/// A function's name and types. Displays as `main(1x64xf32) -> 1x10xf32`.
#[derive(Clone, Debug)]
pub struct Signature {
    pub(crate) export: vm::Export,
    inputs: Vec<ValueType>,
    outputs: Vec<ValueType>,
    /// How a call accesses each input's memory, if that is known.
    pub(crate) accesses: Vec<Option<Access>>,
    input_names: Vec<Option<String>>,
    output_names: Vec<Option<String>>,
    input_positions: HashMap<String, usize>,
    is_fenced: bool,
}

impl Signature {
    /// Returns the name to pass to [`Model::function`](crate::Model::function).
    pub fn name(&self) -> &str {
        self.export.name()
    }

    /// Returns the input types, excluding the two fences of a [fenced](Self::is_fenced) function.
    pub fn inputs(&self) -> &[ValueType] {
        &self.inputs
    }

    /// Returns the output types.
    pub fn outputs(&self) -> &[ValueType] {
        &self.outputs
    }

    /// Returns whether the program declares that a call writes an input. Examples are an input that
    /// provides the storage of an output, and a tensor that PyTorch code mutates.
    pub fn writes_input(&self, index: usize) -> bool {
        self.accesses.get(index) == Some(&Some(Access::DeclaredWrite))
    }

    /// Returns whether the function was compiled to wait for one fence and signal another, which
    /// lets [`Function::enqueue`](crate::Function::enqueue) return before the work has finished.
    pub fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    /// Returns a reflection attribute of the function, such as `iree.abi.declaration`.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.export.attributes().get(key)
    }

    fn of(export: vm::Export) -> Self {
        let inputs = export.signature().parameters().iter().map(|parameter| match parameter {
            vm::Parameter::One(value) => ValueType::of(*value),
            vm::Parameter::Variadic(_) => ValueType::of(vm::ValueType::Ref),
        });
        let mut inputs: Vec<_> = inputs.collect();
        let outputs = export.signature().results().iter().copied().map(ValueType::of).collect();
        let is_fenced = export.attributes().get("iree.abi.model") == Some("coarse-fences")
            || is_async_variant(&export);
        if is_fenced {
            inputs.truncate(inputs.len().saturating_sub(2));
        }
        let accesses = vec![None; inputs.len()];
        Self {
            export,
            inputs,
            outputs,
            accesses,
            input_names: Vec::new(),
            output_names: Vec::new(),
            input_positions: HashMap::new(),
            is_fenced,
        }
    }

    /// Reads the types from the function's declaration attribute, which looks like
    /// `sync func @main(%input0: tensor<4xf32>) -> (%output0: tensor<4xf32>)`.
    fn describe_from_declaration(&mut self) -> Option<()> {
        let declaration = self.export.attributes().get("iree.abi.declaration")?;
        let (inputs, outputs) = declaration.split_once('(')?.1.rsplit_once(") -> (")?;
        let outputs = outputs.strip_suffix(')')?;
        for (types, list) in [(&mut self.inputs, inputs), (&mut self.outputs, outputs)] {
            for (value_type, (text, attributes)) in types.iter_mut().zip(declared_items(list)) {
                *value_type = ValueType::declared(value_type.kind(), text);
                // StableHLO's pipeline makes integers signless, and keeps the source's type here.
                if let Some((_, encoding)) = attributes.split_once("iree.abi.encoding = ") {
                    value_type.refine(encoding.split_inclusive('>').next().unwrap_or(encoding));
                }
            }
        }
        for (access, (_, attributes)) in self.accesses.iter_mut().zip(declared_items(inputs)) {
            let is_written =
                ["iree.abi.output", "iree.abi.consume"].map(|it| attributes.contains(it));
            *access = is_written.contains(&true).then_some(Access::DeclaredWrite);
        }
        Some(())
    }

    /// Adds the names, the signedness and the accesses that trunnion's compiler recorded.
    fn describe_from_metadata(&mut self, function: &metadata::Function) {
        let input_ports = || function.inputs.iter().map(|input| &input.port);
        let inputs = self.inputs.iter_mut().zip(input_ports());
        for (value_type, port) in inputs.chain(self.outputs.iter_mut().zip(&function.outputs)) {
            port.source_type.iter().for_each(|source_type| value_type.refine(source_type));
            value_type.name_dimensions(&port.dimension_names);
        }
        for (access, input) in self.accesses.iter_mut().zip(&function.inputs) {
            // A declared write still counts if the compiler has optimised the write away.
            *access = Some(input.access).max(*access);
        }
        let input_names = input_ports().take(self.inputs.len()).map(|port| port.name.clone());
        self.input_names = input_names.collect();
        let names = self.input_names.iter().cloned().enumerate();
        self.input_positions = names.filter_map(|(index, name)| Some((name?, index))).collect();
        self.output_names = function.outputs.iter().map(|port| port.name.clone()).collect();
    }

    /// Marks the inputs that appear in `written`, which lists parameters of `$async` functions.
    fn describe_torch_writes(&mut self, written: &[(String, usize)]) {
        let async_name = format!("{}$async", self.export.to_string().trim_end_matches("$async"));
        for (_, position) in written.iter().filter(|(function, _)| *function == async_name) {
            if let Some(access) = self.accesses.get_mut(*position) {
                *access = Some(Access::DeclaredWrite);
            }
        }
    }

    /// Infers the types from the bytecode, for PyTorch and ONNX models, which have no declaration.
    /// Input types come from the function's type checks, which are in input order. Output types
    /// come from the buffer views that the function creates and returns.
    fn describe_from_code(&mut self, checks: &[vm::ImportCall], creations: &[vm::ImportCall]) {
        let own = self.export.to_string();
        // A function that has an `$async` variant only calls that variant and waits.
        let callers = &[format!("{own}$async"), own];

        let is_object = |input: &&mut ValueType| input.kind() == ValueKind::Object;
        let inputs: Vec<_> = self.inputs.iter_mut().filter(is_object).collect();
        let checks_by = |index: usize| checks.iter().filter(move |it| it.caller == callers[index]);
        if let Some(caller) = (0..callers.len()).find(|&it| checks_by(it).count() == inputs.len()) {
            for (input, check) in inputs.into_iter().zip(checks_by(caller)) {
                *input = tensor_type(check, 2);
            }
        }

        for creation in creations.iter().filter(|creation| callers.contains(&creation.caller)) {
            for &index in &creation.result_indices {
                if let Some(output) = self.outputs.get_mut(index).filter(is_object) {
                    *output = tensor_type(creation, 3);
                }
            }
        }
    }
}

/// Splits a list such as `%a: f32 {x = 1}, %b: i32` into the type and the attributes of each item.
fn declared_items(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let items = list.split(", %").filter_map(|item| item.split_once(": "));
    items.map(|(_, text)| text.split_once(" {").unwrap_or((text, "")))
}

/// PyTorch and ONNX models export each function twice: as `name`, and as `name$async` with two
/// extra fence parameters. No attribute marks the second as fenced, so it is recognised by that
/// pattern.
pub(crate) fn is_async_variant(export: &vm::Export) -> bool {
    let plain = export.name().strip_suffix("$async").and_then(|name| export.module().export(name));
    let count = |export: &vm::Export| export.signature().parameters().len();
    plain.is_some_and(|plain| count(&plain) + 2 == count(export))
}

/// Builds a tensor type from a call's constant arguments. From index `start` on, those are an
/// element type, an encoding and the dimensions.
fn tensor_type(call: &vm::ImportCall, start: usize) -> ValueType {
    let Some([Some(vm::Value::I32(element)), _, dimensions @ ..]) = call.arguments.get(start..)
    else {
        return ValueType::declared(ValueKind::Object, "tensor");
    };
    let element = ElementType::from_raw(element.cast_unsigned());
    let dimensions = dimensions.iter().map(|dimension| match dimension {
        Some(vm::Value::I64(size)) => format!("{size}x"),
        _ => "?x".into(),
    });
    let dimensions: String = dimensions.collect();
    ValueType::declared(ValueKind::Object, &format!("tensor<{dimensions}{element}>"))
}

pub(crate) fn of_entry_points(program: &vm::Module, metadata: Option<&Metadata>) -> Vec<Signature> {
    let mut code = None;
    let mut torch_writes = None;
    let exports =
        program.exports().filter(|export| !matches!(export.name(), "__init" | "__deinit"));
    let describe = |export| {
        let mut signature = Signature::of(export);
        if signature.describe_from_declaration().is_none() {
            let [checks, creations] = code.get_or_insert_with(|| {
                ["hal.buffer_view.assert", "hal.buffer_view.create"]
                    .map(|f| program.import_calls(f))
            });
            signature.describe_from_code(checks, creations);
            if metadata.is_none() {
                let written =
                    torch_writes.get_or_insert_with(|| declared_writes::of_torch_module(program));
                signature.describe_torch_writes(written);
            }
        }
        let mut described = metadata.iter().flat_map(|metadata| &metadata.functions);
        if let Some(function) = described.find(|function| function.name == signature.name()) {
            signature.describe_from_metadata(function);
        }
        signature
    };
    exports.map(describe).collect()
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |types: &[ValueType]| if types.is_empty() { String::new() } else { listed(types) };
        write!(f, "{}({})", self.name().escape_debug(), joined(&self.inputs))?;
        match &self.outputs[..] {
            [] => Ok(()),
            [only] => write!(f, " -> {only}"),
            several => write!(f, " -> ({})", joined(several)),
        }
    }
}
