func.func @pick(%table: tensor<3xf32>, %ids: tensor<?xi64>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %ids, %c0 : tensor<?xi64>
  %empty = tensor.empty(%count) : tensor<?xf32>
  %found = linalg.map ins(%ids : tensor<?xi64>) outs(%empty : tensor<?xf32>) (%id: i64, %_: f32) {
    %index = arith.index_cast %id : i64 to index
    %value = tensor.extract %table[%index] : tensor<3xf32>
    linalg.yield %value : f32
  }
  return %found : tensor<?xf32>
}
