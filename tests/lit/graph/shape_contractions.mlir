// RUN: tpu-opt %s --split-input-file -p xla-shape-contractions | filecheck %s

// CHECK-LABEL: @three_channels_take_in_a_column_of_taps
// CHECK:         xla.transpose %x, dims = [3, 1, 0, 2]
// CHECK-COUNT-7: xla.dynamic_update_slice
// CHECK:         xla.convolution {{.*}} : tensor<8x64x133x21xbf16>, tensor<1x7x21x64xbf16>
func.func @three_channels_take_in_a_column_of_taps(%x: tensor<8x133x133x3xbf16>, %w: tensor<7x7x3x64xbf16>) -> tensor<8x64x64x64xbf16> {
  %y = xla.convolution %x, %w, strides = [2, 2], low = [0, 0], high = [0, 0], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<8x133x133x3xbf16>, tensor<7x7x3x64xbf16> -> tensor<8x64x64x64xbf16>
  func.return %y : tensor<8x64x64x64xbf16>
}

// -----
// CHECK-LABEL: @a_stack_that_costs_more_than_it_saves
// CHECK-NEXT:    xla.convolution %x, %w
func.func @a_stack_that_costs_more_than_it_saves(%x: tensor<8x66x66x64xbf16>, %w: tensor<3x3x64x64xbf16>) -> tensor<8x64x64x64xbf16> {
  %y = xla.convolution %x, %w, strides = [1, 1], low = [0, 0], high = [0, 0], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<8x66x66x64xbf16>, tensor<3x3x64x64xbf16> -> tensor<8x64x64x64xbf16>
  func.return %y : tensor<8x64x64x64xbf16>
}

// -----
// CHECK-LABEL: @inner_products_leave_the_matrix_unit
// CHECK:         xla.multiply {{.*}} : tensor<512x64xf32>
// CHECK:         xla.reduce
// CHECK:         xla.dot %m, %x
func.func @inner_products_leave_the_matrix_unit(%x: tensor<512x64xf32>, %m: tensor<512x256x64xf32>) -> (tensor<512xf32>, tensor<512x256xf32>) {
  %inner = xla.dot %x, %x, lhs_batch = [0], rhs_batch = [0], lhs_contract = [1], rhs_contract = [1] : tensor<512x64xf32>, tensor<512x64xf32> -> tensor<512xf32>
  %tall = xla.dot %m, %x, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<512x256x64xf32>, tensor<512x64xf32> -> tensor<512x256xf32>
  func.return %inner, %tall : tensor<512xf32>, tensor<512x256xf32>
}
