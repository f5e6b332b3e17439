// RUN: tpu-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK:       xla.chips = #xla.field<8>
// CHECK-LABEL: @shardy
// CHECK:         xla.shard %{{.*}}, split = {{\[\[}}[2, 4], [2, 1]], []], open = [1]
// CHECK:         xla.to_local %{{.*}}, split = {{\[\[}}[4, 1]], []], manual = {{\[}}[4, 1]] : tensor<8x8xf32> -> tensor<2x8xf32>
// CHECK-NEXT:    xla.all_gather %{{.*}}, groups = {{\[}}[0, 1, 2, 3], [4, 5, 6, 7]], dim = 0
// CHECK-NEXT:    xla.to_global
module attributes {mhlo.num_partitions = 8 : i32} {
  sdy.mesh @m = <["a"=2, "b"=4]>
  func.func @shardy(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@m, [{"a", "b":(2)2}, {?}]>}) -> tensor<8x8xf32> {
    %0 = sdy.manual_computation(%x) in_shardings=[<@m, [{"b"}, {}]>] out_shardings=[<@m, [{}, {}]>] manual_axes={"b"} (%part: tensor<2x8xf32>) {
      %1 = "stablehlo.all_gather"(%part) <{all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = "b">]>, use_global_device_ids}> : (tensor<2x8xf32>) -> tensor<8x8xf32>
      sdy.return %1 : tensor<8x8xf32>
    } : (tensor<8x8xf32>) -> tensor<8x8xf32>
    return %0 : tensor<8x8xf32>
  }
}

// -----

// CHECK-LABEL: @gspmd
// CHECK-NEXT:    xla.shard %{{.*}}, split = {{\[\[}}[4, 1]], []] :
// CHECK-NEXT:    xla.shard %{{.*}}, split = {{\[}}[], {{\[}}[2, 4]]] :
func.func @gspmd(%x: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,1,2]<=[2,4]T(1,0) last_tile_dim_replicate}"}) -> (tensor<8x8xf32> {mhlo.sharding = "{devices=[1,2,4]0,1,2,3,4,5,6,7 last_tile_dim_replicate}"}) {
  return %x : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @asynchronous
// CHECK:         %[[ALL:.+]] = xla.all_gather
// CHECK-NEXT:    xla.negate %[[ALL]]
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @asynchronous(%x: tensor<3xf32>) -> tensor<6xf32> {
    %future = "stablehlo.async_start"(%x) ({
    ^bb0(%part: tensor<3xf32>):
      %all = "stablehlo.all_gather"(%part) <{all_gather_dim = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<3xf32>) -> tensor<6xf32>
      stablehlo.return %all : tensor<6xf32>
    }) : (tensor<3xf32>) -> !stablehlo.future<tensor<6xf32>>
    %0 = "stablehlo.async_done"(%future) : (!stablehlo.future<tensor<6xf32>>) -> tensor<6xf32>
    %1 = stablehlo.negate %0 : tensor<6xf32>
    return %1 : tensor<6xf32>
  }
}

// -----

// A program for one chip of many takes a stack of arguments. Without a channel, the groups are of replicas.
// CHECK-LABEL: @replicas(%{{.*}}: tensor<4x3xf32>) -> tensor<4x6xf32>
// CHECK:         xla.all_gather %{{.*}}, groups = {{\[}}[0, 2], [1, 3]]
module attributes {mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 2 : i32} {
  func.func @replicas(%x: tensor<3xf32>) -> tensor<6xf32> {
    %0 = "stablehlo.all_gather"(%x) <{all_gather_dim = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> : (tensor<3xf32>) -> tensor<6xf32>
    return %0 : tensor<6xf32>
  }
}

// -----

// CHECK-LABEL: @hlo
// CHECK:         xla.all_reduce %{{.*}}, groups = {{\[}}[0, 2], [1, 3]], combiner = maximum
// CHECK:         xla.all_to_all %{{.*}}, groups = {{\[}}[0, 1], [2, 3]], split_dim = 0, concat_dim = 0
HloModule m, num_partitions=4
larger { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
ENTRY hlo {
  x = f32[4] parameter(0)
  start = f32[4] all-reduce-start(x), channel_id=1, replica_groups=[2,2]<=[2,2]T(1,0), use_global_device_ids=true, to_apply=larger
  y = f32[4] all-reduce-done(start)
  ROOT z = (f32[4], f32[4]) all-to-all(x, y), channel_id=2, replica_groups=mesh['a'=2,'b'=2] {'b'}
}

// -----

module attributes {mhlo.num_partitions = 4 : i32} {
  // expected-error @below {{the mesh @m has 8 devices, but the program is for 4}}
  sdy.mesh @m = <["a"=2, "b"=4]>
}

// -----

sdy.mesh @m = <["data"=2]>
func.func @main(%x: tensor<8x8xf32>) {
  // expected-error @below {{the mesh has no axis 'date'; did you mean 'data'}}
  %0 = sdy.sharding_constraint %x <@m, [{"date"}, {}]> : tensor<8x8xf32>
  return
}

// -----

sdy.mesh @m = <["data"=2]>
func.func @main(%x: tensor<8x8xf32>) {
  // expected-error @below {{the sharding uses a mesh axis twice}}
  %0 = sdy.sharding_constraint %x <@m, [{"data"}, {"data"}]> : tensor<8x8xf32>
  return
}

// -----

HloModule m, replica_count=4
ENTRY e {
  x = f32[4] parameter(0)
  // expected-error @below {{has no group for chip 2 of the program's 4}}
  y = f32[8] all-gather(x), replica_groups={{0,1}}, dimensions={0}
}

// -----

e {
  x = f32[4] parameter(0)
  // expected-error @below {{has chip 1 twice among its groups}}
  y = f32[8] all-gather(x), replica_groups={{0,1},{1,2}}, dimensions={0}
}

// -----

e {
  x = f32[4] parameter(0)
  // expected-error @below {{needs groups of one size, not of [1, 2] chips}}
  y = f32[8] all-gather(x), replica_groups={{0,1},{2}}, dimensions={0}
}
