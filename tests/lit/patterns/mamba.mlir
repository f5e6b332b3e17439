// RUN: tpu-opt %s --split-input-file --xla-expand --xla-simplify --xla-cse --xla-match-patterns | filecheck %s

// CHECK-LABEL: @mamba_selective_scan(
// CHECK:         xla.while {{.*}}match = "mamba_selective_scan.0"
// CHECK-NOT:     match =
func.func @mamba_selective_scan(%0: tensor<256x16xf32>, %1: tensor<128x2x256xf32>, %2: tensor<128x2x256xf32>, %3: tensor<128x2x16xf32>, %4: tensor<128x2x16xf32>) -> tensor<128x2x256xf32> {
  %5 = xla.abs %0 : tensor<256x16xf32>
  %6 = xla.negate %5 : tensor<256x16xf32>
  %7 = xla.abs %2 : tensor<128x2x256xf32>
  %8 = xla.constant dense<0.0> : tensor<2x256x16xf32>
  %9 = xla.constant dense<0.0> : tensor<128x2x256xf32>
  %10 = xla.constant dense<0> : tensor<i32>
  %11, %12, %13 = xla.while %10, %8, %9 : tensor<i32>, tensor<2x256x16xf32>, tensor<128x2x256xf32> -> tensor<i32>, tensor<2x256x16xf32>, tensor<128x2x256xf32> {
  ^bb0(%14: tensor<i32>, %15: tensor<2x256x16xf32>, %16: tensor<128x2x256xf32>):
    %17 = xla.constant dense<128> : tensor<i32>
    %18 = xla.compare %14, %17, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %18 : tensor<i1>
  } {
  ^bb0(%19: tensor<i32>, %20: tensor<2x256x16xf32>, %21: tensor<128x2x256xf32>):
    %22 = xla.constant dense<1> : tensor<i32>
    %23 = xla.add %19, %22 : tensor<i32>
    %24 = xla.dynamic_slice %1, %19, %10, %10, sizes = [1, 2, 256] : tensor<128x2x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x2x256xf32>
    %25 = xla.reshape %24 : tensor<1x2x256xf32> -> tensor<2x256xf32>
    %26 = xla.dynamic_slice %7, %19, %10, %10, sizes = [1, 2, 256] : tensor<128x2x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x2x256xf32>
    %27 = xla.reshape %26 : tensor<1x2x256xf32> -> tensor<2x256xf32>
    %28 = xla.dynamic_slice %3, %19, %10, %10, sizes = [1, 2, 16] : tensor<128x2x16xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x2x16xf32>
    %29 = xla.reshape %28 : tensor<1x2x16xf32> -> tensor<2x16xf32>
    %30 = xla.dynamic_slice %4, %19, %10, %10, sizes = [1, 2, 16] : tensor<128x2x16xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x2x16xf32>
    %31 = xla.reshape %30 : tensor<1x2x16xf32> -> tensor<2x16xf32>
    %32 = xla.broadcast %27, dims = [0, 1] : tensor<2x256xf32> -> tensor<2x256x16xf32>
    %33 = xla.broadcast %6, dims = [1, 2] : tensor<256x16xf32> -> tensor<2x256x16xf32>
    %34 = xla.multiply %32, %33 : tensor<2x256x16xf32>
    %35 = xla.exponential %34 : tensor<2x256x16xf32>
    %36 = xla.multiply %35, %20 : tensor<2x256x16xf32>
    %37 = xla.multiply %27, %25 : tensor<2x256xf32>
    %38 = xla.broadcast %37, dims = [0, 1] : tensor<2x256xf32> -> tensor<2x256x16xf32>
    %39 = xla.broadcast %29, dims = [0, 2] : tensor<2x16xf32> -> tensor<2x256x16xf32>
    %40 = xla.multiply %38, %39 : tensor<2x256x16xf32>
    %41 = xla.add %36, %40 : tensor<2x256x16xf32>
    %42 = xla.dot %41, %31, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<2x256x16xf32>, tensor<2x16xf32> -> tensor<2x256xf32>
    %43 = xla.reshape %42 : tensor<2x256xf32> -> tensor<1x2x256xf32>
    %44 = xla.dynamic_update_slice %21, %43, %19, %10, %10 : tensor<128x2x256xf32>, tensor<1x2x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<128x2x256xf32>
    xla.yield %23, %41, %44 : tensor<i32>, tensor<2x256x16xf32>, tensor<128x2x256xf32>
  }
  func.return %13 : tensor<128x2x256xf32>
}

// -----

// CHECK-LABEL: @a_running_sum_has_no_decay(
// CHECK-NOT:     match = "mamba_selective_scan.
func.func @a_running_sum_has_no_decay(%0: tensor<128x2x256xf32>) -> tensor<2x256xf32> {
  %1 = xla.slice %0, starts = [0, 0, 0], limits = [1, 2, 256], strides = [1, 1, 1] : tensor<128x2x256xf32> -> tensor<1x2x256xf32>
  %2 = xla.reshape %1 : tensor<1x2x256xf32> -> tensor<2x256xf32>
  %3 = xla.constant dense<0> : tensor<i32>
  %4, %5 = xla.while %3, %2 : tensor<i32>, tensor<2x256xf32> -> tensor<i32>, tensor<2x256xf32> {
  ^bb0(%6: tensor<i32>, %7: tensor<2x256xf32>):
    %8 = xla.constant dense<128> : tensor<i32>
    %9 = xla.compare %6, %8, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %9 : tensor<i1>
  } {
  ^bb0(%10: tensor<i32>, %11: tensor<2x256xf32>):
    %12 = xla.constant dense<1> : tensor<i32>
    %13 = xla.add %10, %12 : tensor<i32>
    %14 = xla.dynamic_slice %0, %10, %3, %3, sizes = [1, 2, 256] : tensor<128x2x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x2x256xf32>
    %15 = xla.reshape %14 : tensor<1x2x256xf32> -> tensor<2x256xf32>
    %16 = xla.add %11, %15 : tensor<2x256xf32>
    xla.yield %13, %16 : tensor<i32>, tensor<2x256xf32>
  }
  func.return %5 : tensor<2x256xf32>
}

// -----

// CHECK-LABEL: @mamba_conv_silu(
// CHECK:         xla.stencil {{.*}}match = "mamba_conv_silu.0"
// CHECK:         xla.logistic {{.*}}match = "mamba_conv_silu.0"
// CHECK:         xla.multiply {{.*}}match = "mamba_conv_silu.0"
func.func @mamba_conv_silu(%0: tensor<2x128x256xf32>, %1: tensor<4x1x256xf32>, %2: tensor<256xf32>) -> tensor<2x128x256xf32> {
  %3 = xla.convolution %0, %1, strides = [1], low = [3], high = [0], lhs_dilation = [1], rhs_dilation = [1], feature_groups = 256 : tensor<2x128x256xf32>, tensor<4x1x256xf32> -> tensor<2x128x256xf32>
  %4 = xla.broadcast %2, dims = [2] : tensor<256xf32> -> tensor<2x128x256xf32>
  %5 = xla.add %3, %4 : tensor<2x128x256xf32>
  %6 = xla.logistic %5 : tensor<2x128x256xf32>
  %7 = xla.multiply %5, %6 : tensor<2x128x256xf32>
  func.return %7 : tensor<2x128x256xf32>
}

// -----

// CHECK-LABEL: @a_convolution_that_mixes_channels(
// CHECK-NOT:     match = "mamba_conv_silu.
func.func @a_convolution_that_mixes_channels(%0: tensor<2x128x256xf32>, %1: tensor<4x256x256xf32>, %2: tensor<256xf32>) -> tensor<2x128x256xf32> {
  %3 = xla.convolution %0, %1, strides = [1], low = [3], high = [0], lhs_dilation = [1], rhs_dilation = [1] : tensor<2x128x256xf32>, tensor<4x256x256xf32> -> tensor<2x128x256xf32>
  %4 = xla.broadcast %2, dims = [2] : tensor<256xf32> -> tensor<2x128x256xf32>
  %5 = xla.add %3, %4 : tensor<2x128x256xf32>
  %6 = xla.logistic %5 : tensor<2x128x256xf32>
  %7 = xla.multiply %5, %6 : tensor<2x128x256xf32>
  func.return %7 : tensor<2x128x256xf32>
}

// -----

// CHECK-LABEL: @mamba_ssm_update(
// CHECK:         xla.multiply {{.*}}match = "mamba_ssm_update.0"
// CHECK:         xla.exponential {{.*}}match = "mamba_ssm_update.0"
// CHECK:         xla.multiply {{.*}}match = "mamba_ssm_update.0"
// CHECK:         xla.multiply {{.*}}match = "mamba_ssm_update.0"
// CHECK:         xla.add {{.*}}match = "mamba_ssm_update.0"
// CHECK:         xla.dot {{.*}}match = "mamba_ssm_update.0"
func.func @mamba_ssm_update(%0: tensor<2x256x16xf32>, %1: tensor<256x16xf32>, %2: tensor<2x256xf32>, %3: tensor<2x256xf32>, %4: tensor<2x16xf32>, %5: tensor<2x16xf32>) -> (tensor<2x256x16xf32>, tensor<2x256xf32>) {
  %6 = xla.broadcast %3, dims = [0, 1] : tensor<2x256xf32> -> tensor<2x256x16xf32>
  %7 = xla.broadcast %1, dims = [1, 2] : tensor<256x16xf32> -> tensor<2x256x16xf32>
  %8 = xla.multiply %6, %7 : tensor<2x256x16xf32>
  %9 = xla.exponential %8 : tensor<2x256x16xf32>
  %10 = xla.multiply %9, %0 : tensor<2x256x16xf32>
  %11 = xla.multiply %3, %2 : tensor<2x256xf32>
  %12 = xla.broadcast %11, dims = [0, 1] : tensor<2x256xf32> -> tensor<2x256x16xf32>
  %13 = xla.broadcast %4, dims = [0, 2] : tensor<2x16xf32> -> tensor<2x256x16xf32>
  %14 = xla.multiply %12, %13 : tensor<2x256x16xf32>
  %15 = xla.add %10, %14 : tensor<2x256x16xf32>
  %16 = xla.dot %15, %5, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<2x256x16xf32>, tensor<2x16xf32> -> tensor<2x256xf32>
  func.return %15, %16 : tensor<2x256x16xf32>, tensor<2x256xf32>
}

// -----

// CHECK-LABEL: @the_rescaling_of_an_online_softmax(
// CHECK-NOT:     match = "mamba_ssm_update.
func.func @the_rescaling_of_an_online_softmax(%0: tensor<256x256xf32>, %1: tensor<256x256xf32>, %2: tensor<256x256xf32>, %3: tensor<256x256xf32>, %4: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %5 = xla.subtract %1, %2 : tensor<256x256xf32>
  %6 = xla.exponential %5 : tensor<256x256xf32>
  %7 = xla.multiply %6, %0 : tensor<256x256xf32>
  %8 = xla.multiply %3, %4 : tensor<256x256xf32>
  %9 = xla.add %7, %8 : tensor<256x256xf32>
  func.return %9 : tensor<256x256xf32>
}
