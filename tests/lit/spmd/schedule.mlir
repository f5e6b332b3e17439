// RUN: tpu-opt %s -p 'xla-fuse,tpu-tile,spmd-schedule' --split-input-file | filecheck %s

// CHECK-LABEL: @a_gather_starts_ahead_of_a_kernel
// CHECK-NEXT:    tpu.collective {{.*}} rounds = [0, 1, 2]
// CHECK-NEXT:    tpu.launch
// CHECK-NEXT:    tpu.collective {{.*}} rounds = [1, 2, 2]
// CHECK-NEXT:    tpu.launch
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @a_gather_starts_ahead_of_a_kernel(%x: tensor<1024x1024xbf16>, %w: tensor<512x1024xbf16>) -> tensor<1024x1024xbf16> {
    %0 = xla.dot %x, %x, lhs_contract = [1], rhs_contract = [0] : tensor<1024x1024xbf16>
    %1 = xla.all_gather %w, groups = [[0, 1]], dim = 0 : tensor<512x1024xbf16> -> tensor<1024x1024xbf16>
    %2 = xla.dot %0, %1, lhs_contract = [1], rhs_contract = [0] : tensor<1024x1024xbf16>
    func.return %2 : tensor<1024x1024xbf16>
  }
}

// -----

// CHECK-LABEL: @a_ring_moves_on_while_a_long_kernel_pauses
// CHECK-NEXT:    tpu.collective {{.*}} rounds = [0, 1, 4]
// CHECK-NEXT:    tpu.collective {{.*}} rounds = [1, 3, 4]{{.*}} pauses = [{{[0-9]+, [0-9]+}}]
// CHECK-NEXT:    tpu.launch {{.*}} lends =
// CHECK-NEXT:    tpu.collective {{.*}} rounds = [3, 4, 4]
builtin.module attributes {xla.chips = #xla.field<4>, tpu.topology = #xla.field<"4">} {
  func.func @a_ring_moves_on_while_a_long_kernel_pauses(%x: tensor<4096x4096xbf16>, %w: tensor<512x4096xbf16>) -> (tensor<4096x4096xbf16>, tensor<2048x4096xbf16>) {
    %0 = xla.dot %x, %x, lhs_contract = [1], rhs_contract = [0] : tensor<4096x4096xbf16>
    %1 = xla.all_gather %w, groups = [[0, 1, 2, 3]], dim = 0 : tensor<512x4096xbf16> -> tensor<2048x4096xbf16>
    func.return %0, %1 : tensor<4096x4096xbf16>, tensor<2048x4096xbf16>
  }
}

// -----

// CHECK-LABEL: @alone_it_runs_whole_and_a_small_one_sends_directly
// CHECK-NEXT:    tpu.collective {{.*}} direct = [0], rounds = [0, 2, 2]
// CHECK-NEXT:    tpu.collective {{.*}}]], rounds = [0, 4, 4]
builtin.module attributes {xla.chips = #xla.field<4>, tpu.topology = #xla.field<"4">} {
  func.func @alone_it_runs_whole_and_a_small_one_sends_directly(%x: tensor<8x128xf32>, %y: tensor<1024x1024xf32>) -> (tensor<32x128xf32>, tensor<4096x1024xf32>) {
    %0 = xla.all_gather %x, groups = [[0, 1, 2, 3]], dim = 0 : tensor<8x128xf32> -> tensor<32x128xf32>
    %1 = xla.all_gather %y, groups = [[0, 1, 2, 3]], dim = 0 : tensor<1024x1024xf32> -> tensor<4096x1024xf32>
    func.return %0, %1 : tensor<32x128xf32>, tensor<4096x1024xf32>
  }
}
