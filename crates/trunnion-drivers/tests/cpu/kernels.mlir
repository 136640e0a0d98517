// Kernels that reveal how they were called. Each workgroup writes one element of its buffer.
// Without a `count` region, the compiler assumes a single workgroup.

#one = #hal.pipeline.layout<constants = 1, bindings = [#hal.pipeline.binding<storage_buffer>]>
#two = #hal.pipeline.layout<constants = 1, bindings = [
  #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer>
]>

hal.executable.source public @kernels {
  hal.executable.export public @visit ordinal(0) layout(#one)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      }
  hal.executable.export public @mix ordinal(1) layout(#two)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      }
  hal.executable.export public @fail_at ordinal(2) layout(#one)
  hal.executable.export public @scale ordinal(3) layout(#one)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      }
  hal.executable.export public @through_scratch ordinal(4) layout(#one)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      }
  hal.executable.export public @processor ordinal(5) layout(#one)
  builtin.module {
    // Adds 1 to the workgroup's element, as many times as the constant says.
    func.func @visit() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one = arith.constant 1 : i32
      %times32 = hal.interface.constant.load layout(#one) ordinal(0) : i32
      %times = arith.index_castui %times32 : i32 to index
      %out = hal.interface.binding.subspan layout(#one) binding(0) : memref<16777216xi32>
      %x = hal.interface.workgroup.id[0] : index
      %y = hal.interface.workgroup.id[1] : index
      %z = hal.interface.workgroup.id[2] : index
      %width = hal.interface.workgroup.count[0] : index
      %height = hal.interface.workgroup.count[1] : index
      %i = affine.apply affine_map<()[x, y, z, w, h] -> ((z * h + y) * w + x)>()[%x, %y, %z, %width, %height]
      scf.for %k = %c0 to %times step %c1 {
        %old = memref.atomic_rmw addi %one, %out[%i] : (i32, memref<16777216xi32>) -> i32
      }
      return
    }

    // out[x] = in[x] + 3 in[width - 1 - x], after as many steps of v = 3 v ^ (v >> 5) as the
    // constant says.
    func.func @mix() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %three = arith.constant 3 : i32
      %five = arith.constant 5 : i32
      %steps32 = hal.interface.constant.load layout(#two) ordinal(0) : i32
      %steps = arith.index_castui %steps32 : i32 to index
      %in = hal.interface.binding.subspan layout(#two) binding(0) : memref<16777216xi32>
      %out = hal.interface.binding.subspan layout(#two) binding(1) : memref<16777216xi32>
      %x = hal.interface.workgroup.id[0] : index
      %width = hal.interface.workgroup.count[0] : index
      %mirror = affine.apply affine_map<()[x, w] -> (w - 1 - x)>()[%x, %width]
      %a = memref.load %in[%x] : memref<16777216xi32>
      %b = memref.load %in[%mirror] : memref<16777216xi32>
      %tripled = arith.muli %b, %three : i32
      %sum = arith.addi %a, %tripled : i32
      %result = scf.for %k = %c0 to %steps step %c1 iter_args(%v = %sum) -> i32 {
        %product = arith.muli %v, %three : i32
        %shifted = arith.shrui %v, %five : i32
        %next = arith.xori %product, %shifted : i32
        scf.yield %next : i32
      }
      memref.store %result, %out[%x] : memref<16777216xi32>
      return
    }

    // Returns the status 7 in the workgroup that the constant names. No operation lowers to a
    // failure, so this function takes the C ABI's arguments directly.
    llvm.func @fail_at(%environment: !llvm.ptr, %dispatch: !llvm.ptr, %workgroup: !llvm.ptr) -> i32 {
      %field = llvm.getelementptr %dispatch[24] : (!llvm.ptr) -> !llvm.ptr, i8
      %constants = llvm.load %field : !llvm.ptr -> !llvm.ptr
      %chosen = llvm.load %constants : !llvm.ptr -> i32
      %x = llvm.load %workgroup : !llvm.ptr -> i32
      %fails = llvm.icmp "eq" %x, %chosen : i32
      %failure = llvm.mlir.constant(7 : i32) : i32
      %success = llvm.mlir.constant(0 : i32) : i32
      %status = llvm.select %fails, %failure, %success : i1, i32
      llvm.return %status : i32
    }

    // Multiplies the workgroup's element by the constant, as floats.
    func.func @scale() {
      %bits = hal.interface.constant.load layout(#one) ordinal(0) : i32
      %factor = arith.bitcast %bits : i32 to f32
      %out = hal.interface.binding.subspan layout(#one) binding(0) : memref<16777216xf32>
      %x = hal.interface.workgroup.id[0] : index
      %v = memref.load %out[%x] : memref<16777216xf32>
      %product = arith.mulf %v, %factor : f32
      memref.store %product, %out[%x] : memref<16777216xf32>
      return
    }

    // Stores x + k at each index k of local memory, and sums as many elements as the constant says.
    func.func @through_scratch() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %len = arith.constant 20000 : index
      %zero = arith.constant 0 : i32
      %scratch = memref.alloc() : memref<20000xi32, #iree_codegen.workgroup_local>
      %count32 = hal.interface.constant.load layout(#one) ordinal(0) : i32
      %count = arith.index_castui %count32 : i32 to index
      %out = hal.interface.binding.subspan layout(#one) binding(0) : memref<16777216xi32>
      %x = hal.interface.workgroup.id[0] : index
      scf.for %k = %c0 to %len step %c1 {
        %value = arith.addi %x, %k : index
        %word = arith.index_castui %value : index to i32
        memref.store %word, %scratch[%k] : memref<20000xi32, #iree_codegen.workgroup_local>
      }
      %sum = scf.for %k = %c0 to %count step %c1 iter_args(%total = %zero) -> i32 {
        %word = memref.load %scratch[%k] : memref<20000xi32, #iree_codegen.workgroup_local>
        %next = arith.addi %total, %word : i32
        scf.yield %next : i32
      }
      memref.store %sum, %out[%x] : memref<16777216xi32>
      return
    }

    // Writes the first word of the processor's data.
    llvm.func @processor(%environment: !llvm.ptr, %dispatch: !llvm.ptr, %workgroup: !llvm.ptr) -> i32 {
      %data = llvm.getelementptr %environment[32] : (!llvm.ptr) -> !llvm.ptr, i8
      %word = llvm.load %data : !llvm.ptr -> i64
      %field = llvm.getelementptr %dispatch[32] : (!llvm.ptr) -> !llvm.ptr, i8
      %bindings = llvm.load %field : !llvm.ptr -> !llvm.ptr
      %out = llvm.load %bindings : !llvm.ptr -> !llvm.ptr
      llvm.store %word, %out : i64, !llvm.ptr
      %success = llvm.mlir.constant(0 : i32) : i32
      llvm.return %success : i32
    }
  }
}
