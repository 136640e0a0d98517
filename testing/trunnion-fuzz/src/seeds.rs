//! Valid files of each kind, produced by the real tools, as starting points for mutation.

use std::fs;
use std::path::Path;

use trunnion_formats::module::Module;
use trunnion_formats::{native, vulkan};
use trunnion_testkit::{Target, assemble, compile, run_python, stdout_of, temp_dir, tool};

type Files = Vec<Vec<u8>>;

const SOURCE: &str = include_str!("seeds.mlir");
const IMAGES: &str = "../trunnion-conformance/tests/conformance/user_kernels/images";

/// Bytecode with every form of instruction encoding, since a compiled model uses only a few.
const ASSEMBLY: &str = r#"vm.module @m; vm.type !vm.buffer; vm.type !vm.opaque;
    vm.rodata[0] = 000000000000F03F; vm.global.i64 @g; vm.import @n.count cconv "0CIrD_i";
    vm.export @f; vm.func @f() -> (!vm.ref<?>, f64) {; ^bb0:;
    %i1 = vm.const.i32 1; %i2:3 = vm.const.i64 8; %i4:5 = vm.const.i64.zero;
    %r0 = vm.buffer.alloc %i2:3, %i1; %r1 = vm.const.ref.rodata 0;
    vm.buffer.copy %r1, %i4:5, %r0, %i4:5, %i2:3; %i6:7 = vm.buffer.load.f64 %r0, %i4:5;
    %r2 = vm.list.alloc %i1 : !vm.list<!vm.opaque>; vm.list.set.ref %r2, %i4, %R1;
    vm.global.store.ref %r1, .refs[0] : !vm.buffer; vm.global.store.i64 %i2:3, .rwdata[0];
    %i0 = vm.switch.i32 %i1[%i2, %i4] else %i5;
    %i0 = vm.call.variadic @n.count segments[2](%i2:3, %r0, %i4:5, %R1);
    vm.br_table %i0 { default: ^bb3(), 0: ^bb1(%R0->%r1, %i1->%i0) };
    ^bb1:; vm.call.yieldable @f() -> ^bb3(%r0, %i6:7);
    ^bb3:; vm.return %r0, %i6:7; };"#;

const NUMPY: &str = "
    import ml_dtypes, numpy as np
    a = np.arange(24).reshape(2, 3, 4)
    np.save('fortran.npy', np.asfortranarray(a.astype('>c8')))
    with open('appended.npy', 'wb') as file:
        np.lib.format.write_array(file, a > 3, version=(2, 0))
        np.save(file, a.astype(ml_dtypes.bfloat16))
        np.save(file, np.zeros((0, 3)))
    np.savez('stored.npz', a.astype('f2'), np.uint8(1))
    np.savez_compressed('deflated.npz', a, a.T)
";

const WEIGHTS: &str = "
    import gguf, numpy as np, safetensors.numpy
    tensors = dict(w=np.ones((2, 3), 'f2'), b=np.ones((), 'i8'), none=np.ones((0, 4), 'f4'))
    safetensors.numpy.save_file(tensors, 'safetensors', {'format': 'pt'})
    writer = gguf.GGUFWriter('gguf', 'llama')
    writer.add_custom_alignment(8)
    writer.add_array('tokens', ['a', '', 'ccc'])
    writer.add_array('nested', [[1, 2], [3]])
    writer.add_tensor('w', tensors['w'])
    writer.add_tensor('q', np.ones((2, 34), 'u1'), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
";

const TEXTS: [&str; 6] = [
    "2x2xf16=[1 -0x1.8p3][nan 1e-3]",
    "3xsi4=-8 07 1",
    "2x*16=ABCD 0102",
    "2xi64=0x1 -07",
    "\"2xf8E4M3FN=448,-inf\"",
    "1xcf64=0000803F00000040",
];

const FLAGS: &str = "\u{FEFF}# A call\r\n--module=a.vmfb\r --input = \"2xf32=1 2\"\n// end\n--json";

/// Returns the valid seed files for the named parser.
pub fn valid(parser: &str) -> Files {
    match parser {
        "module" => vec![
            module(Target::Cpu, &[]),
            // An unzipped module has no checksums, so mutations reach the tables and the verifier.
            module(Target::Vulkan, &["--iree-vm-emit-polyglot-zip=false"]),
            fs::read(assemble(&ASSEMBLY.replace(';', "\n"))).unwrap(),
        ],
        "elf" => executables(Target::Cpu, &[]),
        "container" => [executables(Target::Cuda, &[]), executables(Target::Hip, &[])].concat(),
        "ptx" => {
            let code = |it: &[u8]| native::Executable::read(it).unwrap().modules[0].to_vec();
            let compiled = executables(Target::Cuda, &[]);
            compiled.iter().map(|it| code(it)).chain(images(&["kernels.ptx"])).collect()
        }
        "nvidia" => images(&["sm_80.cubin", "sm_100.cubin", "lz4.fatbin", "zstd.fatbin"]),
        "amd" => {
            let user_images = images(&["gfx942.hsaco", "kernels.hipfb", "compressed.hipfb"]);
            [executables(Target::Amdgpu, &[]), user_images].concat()
        }
        "spirv" => {
            let code = |it: &[u8]| vulkan::Executable::read(it).unwrap().modules[0].to_vec();
            let compiled = valid("vulkan");
            compiled
                .iter()
                .map(|it| code(it))
                .chain(images(&["opencl.spv", "shaders.spv"]))
                .collect()
        }
        "vulkan" => {
            let shared = ["--iree-vulkan-target=rdna3", "--iree-hal-link-executables=false"];
            executables(
                Target::Vulkan,
                &[&shared[..], &["--iree-vulkan-dispatch-abi=all"]].concat(),
            )
        }
        "numpy" => files_in(run_python(NUMPY)),
        "weights" => [files_in(run_python(WEIGHTS)), vec![irpa()]].concat(),
        "text" => TEXTS.map(Vec::from).into(),
        "flagfile" => vec![FLAGS.into(), FLAGS.encode_utf16().flat_map(u16::to_le_bytes).collect()],
        _ => panic!("no parser is named {parser}"),
    }
}

/// Returns the inputs in `found/NAME`, which once exposed a bug in the named parser.
pub fn regressions(parser: &str) -> Files {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("found").join(parser);
    if directory.exists() { files_in(directory) } else { Vec::new() }
}

fn module(target: Target, flags: &[&str]) -> Vec<u8> {
    fs::read(compile(SOURCE, target, flags)).unwrap()
}

fn executables(target: Target, flags: &[&str]) -> Files {
    let rodata = Module::parse(&module(target, flags).into()).unwrap().rodata.into_iter();
    let is_code = |name: &String| !name.ends_with(".bin");
    rodata.filter(|it| it.name.as_ref().is_some_and(is_code)).map(|it| it.data.into()).collect()
}

fn images(names: &[&str]) -> Files {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(IMAGES);
    names.iter().map(|name| fs::read(directory.join(name)).unwrap()).collect()
}

/// Two archives, of which the first links to the second.
fn irpa() -> Vec<u8> {
    const LINK: std::ops::Range<usize> = 16..24;
    let [mut first, second] = ["a", "b"].map(|name| {
        let directory = temp_dir();
        let mut command = tool("iree-create-parameters");
        command.args([format!("--data={name}=3xi8=2"), format!("--splat={name}s=9x9xf32=1")]);
        stdout_of(command.arg("--output=p.irpa").current_dir(&directory));
        files_in(directory).concat()
    });
    let len = first.len().to_le_bytes();
    first[LINK].copy_from_slice(&len);
    [first, second].concat()
}

fn files_in(directory: impl AsRef<Path>) -> Files {
    let mut paths: Vec<_> =
        fs::read_dir(&directory).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}
