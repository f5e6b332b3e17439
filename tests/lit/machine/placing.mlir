// RUN: tpu-opt %s --tpu-schedule=strategy=list --print-register-pressure | filecheck %s

// The loads move up past the chain of sums, but only into the registers that there are. In order, two would be live.
// CHECK: // @sum: m 0/8, v 8/8,
builtin.module attributes {tpu.target = #tpu.target<"v5e", vector_registers = 8>} {
tpu.code @sum {
  tpu.vmov #0 -> %v0
  tpu.vld [0] -> %v1
  tpu.vadd %v0, %v1 -> %v2
  tpu.vld [4096] -> %v3
  tpu.vadd %v2, %v3 -> %v4
  tpu.vld [8192] -> %v5
  tpu.vadd %v4, %v5 -> %v6
  tpu.vld [12288] -> %v7
  tpu.vadd %v6, %v7 -> %v8
  tpu.vld [16384] -> %v9
  tpu.vadd %v8, %v9 -> %v10
  tpu.vld [20480] -> %v11
  tpu.vadd %v10, %v11 -> %v12
  tpu.vld [24576] -> %v13
  tpu.vadd %v12, %v13 -> %v14
  tpu.vld [28672] -> %v15
  tpu.vadd %v14, %v15 -> %v16
  tpu.vld [32768] -> %v17
  tpu.vadd %v16, %v17 -> %v18
  tpu.vld [36864] -> %v19
  tpu.vadd %v18, %v19 -> %v20
  tpu.vld [40960] -> %v21
  tpu.vadd %v20, %v21 -> %v22
  tpu.vld [45056] -> %v23
  tpu.vadd %v22, %v23 -> %v24
  tpu.vst %v24, [65536]
  tpu.ret
}
}
