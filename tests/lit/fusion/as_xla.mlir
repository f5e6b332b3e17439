// RUN: tpu-opt %s --split-input-file -p 'xla-layouts{orders=false copies=true},xla-fuse{as-xla=true}' | filecheck %s
// A reshape through a linear layout is copied back into tiles.
// CHECK-LABEL: @main
// CHECK:         label = tanh_0
// CHECK:         label = copy_0
// CHECK:         label = exponential_0
func.func @main(%x: tensor<256x256xf32>) -> tensor<512x128xf32> {
  %a = xla.tanh %x : tensor<256x256xf32>
  %b = xla.reshape %a : tensor<256x256xf32> -> tensor<512x128xf32>
  %c = xla.exponential %b : tensor<512x128xf32>
  func.return %c : tensor<512x128xf32>
}

// -----

// A transpose that changes the rows is a copy.
// CHECK-LABEL: @main
// CHECK:         label = transpose_0
// CHECK:         label = tanh_0
func.func @main(%x: tensor<4x16x64x128xf32>) -> tensor<4x64x16x128xf32> {
  %a = xla.transpose %x, dims = [0, 2, 1, 3] : tensor<4x16x64x128xf32> -> tensor<4x64x16x128xf32>
  %b = xla.tanh %a : tensor<4x64x16x128xf32>
  func.return %b : tensor<4x64x16x128xf32>
}

// -----

// One that moves whole tiles is not.
// CHECK-LABEL: @main
// CHECK:         label = tanh_0
// CHECK-NOT:     xla.fusion
func.func @main(%x: tensor<4x16x64x128xf32>) -> tensor<16x4x64x128xf32> {
  %a = xla.transpose %x, dims = [1, 0, 2, 3] : tensor<4x16x64x128xf32> -> tensor<16x4x64x128xf32>
  %b = xla.tanh %a : tensor<16x4x64x128xf32>
  func.return %b : tensor<16x4x64x128xf32>
}

// -----

// Each matmul computes its operand itself, although that doubles what it reads.
// CHECK-LABEL: @main
// CHECK:         label = dot_0
// CHECK:           xla.multiply
// CHECK:         label = dot_1
// CHECK:           xla.multiply
// CHECK-NOT:     xla.fusion
func.func @main(%x: tensor<2048x512xf32>, %y: tensor<2048x512xf32>, %v: tensor<512x128xbf16>, %w: tensor<512x128xbf16>) -> (tensor<2048x128xbf16>, tensor<2048x128xbf16>) {
  %p = xla.multiply %x, %y : tensor<2048x512xf32>
  %n = xla.convert %p : tensor<2048x512xf32> -> tensor<2048x512xbf16>
  %a = xla.dot %n, %v, lhs_contract = [1], rhs_contract = [0] : tensor<2048x512xbf16>, tensor<512x128xbf16> -> tensor<2048x128xbf16>
  %b = xla.dot %n, %w, lhs_contract = [1], rhs_contract = [0] : tensor<2048x512xbf16>, tensor<512x128xbf16> -> tensor<2048x128xbf16>
  func.return %a, %b : tensor<2048x128xbf16>, tensor<2048x128xbf16>
}

// -----

// A matmul does not store its operand for others.
// CHECK-LABEL: @main
// CHECK:         label = tanh_0
// CHECK:         label = dot_0
func.func @main(%x: tensor<2048x512xf32>, %w: tensor<512x128xf32>) -> (tensor<2048x512xf32>, tensor<2048x128xf32>) {
  %t = xla.tanh %x : tensor<2048x512xf32>
  %a = xla.dot %t, %w, lhs_contract = [1], rhs_contract = [0] : tensor<2048x512xf32>, tensor<512x128xf32> -> tensor<2048x128xf32>
  func.return %t, %a : tensor<2048x512xf32>, tensor<2048x128xf32>
}

// -----

// No tile can follow both reshapes, however small the work before them is.
// CHECK-LABEL: @main
// CHECK:         label = tanh_0
// CHECK:         label = dot_0
func.func @main(%x: tensor<2x4x16x16xf32>, %y: tensor<8x16x16xf32>, %z: tensor<2x4x16x16xf32>) -> tensor<2x4x16x16xf32> {
  %t = xla.tanh %x : tensor<2x4x16x16xf32>
  %a = xla.reshape %t : tensor<2x4x16x16xf32> -> tensor<8x16x16xf32>
  %p = xla.dot %a, %y, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<8x16x16xf32>
  %b = xla.reshape %p : tensor<8x16x16xf32> -> tensor<2x4x16x16xf32>
  %s = xla.add %b, %z : tensor<2x4x16x16xf32>
  func.return %s : tensor<2x4x16x16xf32>
}
