// RUN: tpu-opt %s -p xla-mixed-precision | filecheck %s

// CHECK-LABEL: @only_what_lies_between_dots_is_narrowed
// CHECK:         xla.dot {{.*}} : tensor<8x8xbf16>{{$}}
// CHECK:         %[[ACTIVE:.+]] = xla.maximum {{.*}} : tensor<8x8xbf16>
// CHECK:         %[[LAST:.+]] = xla.dot %[[ACTIVE]], {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT:    xla.subtract %w, %[[LAST]] : tensor<8x8xf32>
// CHECK-NEXT:    xla.dot %x, %w, {{.*}}highest
func.func @only_what_lies_between_dots_is_narrowed(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %zero = xla.constant dense<0.0> : tensor<8x8xf32>
  %hidden = xla.dot %x, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  %active = xla.maximum %hidden, %zero : tensor<8x8xf32>
  %last = xla.dot %active, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  %updated = xla.subtract %w, %last : tensor<8x8xf32>
  %exact = xla.dot %x, %w, precision = highest, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  func.return %updated, %exact : tensor<8x8xf32>, tensor<8x8xf32>
}
