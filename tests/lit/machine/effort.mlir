// RUN: tpu-opt %s -p 'tpu-schedule{strategy=auto}' --remarks 2>&1 | filecheck %s

// A loop is worth a pipeline's code only if it saves a notable share of its kernel's time.
// CHECK-DAG: @alone: loop @short is pipelined
tpu.code @alone {
  tpu.smov #0 -> %s0
  tpu.label @short
  tpu.vld [0 in 0:4096] -> %v0
  tpu.vexp %v0 -> %v1
  tpu.vst %v1, [4096 in 4096:8192]
  tpu.plt %s0, #19 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @short if %p0
  tpu.ret
}

// CHECK-DAG: @dwarfed: loop @short is not pipelined: it would gain too little
// CHECK-DAG: @dwarfed: loop @long is pipelined
tpu.code @dwarfed {
  tpu.smov #0 -> %s0
  tpu.label @short
  tpu.vld [0 in 0:4096] -> %v0
  tpu.vexp %v0 -> %v1
  tpu.vst %v1, [4096 in 4096:8192]
  tpu.plt %s0, #19 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @short if %p0
  tpu.smov #0 -> %s2
  tpu.label @long
  tpu.vld [0 in 0:4096] -> %v2
  tpu.vexp %v2 -> %v3
  tpu.vst %v3, [4096 in 4096:8192]
  tpu.plt %s2, #9999999 -> %p2
  tpu.sadd %s2, #1 -> %s2
  tpu.jump @long if %p2
  tpu.ret
}
