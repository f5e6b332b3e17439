// RUN: tpu-opt %s --tpu-forward-memory=check=true | filecheck %s

// CHECK-LABEL: @past_a_store_elsewhere
// CHECK:         vmov %v0 -> %v1
// CHECK-NEXT:    vld [8192] -> %v2
// CHECK-NEXT:    vmov %v2 -> %v3
tpu.code @past_a_store_elsewhere {
  tpu.vst %v0, [0]
  tpu.vst %v9, [4096]
  tpu.vld [0] -> %v1
  tpu.vld [8192] -> %v2
  tpu.vld [8192] -> %v3
  tpu.vst %v1, [16384]
}

// Each load follows a store that may overlap, a store of too few rows, a wait, or a change of the register.
// CHECK-LABEL: @not_forwarded
// CHECK-NOT:     vmov
tpu.code @not_forwarded {
  tpu.vst %v0, [0]
  tpu.vst %v9, [%a0]
  tpu.vld [0] -> %v1
  tpu.vst %v0, [4096], #1, #4
  tpu.vld [4096], #1, #4 -> %v2
  tpu.dmawait #0
  tpu.vld [4096], #1, #4 -> %v3
  tpu.vst %v0, [8192]
  tpu.vexp %v0 -> %v0
  tpu.vld [8192] -> %v4
}
