func.func @holds_numbers() {
  %seven = util.unfoldable_constant 7 : i32
  %zero = util.unfoldable_constant 0 : i32
  check.expect_true(%seven) : i32
  check.expect_false(%zero) : i32
  return
}

func.func @holds_tensors() {
  %a = util.unfoldable_constant dense<[1.0, 100.0, 0x7FC00000, 0x7F800000]> : tensor<4xf32>
  %whole = util.unfoldable_constant dense<[1, 256, -1]> : tensor<3xi32>
  check.expect_all_true(%whole) : tensor<3xi32>
  check.expect_eq(%a, %a) : tensor<4xf32>
  // The first element is within the absolute tolerance. The second needs the relative tolerance.
  check.expect_almost_eq_const(%a, dense<[1.1, 105.0, 0x7FC00000, 0x7F800000]> : tensor<4xf32>, atol 0.1, rtol 0.05) : tensor<4xf32>
  return
}

// `holds_once` and `holds_once_too` each pass only if the other has not run in the same model.
util.global private mutable @used = 0 : i32
func.func private @use() {
  %used = util.global.load @used : i32
  check.expect_false(%used) : i32
  %one = arith.constant 1 : i32
  util.global.store %one, @used : i32
  return
}
func.func @holds_once() {
  call @use() : () -> ()
  return
}
func.func @holds_once_too() {
  call @use() : () -> ()
  return
}

func.func @fails_true() {
  %zero = util.unfoldable_constant 0 : i32
  check.expect_true(%zero) : i32
  return
}

func.func @fails_false() {
  %seven = util.unfoldable_constant 7 : i32
  check.expect_false(%seven) : i32
  return
}

func.func @fails_all_true() {
  %a = util.unfoldable_constant dense<[1, 0]> : tensor<2xi32>
  check.expect_all_true(%a) : tensor<2xi32>
  return
}

func.func @fails_eq() {
  %a = util.unfoldable_constant dense<[1, 2, 3]> : tensor<3xi32>
  check.expect_eq_const(%a, dense<[1, 2, 4]> : tensor<3xi32>) : tensor<3xi32>
  return
}

func.func @fails_eq_by_sign() {
  %a = util.unfoldable_constant dense<[1.0, -0.0]> : tensor<2xf32>
  check.expect_eq_const(%a, dense<[1.0, 0.0]> : tensor<2xf32>) : tensor<2xf32>
  return
}

func.func @fails_near() {
  %a = util.unfoldable_constant dense<[1.0, 2.0]> : tensor<2xf16>
  check.expect_almost_eq_const(%a, dense<[1.0, 2.5]> : tensor<2xf16>, atol 0.25) : tensor<2xf16>
  return
}

func.func @fails_near_by_nan() {
  %a = util.unfoldable_constant dense<[0x7FC00000, 1.0]> : tensor<2xf32>
  check.expect_almost_eq_const(%a, dense<[0.0, 1.0]> : tensor<2xf32>) : tensor<2xf32>
  return
}

func.func @fails_near_in_f8() {
  %a = util.unfoldable_constant dense<[2.0, 1.0]> : tensor<2xf8E4M3FN>
  check.expect_almost_eq_const(%a, dense<[2.25, 1.5]> : tensor<2xf8E4M3FN>, atol 0.25) : tensor<2xf8E4M3FN>
  return
}

func.func @fails_by_shape() {
  %two = flow.tensor.dynamic_constant dense<[1, 2]> : tensor<2xi32> -> tensor<?xi32>
  %three = flow.tensor.dynamic_constant dense<[1, 2, 3]> : tensor<3xi32> -> tensor<?xi32>
  check.expect_eq(%two, %three) : tensor<?xi32>
  return
}
