// RUN: tpu-opt %s --split-input-file --xla-match-patterns | filecheck %s

// CHECK-LABEL: @vit_patch_embedding(
// CHECK-NOT:     xla.convolution
// CHECK:         xla.dot {{.*}}match = "vit_patch_embedding.0"
func.func @vit_patch_embedding(%0: tensor<16x32x32x3xf32>, %1: tensor<16x16x3x256xf32>, %2: tensor<256xf32>) -> tensor<16x2x2x256xf32> {
  %3 = xla.convolution %0, %1, strides = [16, 16], low = [0, 0], high = [0, 0], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x32x32x3xf32>, tensor<16x16x3x256xf32> -> tensor<16x2x2x256xf32>
  %4 = xla.broadcast %2, dims = [3] : tensor<256xf32> -> tensor<16x2x2x256xf32>
  %5 = xla.add %3, %4 : tensor<16x2x2x256xf32>
  func.return %5 : tensor<16x2x2x256xf32>
}

// -----

// CHECK-LABEL: @patches_that_overlap(
// CHECK-NOT:     match = "vit_patch_embedding.
func.func @patches_that_overlap(%0: tensor<16x32x32x3xf32>, %1: tensor<16x16x3x256xf32>, %2: tensor<256xf32>) -> tensor<16x3x3x256xf32> {
  %3 = xla.convolution %0, %1, strides = [8, 8], low = [0, 0], high = [0, 0], lhs_dilation = [1, 1], rhs_dilation = [1, 1] : tensor<16x32x32x3xf32>, tensor<16x16x3x256xf32> -> tensor<16x3x3x256xf32>
  %4 = xla.broadcast %2, dims = [3] : tensor<256xf32> -> tensor<16x3x3x256xf32>
  %5 = xla.add %3, %4 : tensor<16x3x3x256xf32>
  func.return %5 : tensor<16x3x3x256xf32>
}
