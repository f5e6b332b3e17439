// RUN: tpu-opt %s --split-input-file -p xla-legalize-types | filecheck %s

// CHECK-LABEL: @f16_computes_in_f32
// CHECK-SAME:    tensor<4xf16>) -> tensor<4xf16>
// CHECK-NEXT:    xla.reinterpret {{.*}} : tensor<4xf16> -> tensor<4xui16>
// CHECK:         xla.exponential {{.*}} : tensor<4xf32>
// CHECK:         xla.round_nearest_even
// CHECK-NOT:     ui16
// CHECK:         xla.tanh {{.*}} : tensor<4xf32>
// CHECK-NOT:     xla.round_nearest_even
// CHECK:         %[[RESULT:.+]] = xla.reinterpret {{.*}} : tensor<4xui16> -> tensor<4xf16>
// CHECK-NEXT:    return %[[RESULT]] :
func.func @f16_computes_in_f32(%x: tensor<4xf16>) -> tensor<4xf16> {
  %a = xla.exponential %x : tensor<4xf16> -> tensor<4xf16>
  %b = xla.tanh %a : tensor<4xf16> -> tensor<4xf16>
  func.return %b : tensor<4xf16>
}

// -----
// CHECK-LABEL: @bf16_is_kept
// CHECK-NEXT:    xla.exponential {{.*}} : tensor<4xbf16>
// CHECK-NEXT:    return
func.func @bf16_is_kept(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %a = xla.exponential %x : tensor<4xbf16> -> tensor<4xbf16>
  func.return %a : tensor<4xbf16>
}

// -----
// CHECK-LABEL: @f8_moves_as_bits
// CHECK-NEXT:    xla.reinterpret
// CHECK-NEXT:    xla.reverse {{.*}} : tensor<4xui8>
// CHECK-NEXT:    xla.reinterpret
// CHECK-NEXT:    return
func.func @f8_moves_as_bits(%x: tensor<4xf8E5M2>) -> tensor<4xf8E5M2> {
  %a = xla.reverse %x, dims = [0] : tensor<4xf8E5M2> -> tensor<4xf8E5M2>
  func.return %a : tensor<4xf8E5M2>
}

// -----
// CHECK-LABEL: @an_unused_high_word_is_not_read
// CHECK-NEXT:    xla.reinterpret {{.*}} : tensor<3x5xi64> -> tensor<3x10xui32>
// CHECK-NEXT:    xla.slice {{.*}} starts = [0, 0], limits = [3, 9], strides = [1, 2]
// CHECK-NEXT:    xla.multiply {{.*}} : tensor<3x5xui32>
// CHECK-NEXT:    xla.convert {{.*}} -> tensor<3x5xi32>
// CHECK-NEXT:    return
func.func @an_unused_high_word_is_not_read(%x: tensor<3x5xi64>) -> tensor<3x5xi32> {
  %a = xla.multiply %x, %x : tensor<3x5xi64>, tensor<3x5xi64> -> tensor<3x5xi64>
  %b = xla.convert %a : tensor<3x5xi64> -> tensor<3x5xi32>
  func.return %b : tensor<3x5xi32>
}

// -----
// CHECK-LABEL: @widened_i32_compares_in_one_word
// CHECK:         xla.compare
// CHECK-NEXT:    return
func.func @widened_i32_compares_in_one_word(%x: tensor<4xi32>) -> tensor<4xi1> {
  %wide = xla.convert %x : tensor<4xi32> -> tensor<4xi64>
  %limit = xla.constant dense<-5> : tensor<4xi64>
  %less = xla.compare %wide, %limit, direction = "LT" : tensor<4xi64>, tensor<4xi64> -> tensor<4xi1>
  func.return %less : tensor<4xi1>
}

// -----
// CHECK-LABEL: @a_power_of_two_divides_by_shifting
// CHECK-NOT:     xla.divide
// CHECK-NOT:     xla.multiply
// CHECK:         return
func.func @a_power_of_two_divides_by_shifting(%x: tensor<4xi64>) -> tensor<4xi64> {
  %divisor = xla.constant dense<1024> : tensor<4xi64>
  %a = xla.divide %x, %divisor : tensor<4xi64>, tensor<4xi64> -> tensor<4xi64>
  func.return %a : tensor<4xi64>
}

// -----
// CHECK-LABEL: @the_host_keeps_its_types
// CHECK-SAME:    (%[[X:[a-z0-9_]+]]:
// CHECK-NEXT:    xla.host %[[X]],
// CHECK:           xla.convert {{.*}} : tensor<4xi64> -> tensor<4xf64>
// CHECK-NEXT:      xla.convert {{.*}} : tensor<4xf64> -> tensor<4xf16>
// CHECK:         xla.reinterpret {{.*}} : tensor<4xf16> -> tensor<4xui16>
func.func @the_host_keeps_its_types(%x: tensor<4xi64>) -> (tensor<4xf64>, tensor<4xf32>) {
  %wide, %half = xla.host %x, reasons = ["f64", "f64"] : tensor<4xi64> -> tensor<4xf64>, tensor<4xf16> {
  ^bb0(%y: tensor<4xi64>):
    %a = xla.convert %y : tensor<4xi64> -> tensor<4xf64>
    %b = xla.convert %a : tensor<4xf64> -> tensor<4xf16>
    xla.yield %a, %b : tensor<4xf64>, tensor<4xf16>
  }
  %single = xla.convert %half : tensor<4xf16> -> tensor<4xf32>
  func.return %wide, %single : tensor<4xf64>, tensor<4xf32>
}
