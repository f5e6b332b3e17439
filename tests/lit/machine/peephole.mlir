// RUN: tpu-opt %s --tpu-peephole=check=true --tpu-remove-dead-code | filecheck %s

// CHECK-LABEL: @constants_reach_the_address
// CHECK-NEXT:    sst #12, [112]
tpu.code @constants_reach_the_address {
  tpu.smov #3 -> %s0
  tpu.smul %s0, #4 -> %s1
  tpu.lea [100] -> %a0
  tpu.sst %s1, [%a0+%s0*4]
}

// CHECK-LABEL: @a_test_of_a_comparison
// CHECK-NEXT:    sld
// CHECK-NEXT:    ple #8, %s0 -> %p0
tpu.code @a_test_of_a_comparison {
  tpu.sld [0] -> %s0
  tpu.slt %s0, #8 -> %s1
  tpu.peq %s1, #0 -> %p0
  tpu.sst #1, [4] if %p0
}

// CHECK-LABEL: @a_copy_of_what_changes_stays
// CHECK:         smov %s0 -> %s1
// CHECK:         sst %s1, [4]
tpu.code @a_copy_of_what_changes_stays {
  tpu.sld [0] -> %s0
  tpu.smov %s0 -> %s1
  tpu.sld [8] -> %s0
  tpu.sst %s1, [4]
  tpu.sst %s0, [12]
}

// CHECK-LABEL: @a_result_is_made_where_it_goes
// CHECK-NEXT:    vld
// CHECK-NEXT:    vexp %v0 -> %v0
tpu.code @a_result_is_made_where_it_goes {
  tpu.vld [0] -> %v0
  tpu.vexp %v0 -> %v1
  tpu.vmov %v1 -> %v0
  tpu.vst %v0, [0]
}

// CHECK-LABEL: @a_known_branch
// CHECK-NEXT:    sst #2, [0]
// CHECK-NEXT:  }
tpu.code @a_known_branch {
  tpu.peq #1, #2 -> %p0
  tpu.jump @skip if %p0
  tpu.sst #2, [0]
  tpu.label @skip
}
