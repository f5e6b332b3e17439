// RUN: tpu-opt %s --tpu-convert-ifs=check=true | filecheck %s

// CHECK-LABEL: @two_arms
// CHECK:         pnot %p0 -> [[NOT:%p\d+]]
// CHECK-NEXT:    sadd %s0, #1 -> %s1{{$}}
// CHECK-NEXT:    sst %s1, [4] if [[NOT]]
// CHECK-NEXT:    smov #7 -> %s1 if %p0
// CHECK-NEXT:    sst %s1, [8]{{$}}
tpu.code @two_arms {
  tpu.sld [0] -> %s0
  tpu.peq %s0, #0 -> %p0
  tpu.jump @else if %p0
  tpu.sadd %s0, #1 -> %s1
  tpu.sst %s1, [4]
  tpu.jump @end
  tpu.label @else
  tpu.smov #7 -> %s1
  tpu.label @end
  tpu.sst %s1, [8]
}

// CHECK-LABEL: @a_pop_would_wait
// CHECK:         jump @skip
tpu.code @a_pop_would_wait {
  tpu.jump @skip if %p0
  tpu.mpop %m0, #0 -> %v0
  tpu.vst %v0, [0]
  tpu.label @skip
}
