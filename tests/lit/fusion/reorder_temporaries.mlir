// RUN: tpu-opt %s --split-input-file -p 'xla-fuse{producers=false},xla-reorder-temporaries' | filecheck %s

// CHECK-LABEL: @short_last_dimension_moves_out
// CHECK:         %[[MADE:.+]] = xla.fusion {{.*}} -> tensor<8x2x4096xf32> {
// CHECK:           xla.transpose {{.*}} dims = [0, 2, 1]
// CHECK:         xla.fusion %[[MADE]], {{.*}} -> tensor<8x4096x2xf32> {
// CHECK:           xla.transpose {{.*}} dims = [0, 2, 1]
func.func @short_last_dimension_moves_out(%x: tensor<8x4096x2xf32>) -> tensor<8x4096x2xf32> {
  %a = xla.tanh %x : tensor<8x4096x2xf32>
  %b = xla.negate %a : tensor<8x4096x2xf32>
  func.return %b : tensor<8x4096x2xf32>
}

// -----

// CHECK-LABEL: @a_result_keeps_its_order
// CHECK-NOT:     xla.transpose
func.func @a_result_keeps_its_order(%x: tensor<8x4096x2xf32>) -> (tensor<8x4096x2xf32>, tensor<8x4096x2xf32>) {
  %a = xla.tanh %x : tensor<8x4096x2xf32>
  %b = xla.negate %a : tensor<8x4096x2xf32>
  func.return %a, %b : tensor<8x4096x2xf32>, tensor<8x4096x2xf32>
}

// -----

// CHECK-LABEL: @half_empty_lanes_are_not_worth_it
// CHECK-NOT:     xla.transpose
func.func @half_empty_lanes_are_not_worth_it(%x: tensor<8x4096x64xf32>) -> tensor<8x4096x64xf32> {
  %a = xla.tanh %x : tensor<8x4096x64xf32>
  %b = xla.negate %a : tensor<8x4096x64xf32>
  func.return %b : tensor<8x4096x64xf32>
}
