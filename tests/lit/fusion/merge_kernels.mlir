// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-merge-kernels | filecheck %s

// CHECK:       tpu.kernel @tanh_0
// CHECK-NOT:   tpu.kernel
// CHECK-LABEL: @equal_kernels_merge
// CHECK-NEXT:    kernel = tanh_0 :
// CHECK-NEXT:    kernel = tanh_0, origin = tanh_1 :
func.func @equal_kernels_merge(%x: tensor<8x128xf32>) -> tensor<8x128xf32> {
  %a = xla.tanh %x : tensor<8x128xf32>
  %b = xla.fusion %a, label = tanh_1, vmem_bytes = 65536 : tensor<8x128xf32> {
  ^bb0(%block: tensor<8x128xf32>):
    %c = xla.tanh %block : tensor<8x128xf32>
    xla.yield %c : tensor<8x128xf32>
  }
  func.return %b : tensor<8x128xf32>
}

// -----

// CHECK-LABEL: @constants_differ
// CHECK-NEXT:    kernel = add_0 :
// CHECK-NEXT:    kernel = add_1 :
func.func @constants_differ(%x: tensor<8x128xf32>) -> tensor<8x128xf32> {
  %one = xla.constant dense<1.0> : tensor<8x128xf32>
  %two = xla.constant dense<2.0> : tensor<8x128xf32>
  %a = xla.add %x, %one : tensor<8x128xf32>
  %b = xla.add %a, %two : tensor<8x128xf32>
  func.return %b : tensor<8x128xf32>
}

// -----

// CHECK-LABEL: @layouts_differ
// CHECK-NEXT:    kernel = tanh_0 :
// CHECK-NEXT:    kernel = tanh_1 :
func.func @layouts_differ(%x: tensor<8x256xf32>) -> tensor<8x256xf32> {
  %a = xla.tanh %x : tensor<8x256xf32> -> tensor<8x256xf32, #tpu.storage<linear>>
  %b = xla.tanh %a : tensor<8x256xf32, #tpu.storage<linear>> -> tensor<8x256xf32>
  func.return %b : tensor<8x256xf32>
}
