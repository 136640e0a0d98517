use bytes::Bytes;
use trunnion_formats::module::Module;
use trunnion_testkit::{Target, assemble, compile, run_python, stdout_of, tool};

use crate::{ALLOCATOR, assert_rejected, lies_within, read};

const SOURCE: &str = r#"vm.module @sample {
  vm.import private @hal.go(%x: i32, %rest: i64 ...) attributes {minimum_version = 7 : i32}
  vm.import private optional @check.go() -> f32
  vm.global.i64 private mutable @number : i64
  vm.global.ref private mutable @object : !vm.buffer
  vm.rodata private @small "abc"
  "vm.rodata"() <{sym_name = "weights", alignment = 64, value = dense<7> : tensor<1000000xi8>}>
      : () -> ()
  "vm.rodata"() <{sym_name = "image", mime_type = "application/x-elf", value = "not really code"}>
      : () -> ()
  vm.export @inner as("main")
  vm.func @inner(%x: i32, %y: i64) -> (!vm.buffer, !vm.buffer, !vm.buffer, i64, f32)
      attributes {iree.reflection = {color = "red"}} {
    %small = vm.const.ref.rodata @small : !vm.buffer
    %weights = vm.const.ref.rodata @weights : !vm.buffer
    %image = vm.const.ref.rodata @image : !vm.buffer
    %object = vm.global.load.ref @object : !vm.buffer
    %number = vm.global.load.i64 @number : i64
    vm.global.store.ref %small, @object : !vm.buffer
    vm.global.store.i64 %y, @number : i64
    vm.call.variadic @hal.go(%x, [%y]) : (i32, i64 ...)
    %z = vm.call @check.go() : () -> f32
    vm.return %object, %weights, %image, %number, %z : !vm.buffer, !vm.buffer, !vm.buffer, i64, f32
  }
}"#;

fn sample(zipped: bool) -> Bytes {
    let zip = format!("--iree-vm-emit-polyglot-zip={zipped}");
    std::fs::read(compile(SOURCE, Target::Vm, &["--compile-mode=vm", &zip])).unwrap().into()
}

#[test]
fn a_module_declares_what_its_source_did() {
    for file in [sample(true), sample(false)] {
        let module = Module::parse(&file).unwrap();
        assert_eq!(module.name, "sample");
        assert_eq!((module.global_bytes, module.global_refs), (8, 1));
        assert!(module.types.contains(&"!vm.buffer".into()));

        let mut needs: Vec<_> =
            module.dependencies.iter().map(|d| (&*d.name, d.minimum_version, d.optional)).collect();
        needs.sort();
        assert_eq!(needs, [("check", 0, true), ("hal", 7, false)]);
        let mut imports: Vec<_> =
            module.imports.iter().map(|i| (&*i.name, &*i.convention, i.optional)).collect();
        imports.sort();
        assert_eq!(imports, [("check.go", "0v_f", true), ("hal.go", "0iCID_v", false)]);

        let main = module.exports.iter().find(|export| export.name == "main").unwrap();
        let main = &module.functions[main.function];
        assert_eq!((&*main.convention, main.attributes.get("color")), ("0iI_rrrIf", Some("red")));
    }
}

#[test]
fn constants_are_used_in_place() {
    for zipped in [true, false] {
        let file = sample(zipped);
        assert_eq!(file.starts_with(b"PK"), zipped);
        let (module, made) = ALLOCATOR.on_this_thread(|| Module::parse(&file).unwrap());
        assert!(made.bytes < 1 << 14, "{} bytes were allocated", made.bytes);

        let mut segments = module.rodata;
        segments.sort_by_key(|segment| segment.data.len());
        let [small, image, weights] = &segments[..] else { panic!("{segments:?}") };
        assert_eq!((&small.data[..], &image.data[..]), (&b"abc"[..], &b"not really code"[..]));
        assert!(weights.data == vec![7; 1_000_000]);
        assert!(segments.iter().all(|segment| lies_within(&segment.data, &file)));
        assert_eq!((weights.data.as_ptr().addr() - file.as_ptr().addr()) % 64, 0);
        assert_eq!(image.name.as_deref(), zipped.then_some("image.so"));
    }
}

#[test]
fn truncation_is_reported_as_such() {
    for file in [sample(true), sample(false)] {
        for len in [6, 200, file.len() / 2, file.len() - 100] {
            assert_rejected(Module::parse(&file.slice(..len)), "cut short");
        }
    }
}

#[test]
fn a_version_error_names_both_versions_and_the_supported_compilers() {
    let source =
        "vm.module @m version 5\nvm.export @f\nvm.func @f() -> () {\n^bb0:\nvm.return\n}\n";
    let file = std::fs::read(assemble(source)).unwrap();
    assert_eq!(Module::parse(&file.clone().into()).unwrap().version, 5);
    let at = file.windows(4).position(|word| word == (17u32 << 16).to_le_bytes()).unwrap();
    for (major, minor) in [(15u32, 0), (17, 1), (18, 0)] {
        let mut file = file.clone();
        file[at..][..4].copy_from_slice(&(major << 16 | minor).to_le_bytes());
        assert_eq!(
            Module::parse(&file.into()).unwrap_err().to_string(),
            format!(
                "the module has bytecode version {major}.{minor}, and this runtime runs version \
                 17.0; compile it again with an `iree-compile` from 3.11 to 3.14"
            )
        );
    }
}

#[test]
fn files_mistaken_for_modules_are_identified() {
    let directory = run_python(
        r"
        import numpy as np, onnx, safetensors.numpy
        text = '// Doubles.\nfunc.func @f(%x: f32) -> f32 {\n  return %x : f32\n}\n'
        open('plain.mlir', 'w').write(text)
        open('windows.mlir', 'w', encoding='utf-8-sig', newline='\r\n').write(text)
        open('wide.mlir', 'w', encoding='utf-16').write(text)
        open('licensed.mlir', 'w').write('// A long licence.\n' * 400 + text)
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], 'g', [], [])), 'model.onnx')
        safetensors.numpy.save_file({'w': np.ones(2)}, 'w.safetensors')
        np.save('x.npy', np.ones(2))
        np.savez('x.npz', np.ones(2))
        open('pointer', 'w').write('version https://git-lfs.github.com/spec/v1\n')
        open('page', 'w').write('\n<!DOCTYPE html>')
        open('notes', 'w').write('Nothing of interest.')
        open('empty', 'w')
        ",
    );
    let run = |name, flags: &[&str]| stdout_of(tool(name).args(flags).current_dir(&directory));
    run("iree-opt", &["plain.mlir", "--emit-bytecode", "-o=model.mlirbc"]);
    run("iree-create-parameters", &["--splat=w=2xi8=1", "--output=w.irpa"]);
    let text = "MLIR text, not a compiled module (.vmfb); compile it first, as with `iree-compile";
    for (name, phrase) in [
        ("plain.mlir", text),
        ("windows.mlir", text),
        ("wide.mlir", text),
        ("licensed.mlir", text),
        ("model.mlirbc", "MLIR bytecode"),
        ("model.onnx", "trunnion compile"),
        ("w.safetensors", "a file of weights"),
        ("w.irpa", "a file of weights"),
        ("x.npy", "a numpy array"),
        ("x.npz", "a zip archive of something else"),
        ("pointer", "git lfs pull"),
        ("page", "a web page"),
        ("notes", "expected the output of `iree-compile`"),
        ("empty", "the file is empty"),
    ] {
        assert_rejected(Module::parse(&read(&directory, name)), phrase);
    }
}
