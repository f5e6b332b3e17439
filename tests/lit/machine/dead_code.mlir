// RUN: tpu-opt %s --tpu-remove-dead-code=check=true --remarks 2>&1 | filecheck %s

// CHECK: @stores: each launch saves 1 instruction, 1 memory access and about {{[1-9]}} cycle
// CHECK-LABEL: tpu.code @stores
// CHECK-NEXT:    sst #2, [0]
// CHECK-NEXT:    dma
// CHECK-NEXT:    sst #3, [0]
tpu.code @stores {
  tpu.sst #1, [0]
  tpu.sst #2, [0]
  tpu.dma smem[0], hbm[0], #0, #4
  tpu.sst #3, [0]
}

// CHECK-LABEL: tpu.code @a_sum_that_only_feeds_itself
// CHECK-NOT:     %v
// CHECK:         ret
// CHECK-NEXT:  }
tpu.code @a_sum_that_only_feeds_itself {
  tpu.vmov #0 -> %v0
  tpu.smov #0 -> %s0
  tpu.label @top
  tpu.vadd %v0, #1.0 -> %v0
  tpu.plt %s0, #9 -> %p0
  tpu.sadd %s0, #1 -> %s0
  tpu.jump @top if %p0
  tpu.ret
  tpu.sst #1, [0]
}

// An instruction with an effect stays, even if the register that it shares with a dead one is never read.
// CHECK-LABEL: tpu.code @an_unread_effect
// CHECK-NEXT:    vrand
// CHECK-NEXT:    ret
tpu.code @an_unread_effect {
  tpu.vmov #0 -> %v0
  tpu.vrand -> %v0
  tpu.ret
}
