// IREE's compiler miscompiles each of these operations: `topk` and `scan` have data races on NVIDIA
// and AMD GPUs, and `insert_slice` modifies the constant in place.
func.func @main(%x: tensor<2x4xf32>)
    -> (tensor<2x2xf32>, tensor<2x2xi32>, tensor<2x4xf32>, tensor<4xf32>) {
  %lowest = arith.constant dense<0xFF800000> : tensor<2x2xf32>
  %no_indices = arith.constant dense<0> : tensor<2x2xi32>
  %top:2 = iree_linalg_ext.topk dimension(1) ins(%x : tensor<2x4xf32>)
      outs(%lowest, %no_indices : tensor<2x2xf32>, tensor<2x2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %is_greater = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %is_greater : i1
  } -> tensor<2x2xf32>, tensor<2x2xi32>

  %no_sums = arith.constant dense<0.0> : tensor<2x4xf32>
  %no_totals = arith.constant dense<0.0> : tensor<2xf32>
  %sums:2 = iree_linalg_ext.scan dimension(1) inclusive(true) ins(%x : tensor<2x4xf32>)
      outs(%no_sums, %no_totals : tensor<2x4xf32>, tensor<2xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    iree_linalg_ext.yield %sum : f32
  } -> tensor<2x4xf32>, tensor<2xf32>

  %constant = util.unfoldable_constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %old = tensor.extract_slice %constant[0] [1] [1] : tensor<4xf32> to tensor<1xf32>
  %first = tensor.extract_slice %x[0, 0] [1, 1] [1, 1] : tensor<2x4xf32> to tensor<1xf32>
  %new = arith.addf %old, %first : tensor<1xf32>
  %updated = tensor.insert_slice %new into %constant[0] [1] [1] : tensor<1xf32> into tensor<4xf32>
  return %top#0, %top#1, %sums#0, %updated
      : tensor<2x2xf32>, tensor<2x2xi32>, tensor<2x4xf32>, tensor<4xf32>
}
