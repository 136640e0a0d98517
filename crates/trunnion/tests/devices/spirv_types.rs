//! The flags that `Compiler` chooses for Vulkan and Level Zero preserve every element type.

use trunnion::{Compiler, Device, ElementType, ErrorKind, Model, Module, Result, Tensor};
use trunnion_testkit::{Devices, Target, Trial, compile};

use crate::{assert_rejected, cases};

cases![integers_keep_their_width, float16_is_read_as_float16, float64_is_exact_or_rejected];

pub fn tests(devices: &Devices<Device>) -> Vec<Trial> {
    let on_both = |&(name, body): &crate::Case| {
        devices.tests_on(&["vulkan", "level-zero"], &format!("spirv_types::{name}"), body)
    };
    CASES.iter().flat_map(on_both).collect()
}

/// Computes `a * a / b` for one element of the type that MLIR calls `name`.
fn square_and_divide(
    device: &Device,
    (name, element_type): (&str, ElementType),
    inputs: [&[u8]; 2],
) -> Result<Vec<u8>> {
    let (multiply, divide) =
        if name.starts_with('f') { ("mulf", "divf") } else { ("muli", "divsi") };
    let source = format!(
        "func.func @main(%a: tensor<1x{name}>, %b: tensor<1x{name}>) -> tensor<1x{name}> {{
           %square = arith.{multiply} %a, %a : tensor<1x{name}>
           %quotient = arith.{divide} %square, %b : tensor<1x{name}>
           return %quotient : tensor<1x{name}>
         }}"
    );
    let flags = Compiler::new().device(device).all_flags()?;
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    // SAFETY: the module is compiled from this test's source, and cached modules never change.
    let module = unsafe { Module::open(compile(&source, Target::Vm, &flags)) }?;
    let function = Model::builder(module).device(device).build()?.only_function()?;
    let [a, b] = inputs.map(|bytes| Tensor::from_bytes(device, element_type, &[1], bytes));
    function.call(&[a?, b?])?[0].to_bytes()
}

fn integers_keep_their_width(device: Device) {
    let [a, b] = [3_000_000_000i64, -3].map(i64::to_le_bytes);
    let wide = square_and_divide(&device, ("i64", ElementType::I64), [&a, &b]).unwrap();
    assert_eq!(wide, (-3_000_000_000_000_000_000i64).to_le_bytes());
    // 20 × 20 wraps to -112.
    let narrow = square_and_divide(&device, ("i8", ElementType::I8), [&[20], &[7]]).unwrap();
    assert_eq!(narrow, (-16i8).to_le_bytes());
}

fn float16_is_read_as_float16(device: Device) {
    let [three, two, four_and_a_half] = [0x4200u16, 0x4000, 0x4480].map(u16::to_le_bytes);
    let quotient = square_and_divide(&device, ("f16", ElementType::F16), [&three, &two]);
    assert_eq!(quotient.unwrap(), four_and_a_half);
}

/// Also runs on the driver's second GPU, if there is one: the simulated Level Zero driver's second
/// GPU has no `f64`.
fn float64_is_exact_or_rejected(device: Device) {
    let second = Device::open(&format!("{}:1", device.info().driver));
    for device in [device].into_iter().chain(second) {
        let [a, b] = [50_000_001f64, 0.5].map(f64::to_le_bytes);
        let quotient = square_and_divide(&device, ("f64", ElementType::F64), [&a, &b]);
        if device.info().has_float64 {
            assert_eq!(quotient.unwrap(), 5_000_000_200_000_002f64.to_le_bytes());
        } else {
            assert_rejected(quotient, ErrorKind::Unsupported, &["Float64"]);
        }
    }
}
