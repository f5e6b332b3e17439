// RUN: tpu-opt %s -p tpu-tile --split-input-file | filecheck %s

// CHECK: tpu.kernel @chosen({{.*}}) grid = [4, 2], {{.*}}depth = 3, schedule = {{"?}}trace
func.func @main(%x: tensor<64x256xf32>) -> tensor<64x256xf32> {
  %y = xla.fusion %x, label = chosen, tile = [16, 128], depth = 3, schedule = trace : tensor<64x256xf32> -> tensor<64x256xf32> {
  ^bb0(%a: tensor<64x256xf32>):
    %b = xla.negate %a : tensor<64x256xf32>
    xla.yield %b : tensor<64x256xf32>
  }
  func.return %y : tensor<64x256xf32>
}

// -----

// After an overrun of VMEM, the cost model decides.
// CHECK: tpu.kernel @overran
// CHECK-NOT: depth
// CHECK: size 64, 0 size 256]
func.func @main(%x: tensor<64x256xf32>) -> tensor<64x256xf32> {
  %y = xla.fusion %x, label = overran, tile = [16, 128], depth = 3, vmem_bytes = 1000000 : tensor<64x256xf32> -> tensor<64x256xf32> {
  ^bb0(%a: tensor<64x256xf32>):
    %b = xla.negate %a : tensor<64x256xf32>
    xla.yield %b : tensor<64x256xf32>
  }
  func.return %y : tensor<64x256xf32>
}
