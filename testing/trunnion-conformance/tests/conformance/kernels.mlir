// Each workgroup has one thread, and updates the word at the index of its x coordinate. Without a
// `count` region, the compiler assumes a single workgroup.

#binding = #hal.pipeline.binding<storage_buffer>
#add = #hal.pipeline.layout<bindings = [#binding, #binding, #binding]>
#one_constant = #hal.pipeline.layout<constants = 1, bindings = [#binding]>
#geometry = #hal.pipeline.layout<bindings = [#binding]>

hal.executable.source public @kernels {
  hal.executable.export public @add ordinal(0) layout(#add)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      } <workgroup_size = [1 : index, 1 : index, 1 : index]>
  hal.executable.export public @step ordinal(1) layout(#one_constant)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      } <workgroup_size = [1 : index, 1 : index, 1 : index]>
  hal.executable.export public @geometry ordinal(2) layout(#geometry)
      count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
        hal.return %x, %y, %z : index, index, index
      } <workgroup_size = [1 : index, 1 : index, 1 : index]>
  hal.executable.export public @spin ordinal(3) layout(#one_constant)
      <workgroup_size = [1 : index, 1 : index, 1 : index]>
  hal.executable.export public @poke ordinal(4) layout(#one_constant)
      <workgroup_size = [1 : index, 1 : index, 1 : index]>

  builtin.module {
    // sum[x] = a[x] + b[x]
    func.func @add() {
      %x = hal.interface.workgroup.id[0] : index
      %n = hal.interface.workgroup.count[0] : index
      %a = hal.interface.binding.subspan layout(#add) binding(0) alignment(64) : memref<?xi32>{%n}
      %b = hal.interface.binding.subspan layout(#add) binding(1) alignment(64) : memref<?xi32>{%n}
      %sum = hal.interface.binding.subspan layout(#add) binding(2) alignment(64) : memref<?xi32>{%n}
      %left = memref.load %a[%x] : memref<?xi32>
      %right = memref.load %b[%x] : memref<?xi32>
      %total = arith.addi %left, %right : i32
      memref.store %total, %sum[%x] : memref<?xi32>
      return
    }

    // words[x] = words[x] * 31 + addend. A lost, repeated or reordered step changes the result.
    func.func @step() {
      %x = hal.interface.workgroup.id[0] : index
      %n = hal.interface.workgroup.count[0] : index
      %addend = hal.interface.constant.load layout(#one_constant) ordinal(0) : i32
      %words = hal.interface.binding.subspan layout(#one_constant) binding(0) alignment(64) : memref<?xi32>{%n}
      %factor = arith.constant 31 : i32
      %old = memref.load %words[%x] : memref<?xi32>
      %scaled = arith.muli %old, %factor : i32
      %new = arith.addi %scaled, %addend : i32
      memref.store %new, %words[%x] : memref<?xi32>
      return
    }

    // cells[z][y][x] += [x, y, z, count x, count y, count z]
    func.func @geometry() {
      %x = hal.interface.workgroup.id[0] : index
      %y = hal.interface.workgroup.id[1] : index
      %z = hal.interface.workgroup.id[2] : index
      %nx = hal.interface.workgroup.count[0] : index
      %ny = hal.interface.workgroup.count[1] : index
      %nz = hal.interface.workgroup.count[2] : index
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %c4 = arith.constant 4 : index
      %c5 = arith.constant 5 : index
      %c6 = arith.constant 6 : index
      %cells = hal.interface.binding.subspan layout(#geometry) binding(0) alignment(64) : memref<?x?x?x6xi32>{%nz, %ny, %nx}
      scf.for %field = %c0 to %c6 step %c1 {
        %is0 = arith.cmpi eq, %field, %c0 : index
        %is1 = arith.cmpi eq, %field, %c1 : index
        %is2 = arith.cmpi eq, %field, %c2 : index
        %is3 = arith.cmpi eq, %field, %c3 : index
        %is4 = arith.cmpi eq, %field, %c4 : index
        %from4 = arith.select %is4, %ny, %nz : index
        %from3 = arith.select %is3, %nx, %from4 : index
        %from2 = arith.select %is2, %z, %from3 : index
        %from1 = arith.select %is1, %y, %from2 : index
        %from0 = arith.select %is0, %x, %from1 : index
        %value = arith.index_castui %from0 : index to i32
        %old = memref.load %cells[%z, %y, %x, %field] : memref<?x?x?x6xi32>
        %new = arith.addi %old, %value : i32
        memref.store %new, %cells[%z, %y, %x, %field] : memref<?x?x?x6xi32>
      }
      return
    }

    // A slow kernel: hashes words[0] in a loop that the compiler cannot fold.
    func.func @spin() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %shift = arith.constant 7 : i32
      %factor = arith.constant 1664525 : i32
      %rounds = hal.interface.constant.load layout(#one_constant) ordinal(0) : i32
      %end = arith.index_castui %rounds : i32 to index
      %words = hal.interface.binding.subspan layout(#one_constant) binding(0) alignment(64) : memref<1xi32>
      %seed = memref.load %words[%c0] : memref<1xi32>
      %last = scf.for %round = %c0 to %end step %c1 iter_args(%state = %seed) -> i32 {
        %high = arith.shrui %state, %shift : i32
        %mixed = arith.xori %state, %high : i32
        %next = arith.muli %mixed, %factor : i32
        scf.yield %next : i32
      }
      memref.store %last, %words[%c0] : memref<1xi32>
      return
    }

    // Writes the first word of a row of 64 KiB, without checking that the binding has that row.
    func.func @poke() {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %which = hal.interface.constant.load layout(#one_constant) ordinal(0) : i32
      %row = arith.index_castui %which : i32 to index
      %n = arith.addi %row, %c1 : index
      %rows = hal.interface.binding.subspan layout(#one_constant) binding(0) alignment(64) : memref<?x16384xi32>{%n}
      memref.store %which, %rows[%row, %c0] : memref<?x16384xi32>
      return
    }
  }
}
