// RUN: tpu-opt %s --split-input-file --xla-simplify --xla-expand | filecheck %s

// CHECK-LABEL: @wide_groups_are_read_in_place
// CHECK:         xla.window_dot %x, {{.*}} strides = [1, 1, 64]
func.func @wide_groups_are_read_in_place(%x: tensor<16x514x128xbf16>, %w: tensor<3x64x128xbf16>) -> tensor<16x512x128xbf16> {
  %y = xla.convolution %x, %w, strides = [1], low = [0], high = [0], lhs_dilation = [1], rhs_dilation = [1], feature_groups = 2 : tensor<16x514x128xbf16>, tensor<3x64x128xbf16> -> tensor<16x512x128xbf16>
  func.return %y : tensor<16x512x128xbf16>
}

// -----
// CHECK-LABEL: @narrow_groups_are_permuted
// CHECK:         xla.lookup %x
// CHECK:         xla.stencil
func.func @narrow_groups_are_permuted(%x: tensor<16x514x128xbf16>, %w: tensor<3x2x128xbf16>) -> tensor<16x512x128xbf16> {
  %y = xla.convolution %x, %w, strides = [1], low = [0], high = [0], lhs_dilation = [1], rhs_dilation = [1], feature_groups = 64 : tensor<16x514x128xbf16>, tensor<3x2x128xbf16> -> tensor<16x512x128xbf16>
  func.return %y : tensor<16x512x128xbf16>
}

// -----
// CHECK-LABEL: @zeros_between_the_inputs_are_skipped
// CHECK:         xla.window_dot {{.*}} -> tensor<16x511x2x256xbf16>
func.func @zeros_between_the_inputs_are_skipped(%x: tensor<16x512x256xbf16>, %w: tensor<4x256x256xbf16>) -> tensor<16x1020x256xbf16> {
  %zero = xla.constant dense<0.0> : tensor<bf16>
  %spread = xla.pad %x, %zero, low = [0, 0, 0], high = [0, 0, 0], interior = [0, 1, 0] : tensor<16x512x256xbf16>, tensor<bf16> -> tensor<16x1023x256xbf16>
  %y = xla.convolution %spread, %w, strides = [1], low = [0], high = [0], lhs_dilation = [1], rhs_dilation = [1] : tensor<16x1023x256xbf16>, tensor<4x256x256xbf16> -> tensor<16x1020x256xbf16>
  func.return %y : tensor<16x1020x256xbf16>
}

// -----
// CHECK-LABEL: @ones_between_the_inputs_are_multiplied
// CHECK:         xla.convolution {{.*}} : tensor<16x1023x256xbf16>
func.func @ones_between_the_inputs_are_multiplied(%x: tensor<16x512x256xbf16>, %w: tensor<4x256x256xbf16>) -> tensor<16x1020x256xbf16> {
  %one = xla.constant dense<1.0> : tensor<bf16>
  %spread = xla.pad %x, %one, low = [0, 0, 0], high = [0, 0, 0], interior = [0, 1, 0] : tensor<16x512x256xbf16>, tensor<bf16> -> tensor<16x1023x256xbf16>
  %y = xla.convolution %spread, %w, strides = [1], low = [0], high = [0], lhs_dilation = [1], rhs_dilation = [1] : tensor<16x1023x256xbf16>, tensor<4x256x256xbf16> -> tensor<16x1020x256xbf16>
  func.return %y : tensor<16x1020x256xbf16>
}
