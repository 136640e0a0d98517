// This is a whole module, because only then does the compiler assign ordinals to the executable's
// constants.

#layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>
#target = #hal.executable.target<"llvm-cpu", "embedded-elf-x86_64", {
  cpu = "generic", target_triple = "x86_64-none-elf", native_vector_size = 16 : i64
}>

hal.executable private @specialised {
  hal.executable.variant public @cpu target(#target) {
    hal.executable.export public @write ordinal(0) layout(#layout) count(%device: !hal.device) -> (index, index, index) {
      %c1 = arith.constant 1 : index
      hal.return %c1, %c1, %c1 : index, index, index
    }
    hal.executable.constant.block(%device: !hal.device) -> (i32, i32) as ("first", "second") {
      %zero = arith.constant 0 : i32
      hal.return %zero, %zero : i32, i32
    }
    builtin.module {
      func.func @write() {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %first = hal.executable.constant.load "first" : i32
        %second = hal.executable.constant.load "second" : i32
        %out = hal.interface.binding.subspan layout(#layout) binding(0) : memref<2xi32>
        memref.store %first, %out[%c0] : memref<2xi32>
        memref.store %second, %out[%c1] : memref<2xi32>
        return
      }
    }
  }
}

func.func @main() -> tensor<2xi32> {
  %constants = flow.dispatch @specialised::@cpu::@write() : () -> tensor<2xi32>
  return %constants : tensor<2xi32>
}
