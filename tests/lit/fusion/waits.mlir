// RUN: tpu-opt %s --xla-fuse --split-input-file | filecheck %s
// RUN: tpu-opt %s --xla-fuse=overlap=false --split-input-file | filecheck %s --check-prefix=BLOCKING

// The matmul and the update both read %w, but only the update needs the sum.
// CHECK-LABEL:    @a_matmul_stays_free_to_hide_a_sum
// CHECK:            xla.all_reduce
// CHECK-COUNT-2:    xla.fusion
// BLOCKING-LABEL: @a_matmul_stays_free_to_hide_a_sum
// BLOCKING:         xla.all_reduce
// BLOCKING:         xla.fusion
// BLOCKING-NOT:     xla.fusion
// BLOCKING:         func.return
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @a_matmul_stays_free_to_hide_a_sum(%x: tensor<2048x2048xbf16>, %g: tensor<2048x2048xbf16>, %w: tensor<2048x2048xbf16>) -> (tensor<2048x2048xbf16>, tensor<2048x2048xbf16>) {
    %0 = xla.dot %x, %x, lhs_contract = [0], rhs_contract = [0] : tensor<2048x2048xbf16>
    %1 = xla.all_reduce %0, groups = [[0, 1]], combiner = add : tensor<2048x2048xbf16>
    %2 = xla.dot %g, %w, lhs_contract = [1], rhs_contract = [1] : tensor<2048x2048xbf16>
    %3 = xla.add %w, %1 : tensor<2048x2048xbf16>
    func.return %2, %3 : tensor<2048x2048xbf16>, tensor<2048x2048xbf16>
  }
}

// -----

// CHECK-LABEL:    @a_sum_of_an_argument_can_start_early
// CHECK:            xla.all_reduce
// CHECK:            xla.fusion
// CHECK-NOT:        xla.fusion
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @a_sum_of_an_argument_can_start_early(%x: tensor<2048x2048xbf16>, %g: tensor<2048x2048xbf16>, %w: tensor<2048x2048xbf16>) -> (tensor<2048x2048xbf16>, tensor<2048x2048xbf16>) {
    %1 = xla.all_reduce %x, groups = [[0, 1]], combiner = add : tensor<2048x2048xbf16>
    %2 = xla.dot %g, %w, lhs_contract = [1], rhs_contract = [1] : tensor<2048x2048xbf16>
    %3 = xla.add %w, %1 : tensor<2048x2048xbf16>
    func.return %2, %3 : tensor<2048x2048xbf16>, tensor<2048x2048xbf16>
  }
}
