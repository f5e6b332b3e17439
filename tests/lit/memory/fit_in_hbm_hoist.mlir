// RUN: tpu-opt %s --split-input-file --vmem-bytes=524288 --xla-fuse=producers=false --tpu-tile --tpu-insert-copies \
// RUN:   --tpu-fit-in-hbm=limit=3300000 | filecheck %s

// CHECK-LABEL: func.func @a_reader_that_frees_its_operand_runs_early
// CHECK-NEXT:    kernel = tanh
// CHECK-NEXT:    kernel = reverse
// CHECK-NEXT:    kernel = slice
// CHECK-NOT:     kernel = tanh
func.func @a_reader_that_frees_its_operand_runs_early(%x: tensor<2048x128xf32>) -> (tensor<2048x128xf32>, tensor<8x128xf32>) {
  %a = xla.tanh %x : tensor<2048x128xf32>
  %b = xla.reverse %a, dims = [0] : tensor<2048x128xf32>
  %c = xla.reverse %b, dims = [0] : tensor<2048x128xf32>
  %d = xla.reverse %c, dims = [0] : tensor<2048x128xf32>
  %e = xla.reverse %d, dims = [0] : tensor<2048x128xf32>
  %f = xla.slice %a, starts = [0, 0], limits = [16, 128], strides = [2, 1] : tensor<2048x128xf32> -> tensor<8x128xf32>
  func.return %e, %f : tensor<2048x128xf32>, tensor<8x128xf32>
}

// -----

// CHECK-LABEL: func.func @a_reader_that_needs_a_later_value_stays
// CHECK-NEXT:    kernel = tanh
// CHECK-COUNT-4: kernel = reverse
// CHECK-NEXT:    kernel = tanh
// CHECK-NEXT:    kernel = dot
func.func @a_reader_that_needs_a_later_value_stays(%x: tensor<2048x128xf32>) -> (tensor<2048x128xf32>, tensor<128x128xf32>) {
  %a = xla.tanh %x : tensor<2048x128xf32>
  %b = xla.reverse %a, dims = [0] : tensor<2048x128xf32>
  %c = xla.reverse %b, dims = [0] : tensor<2048x128xf32>
  %d = xla.reverse %c, dims = [0] : tensor<2048x128xf32>
  %e = xla.reverse %d, dims = [0] : tensor<2048x128xf32>
  %f = xla.dot %a, %e, lhs_contract = [0], rhs_contract = [0] : tensor<2048x128xf32>, tensor<2048x128xf32> -> tensor<128x128xf32>
  func.return %e, %f : tensor<2048x128xf32>, tensor<128x128xf32>
}
