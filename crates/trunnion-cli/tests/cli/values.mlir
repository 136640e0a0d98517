util.func public @add(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %sum = arith.addf %a, %b : tensor<2x2xf32>
  util.return %sum : tensor<2x2xf32>
}

util.func public @pair(%a: tensor<?xi32>, %b: tensor<f32>) -> (tensor<?xi32>, tensor<f32>) {
  %twice = arith.addi %a, %a : tensor<?xi32>
  %square = arith.mulf %b, %b : tensor<f32>
  util.return %twice, %square : tensor<?xi32>, tensor<f32>
}

util.func public @fenced(%a: tensor<4xf32>) -> tensor<4xf32>
    attributes {iree.abi.model = "coarse-fences"} {
  %square = arith.mulf %a, %a : tensor<4xf32>
  util.return %square : tensor<4xf32>
}

util.func public @into(%a: tensor<4xf32>, %out: !hal.buffer {iree.abi.output = 0 : index})
    -> tensor<4xf32> {
  %square = arith.mulf %a, %a : tensor<4xf32>
  util.return %square : tensor<4xf32>
}

util.func public @numbers(%a: i32, %b: i64, %c: f32, %d: f64) -> (i32, i64, f32, f64) {
  util.return %a, %b, %c, %d : i32, i64, f32, f64
}

util.func public @view(%a: !hal.buffer_view) -> !hal.buffer_view {
  util.return %a : !hal.buffer_view
}

util.func public @buffer(%a: !hal.buffer) -> !hal.buffer {
  util.return %a : !hal.buffer
}

util.func public @bytes() -> !util.buffer {
  %bytes = util.buffer.constant : !util.buffer = dense<[1, 2, 3]> : tensor<3xi8>
  util.return %bytes : !util.buffer
}

util.func public @list(%a: !hal.buffer_view, %b: i32) -> !util.list<?> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %list = util.list.create %c3 : !util.list<?>
  util.list.resize %list, %c3 : !util.list<?>
  util.list.set %list[%c0], %a : !hal.buffer_view -> !util.list<?>
  util.list.set %list[%c1], %b : i32 -> !util.list<?>
  util.return %list : !util.list<?>
}

util.func public @nothing() {
  util.return
}
