// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-order-kernels --tpu-insert-copies \
// RUN:   | filecheck %s

// CHECK-LABEL: @a_large_value_is_reduced_before_the_next_is_made
// CHECK-NEXT:    kernel = tanh
// CHECK-NEXT:    kernel = dot
// CHECK-NEXT:    kernel = exponential
// CHECK-NEXT:    kernel = dot
func.func @a_large_value_is_reduced_before_the_next_is_made(%x: tensor<8x1024xf32>, %w: tensor<1024x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %a = xla.tanh %x : tensor<8x1024xf32>
  %b = xla.exponential %x : tensor<8x1024xf32>
  %c = xla.dot %a, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x1024xf32>, tensor<1024x8xf32> -> tensor<8x8xf32>
  %d = xla.dot %b, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x1024xf32>, tensor<1024x8xf32> -> tensor<8x8xf32>
  func.return %c, %d : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @an_order_that_is_as_good_stays
// CHECK-NEXT:    kernel = tanh
// CHECK-NEXT:    kernel = exponential
func.func @an_order_that_is_as_good_stays(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = xla.tanh %x : tensor<8xf32>
  %b = xla.exponential %x : tensor<8xf32>
  func.return %b, %a : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @readers_go_before_an_update_in_place
// CHECK-NOT:     xla.copy
// CHECK:         kernel = tanh
// CHECK-NOT:     xla.copy
// CHECK:         kernel = dynamic_update_slice
func.func @readers_go_before_an_update_in_place(%x: tensor<256xf32> {tpu.donated}, %u: tensor<8xf32>, %i: tensor<i32>) -> (tensor<256xf32>, tensor<256xf32>) {
  %y = xla.dynamic_update_slice %x, %u, %i : tensor<256xf32>, tensor<8xf32>, tensor<i32> -> tensor<256xf32>
  %z = xla.tanh %x : tensor<256xf32>
  func.return %y, %z : tensor<256xf32>, tensor<256xf32>
}
