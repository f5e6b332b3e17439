// RUN: tpu-opt %s --split-input-file --xla-expand --xla-simplify --xla-cse --xla-match-patterns=family=moe | filecheck %s

// CHECK-LABEL: @moe_topk_gating(
// CHECK-NOT:     xla.while
// CHECK:         xla.dot {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.exponential {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.divide {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.reduce {{.*}}match = "moe_topk_gating.0"
// CHECK:         xla.divide {{.*}}match = "moe_topk_gating.0"
func.func @moe_topk_gating(%0: tensor<256x256xf32>, %1: tensor<256x4xf32>) -> (tensor<256x2xf32>, tensor<256x2xi32>) {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x4xf32> -> tensor<256x4xf32>
  %3 = xla.constant dense<0xFF800000> : tensor<f32>
  %4 = xla.reduce %2, %3, dims = [1] : tensor<256x4xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%5: tensor<f32>, %6: tensor<f32>):
    %7 = xla.maximum %5, %6 : tensor<f32>
    xla.yield %7 : tensor<f32>
  }
  %8 = xla.reshape %4 : tensor<256xf32> -> tensor<256x1xf32>
  %9 = xla.broadcast %8, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x4xf32>
  %10 = xla.subtract %2, %9 : tensor<256x4xf32>
  %11 = xla.exponential %10 : tensor<256x4xf32>
  %12 = xla.constant dense<0.0> : tensor<f32>
  %13 = xla.reduce %11, %12, dims = [1] : tensor<256x4xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%14: tensor<f32>, %15: tensor<f32>):
    %16 = xla.add %14, %15 : tensor<f32>
    xla.yield %16 : tensor<f32>
  }
  %17 = xla.reshape %13 : tensor<256xf32> -> tensor<256x1xf32>
  %18 = xla.broadcast %17, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x4xf32>
  %19 = xla.divide %11, %18 : tensor<256x4xf32>
  %20, %21 = xla.top_k %19, k = 2 : tensor<256x4xf32> -> tensor<256x2xf32>, tensor<256x2xi32>
  %22 = xla.reduce %20, %12, dims = [1] : tensor<256x2xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%23: tensor<f32>, %24: tensor<f32>):
    %25 = xla.add %23, %24 : tensor<f32>
    xla.yield %25 : tensor<f32>
  }
  %26 = xla.reshape %22 : tensor<256xf32> -> tensor<256x1xf32>
  %27 = xla.broadcast %26, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x2xf32>
  %28 = xla.divide %20, %27 : tensor<256x2xf32>
  func.return %28, %21 : tensor<256x2xf32>, tensor<256x2xi32>
}

// -----

// CHECK-LABEL: @top_k_without_a_router(
// CHECK-NOT:     match = "moe_topk_gating.
func.func @top_k_without_a_router(%0: tensor<256x4xf32>) -> (tensor<256x2xf32>, tensor<256x2xi32>) {
  %1 = xla.constant dense<0xFF800000> : tensor<f32>
  %2 = xla.reduce %0, %1, dims = [1] : tensor<256x4xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%3: tensor<f32>, %4: tensor<f32>):
    %5 = xla.maximum %3, %4 : tensor<f32>
    xla.yield %5 : tensor<f32>
  }
  %6 = xla.reshape %2 : tensor<256xf32> -> tensor<256x1xf32>
  %7 = xla.broadcast %6, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x4xf32>
  %8 = xla.subtract %0, %7 : tensor<256x4xf32>
  %9 = xla.exponential %8 : tensor<256x4xf32>
  %10 = xla.constant dense<0.0> : tensor<f32>
  %11 = xla.reduce %9, %10, dims = [1] : tensor<256x4xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%12: tensor<f32>, %13: tensor<f32>):
    %14 = xla.add %12, %13 : tensor<f32>
    xla.yield %14 : tensor<f32>
  }
  %15 = xla.reshape %11 : tensor<256xf32> -> tensor<256x1xf32>
  %16 = xla.broadcast %15, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x4xf32>
  %17 = xla.divide %9, %16 : tensor<256x4xf32>
  %18, %19 = xla.top_k %17, k = 2 : tensor<256x4xf32> -> tensor<256x2xf32>, tensor<256x2xi32>
  func.return %18, %19 : tensor<256x2xf32>, tensor<256x2xi32>
}

// -----

// CHECK-LABEL: @moe_expert_gemm(
// CHECK:         xla.dot {{.*}}match = "moe_expert_gemm.0"
// CHECK:         xla.logistic {{.*}}match = "moe_expert_gemm.0"
// CHECK:         xla.multiply {{.*}}match = "moe_expert_gemm.0"
// CHECK:         xla.dot {{.*}}match = "moe_expert_gemm.0"
// CHECK:         xla.multiply {{.*}}match = "moe_expert_gemm.0"
func.func @moe_expert_gemm(%0: tensor<4x128x256xf32>, %1: tensor<4x256x512xf32>, %2: tensor<4x256x512xf32>) -> tensor<4x128x512xf32> {
  %3 = xla.dot %0, %1, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<4x128x256xf32>, tensor<4x256x512xf32> -> tensor<4x128x512xf32>
  %4 = xla.logistic %3 : tensor<4x128x512xf32>
  %5 = xla.multiply %3, %4 : tensor<4x128x512xf32>
  %6 = xla.dot %0, %2, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<4x128x256xf32>, tensor<4x256x512xf32> -> tensor<4x128x512xf32>
  %7 = xla.multiply %5, %6 : tensor<4x128x512xf32>
  func.return %7 : tensor<4x128x512xf32>
}

// -----

// CHECK-LABEL: @one_matrix_for_all_tokens(
// CHECK-NOT:     match = "moe_expert_gemm.
func.func @one_matrix_for_all_tokens(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.logistic %3 : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  %6 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %7 = xla.multiply %5, %6 : tensor<256x512xf32>
  func.return %7 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @moe_combine_experts(
// CHECK:         xla.multiply {{.*}}match = "moe_combine_experts.0"
// CHECK:         xla.reduce {{.*}}match = "moe_combine_experts.0"
// CHECK:         xla.add {{.*}}match = "moe_combine_experts.0"
func.func @moe_combine_experts(%0: tensor<4x256x256xf32>, %1: tensor<4x256x256xf32>, %2: tensor<4x256xf32>, %3: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %4 = xla.dot %0, %1, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<4x256x256xf32>
  %5 = xla.broadcast %2, dims = [0, 1] : tensor<4x256xf32> -> tensor<4x256x256xf32>
  %6 = xla.multiply %4, %5 : tensor<4x256x256xf32>
  %7 = xla.constant dense<0.0> : tensor<f32>
  %8 = xla.reduce %6, %7, dims = [0] : tensor<4x256x256xf32>, tensor<f32> -> tensor<256x256xf32> {
  ^bb0(%9: tensor<f32>, %10: tensor<f32>):
    %11 = xla.add %9, %10 : tensor<f32>
    xla.yield %11 : tensor<f32>
  }
  %12 = xla.add %3, %8 : tensor<256x256xf32>
  func.return %12 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_sum_without_weights(
// CHECK-NOT:     match = "moe_combine_experts.
func.func @a_sum_without_weights(%0: tensor<4x256x256xf32>, %1: tensor<4x256x256xf32>) -> tensor<256x256xf32> {
  %2 = xla.dot %0, %1, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<4x256x256xf32>
  %3 = xla.constant dense<0.0> : tensor<f32>
  %4 = xla.reduce %2, %3, dims = [0] : tensor<4x256x256xf32>, tensor<f32> -> tensor<256x256xf32> {
  ^bb0(%5: tensor<f32>, %6: tensor<f32>):
    %7 = xla.add %5, %6 : tensor<f32>
    xla.yield %7 : tensor<f32>
  }
  func.return %4 : tensor<256x256xf32>
}
