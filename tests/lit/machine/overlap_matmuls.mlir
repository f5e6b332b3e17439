// RUN: tpu-opt %s --tpu-overlap-matmuls | filecheck %s

// Each stream follows the pops that make room for it.
// CHECK-LABEL: @overlapped
// CHECK:         mlatch %m1
// CHECK:         mnext #0 -> %v3
// CHECK:         mstream #0, %v5
// CHECK:         mnext #0 -> %v4
// CHECK-NEXT:    mstream #0, %v6
// CHECK-NEXT:    vst %v4
tpu.code @overlapped {
  tpu.mstream #0, %v1
  tpu.mstream #0, %v2
  tpu.mnext #0 -> %v3
  tpu.vst %v3, [0]
  tpu.mnext #0 -> %v4
  tpu.vst %v4, [4096]
  tpu.mclear -> %m1
  tpu.mlatch %m1
  tpu.vld [8192] -> %v5
  tpu.mstream #0, %v5
  tpu.vld [12288] -> %v6
  tpu.mstream #0, %v6
}

// CHECK-LABEL: @needs_the_last_result
// CHECK:         vst %v4
// CHECK-NEXT:    vld [4096]
tpu.code @needs_the_last_result {
  tpu.mstream #0, %v1
  tpu.mstream #0, %v2
  tpu.mnext #0 -> %v3
  tpu.vst %v3, [0]
  tpu.mnext #0 -> %v4
  tpu.vst %v4, [4096]
  tpu.mclear -> %m1
  tpu.mlatch %m1
  tpu.vld [4096] -> %v5
  tpu.mstream #0, %v5
}
