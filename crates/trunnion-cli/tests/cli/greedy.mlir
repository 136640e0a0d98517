util.func public @nest(%depth: index) -> !util.list<?> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %innermost = util.list.create %c1 : !util.list<?>
  %outermost = scf.for %level = %c0 to %depth step %c1 iter_args(%inner = %innermost) -> !util.list<?> {
    %outer = util.list.create %c1 : !util.list<?>
    util.list.resize %outer, %c1 : !util.list<?>
    util.list.set %outer[%c0], %inner : !util.list<?> -> !util.list<?>
    scf.yield %outer : !util.list<?>
  }
  util.return %outermost : !util.list<?>
}

util.func public @list(%len: index) -> !util.list<i32> {
  %list = util.list.create %len : !util.list<i32>
  util.return %list : !util.list<i32>
}

util.func public @bytes(%len: index) -> !util.buffer {
  %bytes = util.buffer.alloc uninitialized : !util.buffer{%len}
  util.return %bytes : !util.buffer
}

util.func public @tensor(%len: index) -> tensor<?xf32> {
  %one = arith.constant 1.0 : f32
  %ones = flow.tensor.splat %one : tensor<?xf32>{%len}
  util.return %ones : tensor<?xf32>
}

hal.executable.source private @kernels {
  hal.executable.export public @idle ordinal(0)
      layout(#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>)
      count(%device: !hal.device, %x: index, %z: index) -> (index, index, index) {
    %c1 = arith.constant 1 : index
    hal.return %x, %c1, %z : index, index, index
  }
  builtin.module {
    func.func @idle() {
      return
    }
  }
}

util.func public @grid(%z: index) -> tensor<1xf32> {
  %c1 = arith.constant 1 : index
  %result = flow.dispatch @kernels::@idle[%c1, %z]() : () -> tensor<1xf32>
  util.return %result : tensor<1xf32>
}

util.func public @row(%x: index) -> tensor<1xf32> {
  %c1 = arith.constant 1 : index
  %result = flow.dispatch @kernels::@idle[%x, %c1]() : () -> tensor<1xf32>
  util.return %result : tensor<1xf32>
}
