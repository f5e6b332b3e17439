// RUN: tpu-opt %s --tpu-reduce-strength=check=true --tpu-remove-dead-code | filecheck %s

// The store's index is not linear in the counter.
// CHECK-LABEL: @addresses
// CHECK:         lea [%s9*512] -> [[BASE:%a\d+]]
// CHECK-NEXT:    label @top
// CHECK-NEXT:    vld {{\[}}[[BASE]]+%s0*8192] ->
// CHECK-NEXT:    sand
// CHECK-NEXT:    vst %v0, [%s3*4096]
tpu.code @addresses {
  tpu.sld [0] -> %s9
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.smul %s0, #16 -> %s1
  tpu.sadd %s1, %s9 -> %s2
  tpu.vld [%s2*512] -> %v0
  tpu.sand %s0, #1 -> %s3
  tpu.vst %v0, [%s3*4096]
  tpu.plt %s0, #9 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
}
