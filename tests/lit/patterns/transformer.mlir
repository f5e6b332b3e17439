// RUN: tpu-opt %s --split-input-file --xla-match-patterns | filecheck %s

// CHECK-LABEL: @attention_qkv_projection(
// CHECK:         xla.dot {{.*}}match = "attention_qkv_projection.0"
// CHECK:         xla.dot {{.*}}match = "attention_qkv_projection.0"
// CHECK:         xla.dot {{.*}}match = "attention_qkv_projection.0"
func.func @attention_qkv_projection(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x256xf32>, %3: tensor<256x256xf32>) -> (tensor<256x256xf32>, tensor<256x256xf32>, tensor<256x256xf32>) {
  %4 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  %5 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  %6 = xla.dot %0, %3, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  func.return %4, %5, %6 : tensor<256x256xf32>, tensor<256x256xf32>, tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @cross_attention_has_two_inputs(
// CHECK-NOT:     match = "attention_qkv_projection.
func.func @cross_attention_has_two_inputs(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x256xf32>, %3: tensor<256x256xf32>, %4: tensor<256x256xf32>) -> (tensor<256x256xf32>, tensor<256x256xf32>, tensor<256x256xf32>) {
  %5 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  %6 = xla.dot %1, %3, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  %7 = xla.dot %1, %4, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>
  func.return %5, %6, %7 : tensor<256x256xf32>, tensor<256x256xf32>, tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @attention_scores_softmax(
// CHECK:         xla.dot {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.multiply {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.select {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.reduce {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.subtract {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.exponential {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.reduce {{.*}}match = "attention_scores_softmax.0"
// CHECK:         xla.divide {{.*}}match = "attention_scores_softmax.0"
func.func @attention_scores_softmax(%0: tensor<2x2x128x128xf32>, %1: tensor<2x2x128x128xf32>) -> tensor<2x2x128x128xf32> {
  %2 = xla.dot %0, %1, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [3] : tensor<2x2x128x128xf32>
  %3 = xla.constant dense<0.088388346> : tensor<2x2x128x128xf32>
  %4 = xla.multiply %2, %3 : tensor<2x2x128x128xf32>
  %5 = xla.iota dim = 0 : tensor<128x128xi32>
  %6 = xla.iota dim = 1 : tensor<128x128xi32>
  %7 = xla.compare %5, %6, direction = GE : tensor<128x128xi32>, tensor<128x128xi32> -> tensor<128x128xi1>
  %8 = xla.broadcast %7, dims = [2, 3] : tensor<128x128xi1> -> tensor<2x2x128x128xi1>
  %9 = xla.constant dense<0xFF800000> : tensor<2x2x128x128xf32>
  %10 = xla.select %8, %4, %9 : tensor<2x2x128x128xi1>, tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32> -> tensor<2x2x128x128xf32>
  %11 = xla.constant dense<0xFF800000> : tensor<f32>
  %12 = xla.reduce %10, %11, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%13: tensor<f32>, %14: tensor<f32>):
    %15 = xla.maximum %13, %14 : tensor<f32>
    xla.yield %15 : tensor<f32>
  }
  %16 = xla.reshape %12 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %17 = xla.broadcast %16, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %18 = xla.subtract %10, %17 : tensor<2x2x128x128xf32>
  %19 = xla.exponential %18 : tensor<2x2x128x128xf32>
  %20 = xla.constant dense<0.0> : tensor<f32>
  %21 = xla.reduce %19, %20, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%22: tensor<f32>, %23: tensor<f32>):
    %24 = xla.add %22, %23 : tensor<f32>
    xla.yield %24 : tensor<f32>
  }
  %25 = xla.reshape %21 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %26 = xla.broadcast %25, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %27 = xla.divide %19, %26 : tensor<2x2x128x128xf32>
  func.return %27 : tensor<2x2x128x128xf32>
}

// -----

// CHECK-LABEL: @a_classifier_has_no_heads_and_no_mask(
// CHECK-NOT:     match = "attention_scores_softmax.
func.func @a_classifier_has_no_heads_and_no_mask(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.constant dense<0xFF800000> : tensor<f32>
  %4 = xla.reduce %2, %3, dims = [1] : tensor<256x512xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%5: tensor<f32>, %6: tensor<f32>):
    %7 = xla.maximum %5, %6 : tensor<f32>
    xla.yield %7 : tensor<f32>
  }
  %8 = xla.reshape %4 : tensor<256xf32> -> tensor<256x1xf32>
  %9 = xla.broadcast %8, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x512xf32>
  %10 = xla.subtract %2, %9 : tensor<256x512xf32>
  %11 = xla.exponential %10 : tensor<256x512xf32>
  %12 = xla.constant dense<0.0> : tensor<f32>
  %13 = xla.reduce %11, %12, dims = [1] : tensor<256x512xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%14: tensor<f32>, %15: tensor<f32>):
    %16 = xla.add %14, %15 : tensor<f32>
    xla.yield %16 : tensor<f32>
  }
  %17 = xla.reshape %13 : tensor<256xf32> -> tensor<256x1xf32>
  %18 = xla.broadcast %17, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x512xf32>
  %19 = xla.divide %11, %18 : tensor<256x512xf32>
  func.return %19 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @ffn_gelu(
// CHECK:         xla.dot {{.*}}match = "ffn_gelu.0"
// CHECK:         xla.erf {{.*}}match = "ffn_gelu.0"
// CHECK:         xla.dot {{.*}}match = "ffn_gelu.0"
// CHECK:         xla.add {{.*}}match = "ffn_gelu.0"
func.func @ffn_gelu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<512xf32>, %3: tensor<512x256xf32>, %4: tensor<256xf32>) -> tensor<256x256xf32> {
  %5 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %6 = xla.broadcast %2, dims = [1] : tensor<512xf32> -> tensor<256x512xf32>
  %7 = xla.add %5, %6 : tensor<256x512xf32>
  %8 = xla.constant dense<0.5> : tensor<256x512xf32>
  %9 = xla.multiply %7, %8 : tensor<256x512xf32>
  %10 = xla.constant dense<0.70710677> : tensor<256x512xf32>
  %11 = xla.multiply %7, %10 : tensor<256x512xf32>
  %12 = xla.erf %11 : tensor<256x512xf32>
  %13 = xla.constant dense<1.0> : tensor<256x512xf32>
  %14 = xla.add %12, %13 : tensor<256x512xf32>
  %15 = xla.multiply %9, %14 : tensor<256x512xf32>
  %16 = xla.dot %15, %3, lhs_contract = [1], rhs_contract = [0] : tensor<256x512xf32>, tensor<512x256xf32> -> tensor<256x256xf32>
  %17 = xla.broadcast %4, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %18 = xla.add %16, %17 : tensor<256x256xf32>
  func.return %18 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @relu_between_the_layers(
// CHECK-NOT:     match = "ffn_gelu.
func.func @relu_between_the_layers(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<512xf32>, %3: tensor<512x256xf32>, %4: tensor<256xf32>) -> tensor<256x256xf32> {
  %5 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %6 = xla.broadcast %2, dims = [1] : tensor<512xf32> -> tensor<256x512xf32>
  %7 = xla.add %5, %6 : tensor<256x512xf32>
  %8 = xla.constant dense<0.0> : tensor<256x512xf32>
  %9 = xla.maximum %7, %8 : tensor<256x512xf32>
  %10 = xla.dot %9, %3, lhs_contract = [1], rhs_contract = [0] : tensor<256x512xf32>, tensor<512x256xf32> -> tensor<256x256xf32>
  %11 = xla.broadcast %4, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %12 = xla.add %10, %11 : tensor<256x256xf32>
  func.return %12 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @residual_layernorm(
// CHECK:         xla.add {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.reduce {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.divide {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.reduce {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.divide {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.rsqrt {{.*}}match = "residual_layernorm.0"
// CHECK:         xla.add {{.*}}match = "residual_layernorm.0"
func.func @residual_layernorm(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256xf32>, %3: tensor<256xf32>) -> (tensor<256x256xf32>, tensor<256x256xf32>) {
  %4 = xla.add %0, %1 : tensor<256x256xf32>
  %5 = xla.constant dense<0.0> : tensor<f32>
  %6 = xla.reduce %4, %5, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%7: tensor<f32>, %8: tensor<f32>):
    %9 = xla.add %7, %8 : tensor<f32>
    xla.yield %9 : tensor<f32>
  }
  %10 = xla.reshape %6 : tensor<256xf32> -> tensor<256x1xf32>
  %11 = xla.constant dense<256.0> : tensor<256x1xf32>
  %12 = xla.divide %10, %11 : tensor<256x1xf32>
  %13 = xla.broadcast %12, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %14 = xla.subtract %4, %13 : tensor<256x256xf32>
  %15 = xla.multiply %14, %14 : tensor<256x256xf32>
  %16 = xla.reduce %15, %5, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%17: tensor<f32>, %18: tensor<f32>):
    %19 = xla.add %17, %18 : tensor<f32>
    xla.yield %19 : tensor<f32>
  }
  %20 = xla.reshape %16 : tensor<256xf32> -> tensor<256x1xf32>
  %21 = xla.divide %20, %11 : tensor<256x1xf32>
  %22 = xla.constant dense<1e-05> : tensor<256x1xf32>
  %23 = xla.add %21, %22 : tensor<256x1xf32>
  %24 = xla.rsqrt %23 : tensor<256x1xf32>
  %25 = xla.broadcast %24, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %26 = xla.multiply %14, %25 : tensor<256x256xf32>
  %27 = xla.broadcast %2, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %28 = xla.multiply %26, %27 : tensor<256x256xf32>
  %29 = xla.broadcast %3, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %30 = xla.add %28, %29 : tensor<256x256xf32>
  func.return %30, %4 : tensor<256x256xf32>, tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_norm_without_a_residual(
// CHECK-NOT:     match = "residual_layernorm.
func.func @a_norm_without_a_residual(%0: tensor<256x256xf32>, %1: tensor<256xf32>, %2: tensor<256xf32>) -> tensor<256x256xf32> {
  %3 = xla.constant dense<0.0> : tensor<f32>
  %4 = xla.reduce %0, %3, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%5: tensor<f32>, %6: tensor<f32>):
    %7 = xla.add %5, %6 : tensor<f32>
    xla.yield %7 : tensor<f32>
  }
  %8 = xla.reshape %4 : tensor<256xf32> -> tensor<256x1xf32>
  %9 = xla.constant dense<256.0> : tensor<256x1xf32>
  %10 = xla.divide %8, %9 : tensor<256x1xf32>
  %11 = xla.broadcast %10, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %12 = xla.subtract %0, %11 : tensor<256x256xf32>
  %13 = xla.multiply %12, %12 : tensor<256x256xf32>
  %14 = xla.reduce %13, %3, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%15: tensor<f32>, %16: tensor<f32>):
    %17 = xla.add %15, %16 : tensor<f32>
    xla.yield %17 : tensor<f32>
  }
  %18 = xla.reshape %14 : tensor<256xf32> -> tensor<256x1xf32>
  %19 = xla.divide %18, %9 : tensor<256x1xf32>
  %20 = xla.constant dense<1e-05> : tensor<256x1xf32>
  %21 = xla.add %19, %20 : tensor<256x1xf32>
  %22 = xla.rsqrt %21 : tensor<256x1xf32>
  %23 = xla.broadcast %22, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %24 = xla.multiply %12, %23 : tensor<256x256xf32>
  %25 = xla.broadcast %1, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %26 = xla.multiply %24, %25 : tensor<256x256xf32>
  %27 = xla.broadcast %2, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %28 = xla.add %26, %27 : tensor<256x256xf32>
  func.return %28 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @flash_attention(
// CHECK:         xla.dot {{.*}}match = "flash_attention.0"
// CHECK:         xla.reduce {{.*}}match = "flash_attention.0"
// CHECK:         xla.exponential {{.*}}match = "flash_attention.0"
// CHECK:         xla.reduce {{.*}}match = "flash_attention.0"
// CHECK:         xla.dot {{.*}}match = "flash_attention.0"
// CHECK:         xla.multiply {{.*}}match = "flash_attention.0"
func.func @flash_attention(%0: tensor<2x2x128x128xf32>, %1: tensor<2x2x128x128xf32>, %2: tensor<2x2x128x128xf32>) -> tensor<2x2x128x128xf32> {
  %3 = xla.dot %0, %1, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [3] : tensor<2x2x128x128xf32>
  %4 = xla.constant dense<0.088388346> : tensor<2x2x128x128xf32>
  %5 = xla.multiply %3, %4 : tensor<2x2x128x128xf32>
  %6 = xla.iota dim = 0 : tensor<128x128xi32>
  %7 = xla.iota dim = 1 : tensor<128x128xi32>
  %8 = xla.compare %6, %7, direction = GE : tensor<128x128xi32>, tensor<128x128xi32> -> tensor<128x128xi1>
  %9 = xla.broadcast %8, dims = [2, 3] : tensor<128x128xi1> -> tensor<2x2x128x128xi1>
  %10 = xla.constant dense<0xFF800000> : tensor<2x2x128x128xf32>
  %11 = xla.select %9, %5, %10 : tensor<2x2x128x128xi1>, tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32> -> tensor<2x2x128x128xf32>
  %12 = xla.constant dense<0xFF800000> : tensor<f32>
  %13 = xla.reduce %11, %12, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%14: tensor<f32>, %15: tensor<f32>):
    %16 = xla.maximum %14, %15 : tensor<f32>
    xla.yield %16 : tensor<f32>
  }
  %17 = xla.reshape %13 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %18 = xla.broadcast %17, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %19 = xla.subtract %11, %18 : tensor<2x2x128x128xf32>
  %20 = xla.exponential %19 : tensor<2x2x128x128xf32>
  %21 = xla.constant dense<0.0> : tensor<f32>
  %22 = xla.reduce %20, %21, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%23: tensor<f32>, %24: tensor<f32>):
    %25 = xla.add %23, %24 : tensor<f32>
    xla.yield %25 : tensor<f32>
  }
  %26 = xla.reshape %22 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %27 = xla.broadcast %26, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %28 = xla.divide %20, %27 : tensor<2x2x128x128xf32>
  %29 = xla.dot %28, %2, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [2] : tensor<2x2x128x128xf32>
  func.return %29 : tensor<2x2x128x128xf32>
}

// -----

// CHECK-LABEL: @weights_that_are_also_a_result(
// CHECK-NOT:     match = "flash_attention.
func.func @weights_that_are_also_a_result(%0: tensor<2x2x128x128xf32>, %1: tensor<2x2x128x128xf32>, %2: tensor<2x2x128x128xf32>) -> (tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32>) {
  %3 = xla.dot %0, %1, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [3] : tensor<2x2x128x128xf32>
  %4 = xla.constant dense<0xFF800000> : tensor<f32>
  %5 = xla.reduce %3, %4, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%6: tensor<f32>, %7: tensor<f32>):
    %8 = xla.maximum %6, %7 : tensor<f32>
    xla.yield %8 : tensor<f32>
  }
  %9 = xla.reshape %5 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %10 = xla.broadcast %9, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %11 = xla.subtract %3, %10 : tensor<2x2x128x128xf32>
  %12 = xla.exponential %11 : tensor<2x2x128x128xf32>
  %13 = xla.constant dense<0.0> : tensor<f32>
  %14 = xla.reduce %12, %13, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%15: tensor<f32>, %16: tensor<f32>):
    %17 = xla.add %15, %16 : tensor<f32>
    xla.yield %17 : tensor<f32>
  }
  %18 = xla.reshape %14 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %19 = xla.broadcast %18, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %20 = xla.divide %12, %19 : tensor<2x2x128x128xf32>
  %21 = xla.dot %20, %2, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [2] : tensor<2x2x128x128xf32>
  func.return %21, %20 : tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32>
}

// -----

// CHECK-LABEL: @a_backward_pass_computes_the_scores_again(
// CHECK:         %[[MAX:.+]] = xla.reduce {{.*}}match = "flash_attention.0"
// CHECK:         xla.multiply {{.*}}match = "flash_attention.0"
// CHECK:         xla.dot %1, %0, {{.*}}match = "flash_attention.1"
// CHECK-NEXT:    xla.broadcast %[[MAX]],
// CHECK-NOT:     xla.reduce
// CHECK:         xla.dot {{.*}}match = "flash_attention.1"
func.func @a_backward_pass_computes_the_scores_again(%0: tensor<2x2x128x128xf32>, %1: tensor<2x2x128x128xf32>, %2: tensor<2x2x128x128xf32>) -> (tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32>) {
  %3 = xla.dot %0, %1, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [3] : tensor<2x2x128x128xf32>
  %4 = xla.constant dense<0xFF800000> : tensor<f32>
  %5 = xla.reduce %3, %4, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%6: tensor<f32>, %7: tensor<f32>):
    %8 = xla.maximum %6, %7 : tensor<f32>
    xla.yield %8 : tensor<f32>
  }
  %9 = xla.reshape %5 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %10 = xla.broadcast %9, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %11 = xla.subtract %3, %10 : tensor<2x2x128x128xf32>
  %12 = xla.exponential %11 : tensor<2x2x128x128xf32>
  %13 = xla.constant dense<0.0> : tensor<f32>
  %14 = xla.reduce %12, %13, dims = [3] : tensor<2x2x128x128xf32>, tensor<f32> -> tensor<2x2x128xf32> {
  ^bb0(%15: tensor<f32>, %16: tensor<f32>):
    %17 = xla.add %15, %16 : tensor<f32>
    xla.yield %17 : tensor<f32>
  }
  %18 = xla.reshape %14 : tensor<2x2x128xf32> -> tensor<2x2x128x1xf32>
  %19 = xla.broadcast %18, dims = [0, 1, 2, 3] : tensor<2x2x128x1xf32> -> tensor<2x2x128x128xf32>
  %20 = xla.divide %12, %19 : tensor<2x2x128x128xf32>
  %21 = xla.dot %20, %2, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [3], rhs_contract = [2] : tensor<2x2x128x128xf32>
  %22 = xla.dot %20, %21, lhs_batch = [0, 1], rhs_batch = [0, 1], lhs_contract = [2], rhs_contract = [2] : tensor<2x2x128x128xf32>
  func.return %21, %22 : tensor<2x2x128x128xf32>, tensor<2x2x128x128xf32>
}
