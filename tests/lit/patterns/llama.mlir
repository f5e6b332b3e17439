// RUN: tpu-opt %s --split-input-file --xla-match-patterns | filecheck %s

// CHECK-LABEL: @llama_rmsnorm(
// CHECK:         xla.multiply {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.reduce {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.divide {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.add {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.rsqrt {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.multiply {{.*}}match = "llama_rmsnorm.0"
// CHECK:         xla.multiply {{.*}}match = "llama_rmsnorm.0"
func.func @llama_rmsnorm(%0: tensor<256x256xf32>, %1: tensor<256xf32>) -> tensor<256x256xf32> {
  %2 = xla.multiply %0, %0 : tensor<256x256xf32>
  %3 = xla.constant dense<0.0> : tensor<f32>
  %4 = xla.reduce %2, %3, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%5: tensor<f32>, %6: tensor<f32>):
    %7 = xla.add %5, %6 : tensor<f32>
    xla.yield %7 : tensor<f32>
  }
  %8 = xla.reshape %4 : tensor<256xf32> -> tensor<256x1xf32>
  %9 = xla.constant dense<256.0> : tensor<256x1xf32>
  %10 = xla.divide %8, %9 : tensor<256x1xf32>
  %11 = xla.constant dense<1e-05> : tensor<256x1xf32>
  %12 = xla.add %10, %11 : tensor<256x1xf32>
  %13 = xla.rsqrt %12 : tensor<256x1xf32>
  %14 = xla.broadcast %13, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %15 = xla.multiply %0, %14 : tensor<256x256xf32>
  %16 = xla.broadcast %1, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %17 = xla.multiply %15, %16 : tensor<256x256xf32>
  func.return %17 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_norm_down_the_columns(
// CHECK-NOT:     match = "llama_rmsnorm.
func.func @a_norm_down_the_columns(%0: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %1 = xla.multiply %0, %0 : tensor<256x256xf32>
  %2 = xla.constant dense<0.0> : tensor<f32>
  %3 = xla.reduce %1, %2, dims = [0] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%4: tensor<f32>, %5: tensor<f32>):
    %6 = xla.add %4, %5 : tensor<f32>
    xla.yield %6 : tensor<f32>
  }
  %7 = xla.constant dense<256.0> : tensor<256xf32>
  %8 = xla.divide %3, %7 : tensor<256xf32>
  %9 = xla.constant dense<1e-05> : tensor<256xf32>
  %10 = xla.add %8, %9 : tensor<256xf32>
  %11 = xla.rsqrt %10 : tensor<256xf32>
  %12 = xla.broadcast %11, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %13 = xla.multiply %0, %12 : tensor<256x256xf32>
  func.return %13 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @llama_residual_rmsnorm(
// CHECK:         xla.add {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.multiply {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.reduce {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.divide {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.add {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.rsqrt {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.multiply {{.*}}match = "llama_residual_rmsnorm.0"
// CHECK:         xla.multiply {{.*}}match = "llama_residual_rmsnorm.0"
func.func @llama_residual_rmsnorm(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256xf32>) -> (tensor<256x256xf32>, tensor<256x256xf32>) {
  %3 = xla.add %0, %1 : tensor<256x256xf32>
  %4 = xla.multiply %3, %3 : tensor<256x256xf32>
  %5 = xla.constant dense<0.0> : tensor<f32>
  %6 = xla.reduce %4, %5, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%7: tensor<f32>, %8: tensor<f32>):
    %9 = xla.add %7, %8 : tensor<f32>
    xla.yield %9 : tensor<f32>
  }
  %10 = xla.reshape %6 : tensor<256xf32> -> tensor<256x1xf32>
  %11 = xla.constant dense<256.0> : tensor<256x1xf32>
  %12 = xla.divide %10, %11 : tensor<256x1xf32>
  %13 = xla.constant dense<1e-05> : tensor<256x1xf32>
  %14 = xla.add %12, %13 : tensor<256x1xf32>
  %15 = xla.rsqrt %14 : tensor<256x1xf32>
  %16 = xla.broadcast %15, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %17 = xla.multiply %3, %16 : tensor<256x256xf32>
  %18 = xla.broadcast %2, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %19 = xla.multiply %17, %18 : tensor<256x256xf32>
  func.return %19, %3 : tensor<256x256xf32>, tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_product_is_no_residual(
// CHECK-NOT:     match = "llama_residual_rmsnorm.
func.func @a_product_is_no_residual(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256xf32>) -> tensor<256x256xf32> {
  %3 = xla.multiply %0, %1 : tensor<256x256xf32>
  %4 = xla.multiply %3, %3 : tensor<256x256xf32>
  %5 = xla.constant dense<0.0> : tensor<f32>
  %6 = xla.reduce %4, %5, dims = [1] : tensor<256x256xf32>, tensor<f32> -> tensor<256xf32> {
  ^bb0(%7: tensor<f32>, %8: tensor<f32>):
    %9 = xla.add %7, %8 : tensor<f32>
    xla.yield %9 : tensor<f32>
  }
  %10 = xla.reshape %6 : tensor<256xf32> -> tensor<256x1xf32>
  %11 = xla.constant dense<256.0> : tensor<256x1xf32>
  %12 = xla.divide %10, %11 : tensor<256x1xf32>
  %13 = xla.constant dense<1e-05> : tensor<256x1xf32>
  %14 = xla.add %12, %13 : tensor<256x1xf32>
  %15 = xla.rsqrt %14 : tensor<256x1xf32>
  %16 = xla.broadcast %15, dims = [0, 1] : tensor<256x1xf32> -> tensor<256x256xf32>
  %17 = xla.multiply %3, %16 : tensor<256x256xf32>
  %18 = xla.broadcast %2, dims = [1] : tensor<256xf32> -> tensor<256x256xf32>
  %19 = xla.multiply %17, %18 : tensor<256x256xf32>
  func.return %19 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @llama_swiglu(
// CHECK:         xla.dot {{.*}}match = "llama_swiglu.0"
// CHECK:         xla.logistic {{.*}}match = "llama_swiglu.0"
// CHECK:         xla.multiply {{.*}}match = "llama_swiglu.0"
// CHECK:         xla.dot {{.*}}match = "llama_swiglu.0"
// CHECK:         xla.multiply {{.*}}match = "llama_swiglu.0"
func.func @llama_swiglu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.logistic %3 : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  %6 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %7 = xla.multiply %5, %6 : tensor<256x512xf32>
  func.return %7 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_sum_of_gate_and_up(
// CHECK-NOT:     match = "llama_swiglu.
func.func @a_sum_of_gate_and_up(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.logistic %3 : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  %6 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %7 = xla.add %5, %6 : tensor<256x512xf32>
  func.return %7 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @llama_rope(
// CHECK:         xla.negate {{.*}}match = "llama_rope.0"
// CHECK:         xla.concatenate {{.*}}match = "llama_rope.0"
// CHECK:         xla.multiply {{.*}}match = "llama_rope.0"
// CHECK:         xla.multiply {{.*}}match = "llama_rope.0"
// CHECK:         xla.add {{.*}}match = "llama_rope.0"
func.func @llama_rope(%0: tensor<2x128x2x128xf32>, %1: tensor<128x128xf32>, %2: tensor<128x128xf32>) -> tensor<2x128x2x128xf32> {
  %3 = xla.slice %0, starts = [0, 0, 0, 64], limits = [2, 128, 2, 128], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %4 = xla.negate %3 : tensor<2x128x2x64xf32>
  %5 = xla.slice %0, starts = [0, 0, 0, 0], limits = [2, 128, 2, 64], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %6 = xla.concatenate %4, %5, dim = 3 : tensor<2x128x2x64xf32>, tensor<2x128x2x64xf32> -> tensor<2x128x2x128xf32>
  %7 = xla.broadcast %1, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %8 = xla.multiply %0, %7 : tensor<2x128x2x128xf32>
  %9 = xla.broadcast %2, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %10 = xla.multiply %6, %9 : tensor<2x128x2x128xf32>
  %11 = xla.add %8, %10 : tensor<2x128x2x128xf32>
  func.return %11 : tensor<2x128x2x128xf32>
}

// -----

// CHECK-LABEL: @halves_swapped_without_a_sign(
// CHECK-NOT:     match = "llama_rope.
func.func @halves_swapped_without_a_sign(%0: tensor<2x128x2x128xf32>, %1: tensor<128x128xf32>, %2: tensor<128x128xf32>) -> tensor<2x128x2x128xf32> {
  %3 = xla.broadcast %1, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %4 = xla.multiply %0, %3 : tensor<2x128x2x128xf32>
  %5 = xla.slice %0, starts = [0, 0, 0, 64], limits = [2, 128, 2, 128], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %6 = xla.slice %0, starts = [0, 0, 0, 0], limits = [2, 128, 2, 64], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %7 = xla.concatenate %5, %6, dim = 3 : tensor<2x128x2x64xf32>, tensor<2x128x2x64xf32> -> tensor<2x128x2x128xf32>
  %8 = xla.broadcast %2, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %9 = xla.multiply %7, %8 : tensor<2x128x2x128xf32>
  %10 = xla.add %4, %9 : tensor<2x128x2x128xf32>
  func.return %10 : tensor<2x128x2x128xf32>
}

// -----

// CHECK-LABEL: @llama_attention_rope(
// CHECK:         xla.dot {{.*}}match = "llama_attention_rope.0"
// CHECK:         xla.negate {{.*}}match = "llama_attention_rope.0"
// CHECK:         xla.concatenate {{.*}}match = "llama_attention_rope.0"
// CHECK:         xla.multiply {{.*}}match = "llama_attention_rope.0"
// CHECK:         xla.multiply {{.*}}match = "llama_attention_rope.0"
// CHECK:         xla.add {{.*}}match = "llama_attention_rope.0"
func.func @llama_attention_rope(%0: tensor<2x128x256xf32>, %1: tensor<256x256xf32>, %2: tensor<128x128xf32>, %3: tensor<128x128xf32>) -> tensor<2x128x2x128xf32> {
  %4 = xla.dot %0, %1, lhs_contract = [2], rhs_contract = [0] : tensor<2x128x256xf32>, tensor<256x256xf32> -> tensor<2x128x256xf32>
  %5 = xla.reshape %4 : tensor<2x128x256xf32> -> tensor<2x128x2x128xf32>
  %6 = xla.slice %5, starts = [0, 0, 0, 64], limits = [2, 128, 2, 128], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %7 = xla.negate %6 : tensor<2x128x2x64xf32>
  %8 = xla.slice %5, starts = [0, 0, 0, 0], limits = [2, 128, 2, 64], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %9 = xla.concatenate %7, %8, dim = 3 : tensor<2x128x2x64xf32>, tensor<2x128x2x64xf32> -> tensor<2x128x2x128xf32>
  %10 = xla.broadcast %2, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %11 = xla.multiply %5, %10 : tensor<2x128x2x128xf32>
  %12 = xla.broadcast %3, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %13 = xla.multiply %9, %12 : tensor<2x128x2x128xf32>
  %14 = xla.add %11, %13 : tensor<2x128x2x128xf32>
  func.return %14 : tensor<2x128x2x128xf32>
}

// -----

// CHECK-LABEL: @an_op_between_projection_and_rotation(
// CHECK-NOT:     match = "llama_attention_rope.
func.func @an_op_between_projection_and_rotation(%0: tensor<2x128x256xf32>, %1: tensor<256x256xf32>, %2: tensor<128x128xf32>, %3: tensor<128x128xf32>) -> tensor<2x128x2x128xf32> {
  %4 = xla.dot %0, %1, lhs_contract = [2], rhs_contract = [0] : tensor<2x128x256xf32>, tensor<256x256xf32> -> tensor<2x128x256xf32>
  %5 = xla.tanh %4 : tensor<2x128x256xf32>
  %6 = xla.reshape %5 : tensor<2x128x256xf32> -> tensor<2x128x2x128xf32>
  %7 = xla.slice %6, starts = [0, 0, 0, 64], limits = [2, 128, 2, 128], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %8 = xla.negate %7 : tensor<2x128x2x64xf32>
  %9 = xla.slice %6, starts = [0, 0, 0, 0], limits = [2, 128, 2, 64], strides = [1, 1, 1, 1] : tensor<2x128x2x128xf32> -> tensor<2x128x2x64xf32>
  %10 = xla.concatenate %8, %9, dim = 3 : tensor<2x128x2x64xf32>, tensor<2x128x2x64xf32> -> tensor<2x128x2x128xf32>
  %11 = xla.broadcast %2, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %12 = xla.multiply %6, %11 : tensor<2x128x2x128xf32>
  %13 = xla.broadcast %3, dims = [1, 3] : tensor<128x128xf32> -> tensor<2x128x2x128xf32>
  %14 = xla.multiply %10, %13 : tensor<2x128x2x128xf32>
  %15 = xla.add %12, %14 : tensor<2x128x2x128xf32>
  func.return %15 : tensor<2x128x2x128xf32>
}
