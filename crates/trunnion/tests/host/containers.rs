//! Parses the compiler's CUDA executables. There is no software CUDA device, so `cargo xtask
//! releases` can check an older compiler's CUDA output only in this way.

use trunnion_formats::module::Module;
use trunnion_formats::native::Executable;
use trunnion_testkit::{Target, compile};

use crate::DOUBLE;

#[test]
fn a_cuda_container_describes_the_kernel_in_its_ptx() {
    let file = std::fs::read(compile(DOUBLE, Target::Cuda, &[])).unwrap().into();
    let mut segments = Module::parse(&file).unwrap().rodata.into_iter();
    let image = segments.find(|segment| segment.data.starts_with(b"CDA1")).unwrap().data;
    let executable = Executable::read(&image).unwrap();
    let [kernel] = &executable.exports[..] else { panic!("{:?}", executable.exports) };
    assert!(kernel.name.starts_with("double_dispatch_0"), "{kernel:?}");
    assert_eq!((kernel.binding_count, kernel.constant_count), (2, 0));

    let ptx = String::from_utf8_lossy(executable.modules[kernel.module]);
    let [x, y, z] = kernel.block;
    for line in [format!(".entry {}(", kernel.symbol), format!(".maxntid {x}, {y}, {z}")] {
        assert!(ptx.contains(&line), "{line} is not in {ptx}");
    }
}
