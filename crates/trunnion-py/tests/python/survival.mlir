func.func @add(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  return %sum : tensor<?xf32>
}

func.func @lookup(%table: tensor<9xf32>, %ids: tensor<?xi64>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %ids, %c0 : tensor<?xi64>
  %empty = tensor.empty(%count) : tensor<?xf32>
  %found = linalg.map ins(%ids : tensor<?xi64>) outs(%empty : tensor<?xf32>) (%id: i64, %_: f32) {
    %index = arith.index_cast %id : i64 to index
    %value = tensor.extract %table[%index] : tensor<9xf32>
    linalg.yield %value : f32
  }
  return %found : tensor<?xf32>
}

func.func @divide(%a: tensor<1xi32>, %b: tensor<1xi32>) -> tensor<1xi32> {
  %quotient = arith.divsi %a, %b : tensor<1xi32>
  return %quotient : tensor<1xi32>
}

func.func @scatter(%x: tensor<9xf32>, %at: tensor<1x1xi64>, %new: tensor<1xf32>) -> tensor<9xf32> {
  %y = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
      ins(%new, %at : tensor<1xf32>, tensor<1x1xi64>) outs(%x : tensor<9xf32>) {
    ^bb0(%update: f32, %old: f32):
      iree_linalg_ext.yield %update : f32
  } -> tensor<9xf32>
  return %y : tensor<9xf32>
}

// For each element n, starts at 1 and applies x -> x * x + 1 n times, all inside one kernel.
func.func @iterate(%rounds: tensor<2xi64>) -> tensor<2xi64> {
  %empty = tensor.empty() : tensor<2xi64>
  %all = linalg.map ins(%rounds : tensor<2xi64>) outs(%empty : tensor<2xi64>) (%n: i64, %_: i64) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %end = scf.for %i = %zero to %n step %one iter_args(%x = %one) -> i64 : i64 {
      %square = arith.muli %x, %x : i64
      %next = arith.addi %square, %one : i64
      scf.yield %next : i64
    }
    linalg.yield %end : i64
  }
  return %all : tensor<2xi64>
}

// A similar loop in bytecode, which calls no import. The count is a float, so that the duration
// predictor, which looks at integer inputs, still expects the call to be quick.
func.func @iterate_on_host(%rounds: f32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %n = arith.fptosi %rounds : f32 to i32
  %end = scf.for %i = %zero to %n step %one iter_args(%y = %one) -> i32 : i32 {
    %inner = scf.for %j = %zero to %n step %one iter_args(%x = %y) -> i32 : i32 {
      %square = arith.muli %x, %x : i32
      %next = arith.addi %square, %one : i32
      scf.yield %next : i32
    }
    scf.yield %inner : i32
  }
  return %end : i32
}

// state: `../python.rs` cuts the module here for the inline execution model, in which the runtime
// cannot detect which functions change state.

util.global private mutable @total = dense<0> : tensor<2xi64>

func.func @tally(%rounds: tensor<2xi64>) -> tensor<2xi64> {
  %old = util.global.load @total : tensor<2xi64>
  %step = func.call @iterate(%rounds) : (tensor<2xi64>) -> tensor<2xi64>
  %new = arith.addi %old, %step : tensor<2xi64>
  util.global.store %new, @total : tensor<2xi64>
  return %new : tensor<2xi64>
}

func.func @divide_total(%divisors: tensor<2xi64>) {
  %old = util.global.load @total : tensor<2xi64>
  %new = arith.divsi %old, %divisors : tensor<2xi64>
  util.global.store %new, @total : tensor<2xi64>
  return
}
