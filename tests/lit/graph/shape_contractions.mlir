// RUN: tpu-opt %s --split-input-file -p xla-shape-contractions | filecheck %s

// CHECK-LABEL: @inner_products_leave_the_matrix_unit
// CHECK:         xla.multiply {{.*}} : tensor<512x64xf32>
// CHECK:         xla.reduce
// CHECK:         xla.dot %m, %x
func.func @inner_products_leave_the_matrix_unit(%x: tensor<512x64xf32>, %m: tensor<512x256x64xf32>) -> (tensor<512xf32>, tensor<512x256xf32>) {
  %inner = xla.dot %x, %x, lhs_batch = [0], rhs_batch = [0], lhs_contract = [1], rhs_contract = [1] : tensor<512x64xf32>, tensor<512x64xf32> -> tensor<512xf32>
  %tall = xla.dot %m, %x, lhs_batch = [0], rhs_batch = [0], lhs_contract = [2], rhs_contract = [1] : tensor<512x256x64xf32>, tensor<512x64xf32> -> tensor<512x256xf32>
  func.return %inner, %tall : tensor<512xf32>, tensor<512x256xf32>
}
