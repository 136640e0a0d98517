//! The metadata that `Compiler` records in a module, and how the runtime uses it.

use std::fs;
use std::path::Path;

use trunnion::{Compiler, Device, ElementType, ErrorKind, Model, Module, Tensor};
use trunnion_formats::metadata::{self, Access, Metadata};
use trunnion_testkit::{Target, python, temp_dir};

fn compile(source: &str, flags: &[&str]) -> (Vec<u8>, Vec<String>) {
    let dir = temp_dir();
    let path = dir.path().join("m.mlir");
    fs::write(&path, source).unwrap();
    let compiler =
        Compiler::new().installed_in(Path::new(python().get_program()).parent().unwrap());
    let compiler = compiler.device(&Device::open("cpu").unwrap()).flags(flags.iter().copied());
    compiler.compile_with_warnings(path).unwrap()
}

fn metadata_of(module: &[u8]) -> Metadata {
    let module = trunnion_formats::module::Module::parse(&module.to_vec().into()).unwrap();
    Metadata::parse(module.attributes.get(metadata::KEY).unwrap()).unwrap()
}

fn load(module: Vec<u8>) -> Model {
    // SAFETY: the module is compiled from a test's source, so its code is trusted.
    let module = unsafe { Module::from_bytes(module) }.unwrap();
    Model::builder(module).device(&Device::open("local-sync").unwrap()).build().unwrap()
}

/// An input that reaches a write only through a branch and a call that is not inlined.
const INDIRECT_WRITE: &str = "
    util.func private @set(%x: tensor<4xf32>, %part: tensor<2xf32>) -> tensor<4xf32>
        attributes {inlining_policy = #util.inline.never} {
      %new = tensor.insert_slice %part into %x[0] [2] [1] : tensor<2xf32> into tensor<4xf32>
      util.return %new : tensor<4xf32>
    }
    util.func public @repeatedly(%x: tensor<4xf32>, %part: tensor<2xf32>, %count: index) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %last = scf.for %i = %c0 to %count step %c1 iter_args(%old = %x) -> tensor<4xf32> {
        %new = util.call @set(%old, %part) : (tensor<4xf32>, tensor<2xf32>) -> tensor<4xf32>
        scf.yield %new : tensor<4xf32>
      }
      util.return %last : tensor<4xf32>
    }";

#[test]
fn a_collective_reads_its_source_and_writes_its_target() {
    let source = "
        func.func @main(%source: tensor<4xf32>, %target: tensor<4xf32>, %peer: index) -> tensor<4xf32> {
          %world = flow.channel.default : !flow.channel
          %empty = flow.tensor.empty : tensor<4xf32>
          %theirs = flow.collective.send_recv f32, %empty, %source, %world, %peer, %peer
              : (tensor<4xf32>, tensor<4xf32>, !flow.channel, index, index) -> tensor<4xf32>
          %sum = flow.collective.all_reduce sum, f32, %target, %source, %world
              : (tensor<4xf32>, tensor<4xf32>, !flow.channel) -> %target as tensor<4xf32>
          %both = arith.addf %theirs, %sum : tensor<4xf32>
          return %both : tensor<4xf32>
        }";
    let functions = metadata_of(&compile(source, &[]).0).functions;
    let accesses: Vec<_> = functions[0].inputs.iter().map(|input| input.access).collect();
    assert_eq!(accesses, [Access::Read, Access::Write, Access::Read]);
}

#[test]
fn only_the_inputs_that_a_call_writes_or_keeps_are_copied() {
    let source = [include_str!("../devices/isolation.mlir"), INDIRECT_WRITE].concat();
    let (module, warnings) = compile(&source, &[]);
    assert_eq!(warnings, [""; 0]);
    let functions = metadata_of(&module).functions;
    let accesses = |name: &str| -> Vec<_> {
        let function = functions.iter().find(|function| function.name == name).unwrap();
        function.inputs.iter().map(|input| input.access).collect()
    };
    assert_eq!(accesses("accumulate"), [Access::Read, Access::Write]);
    assert_eq!(accesses("patch"), [Access::Write, Access::Read]);
    assert_eq!(accesses("square_into"), [Access::Read, Access::DeclaredWrite]);
    assert_eq!(accesses("repeat"), [Access::Retain]);
    assert_eq!(accesses("keep"), [Access::Retain]);
    assert_eq!(accesses("checked"), [Access::Read; 2]);
    assert_eq!(accesses("repeatedly")[1..], [Access::Read; 2]);

    let model = load(module);
    let tensor =
        |shape: &[usize], values: &[f32]| Tensor::from_slice(model.device(), shape, values);
    let [x, part] = [tensor(&[4], &[1.0; 4]).unwrap(), tensor(&[2], &[2.0; 2]).unwrap()];
    let inputs = [x.clone().into(), part.into(), 1i64.into()];
    model.function("repeatedly").unwrap().call_values(&inputs).unwrap();
    assert_eq!(x.to_vec::<f32>().unwrap(), [1.0; 4]);
}

#[test]
fn an_input_that_is_only_read_costs_no_copy() {
    let source = "
        func.func @double(%a: tensor<?xf32>) -> tensor<?xf32> {
          %double = arith.addf %a, %a : tensor<?xf32>
          return %double : tensor<?xf32>
        }";
    let model = load(compile(source, &[]).0);
    // A copy of an input this large would need its own submission.
    let input = Tensor::from_slice(model.device(), &[1 << 18], &vec![1f32; 1 << 18]).unwrap();
    let before = model.device().statistics().submissions;
    model.only_function().unwrap().call(&[input]).unwrap();
    assert_eq!(model.device().statistics().submissions - before, 1);
}

#[test]
fn weights_keep_their_names_and_types_and_the_module_its_attributes() {
    let source = r#"
        module attributes {iree.reflection = {own = "a, }"}} {
          util.global private @w = #flow.parameter.named<"model"::"a\22b"> : tensor<2x3xbf16>
          util.global private @u = #stream.parameter.named<"u"> : tensor<5xui8>
          func.func @main() -> (tensor<2x3xbf16>, tensor<5xui8>) {
            %w = util.global.load @w : tensor<2x3xbf16>
            %u = util.global.load @u : tensor<5xui8>
            return %w, %u : tensor<2x3xbf16>, tensor<5xui8>
          }
        }"#;
    let (module, _) = compile(source, &["--mlir-elide-elementsattrs-if-larger=1"]);
    let weights = metadata_of(&module).weights;
    let weights: Vec<_> = weights
        .iter()
        .map(|weight| (&*weight.scope, &*weight.name, weight.element_type, &weight.shape[..]))
        .collect();
    let expected =
        [("", "u", ElementType::UI8, &[5][..]), ("model", "a\"b", ElementType::BF16, &[2, 3])];
    assert_eq!(weights, expected);
    let module = trunnion_formats::module::Module::parse(&module.into()).unwrap();
    assert_eq!(module.attributes.get("own"), Some("a, }"));
}

#[test]
fn an_unsigned_result_of_torch_code_stays_unsigned() {
    let source = "
        func.func @twice(%x: !torch.vtensor<[2],ui8>) -> !torch.vtensor<[2],ui8> {
          %one = torch.constant.int 1
          %sum = torch.aten.add.Tensor %x, %x, %one : !torch.vtensor<[2],ui8>, !torch.vtensor<[2],ui8>, !torch.int -> !torch.vtensor<[2],ui8>
          return %sum : !torch.vtensor<[2],ui8>
        }";
    let model = load(compile(source, &[]).0);
    let twice = model.only_function().unwrap();
    assert_eq!(twice.signature().to_string(), "twice(2xui8) -> 2xui8");
    let sum =
        twice.call(&[Tensor::from_slice(model.device(), &[2], &[3u8, 100]).unwrap()]).unwrap();
    assert_eq!(
        (sum[0].element_type(), sum[0].to_bytes().unwrap()),
        (ElementType::UI8, vec![6, 200])
    );
}

#[test]
fn float64_is_narrowed_only_on_request_and_with_a_warning() {
    let source = "
        func.func @negate(%x: tensor<2xf64>) -> tensor<2xf64> {
          %y = arith.negf %x : tensor<2xf64>
          return %y : tensor<2xf64>
        }";
    let signature = |module| load(module).only_function().unwrap().signature().to_string();
    assert_eq!(signature(compile(source, &[]).0), "negate(2xf64) -> 2xf64");
    let (narrowed, warnings) = compile(source, &["--iree-input-demote-f64-to-f32=true"]);
    assert_eq!(signature(narrowed), "negate(2xf32) -> 2xf32");
    assert!(warnings.concat().contains("changed public function signatures"), "{warnings:?}");
}

#[test]
fn a_module_with_later_metadata_is_rejected() {
    let source = r#"module attributes {iree.reflection = {trunnion.metadata = "{\22version\22: 2}"}} {
          func.func @main() { return }
        }"#;
    // SAFETY: the module is compiled from this test's source, and cached modules never change.
    let error =
        unsafe { Module::open(trunnion_testkit::compile(source, Target::Cpu, &[])) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("upgrade trunnion"), "{error}");
}
