// RUN: tpu-opt %s -p 'spmd-partition,spmd-share-updates{always=true}' | filecheck %s

// The second sum feeds a matmul, which needs all of it.
// CHECK-LABEL: @main
// CHECK:         xla.reduce_scatter
// CHECK:         xla.all_reduce
// CHECK:         %[[OURS:.+]] = xla.subtract {{.*}} : tensor<8x128xf32>
// CHECK-NEXT:    xla.all_gather %[[OURS]]
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @main(%x: tensor<64x16xf32>, %y: tensor<64x128xf32>, %w: tensor<16x128xf32>) -> (tensor<16x128xf32>, tensor<16x16xf32>) {
    %batch = xla.shard %x, split = [[[2, 1]], []] : tensor<64x16xf32>
    %gradient = xla.dot %batch, %y, lhs_contract = [0], rhs_contract = [0] : tensor<64x16xf32>, tensor<64x128xf32> -> tensor<16x128xf32>
    %new = xla.subtract %w, %gradient : tensor<16x128xf32>
    %other = xla.dot %batch, %y, lhs_contract = [0], rhs_contract = [0] : tensor<64x16xf32>, tensor<64x128xf32> -> tensor<16x128xf32>
    %square = xla.dot %other, %other, lhs_contract = [1], rhs_contract = [1] : tensor<16x128xf32>, tensor<16x128xf32> -> tensor<16x16xf32>
    func.return %new, %square : tensor<16x128xf32>, tensor<16x16xf32>
  }
}
