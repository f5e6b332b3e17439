// RUN: tpu-opt %s -p 'spmd-partition,spmd-compress-gradients,spmd-collective-matmul,spmd-combine-all-reduces,spmd-legalize-collectives' --split-input-file | filecheck %s

// CHECK-LABEL: @contracted_dimensions_are_summed
// CHECK-SAME:    (%[[X:[a-z]+]]: tensor<8x4xf32>, %[[W:[a-z]+]]: tensor<4x128xf32>) -> tensor<8x128xf32>
// CHECK:         xla.dot %[[X]], %[[W]]
// CHECK-NEXT:    xla.convert {{.*}} -> tensor<8x128xbf16>
// CHECK-NEXT:    xla.all_reduce {{.*}} : tensor<8x128xbf16>
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @contracted_dimensions_are_summed(%x: tensor<8x8xf32>, %w: tensor<8x128xf32>) -> tensor<8x128xf32> {
    %0 = xla.shard %x, split = [[], [[2, 1]]] : tensor<8x8xf32>
    %1 = xla.dot %0, %w, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>, tensor<8x128xf32> -> tensor<8x128xf32>
    func.return %1 : tensor<8x128xf32>
  }
}

// -----

// CHECK-LABEL: @an_activation_is_not_compressed
// CHECK:         xla.all_reduce {{.*}} : tensor<128x128xf32>
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @an_activation_is_not_compressed(%x: tensor<128x128xf32>) -> tensor<128x128xf32> {
    %0 = xla.all_reduce %x, groups = [[0, 1]] : tensor<128x128xf32>
    %1 = xla.dot %0, %x, lhs_contract = [1], rhs_contract = [0] : tensor<128x128xf32>
    func.return %1 : tensor<128x128xf32>
  }
}

// -----

// CHECK-LABEL: @independent_all_reduces_are_combined
// CHECK:         xla.concatenate
// CHECK-NEXT:    xla.all_reduce {{.*}} : tensor<512xf32>
// CHECK:         xla.negate
// CHECK-NEXT:    xla.all_reduce {{.*}} : tensor<256xf32>
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @independent_all_reduces_are_combined(%x: tensor<256xf32>, %y: tensor<256xf32>) -> (tensor<256xf32>, tensor<256xf32>) {
    %0 = xla.all_reduce %x, groups = [[0, 1]] : tensor<256xf32>
    %1 = xla.negate %0 : tensor<256xf32>
    %2 = xla.all_reduce %y, groups = [[1, 0]] : tensor<256xf32>
    %3 = xla.all_reduce %1, groups = [[0, 1]] : tensor<256xf32>
    func.return %2, %3 : tensor<256xf32>, tensor<256xf32>
  }
}

// -----

// CHECK-LABEL: @only_pieces_that_are_not_whole_tiles_are_stacked
// CHECK-NEXT:    xla.all_gather {{.*}} -> tensor<16x128xf32>
// CHECK-NEXT:    xla.reshape {{.*}} -> tensor<1x7x128xf32>
// CHECK-NEXT:    xla.all_gather {{.*}} -> tensor<2x7x128xf32>
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @only_pieces_that_are_not_whole_tiles_are_stacked(%x: tensor<8x128xf32>, %y: tensor<7x128xf32>) -> (tensor<16x128xf32>, tensor<14x128xf32>) {
    %0 = xla.all_gather %x, groups = [[0, 1]], dim = 0 : tensor<8x128xf32> -> tensor<16x128xf32>
    %1 = xla.all_gather %y, groups = [[0, 1]], dim = 0 : tensor<7x128xf32> -> tensor<14x128xf32>
    func.return %0, %1 : tensor<16x128xf32>, tensor<14x128xf32>
  }
}

// -----

// CHECK-LABEL: @a_large_dot_becomes_a_ring
// CHECK:         xla.collective_permute
// CHECK-NOT:     xla.all_gather
// CHECK:         return
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @a_large_dot_becomes_a_ring(%x: tensor<2048x4096xbf16>, %w: tensor<4096x4096xbf16>) -> tensor<4096x4096xbf16> {
    %0 = xla.all_gather %x, groups = [[0, 1]], dim = 0 : tensor<2048x4096xbf16> -> tensor<4096x4096xbf16>
    %1 = xla.dot %0, %w, lhs_contract = [1], rhs_contract = [0] : tensor<4096x4096xbf16>
    func.return %1 : tensor<4096x4096xbf16>
  }
}

// -----

// CHECK-LABEL: @a_shift_sends_only_its_halo
// CHECK:         xla.collective_permute {{.*}} : tensor<1x128xf32>
// CHECK-NOT:     xla.all_gather
builtin.module attributes {xla.chips = #xla.field<4>} {
  func.func @a_shift_sends_only_its_halo(%x: tensor<32x128xf32>) -> tensor<31x128xf32> {
    %0 = xla.shard %x, split = [[[4, 1]], []] : tensor<32x128xf32>
    %1 = xla.slice %0, starts = [1, 0], limits = [32, 128], strides = [1, 1] : tensor<32x128xf32> -> tensor<31x128xf32>
    func.return %1 : tensor<31x128xf32>
  }
}

// -----

// CHECK-LABEL: @a_halo_larger_than_a_part_is_gathered
// CHECK-NOT:     xla.collective_permute
// CHECK:         xla.all_gather
builtin.module attributes {xla.chips = #xla.field<4>} {
  func.func @a_halo_larger_than_a_part_is_gathered(%x: tensor<32x128xf32>) -> tensor<20x128xf32> {
    %0 = xla.shard %x, split = [[[4, 1]], []] : tensor<32x128xf32>
    %1 = xla.slice %0, starts = [12, 0], limits = [32, 128], strides = [1, 1] : tensor<32x128xf32> -> tensor<20x128xf32>
    func.return %1 : tensor<20x128xf32>
  }
}
