// RUN: tpu-opt %s --split-input-file --xla-match-patterns | filecheck %s

// CHECK-LABEL: @gemm_relu(
// CHECK:         xla.dot {{.*}}match = "gemm_relu.0"
// CHECK:         xla.maximum {{.*}}match = "gemm_relu.0"
func.func @gemm_relu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.constant dense<0.0> : tensor<256x512xf32>
  %4 = xla.maximum %2, %3 : tensor<256x512xf32>
  func.return %4 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_floor_other_than_zero(
// CHECK-NOT:     match = "gemm_relu.
func.func @a_floor_other_than_zero(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.constant dense<1.0> : tensor<256x512xf32>
  %4 = xla.maximum %2, %3 : tensor<256x512xf32>
  func.return %4 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @gemm_gelu(
// CHECK:         xla.dot {{.*}}match = "gemm_gelu.0"
// CHECK:         xla.tanh {{.*}}match = "gemm_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "gemm_gelu.0"
func.func @gemm_gelu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.constant dense<0.5> : tensor<256x512xf32>
  %4 = xla.multiply %3, %2 : tensor<256x512xf32>
  %5 = xla.constant dense<0.044715> : tensor<256x512xf32>
  %6 = xla.multiply %5, %2 : tensor<256x512xf32>
  %7 = xla.multiply %6, %2 : tensor<256x512xf32>
  %8 = xla.multiply %7, %2 : tensor<256x512xf32>
  %9 = xla.add %2, %8 : tensor<256x512xf32>
  %10 = xla.constant dense<0.7978846> : tensor<256x512xf32>
  %11 = xla.multiply %10, %9 : tensor<256x512xf32>
  %12 = xla.tanh %11 : tensor<256x512xf32>
  %13 = xla.constant dense<1.0> : tensor<256x512xf32>
  %14 = xla.add %13, %12 : tensor<256x512xf32>
  %15 = xla.multiply %4, %14 : tensor<256x512xf32>
  func.return %15 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_gate_with_another_curve(
// CHECK-NOT:     match = "gemm_gelu.
func.func @a_gate_with_another_curve(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.constant dense<0.5> : tensor<256x512xf32>
  %4 = xla.multiply %2, %3 : tensor<256x512xf32>
  %5 = xla.tanh %2 : tensor<256x512xf32>
  %6 = xla.constant dense<1.0> : tensor<256x512xf32>
  %7 = xla.add %5, %6 : tensor<256x512xf32>
  %8 = xla.multiply %4, %7 : tensor<256x512xf32>
  func.return %8 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @gemm_silu(
// CHECK:         xla.dot {{.*}}match = "gemm_silu.0"
// CHECK:         xla.logistic {{.*}}match = "gemm_silu.0"
// CHECK:         xla.multiply {{.*}}match = "gemm_silu.0"
func.func @gemm_silu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %3 = xla.logistic %2 : tensor<256x512xf32>
  %4 = xla.multiply %2, %3 : tensor<256x512xf32>
  func.return %4 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_gate_from_another_tensor(
// CHECK-NOT:     match = "gemm_silu.
func.func @a_gate_from_another_tensor(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.logistic %2 : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  func.return %5 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @gemm_bias_relu(
// CHECK:         xla.dot {{.*}}match = "gemm_bias_relu.0"
// CHECK:         xla.add {{.*}}match = "gemm_bias_relu.0"
// CHECK:         xla.maximum {{.*}}match = "gemm_bias_relu.0"
func.func @gemm_bias_relu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.broadcast %2, dims = [1] : tensor<512xf32> -> tensor<256x512xf32>
  %5 = xla.add %3, %4 : tensor<256x512xf32>
  %6 = xla.constant dense<0.0> : tensor<256x512xf32>
  %7 = xla.maximum %5, %6 : tensor<256x512xf32>
  func.return %7 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_whole_tensor_is_no_bias(
// CHECK-NOT:     match = "gemm_bias_relu.
func.func @a_whole_tensor_is_no_bias(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.add %3, %2 : tensor<256x512xf32>
  %5 = xla.constant dense<0.0> : tensor<256x512xf32>
  %6 = xla.maximum %4, %5 : tensor<256x512xf32>
  func.return %6 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @gemm_bias_gelu(
// CHECK:         xla.dot {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.add {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.erf {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.add {{.*}}match = "gemm_bias_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "gemm_bias_gelu.0"
func.func @gemm_bias_gelu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.broadcast %2, dims = [1] : tensor<512xf32> -> tensor<256x512xf32>
  %5 = xla.add %3, %4 : tensor<256x512xf32>
  %6 = xla.constant dense<0.5> : tensor<256x512xf32>
  %7 = xla.multiply %5, %6 : tensor<256x512xf32>
  %8 = xla.constant dense<0.70710677> : tensor<256x512xf32>
  %9 = xla.multiply %5, %8 : tensor<256x512xf32>
  %10 = xla.erf %9 : tensor<256x512xf32>
  %11 = xla.constant dense<1.0> : tensor<256x512xf32>
  %12 = xla.add %10, %11 : tensor<256x512xf32>
  %13 = xla.multiply %7, %12 : tensor<256x512xf32>
  func.return %13 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @a_bias_after_gelu(
// CHECK-NOT:     match = "gemm_bias_gelu.
func.func @a_bias_after_gelu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.constant dense<0.5> : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  %6 = xla.constant dense<0.70710677> : tensor<256x512xf32>
  %7 = xla.multiply %3, %6 : tensor<256x512xf32>
  %8 = xla.erf %7 : tensor<256x512xf32>
  %9 = xla.constant dense<1.0> : tensor<256x512xf32>
  %10 = xla.add %8, %9 : tensor<256x512xf32>
  %11 = xla.multiply %5, %10 : tensor<256x512xf32>
  %12 = xla.broadcast %2, dims = [1] : tensor<512xf32> -> tensor<256x512xf32>
  %13 = xla.add %11, %12 : tensor<256x512xf32>
  func.return %13 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @add_relu(
// CHECK:         xla.add {{.*}}match = "add_relu.0"
// CHECK:         xla.maximum {{.*}}match = "add_relu.0"
func.func @add_relu(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %2 = xla.add %0, %1 : tensor<256x256xf32>
  %3 = xla.constant dense<0.0> : tensor<256x256xf32>
  %4 = xla.maximum %2, %3 : tensor<256x256xf32>
  func.return %4 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_leaky_relu(
// CHECK-NOT:     match = "add_relu.
func.func @a_leaky_relu(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %2 = xla.add %0, %1 : tensor<256x256xf32>
  %3 = xla.constant dense<0.125> : tensor<256x256xf32>
  %4 = xla.multiply %2, %3 : tensor<256x256xf32>
  %5 = xla.maximum %2, %4 : tensor<256x256xf32>
  func.return %5 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @add_gelu(
// CHECK:         xla.add {{.*}}match = "add_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "add_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "add_gelu.0"
// CHECK:         xla.erf {{.*}}match = "add_gelu.0"
// CHECK:         xla.add {{.*}}match = "add_gelu.0"
// CHECK:         xla.multiply {{.*}}match = "add_gelu.0"
func.func @add_gelu(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %2 = xla.add %0, %1 : tensor<256x256xf32>
  %3 = xla.constant dense<0.5> : tensor<256x256xf32>
  %4 = xla.multiply %2, %3 : tensor<256x256xf32>
  %5 = xla.constant dense<0.70710677> : tensor<256x256xf32>
  %6 = xla.multiply %2, %5 : tensor<256x256xf32>
  %7 = xla.erf %6 : tensor<256x256xf32>
  %8 = xla.constant dense<1.0> : tensor<256x256xf32>
  %9 = xla.add %7, %8 : tensor<256x256xf32>
  %10 = xla.multiply %4, %9 : tensor<256x256xf32>
  func.return %10 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @gelu_of_a_difference(
// CHECK-NOT:     match = "add_gelu.
func.func @gelu_of_a_difference(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %2 = xla.subtract %0, %1 : tensor<256x256xf32>
  %3 = xla.constant dense<0.5> : tensor<256x256xf32>
  %4 = xla.multiply %2, %3 : tensor<256x256xf32>
  %5 = xla.constant dense<0.70710677> : tensor<256x256xf32>
  %6 = xla.multiply %2, %5 : tensor<256x256xf32>
  %7 = xla.erf %6 : tensor<256x256xf32>
  %8 = xla.constant dense<1.0> : tensor<256x256xf32>
  %9 = xla.add %7, %8 : tensor<256x256xf32>
  %10 = xla.multiply %4, %9 : tensor<256x256xf32>
  func.return %10 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @fma_relu(
// CHECK:         xla.multiply {{.*}}match = "fma_relu.0"
// CHECK:         xla.add {{.*}}match = "fma_relu.0"
// CHECK:         xla.maximum {{.*}}match = "fma_relu.0"
func.func @fma_relu(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %3 = xla.multiply %0, %1 : tensor<256x256xf32>
  %4 = xla.add %3, %2 : tensor<256x256xf32>
  %5 = xla.constant dense<0.0> : tensor<256x256xf32>
  %6 = xla.maximum %4, %5 : tensor<256x256xf32>
  func.return %6 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @a_quotient_and_a_sum(
// CHECK-NOT:     match = "fma_relu.
func.func @a_quotient_and_a_sum(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %3 = xla.divide %0, %1 : tensor<256x256xf32>
  %4 = xla.add %3, %2 : tensor<256x256xf32>
  %5 = xla.constant dense<0.0> : tensor<256x256xf32>
  %6 = xla.maximum %4, %5 : tensor<256x256xf32>
  func.return %6 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: @geglu(
// CHECK:         xla.dot {{.*}}match = "geglu.0"
// CHECK:         xla.multiply {{.*}}match = "geglu.0"
// CHECK:         xla.multiply {{.*}}match = "geglu.0"
// CHECK:         xla.erf {{.*}}match = "geglu.0"
// CHECK:         xla.add {{.*}}match = "geglu.0"
// CHECK:         xla.multiply {{.*}}match = "geglu.0"
// CHECK:         xla.dot {{.*}}match = "geglu.0"
// CHECK:         xla.multiply {{.*}}match = "geglu.0"
func.func @geglu(%0: tensor<256x256xf32>, %1: tensor<256x512xf32>, %2: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %3 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %4 = xla.constant dense<0.5> : tensor<256x512xf32>
  %5 = xla.multiply %3, %4 : tensor<256x512xf32>
  %6 = xla.constant dense<0.70710677> : tensor<256x512xf32>
  %7 = xla.multiply %3, %6 : tensor<256x512xf32>
  %8 = xla.erf %7 : tensor<256x512xf32>
  %9 = xla.constant dense<1.0> : tensor<256x512xf32>
  %10 = xla.add %8, %9 : tensor<256x512xf32>
  %11 = xla.multiply %5, %10 : tensor<256x512xf32>
  %12 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %13 = xla.multiply %11, %12 : tensor<256x512xf32>
  func.return %13 : tensor<256x512xf32>
}

// -----

// CHECK-LABEL: @gate_and_up_from_different_inputs(
// CHECK-NOT:     match = "geglu.
func.func @gate_and_up_from_different_inputs(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x512xf32>, %3: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %4 = xla.dot %0, %2, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %5 = xla.constant dense<0.5> : tensor<256x512xf32>
  %6 = xla.multiply %4, %5 : tensor<256x512xf32>
  %7 = xla.constant dense<0.70710677> : tensor<256x512xf32>
  %8 = xla.multiply %4, %7 : tensor<256x512xf32>
  %9 = xla.erf %8 : tensor<256x512xf32>
  %10 = xla.constant dense<1.0> : tensor<256x512xf32>
  %11 = xla.add %9, %10 : tensor<256x512xf32>
  %12 = xla.multiply %6, %11 : tensor<256x512xf32>
  %13 = xla.dot %1, %3, lhs_contract = [1], rhs_contract = [0] : tensor<256x256xf32>, tensor<256x512xf32> -> tensor<256x512xf32>
  %14 = xla.multiply %12, %13 : tensor<256x512xf32>
  func.return %14 : tensor<256x512xf32>
}
