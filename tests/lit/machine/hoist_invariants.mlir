// RUN: tpu-opt %s --tpu-hoist-invariants=check=true | filecheck %s

// The second load stays, as the loop stores to its array.
// CHECK-LABEL: @loads
// CHECK:         vld [0 in 0:4096]
// CHECK-NEXT:    vexp
// CHECK-NEXT:    label @top
// CHECK-NEXT:    vld [4096 in
tpu.code @loads {
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.vld [0 in 0:4096] -> %v0
  tpu.vexp %v0 -> %v1
  tpu.vld [4096 in 4096:65536] -> %v2
  tpu.vadd %v1, %v2 -> %v3
  tpu.vst %v3, [4096+%s0*4096 in 4096:65536]
  tpu.plt %s0, #9 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
}
