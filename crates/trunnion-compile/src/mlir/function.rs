//! The boundary of the function: its inputs, its outputs and the module around it.

use std::fmt::Write;

use super::builder::{Ssa, joined};
use super::symbolic::MAX_DIMENSION;
use super::tensor::{dimensions, dynamic_sizes};
use super::{Builder, Element, Scalar, Tensor};
use crate::Result;
use crate::error::ensure;
use crate::ir::quote;

const VIEW: &str = "!hal.buffer_view";

/// The text of the function once its placeholders are replaced.
pub struct Function {
    pub body: String,
    /// The executables, global variables and initializers that the body uses.
    pub definitions: String,
}

/// An argument of the function.
pub struct Input<'a> {
    argument: Ssa,
    pub tensor: Tensor<'a>,
}

/// Returns the MLIR type of an input or output as the caller sees it, including signedness.
pub fn port_type(tensor: &Tensor<'_>) -> String {
    external_type(tensor.element, &tensor.shape)
}

fn external_type(element: Element, shape: &[Scalar<'_>]) -> String {
    format!("tensor<{}{element}>", dimensions(shape))
}

/// Returns the shape of a packed tensor as a vector of bytes, and the number of elements per byte.
fn packed_layout<'a>(
    b: &'a Builder,
    element: Element,
    shape: &[Scalar<'a>],
) -> Result<([Scalar<'a>; 1], i64)> {
    let size = b.product(shape);
    ensure!(size.known().is_some(), Unsupported, "a tensor of {element} must have a static shape");
    let per_byte = i64::from(8 / element.bits());
    Ok(([size.div_ceil(per_byte)], per_byte))
}

impl<'a> Builder {
    /// Adds an argument to the function. A dimension of `None` is dynamic. If `is_consumed` is set,
    /// the function may overwrite the argument in place; otherwise the compiler copies the argument
    /// before any write.
    pub fn input(
        &'a self,
        name: &str,
        element: Element,
        shape: &[Option<i64>],
        is_consumed: bool,
    ) -> Result<Input<'a>> {
        let argument = self.new_ssa();
        // Check the rank first: reading a dimension that the argument lacks would fail with a
        // message that does not name the argument.
        if shape.contains(&None) {
            let rank = self
                .host_operation(format_args!("hal.buffer_view.rank<{argument} : {VIEW}> : index"));
            let rank_matches = self.variable(rank, (0, MAX_DIMENSION)).eq(shape.len() as i64);
            self.require(
                rank_matches,
                format_args!("the tensor must have {} dimensions", shape.len()),
            )?;
        }
        let size = |(axis, size): (usize, &Option<i64>)| match *size {
            Some(size) => Ok(self.index(size)),
            None => {
                let size = self.host_operation(format_args!(
                    "hal.buffer_view.dim<{argument} : {VIEW}>[{axis}] : index"
                ));
                // Memory does not bound the dimensions of an empty tensor, so each needs a check.
                let is_valid =
                    self.variable(size, (i64::MIN, i64::MAX)).is_within(self.index(MAX_DIMENSION));
                self.require(is_valid, "a dimension is 2^48 or more")?;
                Ok(self.variable(size, (0, MAX_DIMENSION)))
            }
        };
        let shape = shape.iter().enumerate().map(size).collect::<Result<Vec<_>>>()?;
        self.require_valid_shape(&shape)?;
        let consume = if is_consumed { "consume" } else { "" };
        let import = |stored: Element, stored_shape: &[Scalar<'a>]| {
            let tensor = self.on_device(stored, stored_shape, self.new_ssa());
            self.mark_varying(tensor.ssa(), true);
            let outer = external_type(element, &shape);
            let inner = tensor.mlir_type();
            let name = quote(name);
            let sizes = dynamic_sizes(&shape);
            let value = tensor.ssa();
            // The import checks the argument's type, so it is emitted as a host operation, ahead of
            // the operators' checks.
            self.host_statement(format_args!(
                "{value} = hal.tensor.import wait(%wait) => {consume} {argument} {name} \
                 : {VIEW} -> {outer} as {inner}{{{sizes}}}"
            ));
            tensor
        };
        if !element.is_packed() {
            return Ok(Input { argument, tensor: import(element, &shape) });
        }
        let (byte_shape, per_byte) = packed_layout(self, element, &shape)?;
        let bytes = import(Element::U8, &byte_shape);
        let tensor = self.generate(element, &shape, |index| {
            let position = self.ravel(index, &shape);
            bytes.at(&[position / per_byte]) >> (position % per_byte * i64::from(element.bits()))
        });
        Ok(Input { argument, tensor })
    }

    /// Returns an output as the caller receives it, with elements of under 8 bits packed into
    /// bytes.
    fn packed(&'a self, output: &Tensor<'a>) -> Result<Tensor<'a>> {
        if !output.element.is_packed() {
            return Ok(output.clone());
        }
        let (byte_shape, per_byte) = packed_layout(self, output.element, &output.shape)?;
        let flat = output.flatten();
        let bits = i64::from(output.element.bits());
        Ok(self.generate(Element::U8, &byte_shape, |index| {
            (0..per_byte).fold(self.zero(Element::U8), |byte, part| {
                let value = flat.at_or(&[index[0] * per_byte + part], self.zero(Element::U8));
                byte | (value & ((1 << bits) - 1)) << (part * bits)
            })
        }))
    }

    /// Returns the module's text, without [its resources](Self::write_resources). The module
    /// exports `name$async`, which takes a wait fence and a signal fence, and `name`, which waits
    /// for the results.
    pub fn finish(
        &'a self,
        name: &str,
        inputs: &[Input<'a>],
        outputs: &[Tensor<'a>],
        lower: impl FnOnce(&str) -> Result<Function>,
    ) -> Result<String> {
        ensure!(!outputs.is_empty(), InvalidData, "the graph has no outputs");
        let stored =
            outputs.iter().map(|output| self.packed(output)).collect::<Result<Vec<_>>>()?;
        let values = joined(stored.iter().map(Tensor::ssa));
        self.finish_device_checks()?;
        let types = joined(stored.iter().map(Tensor::mlir_type));
        let barrier =
            format!("hal.tensor.barrier join({values} : {types}) => %signal : !hal.fence");
        let ready = self.tensor_operation(outputs.len(), barrier);
        let export = |i: usize| {
            let outer = port_type(&outputs[i]);
            let inner = stored[i].mlir_type();
            let sizes = dynamic_sizes(&stored[i].shape);
            let operation =
                format!("hal.tensor.export {} : {outer} as {inner}{{{sizes}}} -> {VIEW}", ready[i]);
            self.tensor_operation(1, operation)[0]
        };
        let results = joined((0..outputs.len()).map(export));

        let plain = quote(name);
        let fenced = quote(&format!("{name}$async"));
        let parameters = || inputs.iter().map(|input| format!("{}: {VIEW}", input.argument));
        let fences = ["%wait: !hal.fence".into(), "%signal: !hal.fence".into()];
        let fenced_parameters = joined(parameters().chain(fences));
        let parameters = joined(parameters());
        let arguments: String =
            inputs.iter().map(|input| format!("{}, ", input.argument)).collect();
        let argument_types = format!("{VIEW}, ").repeat(inputs.len());
        let result_types = joined(outputs.iter().map(|_| VIEW));
        let Function { body, definitions } = lower(&self.take_text())?;
        let mut text = String::new();
        for (index, subject) in self.subjects.borrow().iter().enumerate() {
            let _ = writeln!(text, "#subject{index} = loc({})", quote(subject));
        }
        let globals = self.globals.borrow();
        let _ = write!(
            text,
            "module {{\n{globals}{definitions}\
             util.func public @{fenced}({fenced_parameters}) -> ({result_types}) attributes \
             {{inlining_policy = #util.inline.never, iree.abi.model = \"coarse-fences\", \
             iree.abi.stub}} {{\n\
             {body}util.return {results} : {result_types}\n}} loc(#subject0)\n\
             util.func public @{plain}({parameters}) -> ({result_types}) \
             attributes {{iree.abi.stub}} {{\n\
             %wait = util.null : !hal.fence\n\
             %first = arith.constant 0 : index\n\
             %device = hal.devices.get %first : !hal.device\n\
             %signal = hal.fence.create device(%device : !hal.device) \
             flags(\"None\") : !hal.fence\n\
             {results} = util.call @{fenced}({arguments}%wait, %signal) : \
             ({argument_types}!hal.fence, !hal.fence) -> ({result_types})\n\
             %forever = arith.constant -1 : i32\n\
             %status = hal.fence.await until([%signal]) timeout_millis(%forever) \
             flags(\"None\") : i32\n\
             util.status.check_ok %status, \"the work failed on the device\"\n\
             util.return {results} : {result_types}\n}} loc(#subject0)\n}} loc(#subject0)\n"
        );
        Ok(text)
    }
}
