// The compiler builds the result in the memory of %sum.
func.func @accumulate(%a: tensor<2x2xf32>, %sum: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %new = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%sum : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %new : tensor<2x2xf32>
}

// The compiler builds %patched in the memory of %x, although no result aliases %x.
func.func @patch(%x: tensor<4xf32>, %part: tensor<2xf32>) -> tensor<4xf32> {
  %patched = tensor.insert_slice %part into %x[2] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %twice = arith.addf %patched, %patched : tensor<4xf32>
  return %twice : tensor<4xf32>
}

func.func @square_into(%a: tensor<2x2xf32>, %target: tensor<2x2xf32> {iree.abi.output = 0 : index}) -> tensor<2x2xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %square = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %square : tensor<2x2xf32>
}

func.func @into_both(%a: tensor<2x2xf32> {iree.abi.output = 0 : index}, %b: tensor<2x2xf32> {iree.abi.output = 1 : index})
    -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %ones = arith.constant dense<1.0> : tensor<2x2xf32>
  %twos = arith.constant dense<2.0> : tensor<2x2xf32>
  return %ones, %twos : tensor<2x2xf32>, tensor<2x2xf32>
}

func.func @repeat(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<4xf32>, tensor<4xf32>) {
  %tail = tensor.extract_slice %x[2] [2] [1] : tensor<4xf32> to tensor<2xf32>
  %double = arith.addf %x, %x : tensor<4xf32>
  return %x, %x, %tail, %double, %double : tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<4xf32>, tensor<4xf32>
}

util.global private mutable @view : !hal.buffer_view

func.func @keep(%x: !hal.buffer_view) {
  util.global.store %x, @view : !hal.buffer_view
  return
}

func.func @kept() -> !hal.buffer_view {
  %x = util.global.load @view : !hal.buffer_view
  return %x : !hal.buffer_view
}

func.func @constant() -> tensor<4xf32> {
  %values = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  return %values : tensor<4xf32>
}

// Returns a view of five elements over a buffer that holds only four.
func.func @overstate(%x: !hal.buffer_view) -> !hal.buffer_view {
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %c16 = arith.constant 16 : index
  %type = hal.element_type<f32> : i32
  %dense = hal.encoding_type<dense_row_major> : i32
  %buffer = hal.buffer_view.buffer<%x : !hal.buffer_view> : !hal.buffer
  %view = hal.buffer_view.create buffer(%buffer : !hal.buffer)[%c0, %c16] shape([%c5]) type(%type) encoding(%dense) : !hal.buffer_view
  return %view : !hal.buffer_view
}

func.func @checked(%x: tensor<4xf32>, %status: tensor<i32>) -> tensor<4xf32> {
  %code = tensor.extract %status[] : tensor<i32>
  util.status.check_ok %code, "the ids are bad"
  %double = arith.addf %x, %x : tensor<4xf32>
  return %double : tensor<4xf32>
}
