func.func @embed(%ids: tensor<?xi32>, %table: tensor<16x64xf32>) -> tensor<?x64xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %ids, %c0 : tensor<?xi32>
  %empty = tensor.empty(%count) : tensor<?x64xf32>
  %rows = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]
  } ins(%ids : tensor<?xi32>) outs(%empty : tensor<?x64xf32>) {
  ^bb0(%id: i32, %unused: f32):
    %row = arith.index_cast %id : i32 to index
    %column = linalg.index 1 : index
    %value = tensor.extract %table[%row, %column] : tensor<16x64xf32>
    linalg.yield %value : f32
  } -> tensor<?x64xf32>
  return %rows : tensor<?x64xf32>
}

func.func @divide(%a: tensor<1xi32>, %b: tensor<1xi32>) -> tensor<1xi32> {
  %quotient = arith.divsi %a, %b : tensor<1xi32>
  return %quotient : tensor<1xi32>
}
