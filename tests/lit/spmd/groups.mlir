// RUN: tpu-opt %s -p spmd-partition | filecheck %s

// The argument is unused, but it keeps its split and lends it to its own group alone.
// CHECK: func.func @main(%{{.+}}: tensor<4xf32>) -> (tensor<4xf32>, tensor<8xf32>)
module attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @m = <["x"=2]>
  func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}) -> (tensor<8xf32>, tensor<8xf32>) {
    %alike = stablehlo.iota dim = 0 : tensor<8xf32>
    %other = stablehlo.iota dim = 0 : tensor<8xf32>
    sdy.sharding_group %a group_id=0 : tensor<8xf32>
    sdy.sharding_group %alike group_id=0 : tensor<8xf32>
    sdy.sharding_group %other group_id=1 : tensor<8xf32>
    return %alike, %other : tensor<8xf32>, tensor<8xf32>
  }
}
