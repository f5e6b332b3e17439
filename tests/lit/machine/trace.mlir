// RUN: tpu-opt %s '--tpu-schedule=strategy=trace check=true' | filecheck %s

// The exponential rises above the label, and is repeated for the path that enters there.
// No store rises above the branch.
// CHECK-LABEL: @seldom_taken
// CHECK-NOT:     st
// CHECK:         jump @join if
// CHECK:         vexp
// CHECK:         label @join.inside
// CHECK:         ret
// CHECK:         label @join{{$}}
// CHECK:         vexp
// CHECK:         jump @join.inside
tpu.code @seldom_taken taken = ["join", 2] {
  tpu.sld [0] -> %s0
  tpu.plt %s0, #3 -> %p0
  tpu.vld [0 in 0:4096] -> %v0
  tpu.jump @join if %p0
  tpu.sdiv %s0, #3 -> %s1
  tpu.sst %s1, [4]
  tpu.label @join
  tpu.vexp %v0 -> %v1
  tpu.vlog %v1 -> %v2
  tpu.vst %v2, [4096 in 4096:8192]
  tpu.ret
}

// CHECK-LABEL: @mostly_taken
// CHECK:         ple #3, %s0
// CHECK:         jump @join.unlikely
// CHECK:         ret
// CHECK:         label @join.unlikely{{$}}
// CHECK:         sdiv
tpu.code @mostly_taken taken = ["join", 95] {
  tpu.sld [0] -> %s0
  tpu.plt %s0, #3 -> %p0
  tpu.vld [0 in 0:4096] -> %v0
  tpu.jump @join if %p0
  tpu.sdiv %s0, #3 -> %s1
  tpu.sst %s1, [4]
  tpu.label @join
  tpu.vexp %v0 -> %v1
  tpu.vlog %v1 -> %v2
  tpu.vst %v2, [4096 in 4096:8192]
  tpu.ret
}
