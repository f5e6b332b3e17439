// RUN: tpu-opt %s -p 'spmd-move-across-trips{always=true}' --split-input-file | filecheck %s

// The first weight comes a trip ahead. The second can come while the first is multiplied.
// CHECK-LABEL: @layers
// CHECK:         %[[FIRST:.+]] = xla.all_gather
// CHECK-NEXT:    xla.while %{{.*}}, %{{.*}}, %[[FIRST]]
// CHECK:         xla.dot
// CHECK:         xla.all_gather
// CHECK-NEXT:    xla.dot
// CHECK:         %[[NEXT:.+]] = xla.all_gather
// CHECK-NEXT:    xla.yield %{{.*}}, %{{.*}}, %[[NEXT]]
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @layers(%x: tensor<8x8xf32>, %u: tensor<12x8xf32>, %v: tensor<12x8xf32>) -> tensor<8x8xf32> {
    %0 = xla.constant dense<0> : tensor<i32>
    %4 = xla.constant dense<4> : tensor<i32>
    %12 = xla.constant dense<12> : tensor<i32>
    %n, %y = xla.while %0, %x : tensor<i32>, tensor<8x8xf32> -> tensor<i32>, tensor<8x8xf32> {
    ^bb0(%i: tensor<i32>, %a: tensor<8x8xf32>):
      %more = xla.compare %i, %12, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %more : tensor<i1>
    } {
    ^bb1(%i: tensor<i32>, %a: tensor<8x8xf32>):
      %our_u = xla.dynamic_slice %u, %i, %0, sizes = [4, 8] : tensor<12x8xf32>, tensor<i32>, tensor<i32> -> tensor<4x8xf32>
      %all_u = xla.all_gather %our_u, groups = [[0, 1]], dim = 0 : tensor<4x8xf32> -> tensor<8x8xf32>
      %b = xla.dot %a, %all_u, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>
      %our_v = xla.dynamic_slice %v, %i, %0, sizes = [4, 8] : tensor<12x8xf32>, tensor<i32>, tensor<i32> -> tensor<4x8xf32>
      %all_v = xla.all_gather %our_v, groups = [[0, 1]], dim = 0 : tensor<4x8xf32> -> tensor<8x8xf32>
      %c = xla.dot %b, %all_v, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>
      %j = xla.add %i, %4 : tensor<i32>
      xla.yield %j, %c : tensor<i32>, tensor<8x8xf32>
    }
    func.return %y : tensor<8x8xf32>
  }
}

// -----

// Nothing is left of the trip to hide the second sum. The first has a matmul after it.
// CHECK-LABEL: @gradients
// CHECK:         xla.while
// CHECK:         xla.compare
// CHECK:         xla.reduce_scatter %{{.*}} : tensor<16x8xf32>
// CHECK:         xla.reduce_scatter %{{.*}} : tensor<8x8xf32>
// CHECK:         xla.dot
// CHECK-NOT:     xla.reduce_scatter
// CHECK:         xla.yield
// CHECK:         xla.reduce_scatter %{{.*}} : tensor<16x8xf32>
// CHECK-NEXT:    xla.dynamic_update_slice
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @gradients(%x: tensor<8x8xf32>, %y: tensor<16x8xf32>, %stack: tensor<24x8xf32>) -> (tensor<24x8xf32>, tensor<24x8xf32>) {
    %0 = xla.constant dense<0> : tensor<i32>
    %1 = xla.constant dense<1> : tensor<i32>
    %3 = xla.constant dense<3> : tensor<i32>
    %n, %u, %v = xla.while %0, %stack, %stack : tensor<i32>, tensor<24x8xf32>, tensor<24x8xf32> -> tensor<i32>, tensor<24x8xf32>, tensor<24x8xf32> {
    ^bb0(%i: tensor<i32>, %a: tensor<24x8xf32>, %b: tensor<24x8xf32>):
      %more = xla.compare %i, %3, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %more : tensor<i1>
    } {
    ^bb1(%i: tensor<i32>, %a: tensor<24x8xf32>, %b: tensor<24x8xf32>):
      %early = xla.reduce_scatter %x, groups = [[0, 1]], dim = 0 : tensor<8x8xf32> -> tensor<4x8xf32>
      %new_a = xla.dynamic_update_slice %a, %early, %i, %0 : tensor<24x8xf32>, tensor<4x8xf32>, tensor<i32>, tensor<i32> -> tensor<24x8xf32>
      %product = xla.dot %y, %x, lhs_contract = [1], rhs_contract = [0] : tensor<16x8xf32>, tensor<8x8xf32> -> tensor<16x8xf32>
      %late = xla.reduce_scatter %product, groups = [[0, 1]], dim = 0 : tensor<16x8xf32> -> tensor<8x8xf32>
      %new_b = xla.dynamic_update_slice %b, %late, %i, %0 : tensor<24x8xf32>, tensor<8x8xf32>, tensor<i32>, tensor<i32> -> tensor<24x8xf32>
      %j = xla.add %i, %1 : tensor<i32>
      xla.yield %j, %new_a, %new_b : tensor<i32>, tensor<24x8xf32>, tensor<24x8xf32>
    }
    func.return %u, %v : tensor<24x8xf32>, tensor<24x8xf32>
  }
}

// -----

// A sum over the chips may wait until the trips are added up. A maximum may not.
// CHECK-LABEL: @microbatches
// CHECK:         %new_a = xla.add %{{.*}}, %x
// CHECK-NEXT:    xla.all_reduce {{.*}}maximum
// CHECK:         xla.yield
// CHECK:         %[[SUM:.+]] = xla.all_reduce
// CHECK-NEXT:    xla.add %start, %[[SUM]]
builtin.module attributes {xla.chips = #xla.field<2>} {
  func.func @microbatches(%x: tensor<8xf32>, %start: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
    %0 = xla.constant dense<0> : tensor<i32>
    %1 = xla.constant dense<1> : tensor<i32>
    %3 = xla.constant dense<3> : tensor<i32>
    %n, %u, %v = xla.while %0, %start, %start : tensor<i32>, tensor<8xf32>, tensor<8xf32> -> tensor<i32>, tensor<8xf32>, tensor<8xf32> {
    ^bb0(%i: tensor<i32>, %a: tensor<8xf32>, %b: tensor<8xf32>):
      %more = xla.compare %i, %3, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %more : tensor<i1>
    } {
    ^bb1(%i: tensor<i32>, %a: tensor<8xf32>, %b: tensor<8xf32>):
      %sum = xla.all_reduce %x, groups = [[0, 1]] : tensor<8xf32>
      %new_a = xla.add %a, %sum : tensor<8xf32>
      %largest = xla.all_reduce %x, groups = [[0, 1]], combiner = maximum : tensor<8xf32>
      %new_b = xla.add %b, %largest : tensor<8xf32>
      %j = xla.add %i, %1 : tensor<i32>
      xla.yield %j, %new_a, %new_b : tensor<i32>, tensor<8xf32>, tensor<8xf32>
    }
    func.return %u, %v : tensor<8xf32>, tensor<8xf32>
  }
}
