// NOTE: 'tpu-checks update' wrote the checks, and refreshes them.
// RUN: tpu-opt %s --load=%S/../example_plugin.py --example-expand --check-values | filecheck %s

// CHECK-LABEL: func.func @main(
// CHECK-SAME:    %[[X:[a-zA-Z0-9_$.]+]]: tensor<16x128xf32>) -> tensor<16x128xf32> {
// CHECK-NEXT:    %[[SOFT:[a-zA-Z0-9_$.]+]] = xla.abs %[[X]] : tensor<16x128xf32>
// CHECK-NEXT:    %[[SOFT_2:[a-zA-Z0-9_$.]+]] = xla.constant dense<1.0> : tensor<16x128xf32>
// CHECK-NEXT:    %[[SOFT_3:[a-zA-Z0-9_$.]+]] = xla.add %[[SOFT]], %[[SOFT_2]] : tensor<16x128xf32>
// CHECK-NEXT:    %[[SOFT_4:[a-zA-Z0-9_$.]+]] = xla.divide %[[X]], %[[SOFT_3]] : tensor<16x128xf32>
// CHECK-NEXT:    %[[TWO:[a-zA-Z0-9_$.]+]] = xla.constant dense<2.0> : tensor<16x128xf32>
// CHECK-NEXT:    %[[Y:[a-zA-Z0-9_$.]+]] = xla.multiply %[[SOFT_4]], %[[TWO]] : tensor<16x128xf32>
// CHECK-NEXT:    func.return %[[Y]] : tensor<16x128xf32>
// CHECK-NEXT:  }
func.func @main(%x: tensor<16x128xf32>) -> tensor<16x128xf32> {
  %soft = example.softsign %x : tensor<16x128xf32>
  %two = xla.constant dense<2.0> : tensor<16x128xf32>
  %y = xla.multiply %soft, %two : tensor<16x128xf32>
  func.return %y : tensor<16x128xf32>
}
