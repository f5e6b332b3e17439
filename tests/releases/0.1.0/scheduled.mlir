builtin.module attributes {tpu.target = #tpu.target<"v5e">} {
  %0 = tpu.buffer role = argument : tensor<24x160xf32, #tpu.storage<hbm at 0>>
  %1 = tpu.buffer role = argument : tensor<160x136xbf16, #tpu.storage<hbm at 24576>>
  %2 = tpu.buffer role = argument : tensor<32x136xf32, #tpu.storage<hbm at 106496>>
  %3 = tpu.buffer role = argument : tensor<i32, #tpu.storage<hbm at 139264>>
  %4 = tpu.buffer role = result : tensor<32x136xf32, #tpu.storage<hbm at 139776>>
  %5 = tpu.buffer role = result : tensor<24xf64, #tpu.storage<hbm at 172544>>
  %6 = tpu.buffer role = temporary : tensor<24x160xbf16, #tpu.storage<hbm at 173056>>
  %7 = tpu.buffer role = temporary : tensor<24x136xf32, #tpu.storage<hbm at 197632>>
  %8 = tpu.buffer role = temporary : tensor<24xf32, #tpu.storage<hbm at 222208>>
  %9 = tpu.buffer role = temporary : tensor<24x136xf32, #tpu.storage<hbm at 173056>>
  tpu.segment {
  ^bb0(%10: tensor<24xf32, #tpu.storage<host at 0>>):
    %11 = xla.host %10, reasons = ["the device has no f64", "the device has no f64"], nanoseconds = 34 : tensor<24xf32, #tpu.storage<host at 0>> -> tensor<24xf64, #tpu.storage<host at 512>> {
    ^bb0(%12: tensor<24xf32>):
      %13 = xla.convert %12 : tensor<24xf32> -> tensor<24xf64>
      %14 = xla.sqrt %13 : tensor<24xf64>
      xla.yield %14 : tensor<24xf64>
    }
  }
  tpu.code @main vmem = [0, 0], smem = [524312, 1048576], spills = 4 {
    tpu.label @setup
    tpu.bundle cycle = 0 {
      tpu.dma hbm[139264], smem[1024], #0, #4
    }
    tpu.bundle cycle = 1 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 2 {
      tpu.sld [1024] -> s0
    }
    tpu.bundle cycle = 4 {
      tpu.sst s0, [524288]
    }
    tpu.label @launches
    tpu.bundle cycle = 0 {
      tpu.lea [0] -> a0
      tpu.lea [173056] -> a1
    }
    tpu.bundle cycle = 1 {
      tpu.ast a0, [0]
      tpu.ast a1, [8]
    }
    tpu.bundle cycle = 2 {
      tpu.call @convert_0
    }
    tpu.bundle cycle = 0 {
      tpu.lea [173056] -> a2
      tpu.lea [24576] -> a3
    }
    tpu.bundle cycle = 1 {
      tpu.ast a2, [0]
      tpu.lea [197632] -> a4
    }
    tpu.bundle cycle = 2 {
      tpu.ast a3, [8]
      tpu.ast a4, [16]
    }
    tpu.bundle cycle = 3 {
      tpu.call @dot_0
    }
    tpu.bundle cycle = 0 {
      tpu.lea [197632] -> a5
      tpu.lea [222208] -> a6
    }
    tpu.bundle cycle = 1 {
      tpu.ast a5, [0]
      tpu.ast a6, [8]
    }
    tpu.bundle cycle = 2 {
      tpu.call @reduce_0
    }
    tpu.bundle cycle = 0 {
      tpu.lea [222208] -> a7
      tpu.lea [197632] -> a8
    }
    tpu.bundle cycle = 1 {
      tpu.ast a7, [0]
      tpu.lea [173056] -> a9
    }
    tpu.bundle cycle = 2 {
      tpu.ast a8, [8]
      tpu.ast a9, [16]
    }
    tpu.bundle cycle = 3 {
      tpu.call @divide_0
    }
    tpu.bundle cycle = 0 {
      tpu.smov #0 -> s1
    }
    tpu.bundle cycle = 1 {
      tpu.sst s1, [524296]
    }
    tpu.label @while0
    tpu.bundle cycle = 0 {
      tpu.sld [524296] -> s2
    }
    tpu.bundle cycle = 2 {
      tpu.slt s2, #3 -> s3
    }
    tpu.bundle cycle = 3 {
      tpu.peq s3, #0 -> p0
    }
    tpu.bundle cycle = 4 {
      tpu.leave @done1 if p0
    }
    tpu.bundle cycle = 0 {
      tpu.lea [173056] -> a10
      tpu.sld [524296] -> s4
    }
    tpu.bundle cycle = 1 {
      tpu.lea [197632] -> a11
      tpu.ast a10, [0]
    }
    tpu.bundle cycle = 2 {
      tpu.sadd s4, #1 -> s5
      tpu.ast a11, [8]
    }
    tpu.bundle cycle = 3 {
      tpu.sst s5, [524304]
      tpu.call @add_0
    }
    tpu.bundle cycle = 0 {
      tpu.dma hbm[197632], hbm[173056], #0, #24576
    }
    tpu.bundle cycle = 1 {
      tpu.sld [524304] -> s6
    }
    tpu.bundle cycle = 3 {
      tpu.smov s6 -> s7
    }
    tpu.bundle cycle = 4 {
      tpu.sst s7, [524296]
    }
    tpu.bundle cycle = 5 {
      tpu.dmawait #0
      tpu.jump @while0
    }
    tpu.label @done1
    tpu.bundle cycle = 0 {
      tpu.sld [524288] -> s8
      tpu.lea [139776] -> a12
    }
    tpu.bundle cycle = 1 {
      tpu.dma hbm[106496], hbm[139776], #0, #32768
      tpu.lea [173056] -> a13
      tpu.lea [139776] -> a14
    }
    tpu.bundle cycle = 2 {
      tpu.smax s8, #0 -> s9
      tpu.dmawait #0
    }
    tpu.bundle cycle = 3 {
      tpu.smin s9, #8 -> s10
      tpu.sld [524288] -> s11
    }
    tpu.bundle cycle = 4 {
      tpu.ast a12, [0]
      tpu.ast a13, [8]
    }
    tpu.bundle cycle = 5 {
      tpu.sst s11, [16]
      tpu.sst s10, [24]
    }
    tpu.bundle cycle = 6 {
      tpu.ast a14, [32]
      tpu.call @dynamic_update_slice_0
    }
    tpu.bundle cycle = 0 {
      tpu.dma hbm[222208], host[0], #0, #512
    }
    tpu.bundle cycle = 1 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 2 {
      tpu.hostcall #0
    }
    tpu.bundle cycle = 3 {
      tpu.dma host[512], hbm[172544], #0, #512
    }
    tpu.bundle cycle = 4 {
      tpu.dmawait #0
    }
    tpu.label @cleanup
    tpu.bundle cycle = 0 {
      tpu.halt
    }
  }
  tpu.code @convert_0 vmem = [40960, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [0] -> a0
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    }
    tpu.bundle cycle = 3 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 4 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 5 {
      tpu.vld [0 in 0:24576] -> v0
      tpu.vld [4096 in 0:24576] -> v1
      tpu.vld [12288 in 0:24576] -> v2
      tpu.ald [8] -> a1
    }
    tpu.bundle cycle = 6 {
      tpu.vld [16384 in 0:24576] -> v3
      tpu.vld [8192 in 0:24576] -> v4
      tpu.vld [12288 in 0:24576], #1, #0 -> v5
    }
    tpu.bundle cycle = 7 {
      tpu.vld [20480 in 0:24576] -> v6
      tpu.vld [24576 in 0:24576], #1, #0 -> v7
    }
    tpu.bundle cycle = 9 {
      tpu.vpack.bf16 v0, v1 -> v8
    }
    tpu.bundle cycle = 10 {
      tpu.vpack.bf16 v2, v3 -> v9
      tpu.vpack.bf16 v4, v5 -> v10
    }
    tpu.bundle cycle = 11 {
      tpu.vst v8, [24576 in 24576:40960]
      tpu.vpack.bf16 v6, v7 -> v11
    }
    tpu.bundle cycle = 12 {
      tpu.vst v9, [32768 in 24576:40960]
    }
    tpu.bundle cycle = 13 {
      tpu.vst v10, [28672 in 24576:40960]
    }
    tpu.bundle cycle = 14 {
      tpu.vst v11, [36864 in 24576:40960]
    }
    tpu.bundle cycle = 15 {
      tpu.dma vmem[24576], hbm[a1], #2, #2048, #3, #2048, #4096, #2, #8192, #2048
    }
    tpu.bundle cycle = 16 {
      tpu.dmawait #2
      tpu.ret
    }
  }
  tpu.code @dot_0 vmem = [122880, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [0] -> a0
      tpu.mclear -> m0
      tpu.mclear -> m8
      tpu.vlaneid -> v0
    }
    tpu.bundle cycle = 1 {
      tpu.mclear -> m1
      tpu.mclear -> m9
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #2048, #3, #4096, #2048, #2, #2048, #8192
      tpu.mclear -> m2
      tpu.mclear -> m10
      tpu.vlti v0, #32 -> v1
    }
    tpu.bundle cycle = 3 {
      tpu.ald [8] -> a1
      tpu.mclear -> m3
      tpu.mclear -> m11
    }
    tpu.bundle cycle = 4 {
      tpu.mclear -> m4
      tpu.mclear -> m12
    }
    tpu.bundle cycle = 5 {
      tpu.dma hbm[a1], vmem[16384], #2, #2048, #20, #4096, #2048, #2, #2048, #40960
    }
    tpu.bundle cycle = 6 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 7 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 8 {
      tpu.dmawait #4
    }
    tpu.bundle cycle = 9 {
      tpu.vld [0 in 0:16384] -> v2
      tpu.vld [4096 in 0:16384] -> v3
      tpu.vld [16384 in 16384:98304] -> v4
      tpu.ald [16] -> a2
    }
    tpu.bundle cycle = 10 {
      tpu.vld [20480 in 16384:98304] -> v5
      tpu.vld [24576 in 16384:98304] -> v6
      tpu.vld [28672 in 16384:98304] -> v7
    }
    tpu.bundle cycle = 11 {
      tpu.vld [32768 in 16384:98304] -> v8
      tpu.vld [36864 in 16384:98304] -> v9
      tpu.vld [40960 in 16384:98304] -> v10
    }
    tpu.bundle cycle = 12 {
      tpu.vld [45056 in 16384:98304] -> v11
      tpu.vld [57344 in 16384:98304] -> v12
      tpu.vld [61440 in 16384:98304] -> v13
    }
    tpu.bundle cycle = 13 {
      tpu.mpush.bf16 v2, #0 -> m0
      tpu.mpush.bf16 v2, #0 -> m8
      tpu.vunpack.bf16 v3, #0 -> v14
      tpu.vld [65536 in 16384:98304] -> v15
      tpu.vld [69632 in 16384:98304] -> v16
      tpu.vld [73728 in 16384:98304] -> v17
    }
    tpu.bundle cycle = 14 {
      tpu.mpush.bf16 v4, #0 -> m1
      tpu.mpush.bf16 v5, #16 -> m1
      tpu.vld [77824 in 16384:98304] -> v18
      tpu.vld [81920 in 16384:98304] -> v19
      tpu.vld [86016 in 16384:98304] -> v20
    }
    tpu.bundle cycle = 15 {
      tpu.mpush v14, #16 -> m0
      tpu.mpush v14, #16 -> m8
      tpu.vld [8192 in 0:16384] -> v21
      tpu.vld [12288 in 0:16384] -> v22
      tpu.vld [49152 in 16384:98304] -> v23
    }
    tpu.bundle cycle = 16 {
      tpu.mpush.bf16 v6, #32 -> m1
      tpu.mpush.bf16 v12, #0 -> m9
      tpu.vld [53248 in 16384:98304] -> v24
      tpu.vld [90112 in 16384:98304] -> v25
      tpu.vld [94208 in 16384:98304] -> v26
    }
    tpu.bundle cycle = 17 {
      tpu.mpush.bf16 v7, #48 -> m1
      tpu.mpush.bf16 v13, #16 -> m9
    }
    tpu.bundle cycle = 18 {
      tpu.mpush.bf16 v8, #64 -> m1
      tpu.mpush.bf16 v15, #32 -> m9
    }
    tpu.bundle cycle = 19 {
      tpu.mpush.bf16 v9, #80 -> m1
      tpu.mpush.bf16 v16, #48 -> m9
      tpu.vunpack.bf16 v21, #0 -> v27
      tpu.vunpack.bf16 v21, #1 -> v28
      tpu.vunpack.bf16 v22, #0 -> v29
    }
    tpu.bundle cycle = 20 {
      tpu.mpush.bf16 v10, #96 -> m1
      tpu.mpush.bf16 v17, #64 -> m9
    }
    tpu.bundle cycle = 21 {
      tpu.mpush.bf16 v11, #112 -> m1
      tpu.mpush.bf16 v18, #80 -> m9
      tpu.vsel v1, v27, #0 -> v30
      tpu.vsel v1, v28, #0 -> v31
      tpu.vsel v1, v29, #0 -> v32
    }
    tpu.bundle cycle = 22 {
      tpu.mpush.bf16 v19, #96 -> m9
      tpu.mpush.bf16 v23, #0 -> m4
    }
    tpu.bundle cycle = 23 {
      tpu.matmul.acc m0, m1, #24 -> m2
      tpu.mpush.bf16 v20, #112 -> m9
    }
    tpu.bundle cycle = 24 {
      tpu.mpush v30, #0 -> m3
      tpu.mpush v30, #0 -> m11
    }
    tpu.bundle cycle = 25 {
      tpu.matmul.acc m8, m9, #24 -> m10
      tpu.mpush v31, #8 -> m3
    }
    tpu.bundle cycle = 26 {
      tpu.mpush v31, #8 -> m11
      tpu.mpush v32, #16 -> m3
    }
    tpu.bundle cycle = 27 {
      tpu.mpush v32, #16 -> m11
      tpu.mpush.bf16 v24, #16 -> m4
    }
    tpu.bundle cycle = 28 {
      tpu.mpush.bf16 v25, #0 -> m12
      tpu.mpush.bf16 v26, #16 -> m12
    }
    tpu.bundle cycle = 55 {
      tpu.matmul.acc m3, m4, #24 -> m2
    }
    tpu.bundle cycle = 57 {
      tpu.matmul.acc m11, m12, #24 -> m10
    }
    tpu.bundle cycle = 247 {
      tpu.mpop m2, #0 -> v33
      tpu.mpop m2, #8 -> v34
    }
    tpu.bundle cycle = 248 {
      tpu.mpop m2, #16 -> v35
    }
    tpu.bundle cycle = 249 {
      tpu.vexp v33 -> v36
      tpu.mpop m10, #0 -> v37
      tpu.mpop m10, #8 -> v38
    }
    tpu.bundle cycle = 250 {
      tpu.mpop m10, #16 -> v39
    }
    tpu.bundle cycle = 251 {
      tpu.vexp v34 -> v40
    }
    tpu.bundle cycle = 253 {
      tpu.vexp v35 -> v41
    }
    tpu.bundle cycle = 255 {
      tpu.vexp v37 -> v42
    }
    tpu.bundle cycle = 257 {
      tpu.vst v36, [98304 in 98304:122880]
      tpu.vexp v38 -> v43
    }
    tpu.bundle cycle = 259 {
      tpu.vst v40, [102400 in 98304:122880]
      tpu.vexp v39 -> v44
    }
    tpu.bundle cycle = 261 {
      tpu.vst v41, [106496 in 98304:122880]
    }
    tpu.bundle cycle = 263 {
      tpu.vst v42, [110592 in 98304:122880]
    }
    tpu.bundle cycle = 265 {
      tpu.vst v43, [114688 in 98304:122880]
    }
    tpu.bundle cycle = 267 {
      tpu.vst v44, [118784 in 98304:122880]
    }
    tpu.bundle cycle = 268 {
      tpu.dma vmem[98304], hbm[a2], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
    }
    tpu.bundle cycle = 269 {
      tpu.dmawait #4
      tpu.ret
    }
  }
  tpu.code @reduce_0 vmem = [37888, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [0] -> a0
      tpu.vlaneid -> v0
      tpu.mclear -> m0
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
      tpu.vlti v0, #8 -> v1
    }
    tpu.bundle cycle = 3 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 4 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 5 {
      tpu.vld [12288 in 0:24576] -> v2
      tpu.vld [16384 in 0:24576] -> v3
      tpu.vld [20480 in 0:24576] -> v4
      tpu.ald [8] -> a1
    }
    tpu.bundle cycle = 6 {
      tpu.vld [0 in 0:24576] -> v5
      tpu.vld [4096 in 0:24576] -> v6
      tpu.vld [8192 in 0:24576] -> v7
    }
    tpu.bundle cycle = 9 {
      tpu.vsel v1, v2, #0 -> v8
      tpu.vsel v1, v3, #0 -> v9
      tpu.vsel v1, v4, #0 -> v10
    }
    tpu.bundle cycle = 11 {
      tpu.vadd v5, v8 -> v11
      tpu.vadd v6, v9 -> v12
      tpu.vadd v7, v10 -> v13
    }
    tpu.bundle cycle = 13 {
      tpu.vredsum v11 -> v14
      tpu.vredsum v12 -> v15
    }
    tpu.bundle cycle = 22 {
      tpu.vredsum v13 -> v16
    }
    tpu.bundle cycle = 141 {
      tpu.vst v14, [25088 in 25088:37376]
    }
    tpu.bundle cycle = 142 {
      tpu.vst v15, [29184 in 25088:37376]
      tpu.vld [25088 in 25088:37376] -> v17
    }
    tpu.bundle cycle = 143 {
      tpu.vld [29184 in 25088:37376] -> v18
    }
    tpu.bundle cycle = 146 {
      tpu.mpush v17, #0 -> m0
    }
    tpu.bundle cycle = 147 {
      tpu.mpush v18, #8 -> m0
    }
    tpu.bundle cycle = 150 {
      tpu.vst v16, [33280 in 25088:37376]
    }
    tpu.bundle cycle = 151 {
      tpu.vld [33280 in 25088:37376] -> v19
    }
    tpu.bundle cycle = 155 {
      tpu.mpush v19, #16 -> m0
    }
    tpu.bundle cycle = 157 {
      tpu.vtranspose m0, #0 -> v20
    }
    tpu.bundle cycle = 285 {
      tpu.vst v20, [37376 in 37376:37888], #1, #1
    }
    tpu.bundle cycle = 286 {
      tpu.vld [37376 in 37376:37888], #0 -> v21
    }
    tpu.bundle cycle = 290 {
      tpu.vst v21, [24576 in 24576:25088], #1, #1
    }
    tpu.bundle cycle = 291 {
      tpu.dma vmem[24576], hbm[a1], #2, #96
    }
    tpu.bundle cycle = 292 {
      tpu.dmawait #2
      tpu.ret
    }
  }
  tpu.code @divide_0 vmem = [61952, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [8] -> a0
      tpu.mclear -> m0
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    }
    tpu.bundle cycle = 3 {
      tpu.ald [0] -> a1
    }
    tpu.bundle cycle = 5 {
      tpu.dma hbm[a1], vmem[24576], #2, #96
    }
    tpu.bundle cycle = 6 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 7 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 8 {
      tpu.dmawait #4
    }
    tpu.bundle cycle = 9 {
      tpu.vld [24576 in 24576:25088], #0 -> v0
      tpu.vld [0 in 0:24576] -> v1
      tpu.vld [12288 in 0:24576] -> v2
      tpu.ald [16] -> a2
    }
    tpu.bundle cycle = 10 {
      tpu.vld [4096 in 0:24576] -> v3
      tpu.vld [16384 in 0:24576] -> v4
      tpu.vld [8192 in 0:24576] -> v5
    }
    tpu.bundle cycle = 11 {
      tpu.vld [20480 in 0:24576] -> v6
    }
    tpu.bundle cycle = 13 {
      tpu.mpush v0, #0 -> m0
      tpu.mpush v0, #8 -> m0
    }
    tpu.bundle cycle = 14 {
      tpu.mpush v0, #16 -> m0
      tpu.mpush v0, #24 -> m0
    }
    tpu.bundle cycle = 15 {
      tpu.mpush v0, #32 -> m0
      tpu.mpush v0, #40 -> m0
    }
    tpu.bundle cycle = 16 {
      tpu.mpush v0, #48 -> m0
      tpu.mpush v0, #56 -> m0
    }
    tpu.bundle cycle = 17 {
      tpu.mpush v0, #64 -> m0
      tpu.mpush v0, #72 -> m0
    }
    tpu.bundle cycle = 18 {
      tpu.mpush v0, #80 -> m0
      tpu.mpush v0, #88 -> m0
    }
    tpu.bundle cycle = 19 {
      tpu.mpush v0, #96 -> m0
      tpu.mpush v0, #104 -> m0
    }
    tpu.bundle cycle = 20 {
      tpu.mpush v0, #112 -> m0
      tpu.mpush v0, #120 -> m0
    }
    tpu.bundle cycle = 22 {
      tpu.vtranspose m0, #0 -> v7
      tpu.vtranspose m0, #8 -> v8
    }
    tpu.bundle cycle = 31 {
      tpu.vtranspose m0, #16 -> v9
    }
    tpu.bundle cycle = 150 {
      tpu.vst v7, [49664 in 49664:61952]
    }
    tpu.bundle cycle = 151 {
      tpu.vst v8, [53760 in 49664:61952]
      tpu.vld [49664 in 49664:61952] -> v10
    }
    tpu.bundle cycle = 152 {
      tpu.vld [53760 in 49664:61952] -> v11
    }
    tpu.bundle cycle = 155 {
      tpu.vrcp v10 -> v12
      tpu.vand v10, #-4096 -> v13
    }
    tpu.bundle cycle = 156 {
      tpu.vand v11, #-4096 -> v14
    }
    tpu.bundle cycle = 157 {
      tpu.vsub v10, v13 -> v15
      tpu.vrcp v11 -> v16
    }
    tpu.bundle cycle = 158 {
      tpu.vsub v11, v14 -> v17
    }
    tpu.bundle cycle = 159 {
      tpu.vst v9, [57856 in 49664:61952]
    }
    tpu.bundle cycle = 160 {
      tpu.vld [57856 in 49664:61952] -> v18
    }
    tpu.bundle cycle = 163 {
      tpu.vmul v1, v12 -> v19
      tpu.vmul v2, v12 -> v20
    }
    tpu.bundle cycle = 164 {
      tpu.vrcp v18 -> v21
      tpu.vand v18, #-4096 -> v22
    }
    tpu.bundle cycle = 165 {
      tpu.vand v19, #-4096 -> v23
      tpu.vand v20, #-4096 -> v24
      tpu.vmul v3, v16 -> v25
      tpu.vmul v4, v16 -> v26
    }
    tpu.bundle cycle = 166 {
      tpu.vsub v18, v22 -> v27
    }
    tpu.bundle cycle = 167 {
      tpu.vmul v23, v13 -> v28
      tpu.vmul v24, v13 -> v29
      tpu.vand v25, #-4096 -> v30
      tpu.vand v26, #-4096 -> v31
    }
    tpu.bundle cycle = 168 {
      tpu.vmul v23, v15 -> v32
      tpu.vmul v24, v15 -> v33
    }
    tpu.bundle cycle = 169 {
      tpu.vsub v1, v28 -> v34
      tpu.vsub v2, v29 -> v35
      tpu.vmul v30, v14 -> v36
      tpu.vmul v31, v14 -> v37
    }
    tpu.bundle cycle = 170 {
      tpu.vmul v30, v17 -> v38
      tpu.vmul v31, v17 -> v39
    }
    tpu.bundle cycle = 171 {
      tpu.vsub v34, v32 -> v40
      tpu.vsub v35, v33 -> v41
      tpu.vsub v3, v36 -> v42
      tpu.vsub v4, v37 -> v43
    }
    tpu.bundle cycle = 172 {
      tpu.vmul v5, v21 -> v44
      tpu.vmul v6, v21 -> v45
    }
    tpu.bundle cycle = 173 {
      tpu.vmul v40, v12 -> v46
      tpu.vmul v41, v12 -> v47
      tpu.vsub v42, v38 -> v48
      tpu.vsub v43, v39 -> v49
    }
    tpu.bundle cycle = 174 {
      tpu.vand v44, #-4096 -> v50
      tpu.vand v45, #-4096 -> v51
    }
    tpu.bundle cycle = 175 {
      tpu.vadd v23, v46 -> v52
      tpu.vadd v24, v47 -> v53
      tpu.vmul v48, v16 -> v54
      tpu.vmul v49, v16 -> v55
    }
    tpu.bundle cycle = 176 {
      tpu.vmul v50, v22 -> v56
      tpu.vmul v50, v27 -> v57
      tpu.vmul v51, v22 -> v58
      tpu.vmul v51, v27 -> v59
    }
    tpu.bundle cycle = 177 {
      tpu.vand v52, #0x7FFFFFFF -> v60
      tpu.vand v53, #0x7FFFFFFF -> v61
      tpu.vadd v30, v54 -> v62
      tpu.vadd v31, v55 -> v63
    }
    tpu.bundle cycle = 178 {
      tpu.vsub v5, v56 -> v0
      tpu.vsub v6, v58 -> v7
    }
    tpu.bundle cycle = 179 {
      tpu.vlt #0.0, v60 -> v8
      tpu.vlt #0.0, v61 -> v10
      tpu.vand v62, #0x7FFFFFFF -> v11
      tpu.vand v63, #0x7FFFFFFF -> v9
    }
    tpu.bundle cycle = 180 {
      tpu.vsub v0, v57 -> v18
      tpu.vsub v7, v59 -> v13
    }
    tpu.bundle cycle = 181 {
      tpu.vsel v8, v52, v19 -> v15
      tpu.vsel v10, v53, v20 -> v1
      tpu.vlt #0.0, v11 -> v28
      tpu.vlt #0.0, v9 -> v2
    }
    tpu.bundle cycle = 182 {
      tpu.vmul v18, v21 -> v29
      tpu.vmul v13, v21 -> v14
    }
    tpu.bundle cycle = 183 {
      tpu.vst v15, [25088 in 25088:49664]
      tpu.vsel v28, v62, v25 -> v17
      tpu.vsel v2, v63, v26 -> v32
    }
    tpu.bundle cycle = 184 {
      tpu.vst v1, [37376 in 25088:49664]
      tpu.vadd v50, v29 -> v34
      tpu.vadd v51, v14 -> v33
    }
    tpu.bundle cycle = 185 {
      tpu.vst v17, [29184 in 25088:49664]
    }
    tpu.bundle cycle = 186 {
      tpu.vst v32, [41472 in 25088:49664]
      tpu.vand v34, #0x7FFFFFFF -> v35
      tpu.vand v33, #0x7FFFFFFF -> v3
    }
    tpu.bundle cycle = 188 {
      tpu.vlt #0.0, v35 -> v36
      tpu.vlt #0.0, v3 -> v4
    }
    tpu.bundle cycle = 190 {
      tpu.vsel v36, v34, v44 -> v37
      tpu.vsel v4, v33, v45 -> v40
    }
    tpu.bundle cycle = 192 {
      tpu.vst v37, [33280 in 25088:49664]
    }
    tpu.bundle cycle = 193 {
      tpu.vst v40, [45568 in 25088:49664]
    }
    tpu.bundle cycle = 194 {
      tpu.dma vmem[25088], hbm[a2], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
    }
    tpu.bundle cycle = 195 {
      tpu.dmawait #4
      tpu.ret
    }
  }
  tpu.code @add_0 vmem = [49152, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [0] -> a0
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    }
    tpu.bundle cycle = 3 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 4 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 5 {
      tpu.vld [0 in 0:24576] -> v0
      tpu.vld [12288 in 0:24576] -> v1
      tpu.vld [4096 in 0:24576] -> v2
      tpu.ald [8] -> a1
    }
    tpu.bundle cycle = 6 {
      tpu.vld [16384 in 0:24576] -> v3
      tpu.vld [8192 in 0:24576] -> v4
      tpu.vld [20480 in 0:24576] -> v5
    }
    tpu.bundle cycle = 9 {
      tpu.vadd v0, v0 -> v6
      tpu.vadd v1, v1 -> v7
      tpu.vadd v2, v2 -> v8
    }
    tpu.bundle cycle = 10 {
      tpu.vadd v3, v3 -> v9
      tpu.vadd v4, v4 -> v10
      tpu.vadd v5, v5 -> v11
    }
    tpu.bundle cycle = 11 {
      tpu.vst v6, [24576 in 24576:49152]
    }
    tpu.bundle cycle = 12 {
      tpu.vst v7, [36864 in 24576:49152]
    }
    tpu.bundle cycle = 13 {
      tpu.vst v8, [28672 in 24576:49152]
    }
    tpu.bundle cycle = 14 {
      tpu.vst v9, [40960 in 24576:49152]
    }
    tpu.bundle cycle = 15 {
      tpu.vst v10, [32768 in 24576:49152]
    }
    tpu.bundle cycle = 16 {
      tpu.vst v11, [45056 in 24576:49152]
    }
    tpu.bundle cycle = 17 {
      tpu.dma vmem[24576], hbm[a1], #2, #4096, #3, #4096, #8192, #2, #12288, #4096
    }
    tpu.bundle cycle = 18 {
      tpu.dmawait #2
      tpu.ret
    }
  }
  tpu.code @dynamic_update_slice_0 vmem = [49152, 134217728], smem = [1536, 524288] {
    tpu.bundle cycle = 0 {
      tpu.ald [8] -> a0
    }
    tpu.bundle cycle = 2 {
      tpu.dma hbm[a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    }
    tpu.bundle cycle = 3 {
      tpu.dmawait #0
    }
    tpu.bundle cycle = 4 {
      tpu.dmawait #2
    }
    tpu.bundle cycle = 5 {
      tpu.vld [0 in 0:24576] -> v0
      tpu.vld [12288 in 0:24576] -> v1
      tpu.vld [4096 in 0:24576] -> v2
      tpu.sld [24] -> s0
      tpu.ald [32] -> a1
    }
    tpu.bundle cycle = 6 {
      tpu.vld [16384 in 0:24576] -> v3
      tpu.vld [8192 in 0:24576] -> v4
      tpu.vld [20480 in 0:24576] -> v5
    }
    tpu.bundle cycle = 7 {
      tpu.ssub #0, s0 -> s1
      tpu.ssub #32, s0 -> s2
    }
    tpu.bundle cycle = 8 {
      tpu.smax s1, #0 -> s3
      tpu.smax s2, #0 -> s4
    }
    tpu.bundle cycle = 9 {
      tpu.vst v0, [24576 in 24576:49152]
      tpu.smin s4, #24 -> s5
      tpu.sadd #8, s3 -> s6
    }
    tpu.bundle cycle = 10 {
      tpu.vst v1, [36864 in 24576:49152]
      tpu.smin s5, s6 -> s7
    }
    tpu.bundle cycle = 11 {
      tpu.vst v2, [28672 in 24576:49152]
      tpu.slt s3, s7 -> s8
    }
    tpu.bundle cycle = 12 {
      tpu.vst v3, [40960 in 24576:49152]
      tpu.peq s8, #0 -> p0
    }
    tpu.bundle cycle = 13 {
      tpu.vst v4, [32768 in 24576:49152]
    }
    tpu.bundle cycle = 14 {
      tpu.vst v5, [45056 in 24576:49152]
      tpu.jump @skip0 if p0
    }
    tpu.bundle cycle = 0 {
      tpu.sadd #8, s5 -> s9
      tpu.smov s3 -> s10
    }
    tpu.label @piece1
    tpu.bundle cycle = 0 {
      tpu.ssub s5, s10 -> s11
      tpu.ssub s9, s10 -> s12
    }
    tpu.bundle cycle = 1 {
      tpu.smax s11, #0 -> s13
      tpu.sadd s0, s10 -> s14
    }
    tpu.bundle cycle = 2 {
      tpu.sadd #7, s13 -> s15
      tpu.ssub s7, s10 -> s16
    }
    tpu.bundle cycle = 3 {
      tpu.ssar s15, #3 -> s17
      tpu.sand s14, #7 -> s18
    }
    tpu.bundle cycle = 4 {
      tpu.smul s17, #-8 -> s19
      tpu.ssub #8, s18 -> s20
    }
    tpu.bundle cycle = 5 {
      tpu.sadd s12, s19 -> s21
      tpu.ssar s14, #3 -> s22
    }
    tpu.bundle cycle = 6 {
      tpu.smin s16, s21 -> s23
      tpu.lea [a1+s22*8192] -> a2
    }
    tpu.bundle cycle = 7 {
      tpu.smin s23, s20 -> s24
    }
    tpu.bundle cycle = 8 {
      tpu.smul s24, #512 -> s25
    }
    tpu.bundle cycle = 9 {
      tpu.dma vmem[24576+s10*512], hbm[a2+s18*512], #2, s25, s17, #4096, #8192, #2, #12288, #4096
      tpu.sadd s10, s24 -> s10
    }
    tpu.bundle cycle = 10 {
      tpu.plt s10, s7 -> p1
    }
    tpu.bundle cycle = 11 {
      tpu.jump @piece1 if p1
    }
    tpu.label @skip0
    tpu.bundle cycle = 0 {
      tpu.dmawait #2
      tpu.ret
    }
  }
}
