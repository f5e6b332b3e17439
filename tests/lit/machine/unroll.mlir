// RUN: tpu-opt %s --tpu-unroll=check=true | filecheck %s

// One odd iteration goes first.
// CHECK-LABEL: @mostly_branch
// CHECK:         vld [%s0*4096]
// CHECK:         smov #1 -> %s0
// CHECK-NEXT:    label @top
// CHECK:         vld [61440+%s0*4096]
// CHECK:         sadd %s0, #16 -> %s0
tpu.code @mostly_branch {
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.vld [%s0*4096] -> %v0
  tpu.vst %v0, [512+%s0*4096]
  tpu.plt %s0, #2048 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
}

// CHECK-LABEL: @too_seldom
// CHECK:         sadd %s0, #1 -> %s0
tpu.code @too_seldom {
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.vld [%s0*4096] -> %v0
  tpu.vst %v0, [512+%s0*4096]
  tpu.plt %s0, #7 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
}

// CHECK-LABEL: @a_short_inner_loop
// CHECK-NOT:     @top
// CHECK:         vld [8192+%s0*4096]
// CHECK-NOT:     @top
// CHECK:         jump @outer
tpu.code @a_short_inner_loop {
  tpu.smov #0 -> %s1
  tpu.label @outer
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.vld [%s0*4096] -> %v0
  tpu.vst %v0, [512+%s0*4096]
  tpu.plt %s0, #2 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
  tpu.plt %s1, #7 -> %p1
  tpu.sadd %s1, #1 -> %s1
  tpu.jump @outer if %p1
}
