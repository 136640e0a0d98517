//! The types of a module's entry points.

use std::fmt;

use trunnion_vm::{self as vm, Object};

use crate::imports::{Fence, HalBuffer, View};
use crate::value::kind_of;
use crate::{ElementType, listed};

/// How a [`Value`](crate::Value) is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueKind {
    /// A 32-bit integer, or a narrower one.
    I32,
    /// A 64-bit integer.
    I64,
    /// A 32-bit float.
    F32,
    /// A 64-bit float.
    F64,
    /// Anything else: usually a tensor.
    Object,
}

/// The type of an input or output. It prints as `i32` or `1x?xf32`, or as `object` where the module
/// says no more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    kind: ValueKind,
    text: String,
}

impl ValueType {
    /// How a value of this type is passed.
    pub fn kind(&self) -> ValueKind {
        self.kind
    }

    /// The VM's name for the object that is passed, where the module tells.
    pub(crate) fn object_name(&self) -> Option<&'static str> {
        match self.text.split_once('<').map_or(&*self.text, |(name, _)| name) {
            "tensor" | "!hal.buffer_view" => Some(View::TYPE_NAME),
            "!hal.buffer" => Some(HalBuffer::TYPE_NAME),
            "!hal.fence" => Some(Fence::TYPE_NAME),
            "!util.buffer" => Some(vm::Buffer::TYPE_NAME),
            "!util.list" => Some(vm::List::TYPE_NAME),
            text => has_dimensions(text).then_some(View::TYPE_NAME),
        }
    }

    fn of(value: vm::ValueType) -> Self {
        let kind = kind_of(value);
        let text = if kind == ValueKind::Object { "object".into() } else { value.to_string() };
        Self { kind, text }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.escape_debug().fmt(f)
    }
}

/// A function's name and types. It prints as `main(1x64xf32) -> 1x10xf32`.
#[derive(Clone, Debug)]
pub struct Signature {
    pub(crate) export: vm::Export,
    inputs: Vec<ValueType>,
    outputs: Vec<ValueType>,
    is_fenced: bool,
}

impl Signature {
    /// The name that finds the function.
    pub fn name(&self) -> &str {
        self.export.name()
    }

    /// What it takes, without the fences of a fenced function.
    pub fn inputs(&self) -> &[ValueType] {
        &self.inputs
    }

    /// What it gives.
    pub fn outputs(&self) -> &[ValueType] {
        &self.outputs
    }

    /// Whether it was compiled to wait for one fence and signal another, so that
    /// [`Function::enqueue`](crate::Function::enqueue) need not wait for its work.
    pub fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    fn of(export: vm::Export) -> Self {
        let inputs = export.signature().parameters().iter().map(|parameter| match parameter {
            vm::Parameter::One(value) => ValueType::of(*value),
            vm::Parameter::Variadic(_) => ValueType::of(vm::ValueType::Ref),
        });
        let mut inputs: Vec<_> = inputs.collect();
        let outputs = export.signature().results().iter().copied().map(ValueType::of).collect();
        let is_fenced = export.attributes().get("iree.abi.model") == Some("coarse-fences")
            || is_fenced_twin(&export);
        if is_fenced {
            inputs.truncate(inputs.len().saturating_sub(2));
        }
        Self { export, inputs, outputs, is_fenced }
    }

    /// Takes the types from `sync func @main(%input0: tensor<4xf32>) -> (%output0: tensor<4xf32>)`.
    fn describe_from_declaration(&mut self) -> Option<()> {
        let declaration = self.export.attributes().get("iree.abi.declaration")?;
        let (inputs, outputs) = declaration.split_once('(')?.1.rsplit_once(") -> (")?;
        let outputs = outputs.strip_suffix(')')?;
        for (types, list) in [(&mut self.inputs, inputs), (&mut self.outputs, outputs)] {
            let declared = list.split(", %").filter_map(|item| item.split_once(": "));
            for (value_type, (_, text)) in types.iter_mut().zip(declared) {
                let text = text.split_once(" {").map_or(text, |(text, _attributes)| text);
                let tensor = text.strip_prefix("tensor<").and_then(|text| text.strip_suffix('>'));
                // `f32` alone would read as a number, not as a tensor with no dimensions.
                value_type.text = tensor.filter(|text| has_dimensions(text)).unwrap_or(text).into();
            }
        }
        Some(())
    }

    /// Takes the types from the checks that the code makes of its inputs, which come in order, and
    /// from the one tensor that it makes. Models from PyTorch and ONNX have no declaration.
    fn describe_from_code(&mut self, checks: &[vm::ImportCall], creations: &[vm::ImportCall]) {
        let own = self.export.to_string();
        let callers = [format!("{own}$async"), own];
        let describe = |types: &mut [ValueType], calls: &[vm::ImportCall], element_type_at| {
            let objects: Vec<_> =
                types.iter_mut().filter(|t| t.kind == ValueKind::Object).collect();
            let mut found = callers.iter().map(|caller| {
                let calls = calls.iter().filter(|call| call.caller == *caller);
                calls.map(|call| tensor_type(call.arguments.get(element_type_at..)?)).collect()
            });
            if let Some(texts) = found.find(|texts: &Vec<_>| texts.len() == objects.len()) {
                for (value_type, text) in objects.into_iter().zip(texts) {
                    value_type.text = text.unwrap_or_else(|| "tensor".into());
                }
            }
        };
        describe(&mut self.inputs, checks, 2);
        if self.outputs.len() == 1 {
            describe(&mut self.outputs, creations, 3);
        }
    }
}

/// Models from PyTorch and ONNX export each function twice, the second time as `name$async` and with
/// two fences more, and say nothing of it in their attributes.
pub(crate) fn is_fenced_twin(export: &vm::Export) -> bool {
    let plain = export.name().strip_suffix("$async").and_then(|name| export.module().export(name));
    let count = |export: &vm::Export| export.signature().parameters().len();
    plain.is_some_and(|plain| count(&plain) + 2 == count(export))
}

fn has_dimensions(tensor_type: &str) -> bool {
    tensor_type.starts_with(|first: char| first == '?' || first.is_ascii_digit())
}

/// Spells the constant arguments that give an element type, an encoding and dimensions.
fn tensor_type(arguments: &[Option<vm::Value>]) -> Option<String> {
    let [Some(vm::Value::I32(element_type)), _, dimensions @ ..] = arguments else {
        return None;
    };
    let element_type = ElementType::from_raw(element_type.cast_unsigned());
    let dimensions = dimensions.iter().map(|dimension| match dimension {
        Some(vm::Value::I64(size)) => format!("{size}x"),
        _ => "?x".into(),
    });
    Some(match dimensions.collect::<String>() {
        none if none.is_empty() => format!("tensor<{element_type}>"),
        dimensions => format!("{dimensions}{element_type}"),
    })
}

pub(crate) fn of_entry_points(program: &vm::Module) -> Vec<Signature> {
    let mut code = None;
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
