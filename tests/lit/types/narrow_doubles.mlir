// RUN: tpu-opt %s -p xla-narrow-doubles,xla-partition --split-input-file | filecheck %s

// CHECK-LABEL: @only_narrowed
// CHECK:         xla.reinterpret %{{.*}} : tensor<f64> -> tensor<2xui32>
// CHECK-NOT:     xla.host
// CHECK:         %[[RATE:.+]] = xla.bitcast %{{.*}} -> tensor<f32>
// CHECK-NEXT:    return %[[RATE]], %[[RATE]] :
func.func @only_narrowed(%x: tensor<f64>) -> (tensor<f32>, tensor<f32>) {
  %a = xla.convert %x : tensor<f64> -> tensor<f32>
  %b = xla.convert %x : tensor<f64> -> tensor<f32>
  func.return %a, %b : tensor<f32>, tensor<f32>
}

// -----

// CHECK-LABEL: @needs_the_host_anyway
// CHECK-NEXT:    xla.host
// CHECK:           xla.convert
// CHECK-NEXT:      xla.sqrt
func.func @needs_the_host_anyway(%x: tensor<f64>) -> (tensor<f32>, tensor<f64>) {
  %a = xla.convert %x : tensor<f64> -> tensor<f32>
  %b = xla.sqrt %x : tensor<f64>
  func.return %a, %b : tensor<f32>, tensor<f64>
}

// -----

// Going through f32 would round twice.
// CHECK-LABEL: @narrowed_further
// CHECK-NEXT:    xla.host
// CHECK:           xla.convert %{{.*}} : tensor<f64> -> tensor<f16>
func.func @narrowed_further(%x: tensor<f64>) -> tensor<f16> {
  %a = xla.convert %x : tensor<f64> -> tensor<f16>
  func.return %a : tensor<f16>
}

// -----

// CHECK-LABEL: @widened_to_compare
// CHECK-NEXT:    xla.compare %{{.*}} : tensor<8xf32>, tensor<8xf32> -> tensor<8xi1>
// CHECK-NEXT:    return
func.func @widened_to_compare(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xi1> {
  %a = xla.convert %x : tensor<8xf32> -> tensor<8xf64>
  %b = xla.convert %y : tensor<8xf32> -> tensor<8xf64>
  %less = xla.compare %a, %b, direction = LT : tensor<8xf64>, tensor<8xf64> -> tensor<8xi1>
  func.return %less : tensor<8xi1>
}

// -----

// f32 does not hold every i32.
// CHECK-LABEL: @integers_widened_to_compare
// CHECK-NEXT:    xla.host
func.func @integers_widened_to_compare(%x: tensor<8xf32>, %y: tensor<8xi32>) -> tensor<8xi1> {
  %a = xla.convert %x : tensor<8xf32> -> tensor<8xf64>
  %b = xla.convert %y : tensor<8xi32> -> tensor<8xf64>
  %less = xla.compare %a, %b, direction = LT : tensor<8xf64>, tensor<8xf64> -> tensor<8xi1>
  func.return %less : tensor<8xi1>
}
