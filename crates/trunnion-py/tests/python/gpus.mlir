// Adds %x to itself %rounds times, with one dispatch for each round.
func.func @repeat(%x: tensor<4xf32>, %rounds: f32) -> tensor<4xf32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %n = arith.fptosi %rounds : f32 to i32
  %end = scf.for %i = %zero to %n step %one iter_args(%sum = %x) -> tensor<4xf32> : i32 {
    %next = arith.addf %sum, %x : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %end : tensor<4xf32>
}
