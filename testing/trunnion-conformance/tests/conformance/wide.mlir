// This kernel has its own file, because the compiler uses one constant count for a whole SPIR-V
// module.

#binding = #hal.pipeline.binding<storage_buffer>
#wide = #hal.pipeline.layout<constants = 10, bindings = [#binding, #binding, #binding, #binding, #binding]>

hal.executable.source public @wide {
  hal.executable.export public @wide ordinal(0) layout(#wide)
      <workgroup_size = [1 : index, 1 : index, 1 : index]>

  builtin.module {
    // Binding i gets the constants 2i and 2i + 1.
    func.func @wide() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %k0 = hal.interface.constant.load layout(#wide) ordinal(0) : i32
      %k1 = hal.interface.constant.load layout(#wide) ordinal(1) : i32
      %b0 = hal.interface.binding.subspan layout(#wide) binding(0) alignment(64) : memref<2xi32>
      memref.store %k0, %b0[%c0] : memref<2xi32>
      memref.store %k1, %b0[%c1] : memref<2xi32>
      %k2 = hal.interface.constant.load layout(#wide) ordinal(2) : i32
      %k3 = hal.interface.constant.load layout(#wide) ordinal(3) : i32
      %b1 = hal.interface.binding.subspan layout(#wide) binding(1) alignment(64) : memref<2xi32>
      memref.store %k2, %b1[%c0] : memref<2xi32>
      memref.store %k3, %b1[%c1] : memref<2xi32>
      %k4 = hal.interface.constant.load layout(#wide) ordinal(4) : i32
      %k5 = hal.interface.constant.load layout(#wide) ordinal(5) : i32
      %b2 = hal.interface.binding.subspan layout(#wide) binding(2) alignment(64) : memref<2xi32>
      memref.store %k4, %b2[%c0] : memref<2xi32>
      memref.store %k5, %b2[%c1] : memref<2xi32>
      %k6 = hal.interface.constant.load layout(#wide) ordinal(6) : i32
      %k7 = hal.interface.constant.load layout(#wide) ordinal(7) : i32
      %b3 = hal.interface.binding.subspan layout(#wide) binding(3) alignment(64) : memref<2xi32>
      memref.store %k6, %b3[%c0] : memref<2xi32>
      memref.store %k7, %b3[%c1] : memref<2xi32>
      %k8 = hal.interface.constant.load layout(#wide) ordinal(8) : i32
      %k9 = hal.interface.constant.load layout(#wide) ordinal(9) : i32
      %b4 = hal.interface.binding.subspan layout(#wide) binding(4) alignment(64) : memref<2xi32>
      memref.store %k8, %b4[%c0] : memref<2xi32>
      memref.store %k9, %b4[%c1] : memref<2xi32>
      return
    }
  }
}
