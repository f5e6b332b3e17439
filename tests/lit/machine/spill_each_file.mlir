// RUN: tpu-opt %s --tpu-allocate-registers | filecheck %s
// RUN: tpu-run %s | filecheck %s --check-prefix=VALUES

// Each kernel keeps more values live than a small chip has registers for, and leaves its answer in SMEM.
// VALUES: out0: tensor<9xi32> = [ 8191, 511, 10, 11, 12, 13, 14, 10101, 8738]

builtin.module attributes {tpu.target = #tpu.target<"v5e", matrix_registers = 12, vector_registers = 8, scalar_registers = 12, address_registers = 4, predicate_registers = 3>} {
  %out = tpu.buffer role = result : tensor<9xi32, #tpu.storage<hbm at 0>>
  tpu.code @main {
    tpu.call @scalars
    tpu.call @vectors
    tpu.call @addresses
    tpu.call @predicates
    tpu.call @tiles
    tpu.dma smem[0], hbm[0], #0, #36
    tpu.dmawait #0
    tpu.halt
  }

  // 1 + 2 + ... + 4096
  // CHECK-LABEL: tpu.code @scalars
  // CHECK-NEXT:    coreid 
  // CHECK-NEXT:    sadd {{.*}} -> [[S:s\d+]]
  // CHECK-NEXT:    sst [[S]], [1024]
  // CHECK:         sld [1024] -> s
  tpu.code @scalars smem = [1024, 2048] {
    tpu.coreid -> %s99
    tpu.sadd %s99, #1 -> %s0
    tpu.sshl %s0, #1 -> %s1
    tpu.sshl %s1, #1 -> %s2
    tpu.sshl %s2, #1 -> %s3
    tpu.sshl %s3, #1 -> %s4
    tpu.sshl %s4, #1 -> %s5
    tpu.sshl %s5, #1 -> %s6
    tpu.sshl %s6, #1 -> %s7
    tpu.sshl %s7, #1 -> %s8
    tpu.sshl %s8, #1 -> %s9
    tpu.sshl %s9, #1 -> %s10
    tpu.sshl %s10, #1 -> %s11
    tpu.sshl %s11, #1 -> %s12
    tpu.sadd %s12, %s11 -> %s13
    tpu.sadd %s13, %s10 -> %s14
    tpu.sadd %s14, %s9 -> %s15
    tpu.sadd %s15, %s8 -> %s16
    tpu.sadd %s16, %s7 -> %s17
    tpu.sadd %s17, %s6 -> %s18
    tpu.sadd %s18, %s5 -> %s19
    tpu.sadd %s19, %s4 -> %s20
    tpu.sadd %s20, %s3 -> %s21
    tpu.sadd %s21, %s2 -> %s22
    tpu.sadd %s22, %s1 -> %s23
    tpu.sadd %s23, %s0 -> %s24
    tpu.sst %s24, [0]
    tpu.ret
  }

  // 1 + 2 + ... + 256
  // CHECK-LABEL: tpu.code @vectors
  // CHECK-NEXT:    vmov #2
  // CHECK-NEXT:    vshr {{.*}} -> [[V:v\d+]]
  // CHECK-NEXT:    vst [[V]], [0 in 0:4096]
  // CHECK:         vld [0 in 0:4096] -> v
  tpu.code @vectors vmem = [0, 1048576] {
    tpu.vmov #2 -> %v99
    tpu.vshr %v99, #1 -> %v0
    tpu.vshl %v0, #1 -> %v1
    tpu.vshl %v1, #1 -> %v2
    tpu.vshl %v2, #1 -> %v3
    tpu.vshl %v3, #1 -> %v4
    tpu.vshl %v4, #1 -> %v5
    tpu.vshl %v5, #1 -> %v6
    tpu.vshl %v6, #1 -> %v7
    tpu.vshl %v7, #1 -> %v8
    tpu.vaddi %v8, %v7 -> %v9
    tpu.vaddi %v9, %v6 -> %v10
    tpu.vaddi %v10, %v5 -> %v11
    tpu.vaddi %v11, %v4 -> %v12
    tpu.vaddi %v12, %v3 -> %v13
    tpu.vaddi %v13, %v2 -> %v14
    tpu.vaddi %v14, %v1 -> %v15
    tpu.vaddi %v15, %v0 -> %v16
    tpu.vtos %v16 -> %s0
    tpu.sst %s0, [4]
    tpu.ret
  }

  // CHECK-LABEL: tpu.code @addresses
  // CHECK-NEXT:    lea [4]
  // CHECK-NEXT:    lea {{.*}} -> [[A:a\d+]]
  // CHECK-NEXT:    ast [[A]], [1024]
  // CHECK:         sst #11,
  // CHECK-NEXT:    ald [1024] -> [[BACK:a\d+]]
  // CHECK-NEXT:    sst #10, {{\[}}[[BACK]]]
  tpu.code @addresses smem = [1024, 2048] {
    tpu.lea [4] -> %a99
    tpu.lea [%a99+4] -> %a0
    tpu.lea [%a0+4] -> %a1
    tpu.lea [%a1+4] -> %a2
    tpu.lea [%a2+4] -> %a3
    tpu.lea [%a3+4] -> %a4
    tpu.sst #14, [%a4]
    tpu.sst #13, [%a3]
    tpu.sst #12, [%a2]
    tpu.sst #11, [%a1]
    tpu.sst #10, [%a0]
    tpu.ret
  }

  // A predicate goes by way of a scalar register.
  // CHECK-LABEL: tpu.code @predicates
  // CHECK-NEXT:    smov #0
  // CHECK-NEXT:    peq {{.*}} -> [[P:p\d+]]
  // CHECK-NEXT:    ptos [[P]] -> [[WORD:s\d+]]
  // CHECK-NEXT:    sst [[WORD]], [1024]
  // CHECK:         sld [1024] -> [[WORD:s\d+]]
  // CHECK-NEXT:    pne [[WORD]], #0 -> p
  tpu.code @predicates smem = [1024, 2048] {
    tpu.smov #0 -> %s0
    tpu.peq %s0, #0 -> %p0
    tpu.pnot %p0 -> %p1
    tpu.pnot %p1 -> %p2
    tpu.pnot %p2 -> %p3
    tpu.pnot %p3 -> %p4
    tpu.sadd %s0, #10000 -> %s0 if %p4
    tpu.sadd %s0, #1000 -> %s0 if %p3
    tpu.sadd %s0, #100 -> %s0 if %p2
    tpu.sadd %s0, #10 -> %s0 if %p1
    tpu.sadd %s0, #1 -> %s0 if %p0
    tpu.sst %s0, [28]
    tpu.ret
  }

  // A tile goes by way of vector registers. Each product is 8 * 2 times the last: 2 + 32 + 512 + 8192.
  // CHECK-LABEL: tpu.code @tiles
  // CHECK:         mpop m{{\d}}, #120 -> [[ROWS:v\d+]]
  // CHECK-NEXT:    vst [[ROWS]], [61440 in
  // CHECK:         vld [61440 in {{.*}} -> [[ROWS:v\d+]]
  // CHECK-NEXT:    mpush [[ROWS]], #120 -> m
  tpu.code @tiles vmem = [0, 1048576] {
    tpu.vmov #2.0 -> %v0
    tpu.mclear -> %m0
    tpu.mpush %v0, #0 -> %m0
    tpu.matmul %m0, %m0, #8 -> %m1
    tpu.matmul %m1, %m0, #8 -> %m2
    tpu.matmul %m2, %m0, #8 -> %m3
    tpu.mpop %m3, #0 -> %v1
    tpu.mpop %m2, #0 -> %v2
    tpu.mpop %m1, #0 -> %v3
    tpu.mpop %m0, #0 -> %v4
    tpu.vadd %v1, %v2 -> %v5
    tpu.vadd %v5, %v3 -> %v6
    tpu.vadd %v6, %v4 -> %v7
    tpu.vftoi %v7 -> %v8
    tpu.vtos %v8 -> %s0
    tpu.sst %s0, [32]
    tpu.ret
  }
}
