// RUN: tpu-opt %s --split-input-file --xla-fuse --xla-find-sparsity --remarks 2>&1 | filecheck %s --check-prefix=EXACT
// RUN: tpu-opt %s --split-input-file --xla-fuse --xla-find-sparsity=fast-math=true | filecheck %s

// EXACT:     remark: 50% of this dot's blocks are zero; only fast_math may skip them
// EXACT-NOT: live =

// CHECK-LABEL: @a_block_diagonal_mask
// CHECK:         xla.dot {{.*}} {live = {{.*}}[true, false], [false, true]
func.func @a_block_diagonal_mask(%x: tensor<8x256xf32>, %w: tensor<256x256xf32>) -> tensor<8x256xf32> {
  %rows = xla.iota dim = 0 : tensor<256x256xi32>
  %columns = xla.iota dim = 1 : tensor<256x256xi32>
  %differing = xla.xor %rows, %columns : tensor<256x256xi32>
  %side = xla.constant dense<128> : tensor<256x256xi32>
  %kept = xla.compare %differing, %side, direction = LT : tensor<256x256xi32>, tensor<256x256xi32> -> tensor<256x256xi1>
  %zero = xla.constant dense<0.0> : tensor<256x256xf32>
  %sparse = xla.select %kept, %w, %zero : tensor<256x256xi1>, tensor<256x256xf32>, tensor<256x256xf32> -> tensor<256x256xf32>
  %y = xla.dot %x, %sparse, lhs_contract = [1], rhs_contract = [0] : tensor<8x256xf32>, tensor<256x256xf32> -> tensor<8x256xf32>
  func.return %y : tensor<8x256xf32>
}

// -----

// CHECK-LABEL: @a_mask_that_is_an_argument
// CHECK-NOT:     live =
func.func @a_mask_that_is_an_argument(%x: tensor<8x256xf32>, %w: tensor<256x256xf32>, %kept: tensor<256x256xi1>)
    -> tensor<8x256xf32> {
  %zero = xla.constant dense<0.0> : tensor<256x256xf32>
  %sparse = xla.select %kept, %w, %zero : tensor<256x256xi1>, tensor<256x256xf32>, tensor<256x256xf32> -> tensor<256x256xf32>
  %y = xla.dot %x, %sparse, lhs_contract = [1], rhs_contract = [0] : tensor<8x256xf32>, tensor<256x256xf32> -> tensor<8x256xf32>
  func.return %y : tensor<8x256xf32>
}
