// RUN: tpu-opt %s --split-input-file --verify-diagnostics --tpu-allocate-registers | filecheck %s

// CHECK-LABEL: @enough_registers
// CHECK-NOT:     spills
// CHECK-NEXT:    vld [0] -> [[A:v\d+]]
// CHECK-NEXT:    vexp [[A]] -> [[B:v\d+]]
// CHECK-NEXT:    vadd [[A]], [[B]] -> [[C:v\d+]]
// CHECK-NEXT:    vst [[C]], [0]
tpu.code @enough_registers {
  tpu.vld [0] -> %v100
  tpu.vexp %v100 -> %v101
  tpu.vadd %v100, %v101 -> %v102
  tpu.vst %v102, [0]
}

// CHECK-LABEL: @a_named_register_is_left_alone
// CHECK-NEXT:    smov #1 -> s1
// CHECK-NEXT:    sadd s0, s1 -> s0
tpu.code @a_named_register_is_left_alone {
  tpu.smov #1 -> %s0
  tpu.sadd s0, %s0 -> s0
}

// CHECK-LABEL: @a_tile_stays_on_its_matrix_unit
// CHECK-NEXT:    mclear -> m0
// CHECK-NEXT:    mclear -> m16
tpu.code @a_tile_stays_on_its_matrix_unit {
  tpu.mclear -> %m0
  tpu.mclear -> %m1.2
}

// CHECK-LABEL: @only_what_lives_across_a_call_is_saved
// CHECK-SAME:    smem = [72, 128], spills = 1
// CHECK-NEXT:    sld [8] -> [[BEFORE:s\d+]]
// CHECK-NEXT:    sst [[BEFORE]], [64]
// CHECK-NEXT:    smov #2 -> [[ARGUMENT:s\d+]]
// CHECK-NEXT:    sst [[ARGUMENT]], [0]
// CHECK-NEXT:    call
// CHECK-NEXT:    sld [64] -> [[AFTER:s\d+]]
// CHECK-NEXT:    sst [[AFTER]], [0]
tpu.code @only_what_lives_across_a_call_is_saved smem = [64, 128] {
  tpu.sld [8] -> %s0
  tpu.smov #2 -> %s1
  tpu.sst %s1, [0]
  tpu.call @enough_registers
  tpu.sst %s0, [0]
}

// CHECK-LABEL: @a_constant_is_computed_again
// CHECK-NOT:     spills
// CHECK-NEXT:    call
// CHECK-NEXT:    smov #7 -> [[AGAIN:s\d+]]
// CHECK-NEXT:    sst [[AGAIN]], [0]
tpu.code @a_constant_is_computed_again {
  tpu.smov #7 -> %s0
  tpu.call @enough_registers
  tpu.sst %s0, [0]
}

// CHECK-LABEL: @values_that_never_meet_share_a_slot
// CHECK-SAME:    smem = [72, 128], spills = 2
tpu.code @values_that_never_meet_share_a_slot smem = [64, 128] {
  tpu.sld [8] -> %s0
  tpu.call @enough_registers
  tpu.sadd %s0, #1 -> %s1
  tpu.call @enough_registers
  tpu.sst %s1, [0]
}

// CHECK-LABEL: @a_copy_is_coalesced_unless_its_source_lives_on
// CHECK-NEXT:    vld [0] -> [[A:v\d+]]
// CHECK-NEXT:    vmov [[A]] -> [[B:v\d+]]
// CHECK-NEXT:    vadd [[B]], #1.0 -> [[B]]
// CHECK-NEXT:    vadd [[A]], [[B]] ->
tpu.code @a_copy_is_coalesced_unless_its_source_lives_on {
  tpu.vld [0] -> %v0
  tpu.vmov %v0 -> %v1
  tpu.vmov %v1 -> %v2
  tpu.vadd %v2, #1.0 -> %v2
  tpu.vadd %v1, %v2 -> %v3
}

// CHECK-LABEL: @a_spilled_value_stays_in_a_register_through_a_loop
// CHECK:         call
// CHECK:         sld [64] -> [[SUM:s\d+]]
// CHECK-NEXT:    label @top
// CHECK-NOT:     [64]
// CHECK:         jump @top
// CHECK-NEXT:    sst [[SUM]], [64]
tpu.code @a_spilled_value_stays_in_a_register_through_a_loop smem = [64, 128] {
  tpu.sld [8] -> %s0
  tpu.call @enough_registers
  tpu.smov #0 -> %s1
  tpu.label @top
  tpu.sadd %s0, %s1 -> %s0
  tpu.plt %s1, #9 -> %p0
  tpu.sadd %s1, #1 -> %s1
  tpu.jump @top if %p0
  tpu.sst %s0, [0]
}

// -----

// Nine vectors are live in the loop. The one that it does not use goes, although it has the most uses in the text.
// CHECK-LABEL: @uses_count_as_often_as_their_loop_runs
// CHECK-SAME:    spills = 1
// CHECK-NEXT:    vld [0] -> [[COLD:v\d+]]
// CHECK-NEXT:    vst [[COLD]], [65536 in
// CHECK:         label @top
// CHECK-NOT:     vld
// CHECK:         jump @top
builtin.module attributes {tpu.target = #tpu.target<"v5e", vector_registers = 8>} {
  tpu.code @uses_count_as_often_as_their_loop_runs vmem = [65536, 131072] {
    tpu.vld [0] -> %v0
    tpu.vld [4096] -> %v1
    tpu.vld [8192] -> %v2
    tpu.vld [12288] -> %v3
    tpu.vld [16384] -> %v4
    tpu.vld [20480] -> %v5
    tpu.vld [24576] -> %v6
    tpu.vld [28672] -> %v7
    tpu.vld [32768] -> %v8
    tpu.smov #0 -> %s0
    tpu.label @top
    tpu.vsel %v1, %v2, %v3 -> %v1
    tpu.vsel %v4, %v5, %v6 -> %v4
    tpu.vsel %v7, %v8, %v1 -> %v7
    tpu.plt %s0, #99 -> %p0
    tpu.sadd %s0, #1 -> %s0
    tpu.jump @top if %p0
    tpu.vst %v0, [0]
    tpu.vst %v0, [4096]
    tpu.vst %v0, [8192]
    tpu.vst %v0, [12288]
    tpu.vst %v0, [16384]
  }
}

// -----

// expected-error @below {{the spills of @no_smem do not fit}}
tpu.code @no_smem smem = [64, 64] {
  tpu.sld [8] -> %s0
  tpu.call @no_smem
  tpu.sst %s0, [0]
}

// -----

// expected-error @below {{needs 4096 bytes of VMEM}}
tpu.code @no_vmem vmem = [0, 4095] {
  tpu.vld [0] -> %v0
  tpu.call @no_vmem
  tpu.vst %v0, [0]
}
