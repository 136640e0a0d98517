util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2x3xf16>
util.global private @q = #flow.parameter.named<"model"::"q"> : tensor<34xi8>

func.func @main() -> (tensor<2x3xf16>, tensor<34xi8>) {
  %w = util.global.load @w : tensor<2x3xf16>
  %q = util.global.load @q : tensor<34xi8>
  return %w, %q : tensor<2x3xf16>, tensor<34xi8>
}
