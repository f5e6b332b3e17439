// RUN: tpu-opt %s -p xla-lower-gathers | filecheck %s

// CHECK-LABEL: @a_small_table_is_looked_up
// CHECK:         xla.lookup {{.*}} -> tensor<256x256xf32>
// CHECK-NOT:     xla.take
func.func @a_small_table_is_looked_up(%table: tensor<16xf32>, %at: tensor<256x256xi32>) -> tensor<256x256x1xf32> {
  %r = xla.take %table, %at, sizes = [1] : tensor<16xf32>, tensor<256x256xi32> -> tensor<256x256x1xf32>
  func.return %r : tensor<256x256x1xf32>
}

// CHECK-LABEL: @a_few_rows_of_a_large_table_are_copied
// CHECK:         xla.take
func.func @a_few_rows_of_a_large_table_are_copied(%table: tensor<30000x512xf32>, %at: tensor<8xi32>) -> tensor<8x1x512xf32> {
  %zero = xla.constant dense<0> : tensor<8xi32>
  %r = xla.take %table, %at, %zero, sizes = [1, 512] : tensor<30000x512xf32>, tensor<8xi32>, tensor<8xi32> -> tensor<8x1x512xf32>
  func.return %r : tensor<8x1x512xf32>
}

// CHECK-LABEL: @neighbouring_rows_are_a_slice
// CHECK:         xla.slice {{.*}} starts = [5, 0], limits = [8, 512]
// CHECK-NOT:     xla.take
func.func @neighbouring_rows_are_a_slice(%table: tensor<30000x512xf32>) -> tensor<3x1x512xf32> {
  %at = xla.constant dense<[5, 6, 7]> : tensor<3xi32>
  %zero = xla.constant dense<0> : tensor<3xi32>
  %r = xla.take %table, %at, %zero, sizes = [1, 512] : tensor<30000x512xf32>, tensor<3xi32>, tensor<3xi32> -> tensor<3x1x512xf32>
  func.return %r : tensor<3x1x512xf32>
}

// CHECK-LABEL: @overlapping_windows_slide
// CHECK:         xla.slide {{.*}} steps = [1, 1, 0]
func.func @overlapping_windows_slide(%x: tensor<4104x512xf32>) -> tensor<9x4096x512xf32> {
  %at = xla.iota dim = 0 : tensor<9xi32>
  %zero = xla.constant dense<0> : tensor<9xi32>
  %r = xla.take %x, %at, %zero, sizes = [4096, 512] : tensor<4104x512xf32>, tensor<9xi32>, tensor<9xi32> -> tensor<9x4096x512xf32>
  func.return %r : tensor<9x4096x512xf32>
}

// CHECK-LABEL: @a_repeat_along_the_lanes_is_looked_up
// CHECK:         xla.lookup {{.*}} -> tensor<4096x128xf32>
func.func @a_repeat_along_the_lanes_is_looked_up(%x: tensor<4096x64xf32>) -> tensor<4096x128xf32> {
  %pairs = xla.broadcast %x, dims = [0, 1] : tensor<4096x64xf32> -> tensor<4096x64x2xf32>
  %r = xla.reshape %pairs : tensor<4096x64x2xf32> -> tensor<4096x128xf32>
  func.return %r : tensor<4096x128xf32>
}

// CHECK-LABEL: @a_repeat_of_whole_rows_stays
// CHECK-NOT:     xla.lookup
// CHECK:         return
func.func @a_repeat_of_whole_rows_stays(%x: tensor<4096x128xf32>) -> tensor<8192x128xf32> {
  %pairs = xla.broadcast %x, dims = [0, 2] : tensor<4096x128xf32> -> tensor<4096x2x128xf32>
  %r = xla.reshape %pairs : tensor<4096x2x128xf32> -> tensor<8192x128xf32>
  func.return %r : tensor<8192x128xf32>
}
