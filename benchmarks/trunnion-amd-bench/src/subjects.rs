//! The two trunnion programs that are measured. Each waits for every call, and binds different
//! buffers in consecutive calls.

use std::fs;

use trunnion::{Buffer, Bytes, CommandBuffer, Device, Model, Module, Slot, Tensor};
use trunnion_testkit::{CountingAllocator, Target, compile, workload};

use crate::{CALLS, CHAIN_LEN};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const WARM_UP: u32 = 10;

/// The addition that `chain`'s kernel does, on a single word.
const ADD: &str = "
    #binding = #hal.pipeline.binding<storage_buffer>
    #layout = #hal.pipeline.layout<bindings = [#binding, #binding, #binding]>
    hal.executable.source public @kernels {
      hal.executable.export public @add ordinal(0) layout(#layout)
      builtin.module {
        func.func @add() {
          %a = hal.interface.binding.subspan layout(#layout) binding(0) : memref<i32>
          %b = hal.interface.binding.subspan layout(#layout) binding(1) : memref<i32>
          %sum = hal.interface.binding.subspan layout(#layout) binding(2) : memref<i32>
          %left = memref.load %a[] : memref<i32>
          %right = memref.load %b[] : memref<i32>
          %total = arith.addi %left, %right : i32
          memref.store %total, %sum[] : memref<i32>
          return
        }
      }
    }";

fn repeat(mut call: impl FnMut(usize)) {
    (0..WARM_UP as usize).for_each(&mut call);
    let ((), made) = ALLOCATOR.in_process(|| (WARM_UP as usize..CALLS as usize).for_each(call));
    println!("allocations: {}", made.count as f64 / f64::from(CALLS - WARM_UP));
}

/// Records a chain of an even number of additions, which adds slot 2 to slot 0 that many times.
pub fn record_chain(device: &Device, len: u32) -> CommandBuffer {
    let file = compile(ADD, Target::for_device("amdgpu"), &["--compile-mode=hal-executable"]);
    // SAFETY: the pinned compiler built this code from `ADD`.
    let add = unsafe { device.load(Bytes::from(fs::read(file).unwrap())) }.unwrap();
    let add = add.kernel("add").unwrap();
    let mut recorder = device.record();
    for link in 0..len {
        let words = [link % 2, 2, 1 - link % 2].map(|slot| Slot(slot).at_least(4));
        // SAFETY: the kernel accesses one word of each buffer, and a barrier follows each dispatch.
        unsafe { recorder.dispatch(&add, [1; 3], &[], &words) }.unwrap();
        recorder.barrier();
    }
    recorder.finish().unwrap()
}

/// Returns the buffers for a chain that starts from 0.
pub fn chain_table(device: &Device, addend: u32) -> [Buffer; 3] {
    [0, 0, addend].map(|word| device.upload(&word.to_ne_bytes()).unwrap())
}

/// Replays a chain of additions that is recorded directly, so that only submission is measured.
pub fn replay() {
    let device = Device::open("amdgpu").unwrap();
    let chain = record_chain(&device, CHAIN_LEN);
    let addends = [1, 2];
    let tables = addends.map(|addend| chain_table(&device, addend));
    repeat(|call| device.submit(&chain, &tables[call % 2][..]).unwrap().wait().unwrap());
    for (table, addend) in tables.iter().zip(addends) {
        assert_eq!(table[0].to_vec().unwrap(), (CALLS / 2 * CHAIN_LEN * addend).to_ne_bytes());
    }
}

/// Calls the compiled workload through the VM, as IREE's runtime does.
pub fn call() {
    let device = Device::open("amdgpu").unwrap();
    let chain = workload("chain", Target::for_device("amdgpu"));
    // SAFETY: the testkit compiled the module, and nothing modifies a cached module.
    let module = unsafe { Module::open(chain.flagfile.with_extension("vmfb")) }.unwrap();
    let main = Model::builder(module).device(&device).build().unwrap().function("main").unwrap();
    let read = |name| {
        Tensor::from_npy(&device, fs::read(chain.flagfile.with_extension(name)).unwrap()).unwrap()
    };
    let inputs = [(); 2].map(|()| ["in0.npy", "in1.npy"].map(read));
    let mut outputs = Vec::new();
    repeat(|call| outputs = main.call(&inputs[call % 2]).unwrap());
    assert_eq!(outputs[0].to_bytes().unwrap(), read("expected.npy").to_bytes().unwrap());
}
