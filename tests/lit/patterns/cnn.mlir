// RUN: tpu-opt %s --split-input-file --xla-match-patterns | filecheck %s

// CHECK-LABEL: @conv_bn_relu(
// CHECK:         xla.convolution {{.*}}match = "conv_bn_relu.0"
// CHECK:         xla.subtract {{.*}}match = "conv_bn_relu.0"
// CHECK:         xla.multiply {{.*}}match = "conv_bn_relu.0"
// CHECK:         xla.add {{.*}}match = "conv_bn_relu.0"
// CHECK:         xla.maximum {{.*}}match = "conv_bn_relu.0"
func.func @conv_bn_relu(%0: tensor<16x8x8x128xf32>, %1: tensor<3x3x128x128xf32>, %2: tensor<128xf32>, %3: tensor<128xf32>, %4: tensor<128xf32>, %5: tensor<128xf32>) -> tensor<16x8x8x128xf32> {
  %6 = xla.convolution %0, %1, strides = [1, 1], low = [1, 1], high = [1, 1], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x8x8x128xf32>, tensor<3x3x128x128xf32> -> tensor<16x8x8x128xf32>
  %7 = xla.broadcast %2, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %8 = xla.subtract %6, %7 : tensor<16x8x8x128xf32>
  %9 = xla.abs %3 : tensor<128xf32>
  %10 = xla.constant dense<1e-05> : tensor<128xf32>
  %11 = xla.add %9, %10 : tensor<128xf32>
  %12 = xla.rsqrt %11 : tensor<128xf32>
  %13 = xla.multiply %4, %12 : tensor<128xf32>
  %14 = xla.broadcast %13, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %15 = xla.multiply %8, %14 : tensor<16x8x8x128xf32>
  %16 = xla.broadcast %5, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %17 = xla.add %15, %16 : tensor<16x8x8x128xf32>
  %18 = xla.constant dense<0.0> : tensor<16x8x8x128xf32>
  %19 = xla.maximum %17, %18 : tensor<16x8x8x128xf32>
  func.return %19 : tensor<16x8x8x128xf32>
}

// -----

// CHECK-LABEL: @statistics_of_the_batch_itself_would_make_a_cycle(
// CHECK-NOT:     match = "conv_bn_relu.
func.func @statistics_of_the_batch_itself_would_make_a_cycle(%0: tensor<16x8x8x128xf32>, %1: tensor<3x3x128x128xf32>) -> tensor<16x8x8x128xf32> {
  %2 = xla.convolution %0, %1, strides = [1, 1], low = [1, 1], high = [1, 1], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x8x8x128xf32>, tensor<3x3x128x128xf32> -> tensor<16x8x8x128xf32>
  %3 = xla.multiply %2, %2 : tensor<16x8x8x128xf32>
  %4 = xla.constant dense<0.0> : tensor<f32>
  %5 = xla.reduce %3, %4, dims = [0, 1, 2] : tensor<16x8x8x128xf32>, tensor<f32> -> tensor<128xf32> {
  ^bb0(%6: tensor<f32>, %7: tensor<f32>):
    %8 = xla.add %6, %7 : tensor<f32>
    xla.yield %8 : tensor<f32>
  }
  %9 = xla.rsqrt %5 : tensor<128xf32>
  %10 = xla.broadcast %9, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %11 = xla.multiply %2, %10 : tensor<16x8x8x128xf32>
  %12 = xla.constant dense<0.0> : tensor<16x8x8x128xf32>
  %13 = xla.maximum %11, %12 : tensor<16x8x8x128xf32>
  func.return %13 : tensor<16x8x8x128xf32>
}

// -----

// CHECK-LABEL: @conv_relu(
// CHECK:         xla.convolution {{.*}}match = "conv_relu.0"
// CHECK:         xla.add {{.*}}match = "conv_relu.0"
// CHECK:         xla.maximum {{.*}}match = "conv_relu.0"
func.func @conv_relu(%0: tensor<16x8x8x128xf32>, %1: tensor<3x3x128x128xf32>, %2: tensor<128xf32>) -> tensor<16x8x8x128xf32> {
  %3 = xla.convolution %0, %1, strides = [1, 1], low = [1, 1], high = [1, 1], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x8x8x128xf32>, tensor<3x3x128x128xf32> -> tensor<16x8x8x128xf32>
  %4 = xla.broadcast %2, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %5 = xla.add %3, %4 : tensor<16x8x8x128xf32>
  %6 = xla.constant dense<0.0> : tensor<16x8x8x128xf32>
  %7 = xla.maximum %5, %6 : tensor<16x8x8x128xf32>
  func.return %7 : tensor<16x8x8x128xf32>
}

// -----

// CHECK-LABEL: @tanh_after_a_convolution(
// CHECK-NOT:     match = "conv_relu.
func.func @tanh_after_a_convolution(%0: tensor<16x8x8x128xf32>, %1: tensor<3x3x128x128xf32>, %2: tensor<128xf32>) -> tensor<16x8x8x128xf32> {
  %3 = xla.convolution %0, %1, strides = [1, 1], low = [1, 1], high = [1, 1], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x8x8x128xf32>, tensor<3x3x128x128xf32> -> tensor<16x8x8x128xf32>
  %4 = xla.broadcast %2, dims = [3] : tensor<128xf32> -> tensor<16x8x8x128xf32>
  %5 = xla.add %3, %4 : tensor<16x8x8x128xf32>
  %6 = xla.tanh %5 : tensor<16x8x8x128xf32>
  func.return %6 : tensor<16x8x8x128xf32>
}
