//! A kernel that spills registers, and so makes an AMD GPU ask ROCr for scratch memory.

use trunnion::{Device, Tensor};
use trunnion_testkit::{Devices, Trial, amd, run_python};

use crate::{call, function};

/// The smallest square product for which IREE's kernel for gfx1100 spills.
const PRODUCT: &str = "
    func.func @main(%a: tensor<256x256xf16>, %b: tensor<256x256xf16>) -> tensor<256x256xf32> {
      %zero = arith.constant dense<0.0> : tensor<256x256xf32>
      %c = linalg.matmul ins(%a, %b : tensor<256x256xf16>, tensor<256x256xf16>)
                         outs(%zero : tensor<256x256xf32>) -> tensor<256x256xf32>
      return %c : tensor<256x256xf32>
    }";

pub fn tests(devices: &Devices<Device>) -> Vec<Trial> {
    devices.tests_on(&["amdgpu", "hip"], "an_f16_product_gets_scratch_memory", f16_product)
}

fn f16_product(device: Device) {
    let directory = run_python(
        "
        import numpy as np
        a, b = np.random.default_rng(0).integers(-9, 10, (2, 256, 256))
        np.save('a.npy', a.astype('f2'))
        np.save('b.npy', b.astype('f2'))
        np.save('c.npy', (a @ b).astype('f4'))
        ",
    );
    let [a, b, expected] = ["a.npy", "b.npy", "c.npy"].map(|name| {
        Tensor::from_npy(&device, std::fs::read(directory.path().join(name)).unwrap()).unwrap()
    });
    let product = call(&function(&device, PRODUCT, &[]), &[&a, &b]);
    assert!(product == expected.to_vec::<f32>().unwrap(), "the product differs from numpy's");
    if amd::chip() == "gfx1100" {
        assert_ne!(amd::counter("scratch_requests"), Some(0), "the kernel no longer spills");
    }
}
