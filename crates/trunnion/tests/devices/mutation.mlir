// total += x; last.copy_(x); return x * x
func.func @step(%total: !torch.tensor<[4],f32>, %x: !torch.vtensor<[4],f32>, %last: !torch.tensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %total : !torch.vtensor<[4],f32>
  %new = torch.aten.add.Tensor %old, %x, %one : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>, !torch.int -> !torch.vtensor<[4],f32>
  torch.overwrite.tensor.contents %new overwrites %total : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  torch.overwrite.tensor.contents %x overwrites %last : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  %square = torch.aten.mul.Tensor %x, %x : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %square : !torch.vtensor<[4],f32>
}
