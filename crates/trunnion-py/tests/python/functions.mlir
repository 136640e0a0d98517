func.func @add(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  return %sum : tensor<?xf32>
}

// Accepts any shape and type. If the input is donated, the result shows which memory the call used.
func.func @same(%x: !hal.buffer_view) -> !hal.buffer_view {
  return %x : !hal.buffer_view
}

// The compiler builds the result in the memory of %c.
func.func @accumulate(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>, %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %sum = linalg.matmul ins(%a, %b : tensor<8x8xf32>, tensor<8x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %sum : tensor<8x8xf32>
}

// The compiler builds %patched in the memory of %x, although no result aliases %x.
func.func @patch(%x: tensor<32xf32>, %part: tensor<16xf32>) -> tensor<32xf32> {
  %patched = tensor.insert_slice %part into %x[16] [16] [1] : tensor<16xf32> into tensor<32xf32>
  %twice = arith.addf %patched, %patched : tensor<32xf32>
  return %twice : tensor<32xf32>
}

func.func @add_into(%x: tensor<16xf32>, %storage: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<16xf32> {
  %sum = arith.addf %x, %x : tensor<16xf32>
  return %sum : tensor<16xf32>
}

func.func @increase(%total: tensor<16xf32> {iree.abi.output = 0 : index}, %x: tensor<16xf32>) -> tensor<16xf32> {
  %sum = arith.addf %total, %x : tensor<16xf32>
  return %sum : tensor<16xf32>
}

func.func @constant() -> tensor<4xf32> {
  %values = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  return %values : tensor<4xf32>
}

func.func @numbers(%n: i32, %x: f32) -> (i32, f32) {
  %m = arith.addi %n, %n : i32
  %y = arith.negf %x : f32
  return %m, %y : i32, f32
}

func.func @list(%items: !util.list<?>) -> !util.list<?> {
  return %items : !util.list<?>
}

func.func @"has.a.dot"() {
  return
}

util.global private mutable @total = dense<0.0> : tensor<4xf32>

func.func @tally(%x: tensor<4xf32>) -> tensor<4xf32> {
  %old = util.global.load @total : tensor<4xf32>
  %new = arith.addf %old, %x : tensor<4xf32>
  util.global.store %new, @total : tensor<4xf32>
  return %new : tensor<4xf32>
}

util.global private mutable @kept : !hal.buffer_view

// Stores its input in a global, and returns the previous call's input.
func.func @keep(%x: !hal.buffer_view) -> !hal.buffer_view {
  %old = util.global.load @kept : !hal.buffer_view
  util.global.store %x, @kept : !hal.buffer_view
  return %old : !hal.buffer_view
}

// Sets the first word of %words to %mark, and spins until another thread sets the second word.
func.func @hold(%words: !hal.buffer, %mark: i32, %unused: !hal.buffer_view) {
  %first = arith.constant 0 : index
  %second = arith.constant 4 : index
  %zero = arith.constant 0 : i32
  cf.br ^poll
^poll:
  hal.buffer.store<%words : !hal.buffer>[%first] value(%mark : i32)
  %word = hal.buffer.load<%words : !hal.buffer>[%second] : i32
  %is_unset = arith.cmpi eq, %word, %zero : i32
  cf.cond_br %is_unset, ^poll, ^done
^done:
  return
}
