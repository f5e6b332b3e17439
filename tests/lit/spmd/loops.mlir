// RUN: tpu-opt %s -p 'spmd-move-across-trips{always=true}' | filecheck %s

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
