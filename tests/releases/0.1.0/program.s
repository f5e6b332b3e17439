.target v5e
.cores 1
.memory vmem=122880 smem=1048576 hbm=222720 host=1024
.figures flops=1044480 spills=4
.argument 24x160xf32 hbm at 0
.argument 160x136xbf16 hbm at 24576
.argument 32x136xf32 hbm at 106496
.argument i32 hbm at 139264
.result 32x136xf32 hbm at 139776
.result 24xf64 hbm at 172544
.temporary 24x160xbf16 hbm at 173056
.temporary 24x136xf32 hbm at 197632
.temporary 24xf32 hbm at 222208
.temporary 24x136xf32 hbm at 173056
.segment builtin.module+{%0A++tpu.segment+{%0A++^bb0(%250:+tensor<24xf32,+#tpu.storage<host+at+0>>+loc(unknown)):%0A++++%251+=+xla.host+%250,+reasons+=+["the+device+has+no+f64",+"the+device+has+no+f64"],+nanoseconds+=+34+:+tensor<24xf32,+#tpu.storage<host+at+0>>+->+tensor<24xf64,+#tpu.storage<host+at+512>>+{%0A++++^bb0(%252:+tensor<24xf32>+loc(unknown)):%0A++++++%253+=+xla.convert+%252+:+tensor<24xf32>+->+tensor<24xf64>+loc("program.mlir":27:3)%0A++++++%254+=+xla.sqrt+%253+:+tensor<24xf64>+loc("program.mlir":28:3)%0A++++++xla.yield+%254+:+tensor<24xf64>+loc(unknown)%0A++++}+loc("program.mlir":27:3)%0A++}+loc("program.mlir":27:3)%0A}+loc(unknown)%0A

kernel main {
setup:
  dma hbm[139264], smem[1024], #0, #4
  dmawait #0
  sld [1024] -> s0
  sst s0, [524288]
launches:
  { lea [0] -> a0; lea [173056] -> a1 }
  { ast a0, [0]; ast a1, [8] }
  call @convert_0
  { lea [173056] -> a2; lea [24576] -> a3 }
  { ast a2, [0]; lea [197632] -> a4 }
  { ast a3, [8]; ast a4, [16] }
  call @dot_0
  { lea [197632] -> a5; lea [222208] -> a6 }
  { ast a5, [0]; ast a6, [8] }
  call @reduce_0
  { lea [222208] -> a7; lea [197632] -> a8 }
  { ast a7, [0]; lea [173056] -> a9 }
  { ast a8, [8]; ast a9, [16] }
  call @divide_0
  smov #0 -> s1
  sst s1, [524296]
while0:
  sld [524296] -> s2
  slt s2, #3 -> s3
  peq s3, #0 -> p0
  leave @done1 if p0
  { lea [173056] -> a10; sld [524296] -> s4 }
  { lea [197632] -> a11; ast a10, [0] }
  { sadd s4, #1 -> s5; ast a11, [8] }
  { sst s5, [524304]; call @add_0 }
  dma hbm[197632], hbm[173056], #0, #24576
  sld [524304] -> s6
  smov s6 -> s7
  sst s7, [524296]
  { dmawait #0; jump @while0 }
done1:
  { sld [524288] -> s8; lea [139776] -> a12 }
  { dma hbm[106496], hbm[139776], #0, #32768; lea [173056] -> a13; lea [139776] -> a14 }
  { smax s8, #0 -> s9; dmawait #0 }
  { smin s9, #8 -> s10; sld [524288] -> s11 }
  { ast a12, [0]; ast a13, [8] }
  { sst s11, [16]; sst s10, [24] }
  { ast a14, [32]; call @dynamic_update_slice_0 }
  dma hbm[222208], host[0], #0, #512
  dmawait #0
  hostcall #0
  dma host[512], hbm[172544], #0, #512
  dmawait #0
cleanup:
  halt
}

kernel convert_0 {
  ald [0] -> a0
  dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
  dmawait #0
  dmawait #2
  { vld [0] -> v0; vld [4096] -> v1; vld [12288] -> v2; ald [8] -> a1 }
  { vld [16384] -> v3; vld [8192] -> v4; vld [12288], #1, #0 -> v5 }
  { vld [20480] -> v6; vld [24576], #1, #0 -> v7 }
  vpack.bf16 v0, v1 -> v8
  { vpack.bf16 v2, v3 -> v9; vpack.bf16 v4, v5 -> v10 }
  { vst v8, [24576]; vpack.bf16 v6, v7 -> v11 }
  vst v9, [32768]
  vst v10, [28672]
  vst v11, [36864]
  dma vmem[24576], hbm[a1], #2, #2048, #3, #2048, #4096, #2, #8192, #2048
  { dmawait #2; ret }
}

kernel dot_0 {
  { ald [0] -> a0; mclear -> m0; mclear -> m8; vlaneid -> v0 }
  { mclear -> m1; mclear -> m9 }
  { dma hbm[a0], vmem[0], #0, #2048, #3, #4096, #2048, #2, #2048, #8192; mclear -> m2; mclear -> m10; vlti v0, #32 -> v1 }
  { ald [8] -> a1; mclear -> m3; mclear -> m11 }
  { mclear -> m4; mclear -> m12 }
  dma hbm[a1], vmem[16384], #2, #2048, #20, #4096, #2048, #2, #2048, #40960
  dmawait #0
  dmawait #2
  dmawait #4
  { vld [0] -> v2; vld [4096] -> v3; vld [16384] -> v4; ald [16] -> a2 }
  { vld [20480] -> v5; vld [24576] -> v6; vld [28672] -> v7 }
  { vld [32768] -> v8; vld [36864] -> v9; vld [40960] -> v10 }
  { vld [45056] -> v11; vld [57344] -> v12; vld [61440] -> v13 }
  { mpush.bf16 v2, #0 -> m0; mpush.bf16 v2, #0 -> m8; vunpack.bf16 v3, #0 -> v14; vld [65536] -> v15; vld [69632] -> v16; vld [73728] -> v17 }
  { mpush.bf16 v4, #0 -> m1; mpush.bf16 v5, #16 -> m1; vld [77824] -> v18; vld [81920] -> v19; vld [86016] -> v20 }
  { mpush v14, #16 -> m0; mpush v14, #16 -> m8; vld [8192] -> v21; vld [12288] -> v22; vld [49152] -> v23 }
  { mpush.bf16 v6, #32 -> m1; mpush.bf16 v12, #0 -> m9; vld [53248] -> v24; vld [90112] -> v25; vld [94208] -> v26 }
  { mpush.bf16 v7, #48 -> m1; mpush.bf16 v13, #16 -> m9 }
  { mpush.bf16 v8, #64 -> m1; mpush.bf16 v15, #32 -> m9 }
  { mpush.bf16 v9, #80 -> m1; mpush.bf16 v16, #48 -> m9; vunpack.bf16 v21, #0 -> v27; vunpack.bf16 v21, #1 -> v28; vunpack.bf16 v22, #0 -> v29 }
  { mpush.bf16 v10, #96 -> m1; mpush.bf16 v17, #64 -> m9 }
  { mpush.bf16 v11, #112 -> m1; mpush.bf16 v18, #80 -> m9; vsel v1, v27, #0 -> v30; vsel v1, v28, #0 -> v31; vsel v1, v29, #0 -> v32 }
  { mpush.bf16 v19, #96 -> m9; mpush.bf16 v23, #0 -> m4 }
  { matmul.acc m0, m1, #24 -> m2; mpush.bf16 v20, #112 -> m9 }
  { mpush v30, #0 -> m3; mpush v30, #0 -> m11 }
  { matmul.acc m8, m9, #24 -> m10; mpush v31, #8 -> m3 }
  { mpush v31, #8 -> m11; mpush v32, #16 -> m3 }
  { mpush v32, #16 -> m11; mpush.bf16 v24, #16 -> m4 }
  { mpush.bf16 v25, #0 -> m12; mpush.bf16 v26, #16 -> m12 }
  matmul.acc m3, m4, #24 -> m2
  matmul.acc m11, m12, #24 -> m10
  { mpop m2, #0 -> v33; mpop m2, #8 -> v34 }
  mpop m2, #16 -> v35
  { vexp v33 -> v36; mpop m10, #0 -> v37; mpop m10, #8 -> v38 }
  mpop m10, #16 -> v39
  vexp v34 -> v40
  vexp v35 -> v41
  vexp v37 -> v42
  { vst v36, [98304]; vexp v38 -> v43 }
  { vst v40, [102400]; vexp v39 -> v44 }
  vst v41, [106496]
  vst v42, [110592]
  vst v43, [114688]
  vst v44, [118784]
  dma vmem[98304], hbm[a2], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
  { dmawait #4; ret }
}

kernel reduce_0 {
  { ald [0] -> a0; vlaneid -> v0; mclear -> m0 }
  { dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288; vlti v0, #8 -> v1 }
  dmawait #0
  dmawait #2
  { vld [12288] -> v2; vld [16384] -> v3; vld [20480] -> v4; ald [8] -> a1 }
  { vld [0] -> v5; vld [4096] -> v6; vld [8192] -> v7 }
  { vsel v1, v2, #0 -> v8; vsel v1, v3, #0 -> v9; vsel v1, v4, #0 -> v10 }
  { vadd v5, v8 -> v11; vadd v6, v9 -> v12; vadd v7, v10 -> v13 }
  { vredsum v11 -> v14; vredsum v12 -> v15 }
  vredsum v13 -> v16
  vst v14, [25088]
  { vst v15, [29184]; vld [25088] -> v17 }
  vld [29184] -> v18
  mpush v17, #0 -> m0
  mpush v18, #8 -> m0
  vst v16, [33280]
  vld [33280] -> v19
  mpush v19, #16 -> m0
  vtranspose m0, #0 -> v20
  vst v20, [37376], #1, #1
  vld [37376], #0 -> v21
  vst v21, [24576], #1, #1
  dma vmem[24576], hbm[a1], #2, #96
  { dmawait #2; ret }
}

kernel divide_0 {
  { ald [8] -> a0; mclear -> m0 }
  dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
  ald [0] -> a1
  dma hbm[a1], vmem[24576], #2, #96
  dmawait #0
  dmawait #2
  dmawait #4
  { vld [24576], #0 -> v0; vld [0] -> v1; vld [12288] -> v2; ald [16] -> a2 }
  { vld [4096] -> v3; vld [16384] -> v4; vld [8192] -> v5 }
  vld [20480] -> v6
  { mpush v0, #0 -> m0; mpush v0, #8 -> m0 }
  { mpush v0, #16 -> m0; mpush v0, #24 -> m0 }
  { mpush v0, #32 -> m0; mpush v0, #40 -> m0 }
  { mpush v0, #48 -> m0; mpush v0, #56 -> m0 }
  { mpush v0, #64 -> m0; mpush v0, #72 -> m0 }
  { mpush v0, #80 -> m0; mpush v0, #88 -> m0 }
  { mpush v0, #96 -> m0; mpush v0, #104 -> m0 }
  { mpush v0, #112 -> m0; mpush v0, #120 -> m0 }
  { vtranspose m0, #0 -> v7; vtranspose m0, #8 -> v8 }
  vtranspose m0, #16 -> v9
  vst v7, [49664]
  { vst v8, [53760]; vld [49664] -> v10 }
  vld [53760] -> v11
  { vrcp v10 -> v12; vand v10, #-4096 -> v13 }
  vand v11, #-4096 -> v14
  { vsub v10, v13 -> v15; vrcp v11 -> v16 }
  vsub v11, v14 -> v17
  vst v9, [57856]
  vld [57856] -> v18
  { vmul v1, v12 -> v19; vmul v2, v12 -> v20 }
  { vrcp v18 -> v21; vand v18, #-4096 -> v22 }
  { vand v19, #-4096 -> v23; vand v20, #-4096 -> v24; vmul v3, v16 -> v25; vmul v4, v16 -> v26 }
  vsub v18, v22 -> v27
  { vmul v23, v13 -> v28; vmul v24, v13 -> v29; vand v25, #-4096 -> v30; vand v26, #-4096 -> v31 }
  { vmul v23, v15 -> v32; vmul v24, v15 -> v33 }
  { vsub v1, v28 -> v34; vsub v2, v29 -> v35; vmul v30, v14 -> v36; vmul v31, v14 -> v37 }
  { vmul v30, v17 -> v38; vmul v31, v17 -> v39 }
  { vsub v34, v32 -> v40; vsub v35, v33 -> v41; vsub v3, v36 -> v42; vsub v4, v37 -> v43 }
  { vmul v5, v21 -> v44; vmul v6, v21 -> v45 }
  { vmul v40, v12 -> v46; vmul v41, v12 -> v47; vsub v42, v38 -> v48; vsub v43, v39 -> v49 }
  { vand v44, #-4096 -> v50; vand v45, #-4096 -> v51 }
  { vadd v23, v46 -> v52; vadd v24, v47 -> v53; vmul v48, v16 -> v54; vmul v49, v16 -> v55 }
  { vmul v50, v22 -> v56; vmul v50, v27 -> v57; vmul v51, v22 -> v58; vmul v51, v27 -> v59 }
  { vand v52, #0x7FFFFFFF -> v60; vand v53, #0x7FFFFFFF -> v61; vadd v30, v54 -> v62; vadd v31, v55 -> v63 }
  { vsub v5, v56 -> v0; vsub v6, v58 -> v7 }
  { vlt #0.0, v60 -> v8; vlt #0.0, v61 -> v10; vand v62, #0x7FFFFFFF -> v11; vand v63, #0x7FFFFFFF -> v9 }
  { vsub v0, v57 -> v18; vsub v7, v59 -> v13 }
  { vsel v8, v52, v19 -> v15; vsel v10, v53, v20 -> v1; vlt #0.0, v11 -> v28; vlt #0.0, v9 -> v2 }
  { vmul v18, v21 -> v29; vmul v13, v21 -> v14 }
  { vst v15, [25088]; vsel v28, v62, v25 -> v17; vsel v2, v63, v26 -> v32 }
  { vst v1, [37376]; vadd v50, v29 -> v34; vadd v51, v14 -> v33 }
  vst v17, [29184]
  { vst v32, [41472]; vand v34, #0x7FFFFFFF -> v35; vand v33, #0x7FFFFFFF -> v3 }
  { vlt #0.0, v35 -> v36; vlt #0.0, v3 -> v4 }
  { vsel v36, v34, v44 -> v37; vsel v4, v33, v45 -> v40 }
  vst v37, [33280]
  vst v40, [45568]
  dma vmem[25088], hbm[a2], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
  { dmawait #4; ret }
}

kernel add_0 {
  ald [0] -> a0
  dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
  dmawait #0
  dmawait #2
  { vld [0] -> v0; vld [12288] -> v1; vld [4096] -> v2; ald [8] -> a1 }
  { vld [16384] -> v3; vld [8192] -> v4; vld [20480] -> v5 }
  { vadd v0, v0 -> v6; vadd v1, v1 -> v7; vadd v2, v2 -> v8 }
  { vadd v3, v3 -> v9; vadd v4, v4 -> v10; vadd v5, v5 -> v11 }
  vst v6, [24576]
  vst v7, [36864]
  vst v8, [28672]
  vst v9, [40960]
  vst v10, [32768]
  vst v11, [45056]
  dma vmem[24576], hbm[a1], #2, #4096, #3, #4096, #8192, #2, #12288, #4096
  { dmawait #2; ret }
}

kernel dynamic_update_slice_0 {
  ald [8] -> a0
  dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
  dmawait #0
  dmawait #2
  { vld [0] -> v0; vld [12288] -> v1; vld [4096] -> v2; sld [24] -> s0; ald [32] -> a1 }
  { vld [16384] -> v3; vld [8192] -> v4; vld [20480] -> v5 }
  { ssub #0, s0 -> s1; ssub #32, s0 -> s2 }
  { smax s1, #0 -> s3; smax s2, #0 -> s4 }
  { vst v0, [24576]; smin s4, #24 -> s5; sadd #8, s3 -> s6 }
  { vst v1, [36864]; smin s5, s6 -> s7 }
  { vst v2, [28672]; slt s3, s7 -> s8 }
  { vst v3, [40960]; peq s8, #0 -> p0 }
  vst v4, [32768]
  { vst v5, [45056]; jump @skip0 if p0 }
  { sadd #8, s5 -> s9; smov s3 -> s10 }
piece1:
  { ssub s5, s10 -> s11; ssub s9, s10 -> s12 }
  { smax s11, #0 -> s13; sadd s0, s10 -> s14 }
  { sadd #7, s13 -> s15; ssub s7, s10 -> s16 }
  { ssar s15, #3 -> s17; sand s14, #7 -> s18 }
  { smul s17, #-8 -> s19; ssub #8, s18 -> s20 }
  { sadd s12, s19 -> s21; ssar s14, #3 -> s22 }
  { smin s16, s21 -> s23; lea [a1+s22*8192] -> a2 }
  smin s23, s20 -> s24
  smul s24, #512 -> s25
  { dma vmem[24576+s10*512], hbm[a2+s18*512], #2, s25, s17, #4096, #8192, #2, #12288, #4096; sadd s10, s24 -> s10 }
  plt s10, s7 -> p1
  jump @piece1 if p1
skip0:
  { dmawait #2; ret }
}
