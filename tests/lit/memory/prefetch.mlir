// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-insert-copies --tpu-place-on-chip \
// RUN:   --tpu-assign-buffers --tpu-prefetch=depth=1 | filecheck %s

// CHECK-LABEL: @weights_arrive_during_the_kernel_before
// CHECK-SAME:    %[[W:w\w*]]:
// CHECK-NEXT:    %[[STARTED:.+]] = tpu.start_copy %[[W]] {{.*}}vmem at
// CHECK-NEXT:    kernel = tanh
// CHECK-NEXT:    %[[THERE:.+]] = tpu.await_copy %[[STARTED]], %[[W]]
// CHECK-NEXT:    tpu.launch %{{\w+}}, %[[THERE]], kernel = dot
func.func @weights_arrive_during_the_kernel_before(%x: tensor<8x128xf32>, %w: tensor<128x128xf32>) -> tensor<8x128xf32> {
  %a = xla.tanh %x : tensor<8x128xf32>
  %b = xla.dot %a, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x128xf32>, tensor<128x128xf32> -> tensor<8x128xf32>
  func.return %b : tensor<8x128xf32>
}

// -----

// CHECK-LABEL: @but_not_if_nothing_hides_them
// CHECK-NOT:     tpu.start_copy
// CHECK:         return
func.func @but_not_if_nothing_hides_them(%x: tensor<8x4096xf32>, %w: tensor<4096x4096xf32>) -> tensor<8x4096xf32> {
  %a = xla.tanh %x : tensor<8x4096xf32>
  %b = xla.dot %a, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x4096xf32>, tensor<4096x4096xf32> -> tensor<8x4096xf32>
  func.return %b : tensor<8x4096xf32>
}

// -----

// CHECK-LABEL: @what_a_loop_reads_is_copied_once
// CHECK:         tpu.await_copy {{.*}}vmem at
// CHECK-NEXT:    xla.while
// CHECK-NOT:     tpu.start_copy
func.func @what_a_loop_reads_is_copied_once(%x: tensor<8x128xf32> {tpu.donated}, %w: tensor<128x128xf32>, %go: tensor<i1>) -> tensor<8x128xf32> {
  %y = xla.while %x : tensor<8x128xf32> {
  ^bb0(%a: tensor<8x128xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%a: tensor<8x128xf32>):
    %b = xla.dot %a, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x128xf32>, tensor<128x128xf32> -> tensor<8x128xf32>
    xla.yield %b : tensor<8x128xf32>
  }
  func.return %y : tensor<8x128xf32>
}
