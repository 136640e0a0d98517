util.global private @bias = #flow.parameter.named<"model"::"bias"> : tensor<64xf16>

util.func public @main(%rows: tensor<?x64xf16>) -> tensor<?x64xf16> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %rows, %c0 : tensor<?x64xf16>
  %empty = tensor.empty(%count) : tensor<?x64xf16>
  %bias = util.global.load @bias : tensor<64xf16>
  %spread = linalg.broadcast ins(%bias : tensor<64xf16>) outs(%empty : tensor<?x64xf16>) dimensions = [0]
  %sum = arith.addf %rows, %spread : tensor<?x64xf16>
  %curve = math.exp %sum : tensor<?x64xf16>
  util.return %curve : tensor<?x64xf16>
}

util.func public @total(%rows: tensor<2x256xf32>) -> tensor<2xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %totals = linalg.reduce { arith.addf } ins(%rows : tensor<2x256xf32>) outs(%zeros : tensor<2xf32>) dimensions = [1]
  util.return %totals : tensor<2xf32>
}
