// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-insert-copies \
// RUN:   --tpu-assign-buffers=reuse=true | filecheck %s

// CHECK-LABEL: @a_result_overwrites_a_donated_argument
// CHECK-SAME:    -> tensor<64x128xf32, #tpu.storage<hbm at 0>>
func.func @a_result_overwrites_a_donated_argument(%x: tensor<64x128xf32> {tpu.donated}) -> tensor<64x128xf32> {
  %y = xla.tanh %x : tensor<64x128xf32>
  func.return %y : tensor<64x128xf32>
}

// -----

// CHECK-LABEL: @but_not_while_other_rows_are_still_to_be_read
// CHECK-SAME:    -> tensor<64x128xf32, #tpu.storage<hbm at 32768>>
func.func @but_not_while_other_rows_are_still_to_be_read(%x: tensor<64x128xf32> {tpu.donated}) -> tensor<64x128xf32> {
  %y = xla.reverse %x, dims = [0] : tensor<64x128xf32>
  func.return %y : tensor<64x128xf32>
}

// -----

// CHECK-LABEL: @a_temporary_borrows_the_place_of_a_later_result
// CHECK-SAME:    -> tensor<4x8x128xf32, #tpu.storage<hbm at 4096>>
// CHECK-NEXT:    kernel = tanh_0 {{.*}} -> {{.*}}hbm at 4096>>
// CHECK-NEXT:    kernel = reverse_0 {{.*}} -> {{.*}}hbm at 20480>>
func.func @a_temporary_borrows_the_place_of_a_later_result(%x: tensor<8x128xf32>) -> tensor<4x8x128xf32> {
  %a = xla.tanh %x : tensor<8x128xf32>
  %b = xla.reverse %a, dims = [0] : tensor<8x128xf32>
  %c = xla.broadcast %b, dims = [1, 2] : tensor<8x128xf32> -> tensor<4x8x128xf32>
  func.return %c : tensor<4x8x128xf32>
}
