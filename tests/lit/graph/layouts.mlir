// RUN: tpu-opt %s --split-input-file --xla-layouts | filecheck %s
// RUN: tpu-opt %s --split-input-file --xla-layouts=orders=false | filecheck %s --check-prefix=PLAIN

// PLAIN-NOT:   order [
// PLAIN:       #tpu.storage<linear>

// CHECK-LABEL: @a_transposed_argument_takes_that_order
// CHECK-SAME:    tensor<2x8x128xf32, #tpu.storage<order [1, 2, 0]>>
func.func @a_transposed_argument_takes_that_order(%x: tensor<2x8x128xf32>) -> tensor<8x128x2xf32> {
  %t = xla.transpose %x, dims = [1, 2, 0] : tensor<2x8x128xf32> -> tensor<8x128x2xf32>
  %y = xla.tanh %t : tensor<8x128x2xf32>
  func.return %y : tensor<8x128x2xf32>
}

// -----

// CHECK-LABEL: @a_transposed_result_takes_the_inverse_order
// CHECK-SAME:    -> tensor<8x128x2xf32, #tpu.storage<order [2, 0, 1]>>
func.func @a_transposed_result_takes_the_inverse_order(%x: tensor<2x8x128xf32>) -> tensor<8x128x2xf32> {
  %y = xla.tanh %x : tensor<2x8x128xf32>
  %t = xla.transpose %y, dims = [1, 2, 0] : tensor<2x8x128xf32> -> tensor<8x128x2xf32>
  func.return %t : tensor<8x128x2xf32>
}

// -----

// CHECK-LABEL: @an_argument_used_both_ways_is_kept
// CHECK-NOT:     #tpu.storage
// CHECK:         return
func.func @an_argument_used_both_ways_is_kept(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %t = xla.transpose %x, dims = [1, 0] : tensor<8x8xf32>
  %y = xla.add %t, %x : tensor<8x8xf32>
  func.return %y : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @a_reshape_across_tiles_is_linear
// CHECK-NEXT:    %[[A:.+]] = xla.tanh {{.*}} -> tensor<16x128xf32, #tpu.storage<linear>>
// CHECK-NEXT:    xla.reshape %[[A]] : {{.*}} -> tensor<8x256xf32, #tpu.storage<linear>>
// CHECK-NEXT:    xla.tanh {{.*}} -> tensor<8x256xf32>
func.func @a_reshape_across_tiles_is_linear(%x: tensor<16x128xf32>) -> tensor<8x256xf32> {
  %a = xla.tanh %x : tensor<16x128xf32>
  %b = xla.reshape %a : tensor<16x128xf32> -> tensor<8x256xf32>
  %c = xla.tanh %b : tensor<8x256xf32>
  func.return %c : tensor<8x256xf32>
}

// -----

// CHECK-LABEL: @a_reshape_of_whole_tiles_is_already_a_view
// CHECK-NOT:     #tpu.storage
// CHECK:         return
func.func @a_reshape_of_whole_tiles_is_already_a_view(%x: tensor<16x128xf32>) -> tensor<2x8x128xf32> {
  %a = xla.tanh %x : tensor<16x128xf32>
  %b = xla.reshape %a : tensor<16x128xf32> -> tensor<2x8x128xf32>
  func.return %b : tensor<2x8x128xf32>
}

// -----

// CHECK-LABEL: @arguments_and_results_keep_their_tiles
// CHECK-SAME:    tensor<16x128xf32>) -> tensor<8x256xf32> {
// CHECK-NEXT:    xla.copy {{.*}} -> tensor<16x128xf32, #tpu.storage<linear>>
// CHECK-NEXT:    xla.reshape
// CHECK-NEXT:    xla.copy {{.*}} -> tensor<8x256xf32>
func.func @arguments_and_results_keep_their_tiles(%x: tensor<16x128xf32>) -> tensor<8x256xf32> {
  %y = xla.reshape %x : tensor<16x128xf32> -> tensor<8x256xf32>
  func.return %y : tensor<8x256xf32>
}

// -----

// CHECK-LABEL: @an_argument_that_is_padded_in_every_order_is_linear
// CHECK-SAME:    tensor<32x32x32x3xf32, #tpu.storage<linear>>) -> tensor<768x128xf32> {
func.func @an_argument_that_is_padded_in_every_order_is_linear(%x: tensor<32x32x32x3xf32>) -> tensor<768x128xf32> {
  %a = xla.reshape %x : tensor<32x32x32x3xf32> -> tensor<768x128xf32>
  %y = xla.tanh %a : tensor<768x128xf32>
  func.return %y : tensor<768x128xf32>
}
