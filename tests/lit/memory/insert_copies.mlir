// RUN: tpu-opt %s --split-input-file --xla-fuse --tpu-tile --tpu-insert-copies | filecheck %s

// CHECK-LABEL: @an_argument_is_not_updated_in_place
// CHECK-SAME:    (%[[X:\w+]]:
// CHECK:         %[[COPY:.+]] = xla.copy %[[X]] :
// CHECK-NEXT:    tpu.launch %[[COPY]],
func.func @an_argument_is_not_updated_in_place(%x: tensor<256xf32>, %u: tensor<8xf32>, %i: tensor<i32>) -> tensor<256xf32> {
  %y = xla.dynamic_update_slice %x, %u, %i : tensor<256xf32>, tensor<8xf32>, tensor<i32> -> tensor<256xf32>
  func.return %y : tensor<256xf32>
}

// -----

// CHECK-LABEL: @a_donated_one_is
// CHECK-NOT:     xla.copy
// CHECK:         return
func.func @a_donated_one_is(%x: tensor<256xf32> {tpu.donated}, %u: tensor<8xf32>, %i: tensor<i32>) -> tensor<256xf32> {
  %y = xla.dynamic_update_slice %x, %u, %i : tensor<256xf32>, tensor<8xf32>, tensor<i32> -> tensor<256xf32>
  func.return %y : tensor<256xf32>
}

// -----

// CHECK-LABEL: @unless_it_is_read_later
// CHECK-SAME:    (%[[X:\w+]]:
// CHECK:         %[[COPY:.+]] = xla.copy %[[X]] :
// CHECK-NEXT:    tpu.launch %[[COPY]],
// CHECK-NEXT:    tpu.launch %[[X]],
func.func @unless_it_is_read_later(%x: tensor<256xf32> {tpu.donated}, %u: tensor<8xf32>, %i: tensor<i32>) -> tensor<256xf32> {
  %y = xla.dynamic_update_slice %x, %u, %i : tensor<256xf32>, tensor<8xf32>, tensor<i32> -> tensor<256xf32>
  %z = xla.add %x, %y : tensor<256xf32>
  func.return %z : tensor<256xf32>
}

// -----

// CHECK-LABEL: @each_result_has_its_own_buffer
// CHECK-SAME:    (%[[X:\w+]]:
// CHECK-NEXT:    %[[Y:.+]] = tpu.launch
// CHECK-NEXT:    %[[AGAIN:.+]] = xla.copy %[[Y]] :
// CHECK-NEXT:    %[[SAME:.+]] = xla.copy %[[X]] :
// CHECK-NEXT:    return %[[Y]], %[[AGAIN]], %[[SAME]] :
func.func @each_result_has_its_own_buffer(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %y = xla.tanh %x : tensor<8xf32>
  func.return %y, %y, %x : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @swapped_carries_get_out_of_each_others_way
// CHECK:         xla.yield
// CHECK:         ^{{\w+}}(%[[A:\w+]]: tensor<8xf32>, %[[B:\w+]]: tensor<8xf32>, %[[KEPT:\w+]]: tensor<8xf32>):
// CHECK-NEXT:      %[[OLD_B:.+]] = xla.copy %[[B]] :
// CHECK-NEXT:      %[[OLD_A:.+]] = xla.copy %[[A]] :
// CHECK-NEXT:      %[[NEW_A:.+]] = xla.copy %[[OLD_B]] :
// CHECK-NEXT:      %[[NEW_B:.+]] = xla.copy %[[OLD_A]] :
// CHECK-NEXT:      xla.yield %[[NEW_A]], %[[NEW_B]], %[[KEPT]] :
func.func @swapped_carries_get_out_of_each_others_way(%x: tensor<8xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %p, %q, %r = xla.while %x, %x, %x : tensor<8xf32>, tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>, tensor<8xf32>, tensor<8xf32> {
  ^bb0(%a: tensor<8xf32>, %b: tensor<8xf32>, %kept: tensor<8xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%a: tensor<8xf32>, %b: tensor<8xf32>, %kept: tensor<8xf32>):
    xla.yield %b, %a, %kept : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
  }
  func.return %p : tensor<8xf32>
}

// -----

// CHECK-LABEL: @a_carry_is_written_in_place_element_by_element_only
// CHECK:         xla.yield
// CHECK:         %[[A:.+]] = tpu.launch {{.*}}kernel = tanh
// CHECK-NEXT:    %[[B:.+]] = tpu.launch {{.*}}kernel = reverse
// CHECK-NEXT:    %[[COPY:.+]] = xla.copy %[[B]] :
// CHECK-NEXT:    xla.yield %[[A]], %[[COPY]] :
func.func @a_carry_is_written_in_place_element_by_element_only(%x: tensor<8xf32>, %y: tensor<16xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %p, %q = xla.while %x, %y : tensor<8xf32>, tensor<16xf32> -> tensor<8xf32>, tensor<16xf32> {
  ^bb0(%a: tensor<8xf32>, %b: tensor<16xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%a: tensor<8xf32>, %b: tensor<16xf32>):
    %c = xla.tanh %a : tensor<8xf32>
    %d = xla.reverse %b, dims = [0] : tensor<16xf32>
    xla.yield %c, %d : tensor<8xf32>, tensor<16xf32>
  }
  func.return %p : tensor<8xf32>
}

// -----

// CHECK-LABEL: @a_branch_takes_over_a_spent_value_only
// CHECK:         %[[SPENT:.+]] = tpu.launch {{.*}}kernel = tanh
// CHECK:         xla.case %{{\w+}}, %[[SPENT]], aliases = [1]
// CHECK-NEXT:      %[[COPY:.+]] = xla.copy
// CHECK-NEXT:      xla.yield %[[COPY]], %[[SPENT]] :
func.func @a_branch_takes_over_a_spent_value_only(%x: tensor<8xf32>, %arm: tensor<i32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %spent = xla.tanh %x : tensor<8xf32>
  %p, %q = xla.case %arm : tensor<i32> -> tensor<8xf32>, tensor<8xf32> {
    xla.yield %x, %spent : tensor<8xf32>, tensor<8xf32>
  } {
    %new = xla.negate %spent : tensor<8xf32>
    xla.yield %x, %new : tensor<8xf32>, tensor<8xf32>
  }
  func.return %p, %q : tensor<8xf32>, tensor<8xf32>
}
