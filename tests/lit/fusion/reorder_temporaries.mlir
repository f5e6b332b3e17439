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

// -----

// CHECK-LABEL: @images_that_are_shifted_get_the_batch_on_their_rows
// CHECK:         xla.fusion {{.*}} -> tensor<9x9x16x128xbf16>
func.func @images_that_are_shifted_get_the_batch_on_their_rows(%x: tensor<16x9x9x128xbf16>) -> tensor<16x9x8x128xbf16> {
  %y = xla.fusion %x : tensor<16x9x9x128xbf16> -> tensor<16x9x9x128xbf16> {
  ^bb0(%a: tensor<16x9x9x128xbf16>):
    %t = xla.tanh %a : tensor<16x9x9x128xbf16>
    xla.yield %t : tensor<16x9x9x128xbf16>
  }
  %z = xla.fusion %y : tensor<16x9x9x128xbf16> -> tensor<16x9x8x128xbf16> {
  ^bb0(%b: tensor<16x9x9x128xbf16>):
    %s = xla.slice %b, starts = [0, 0, 1, 0], limits = [16, 9, 9, 128], strides = [1, 1, 1, 1] : tensor<16x9x9x128xbf16> -> tensor<16x9x8x128xbf16>
    xla.yield %s : tensor<16x9x8x128xbf16>
  }
  func.return %z : tensor<16x9x8x128xbf16>
}

// -----

// CHECK-LABEL: @a_batch_that_would_not_fill_the_rows_stays_first
// CHECK-NOT:     xla.transpose
func.func @a_batch_that_would_not_fill_the_rows_stays_first(%x: tensor<12x9x9x128xbf16>) -> tensor<12x9x8x128xbf16> {
  %y = xla.fusion %x : tensor<12x9x9x128xbf16> -> tensor<12x9x9x128xbf16> {
  ^bb0(%a: tensor<12x9x9x128xbf16>):
    %t = xla.tanh %a : tensor<12x9x9x128xbf16>
    xla.yield %t : tensor<12x9x9x128xbf16>
  }
  %z = xla.fusion %y : tensor<12x9x9x128xbf16> -> tensor<12x9x8x128xbf16> {
  ^bb0(%b: tensor<12x9x9x128xbf16>):
    %s = xla.slice %b, starts = [0, 0, 1, 0], limits = [12, 9, 9, 128], strides = [1, 1, 1, 1] : tensor<12x9x9x128xbf16> -> tensor<12x9x8x128xbf16>
    xla.yield %s : tensor<12x9x8x128xbf16>
  }
  func.return %z : tensor<12x9x8x128xbf16>
}
