// words[x] = words[x] * 31 + addend, for each workgroup x. The kernel requests more shared memory
// than the default limit, and its name is not a valid PTX identifier.

#layout = #hal.pipeline.layout<constants = 1, bindings = [#hal.pipeline.binding<storage_buffer>]>

hal.executable.source public @kernels {
  hal.executable.export public @"one.step" ordinal(0) layout(#layout)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      } <workgroup_size = [1 : index, 1 : index, 1 : index], workgroup_local_memory = 65537>

  builtin.module {
    func.func @"one.step"() {
      %x = hal.interface.workgroup.id[0] : index
      %n = hal.interface.workgroup.count[0] : index
      %addend = hal.interface.constant.load layout(#layout) ordinal(0) : i32
      %words = hal.interface.binding.subspan layout(#layout) binding(0) alignment(64) : memref<?xi32>{%n}
      %factor = arith.constant 31 : i32
      %old = memref.load %words[%x] : memref<?xi32>
      %scaled = arith.muli %old, %factor : i32
      %new = arith.addi %scaled, %addend : i32
      memref.store %new, %words[%x] : memref<?xi32>
      return
    }
  }
}
