// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-insert-copies --print-buffer-liveness \
// RUN:   | filecheck %s

// A view shares its operand's buffer, and keeps it live.
// CHECK:      buffer 0: 4096 bytes, live [0, 2) %x
// CHECK-NEXT: buffer 1: 4096 bytes, live [1, 4) %a, %view
// CHECK-NEXT: buffer 2: 4096 bytes, live [3, 5) %b
// CHECK-NEXT: peak: 8192 bytes
func.func @main(%x: tensor<8x128xf32>) -> tensor<1x8x128xf32> {
  %a = xla.tanh %x : tensor<8x128xf32>
  %view = xla.reshape %a : tensor<8x128xf32> -> tensor<1x8x128xf32>
  %b = xla.tanh %view : tensor<1x8x128xf32>
  func.return %b : tensor<1x8x128xf32>
}

// -----

// What a loop reads from outside lasts until the loop's end, not just until the op that reads it.
// CHECK-NEXT: buffer 0: 512 bytes, live [0, 6) %x
// CHECK-NEXT: buffer 1: 512 bytes, live [0, 5) %outside
func.func @main(%x: tensor<8xf32> {tpu.donated}, %outside: tensor<8xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %y = xla.while %x : tensor<8xf32> {
  ^bb0(%a: tensor<8xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%a: tensor<8xf32>):
    %b = xla.add %a, %outside : tensor<8xf32>
    xla.yield %b : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}
