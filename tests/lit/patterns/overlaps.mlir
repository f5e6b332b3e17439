// RUN: tpu-opt %s --split-input-file --xla-match-patterns --remarks 2>&1 | filecheck %s
// RUN: tpu-opt %s --split-input-file '--xla-match-patterns=disable=generic enable=add_relu' | filecheck %s --check-prefix=CHOSEN

// CHECK: overlaps.mlir:{{.*}} remark: add_relu overlaps gemm_bias_relu, which is preferred
// CHECK: remark: matched gemm_bias_relu with confidence 1.00
// CHECK: remark: gemm_bias_relu would make a cycle

// The broadcast is shared, so it stays unmarked; the sum is still returned.
// CHECK-LABEL: @the_larger_saving_wins
// CHECK-NOT:     xla.broadcast {{.*}}match
// CHECK:         xla.dot {{.*}}match = "gemm_bias_relu.0"
// CHECK:         %[[SUM:.+]] = xla.add {{.*}}match = "gemm_bias_relu.0"
// CHECK:         return {{.*}}, %[[SUM]],
// CHOSEN-LABEL: @the_larger_saving_wins
// CHOSEN-NOT:    xla.dot {{.*}}match
// CHOSEN:        xla.add {{.*}}match = "add_relu.0"
func.func @the_larger_saving_wins(%x: tensor<128x128xf32>, %bias: tensor<128xf32>) -> (tensor<128x128xf32>, tensor<128x128xf32>, tensor<128x128xf32>) {
  %zero = xla.constant dense<0.0> : tensor<128x128xf32>
  %b = xla.broadcast %bias, dims = [1] : tensor<128xf32> -> tensor<128x128xf32>
  %d = xla.dot %x, %x, lhs_contract = [1], rhs_contract = [0] : tensor<128x128xf32>
  %sum = xla.add %b, %d : tensor<128x128xf32>
  %y = xla.maximum %zero, %sum : tensor<128x128xf32>
  func.return %y, %sum, %b : tensor<128x128xf32>, tensor<128x128xf32>, tensor<128x128xf32>
}

// -----

// Either match is fine alone, but each needs the other's matmul.
// CHECK-LABEL: @two_matches_that_would_wait_for_each_other
// CHECK:         match = "gemm_bias_relu.0"
// CHECK-NOT:     match = "gemm_bias_relu.1"
func.func @two_matches_that_would_wait_for_each_other(%x: tensor<128x128xf32>, %w: tensor<128x128xf32>) -> (tensor<128x128xf32>, tensor<128x128xf32>) {
  %zero = xla.constant dense<0.0> : tensor<128x128xf32>
  %a = xla.dot %x, %w, lhs_contract = [1], rhs_contract = [0] : tensor<128x128xf32>
  %b = xla.dot %w, %x, lhs_contract = [1], rhs_contract = [0] : tensor<128x128xf32>
  %row_a = xla.slice %a, starts = [0, 0], limits = [1, 128], strides = [1, 1] : tensor<128x128xf32> -> tensor<1x128xf32>
  %row_b = xla.slice %b, starts = [0, 0], limits = [1, 128], strides = [1, 1] : tensor<128x128xf32> -> tensor<1x128xf32>
  %from_a = xla.broadcast %row_a, dims = [0, 1] : tensor<1x128xf32> -> tensor<128x128xf32>
  %from_b = xla.broadcast %row_b, dims = [0, 1] : tensor<1x128xf32> -> tensor<128x128xf32>
  %sum_a = xla.add %a, %from_b : tensor<128x128xf32>
  %sum_b = xla.add %b, %from_a : tensor<128x128xf32>
  %y = xla.maximum %sum_a, %zero : tensor<128x128xf32>
  %z = xla.maximum %sum_b, %zero : tensor<128x128xf32>
  func.return %y, %z : tensor<128x128xf32>, tensor<128x128xf32>
}

// -----

// CHECK-LABEL: @a_batched_matmul_alone_is_no_expert
// CHECK-NOT:     match =
func.func @a_batched_matmul_alone_is_no_expert(%x: tensor<4x128x128xf32>, %w: tensor<4x128x128xf32>) -> tensor<4x128x128xf32> {
  %d = xla.dot %x, %w, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<4x128x128xf32>
  %y = xla.tanh %d : tensor<4x128x128xf32>
  func.return %y : tensor<4x128x128xf32>
}
