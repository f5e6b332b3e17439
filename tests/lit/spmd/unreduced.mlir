// RUN: tpu-opt %s --split-input-file -p spmd-partition | filecheck %s

// Two unreduced products are added on each chip, and then once across the chips.
// CHECK-LABEL: @marked
// CHECK-NOT:     xla.all_reduce
// CHECK:         %[[SUM:.+]] = xla.add
// CHECK-NEXT:    %[[TOTAL:.+]] = xla.all_reduce %[[SUM]]
// CHECK-NEXT:    func.return %[[TOTAL]]
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @marked(%x: tensor<8x4xf32>) -> tensor<4x4xf32> {
    %rows = xla.shard %x, split = [[[2, 1]], []] : tensor<8x4xf32>
    %a = xla.dot %rows, %rows, lhs_contract = [0], rhs_contract = [0] : tensor<8x4xf32>, tensor<8x4xf32> -> tensor<4x4xf32>
    %terms = xla.shard %a, split = [[], []], unreduced = [[2, 1]] : tensor<4x4xf32>
    %sum = xla.add %terms, %terms : tensor<4x4xf32>
    %more = xla.shard %sum, split = [[], []], unreduced = [[2, 1]] : tensor<4x4xf32>
    func.return %more : tensor<4x4xf32>
  }
}

// -----

// A square is not linear, so it needs the total.
// CHECK-LABEL: @not_linear
// CHECK:         %[[TOTAL:.+]] = xla.all_reduce
// CHECK-NEXT:    xla.multiply %[[TOTAL]], %[[TOTAL]]
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @not_linear(%x: tensor<8x4xf32>) -> tensor<4x4xf32> {
    %rows = xla.shard %x, split = [[[2, 1]], []] : tensor<8x4xf32>
    %a = xla.dot %rows, %rows, lhs_contract = [0], rhs_contract = [0] : tensor<8x4xf32>, tensor<8x4xf32> -> tensor<4x4xf32>
    %terms = xla.shard %a, split = [[], []], unreduced = [[2, 1]] : tensor<4x4xf32>
    %square = xla.multiply %terms, %terms : tensor<4x4xf32>
    func.return %square : tensor<4x4xf32>
  }
}
