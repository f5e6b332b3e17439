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
  tpu.code @main smem = [524288, 1048576] {
    tpu.label @setup
    tpu.dma hbm[139264], smem[1024], #0, #4
    tpu.dmawait #0
    tpu.sld [1024] -> %s0
    tpu.label @launches
    tpu.lea [0] -> %a1
    tpu.ast %a1, [0]
    tpu.lea [173056] -> %a2
    tpu.ast %a2, [8]
    tpu.call @convert_0
    tpu.lea [173056] -> %a3
    tpu.ast %a3, [0]
    tpu.lea [24576] -> %a4
    tpu.ast %a4, [8]
    tpu.lea [197632] -> %a5
    tpu.ast %a5, [16]
    tpu.call @dot_0
    tpu.lea [197632] -> %a6
    tpu.ast %a6, [0]
    tpu.lea [222208] -> %a7
    tpu.ast %a7, [8]
    tpu.call @reduce_0
    tpu.lea [222208] -> %a8
    tpu.ast %a8, [0]
    tpu.lea [197632] -> %a9
    tpu.ast %a9, [8]
    tpu.lea [173056] -> %a10
    tpu.ast %a10, [16]
    tpu.call @divide_0
    tpu.smov #0 -> %s11
    tpu.label @while0
    tpu.slt %s11, #3 -> %s12
    tpu.peq %s12, #0 -> %p13
    tpu.leave @done1 if %p13
    tpu.sadd %s11, #1 -> %s14
    tpu.lea [173056] -> %a15
    tpu.ast %a15, [0]
    tpu.lea [197632] -> %a16
    tpu.ast %a16, [8]
    tpu.call @add_0
    tpu.dma hbm[197632], hbm[173056], #0, #24576
    tpu.dmawait #0
    tpu.smov %s14 -> %s11
    tpu.jump @while0
    tpu.label @done1
    tpu.smax %s0, #0 -> %s17
    tpu.smin %s17, #8 -> %s18
    tpu.dma hbm[106496], hbm[139776], #0, #32768
    tpu.dmawait #0
    tpu.lea [139776] -> %a19
    tpu.ast %a19, [0]
    tpu.lea [173056] -> %a20
    tpu.ast %a20, [8]
    tpu.sst %s0, [16]
    tpu.sst %s18, [24]
    tpu.lea [139776] -> %a21
    tpu.ast %a21, [32]
    tpu.call @dynamic_update_slice_0
    tpu.dma hbm[222208], host[0], #0, #512
    tpu.dmawait #0
    tpu.hostcall #0
    tpu.dma host[512], hbm[172544], #0, #512
    tpu.dmawait #0
    tpu.label @cleanup
    tpu.halt
  }
  tpu.code @convert_0 vmem = [40960, 134217728], smem = [1536, 524288] {
    tpu.ald [0] -> %a0
    tpu.dma hbm[%a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.vld [0 in 0:24576] -> %v1
    tpu.vld [4096 in 0:24576] -> %v2
    tpu.vpack.bf16 %v1, %v2 -> %v3
    tpu.vst %v3, [24576 in 24576:40960]
    tpu.vld [12288 in 0:24576] -> %v4
    tpu.vld [16384 in 0:24576] -> %v5
    tpu.vpack.bf16 %v4, %v5 -> %v6
    tpu.vst %v6, [32768 in 24576:40960]
    tpu.vld [8192 in 0:24576] -> %v7
    tpu.vld [12288 in 0:24576], #1, #0 -> %v8
    tpu.vpack.bf16 %v7, %v8 -> %v9
    tpu.vst %v9, [28672 in 24576:40960]
    tpu.vld [20480 in 0:24576] -> %v10
    tpu.vld [24576 in 0:24576], #1, #0 -> %v11
    tpu.vpack.bf16 %v10, %v11 -> %v12
    tpu.vst %v12, [36864 in 24576:40960]
    tpu.ald [8] -> %a13
    tpu.dma vmem[24576], hbm[%a13], #2, #2048, #3, #2048, #4096, #2, #8192, #2048
    tpu.dmawait #2
    tpu.ret
  }
  tpu.code @dot_0 vmem = [122880, 134217728], smem = [1536, 524288] {
    tpu.ald [0] -> %a0
    tpu.dma hbm[%a0], vmem[0], #0, #2048, #3, #4096, #2048, #2, #2048, #8192
    tpu.ald [8] -> %a1
    tpu.dma hbm[%a1], vmem[16384], #2, #2048, #20, #4096, #2048, #2, #2048, #40960
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.dmawait #4
    tpu.mclear -> %m2
    tpu.mclear -> %m3.1
    tpu.mclear -> %m4
    tpu.mclear -> %m5.1
    tpu.vld [0 in 0:16384] -> %v6
    tpu.mpush.bf16 %v6, #0 -> %m4
    tpu.mpush.bf16 %v6, #0 -> %m5.1
    tpu.vld [4096 in 0:16384] -> %v9
    tpu.vunpack.bf16 %v9, #0 -> %v10
    tpu.mpush %v10, #16 -> %m4
    tpu.mpush %v10, #16 -> %m5.1
    tpu.mclear -> %m11
    tpu.vld [16384 in 16384:98304] -> %v12
    tpu.mpush.bf16 %v12, #0 -> %m11
    tpu.vld [20480 in 16384:98304] -> %v15
    tpu.mpush.bf16 %v15, #16 -> %m11
    tpu.vld [24576 in 16384:98304] -> %v18
    tpu.mpush.bf16 %v18, #32 -> %m11
    tpu.vld [28672 in 16384:98304] -> %v21
    tpu.mpush.bf16 %v21, #48 -> %m11
    tpu.vld [32768 in 16384:98304] -> %v24
    tpu.mpush.bf16 %v24, #64 -> %m11
    tpu.vld [36864 in 16384:98304] -> %v27
    tpu.mpush.bf16 %v27, #80 -> %m11
    tpu.vld [40960 in 16384:98304] -> %v30
    tpu.mpush.bf16 %v30, #96 -> %m11
    tpu.vld [45056 in 16384:98304] -> %v33
    tpu.mpush.bf16 %v33, #112 -> %m11
    tpu.matmul.acc %m4, %m11, #24 -> %m2
    tpu.mclear -> %m36.1
    tpu.vld [57344 in 16384:98304] -> %v37
    tpu.mpush.bf16 %v37, #0 -> %m36.1
    tpu.vld [61440 in 16384:98304] -> %v40
    tpu.mpush.bf16 %v40, #16 -> %m36.1
    tpu.vld [65536 in 16384:98304] -> %v43
    tpu.mpush.bf16 %v43, #32 -> %m36.1
    tpu.vld [69632 in 16384:98304] -> %v46
    tpu.mpush.bf16 %v46, #48 -> %m36.1
    tpu.vld [73728 in 16384:98304] -> %v49
    tpu.mpush.bf16 %v49, #64 -> %m36.1
    tpu.vld [77824 in 16384:98304] -> %v52
    tpu.mpush.bf16 %v52, #80 -> %m36.1
    tpu.vld [81920 in 16384:98304] -> %v55
    tpu.mpush.bf16 %v55, #96 -> %m36.1
    tpu.vld [86016 in 16384:98304] -> %v58
    tpu.mpush.bf16 %v58, #112 -> %m36.1
    tpu.matmul.acc %m5.1, %m36.1, #24 -> %m3.1
    tpu.mclear -> %m61
    tpu.mclear -> %m62.1
    tpu.vld [8192 in 0:16384] -> %v63
    tpu.vunpack.bf16 %v63, #0 -> %v64
    tpu.vlaneid -> %v65
    tpu.vlti %v65, #32 -> %v66
    tpu.vsel %v66, %v64, #0 -> %v67
    tpu.vunpack.bf16 %v63, #1 -> %v68
    tpu.vsel %v66, %v68, #0 -> %v69
    tpu.mpush %v67, #0 -> %m61
    tpu.mpush %v69, #8 -> %m61
    tpu.mpush %v67, #0 -> %m62.1
    tpu.mpush %v69, #8 -> %m62.1
    tpu.vld [12288 in 0:16384] -> %v70
    tpu.vunpack.bf16 %v70, #0 -> %v71
    tpu.vsel %v66, %v71, #0 -> %v72
    tpu.mpush %v72, #16 -> %m61
    tpu.mpush %v72, #16 -> %m62.1
    tpu.mclear -> %m73
    tpu.vld [49152 in 16384:98304] -> %v74
    tpu.mpush.bf16 %v74, #0 -> %m73
    tpu.vld [53248 in 16384:98304] -> %v77
    tpu.mpush.bf16 %v77, #16 -> %m73
    tpu.matmul.acc %m61, %m73, #24 -> %m2
    tpu.mclear -> %m80.1
    tpu.vld [90112 in 16384:98304] -> %v81
    tpu.mpush.bf16 %v81, #0 -> %m80.1
    tpu.vld [94208 in 16384:98304] -> %v84
    tpu.mpush.bf16 %v84, #16 -> %m80.1
    tpu.matmul.acc %m62.1, %m80.1, #24 -> %m3.1
    tpu.mpop %m2, #0 -> %v87
    tpu.vexp %v87 -> %v88
    tpu.vst %v88, [98304 in 98304:122880]
    tpu.mpop %m2, #8 -> %v89
    tpu.vexp %v89 -> %v90
    tpu.vst %v90, [102400 in 98304:122880]
    tpu.mpop %m2, #16 -> %v91
    tpu.vexp %v91 -> %v92
    tpu.vst %v92, [106496 in 98304:122880]
    tpu.mpop %m3.1, #0 -> %v93
    tpu.vexp %v93 -> %v94
    tpu.vst %v94, [110592 in 98304:122880]
    tpu.mpop %m3.1, #8 -> %v95
    tpu.vexp %v95 -> %v96
    tpu.vst %v96, [114688 in 98304:122880]
    tpu.mpop %m3.1, #16 -> %v97
    tpu.vexp %v97 -> %v98
    tpu.vst %v98, [118784 in 98304:122880]
    tpu.ald [16] -> %a99
    tpu.dma vmem[98304], hbm[%a99], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
    tpu.dmawait #4
    tpu.ret
  }
  tpu.code @reduce_0 vmem = [37888, 134217728], smem = [1536, 524288] {
    tpu.ald [0] -> %a0
    tpu.dma hbm[%a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.vld [0 in 0:24576] -> %v1
    tpu.vld [12288 in 0:24576] -> %v2
    tpu.vlaneid -> %v3
    tpu.vlti %v3, #8 -> %v4
    tpu.vsel %v4, %v2, #0 -> %v5
    tpu.vadd %v1, %v5 -> %v6
    tpu.vld [4096 in 0:24576] -> %v7
    tpu.vld [16384 in 0:24576] -> %v8
    tpu.vsel %v4, %v8, #0 -> %v9
    tpu.vadd %v7, %v9 -> %v10
    tpu.vld [8192 in 0:24576] -> %v11
    tpu.vld [20480 in 0:24576] -> %v12
    tpu.vsel %v4, %v12, #0 -> %v13
    tpu.vadd %v11, %v13 -> %v14
    tpu.vredsum %v6 -> %v15
    tpu.vst %v15, [25088 in 25088:37376]
    tpu.vredsum %v10 -> %v16
    tpu.vst %v16, [29184 in 25088:37376]
    tpu.vredsum %v14 -> %v17
    tpu.vst %v17, [33280 in 25088:37376]
    tpu.mclear -> %m18
    tpu.vld [25088 in 25088:37376] -> %v19
    tpu.mpush %v19, #0 -> %m18
    tpu.vld [29184 in 25088:37376] -> %v20
    tpu.mpush %v20, #8 -> %m18
    tpu.vld [33280 in 25088:37376] -> %v21
    tpu.mpush %v21, #16 -> %m18
    tpu.vtranspose %m18, #0 -> %v22
    tpu.vst %v22, [37376 in 37376:37888], #1, #1
    tpu.vld [37376 in 37376:37888], #0 -> %v23
    tpu.vst %v23, [24576 in 24576:25088], #1, #1
    tpu.ald [8] -> %a24
    tpu.dma vmem[24576], hbm[%a24], #2, #96
    tpu.dmawait #2
    tpu.ret
  }
  tpu.code @divide_0 vmem = [61952, 134217728], smem = [1536, 524288] {
    tpu.ald [8] -> %a0
    tpu.dma hbm[%a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    tpu.ald [0] -> %a1
    tpu.dma hbm[%a1], vmem[24576], #2, #96
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.dmawait #4
    tpu.mclear -> %m3
    tpu.vld [24576 in 24576:25088], #0 -> %v4
    tpu.mpush %v4, #0 -> %m3
    tpu.mpush %v4, #8 -> %m3
    tpu.mpush %v4, #16 -> %m3
    tpu.mpush %v4, #24 -> %m3
    tpu.mpush %v4, #32 -> %m3
    tpu.mpush %v4, #40 -> %m3
    tpu.mpush %v4, #48 -> %m3
    tpu.mpush %v4, #56 -> %m3
    tpu.mpush %v4, #64 -> %m3
    tpu.mpush %v4, #72 -> %m3
    tpu.mpush %v4, #80 -> %m3
    tpu.mpush %v4, #88 -> %m3
    tpu.mpush %v4, #96 -> %m3
    tpu.mpush %v4, #104 -> %m3
    tpu.mpush %v4, #112 -> %m3
    tpu.mpush %v4, #120 -> %m3
    tpu.vtranspose %m3, #0 -> %v5
    tpu.vst %v5, [49664 in 49664:61952]
    tpu.vtranspose %m3, #8 -> %v6
    tpu.vst %v6, [53760 in 49664:61952]
    tpu.vtranspose %m3, #16 -> %v7
    tpu.vst %v7, [57856 in 49664:61952]
    tpu.vld [0 in 0:24576] -> %v2
    tpu.vld [49664 in 49664:61952] -> %v8
    tpu.vrcp %v8 -> %v9
    tpu.vmul %v2, %v9 -> %v10
    tpu.vand %v10, #-4096 -> %v11
    tpu.vand %v8, #-4096 -> %v12
    tpu.vmul %v11, %v12 -> %v13
    tpu.vsub %v2, %v13 -> %v14
    tpu.vsub %v8, %v12 -> %v15
    tpu.vmul %v11, %v15 -> %v16
    tpu.vsub %v14, %v16 -> %v17
    tpu.vmul %v17, %v9 -> %v18
    tpu.vadd %v11, %v18 -> %v19
    tpu.vand %v19, #0x7FFFFFFF -> %v20
    tpu.vlt #0.0, %v20 -> %v21
    tpu.vsel %v21, %v19, %v10 -> %v22
    tpu.vst %v22, [25088 in 25088:49664]
    tpu.vld [12288 in 0:24576] -> %v23
    tpu.vmul %v23, %v9 -> %v24
    tpu.vand %v24, #-4096 -> %v25
    tpu.vmul %v25, %v12 -> %v26
    tpu.vsub %v23, %v26 -> %v27
    tpu.vmul %v25, %v15 -> %v28
    tpu.vsub %v27, %v28 -> %v29
    tpu.vmul %v29, %v9 -> %v30
    tpu.vadd %v25, %v30 -> %v31
    tpu.vand %v31, #0x7FFFFFFF -> %v32
    tpu.vlt #0.0, %v32 -> %v33
    tpu.vsel %v33, %v31, %v24 -> %v34
    tpu.vst %v34, [37376 in 25088:49664]
    tpu.vld [4096 in 0:24576] -> %v35
    tpu.vld [53760 in 49664:61952] -> %v36
    tpu.vrcp %v36 -> %v37
    tpu.vmul %v35, %v37 -> %v38
    tpu.vand %v38, #-4096 -> %v39
    tpu.vand %v36, #-4096 -> %v40
    tpu.vmul %v39, %v40 -> %v41
    tpu.vsub %v35, %v41 -> %v42
    tpu.vsub %v36, %v40 -> %v43
    tpu.vmul %v39, %v43 -> %v44
    tpu.vsub %v42, %v44 -> %v45
    tpu.vmul %v45, %v37 -> %v46
    tpu.vadd %v39, %v46 -> %v47
    tpu.vand %v47, #0x7FFFFFFF -> %v48
    tpu.vlt #0.0, %v48 -> %v49
    tpu.vsel %v49, %v47, %v38 -> %v50
    tpu.vst %v50, [29184 in 25088:49664]
    tpu.vld [16384 in 0:24576] -> %v51
    tpu.vmul %v51, %v37 -> %v52
    tpu.vand %v52, #-4096 -> %v53
    tpu.vmul %v53, %v40 -> %v54
    tpu.vsub %v51, %v54 -> %v55
    tpu.vmul %v53, %v43 -> %v56
    tpu.vsub %v55, %v56 -> %v57
    tpu.vmul %v57, %v37 -> %v58
    tpu.vadd %v53, %v58 -> %v59
    tpu.vand %v59, #0x7FFFFFFF -> %v60
    tpu.vlt #0.0, %v60 -> %v61
    tpu.vsel %v61, %v59, %v52 -> %v62
    tpu.vst %v62, [41472 in 25088:49664]
    tpu.vld [8192 in 0:24576] -> %v63
    tpu.vld [57856 in 49664:61952] -> %v64
    tpu.vrcp %v64 -> %v65
    tpu.vmul %v63, %v65 -> %v66
    tpu.vand %v66, #-4096 -> %v67
    tpu.vand %v64, #-4096 -> %v68
    tpu.vmul %v67, %v68 -> %v69
    tpu.vsub %v63, %v69 -> %v70
    tpu.vsub %v64, %v68 -> %v71
    tpu.vmul %v67, %v71 -> %v72
    tpu.vsub %v70, %v72 -> %v73
    tpu.vmul %v73, %v65 -> %v74
    tpu.vadd %v67, %v74 -> %v75
    tpu.vand %v75, #0x7FFFFFFF -> %v76
    tpu.vlt #0.0, %v76 -> %v77
    tpu.vsel %v77, %v75, %v66 -> %v78
    tpu.vst %v78, [33280 in 25088:49664]
    tpu.vld [20480 in 0:24576] -> %v79
    tpu.vmul %v79, %v65 -> %v80
    tpu.vand %v80, #-4096 -> %v81
    tpu.vmul %v81, %v68 -> %v82
    tpu.vsub %v79, %v82 -> %v83
    tpu.vmul %v81, %v71 -> %v84
    tpu.vsub %v83, %v84 -> %v85
    tpu.vmul %v85, %v65 -> %v86
    tpu.vadd %v81, %v86 -> %v87
    tpu.vand %v87, #0x7FFFFFFF -> %v88
    tpu.vlt #0.0, %v88 -> %v89
    tpu.vsel %v89, %v87, %v80 -> %v90
    tpu.vst %v90, [45568 in 25088:49664]
    tpu.ald [16] -> %a91
    tpu.dma vmem[25088], hbm[%a91], #4, #4096, #3, #4096, #8192, #2, #12288, #4096
    tpu.dmawait #4
    tpu.ret
  }
  tpu.code @add_0 vmem = [49152, 134217728], smem = [1536, 524288] {
    tpu.ald [0] -> %a0
    tpu.dma hbm[%a0], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.vld [0 in 0:24576] -> %v1
    tpu.vadd %v1, %v1 -> %v2
    tpu.vst %v2, [24576 in 24576:49152]
    tpu.vld [12288 in 0:24576] -> %v3
    tpu.vadd %v3, %v3 -> %v4
    tpu.vst %v4, [36864 in 24576:49152]
    tpu.vld [4096 in 0:24576] -> %v5
    tpu.vadd %v5, %v5 -> %v6
    tpu.vst %v6, [28672 in 24576:49152]
    tpu.vld [16384 in 0:24576] -> %v7
    tpu.vadd %v7, %v7 -> %v8
    tpu.vst %v8, [40960 in 24576:49152]
    tpu.vld [8192 in 0:24576] -> %v9
    tpu.vadd %v9, %v9 -> %v10
    tpu.vst %v10, [32768 in 24576:49152]
    tpu.vld [20480 in 0:24576] -> %v11
    tpu.vadd %v11, %v11 -> %v12
    tpu.vst %v12, [45056 in 24576:49152]
    tpu.ald [8] -> %a13
    tpu.dma vmem[24576], hbm[%a13], #2, #4096, #3, #4096, #8192, #2, #12288, #4096
    tpu.dmawait #2
    tpu.ret
  }
  tpu.code @dynamic_update_slice_0 vmem = [49152, 134217728], smem = [1536, 524288] {
    tpu.ald [8] -> %a2
    tpu.dma hbm[%a2], vmem[0], #0, #4096, #3, #8192, #4096, #2, #4096, #12288
    tpu.dmawait #0
    tpu.dmawait #2
    tpu.vld [0 in 0:24576] -> %v3
    tpu.vst %v3, [24576 in 24576:49152]
    tpu.vld [12288 in 0:24576] -> %v4
    tpu.vst %v4, [36864 in 24576:49152]
    tpu.vld [4096 in 0:24576] -> %v5
    tpu.vst %v5, [28672 in 24576:49152]
    tpu.vld [16384 in 0:24576] -> %v6
    tpu.vst %v6, [40960 in 24576:49152]
    tpu.vld [8192 in 0:24576] -> %v7
    tpu.vst %v7, [32768 in 24576:49152]
    tpu.vld [20480 in 0:24576] -> %v8
    tpu.vst %v8, [45056 in 24576:49152]
    tpu.sld [24] -> %s9
    tpu.ald [32] -> %a10
    tpu.ssub #0, %s9 -> %s11
    tpu.smax %s11, #0 -> %s12
    tpu.ssub #32, %s9 -> %s13
    tpu.smax %s13, #0 -> %s14
    tpu.smin %s14, #24 -> %s15
    tpu.sadd #8, %s12 -> %s16
    tpu.smin %s15, %s16 -> %s17
    tpu.slt %s12, %s17 -> %s18
    tpu.peq %s18, #0 -> %p19
    tpu.jump @skip0 if %p19
    tpu.sadd #8, %s15 -> %s27
    tpu.smov %s12 -> %s20
    tpu.label @piece1
    tpu.ssub %s15, %s20 -> %s21
    tpu.smax %s21, #0 -> %s22
    tpu.sadd #7, %s22 -> %s23
    tpu.ssar %s23, #3 -> %s24
    tpu.ssub %s17, %s20 -> %s26
    tpu.ssub %s27, %s20 -> %s28
    tpu.smul %s24, #-8 -> %s29
    tpu.sadd %s28, %s29 -> %s30
    tpu.smin %s26, %s30 -> %s31
    tpu.sadd %s9, %s20 -> %s32
    tpu.ssar %s32, #3 -> %s33
    tpu.sand %s32, #7 -> %s34
    tpu.ssub #8, %s34 -> %s35
    tpu.smin %s31, %s35 -> %s36
    tpu.lea [%a10+%s33*8192] -> %a37
    tpu.smul %s36, #512 -> %s38
    tpu.dma vmem[24576+%s20*512], hbm[%a37+%s34*512], #2, %s38, %s24, #4096, #8192, #2, #12288, #4096
    tpu.sadd %s20, %s36 -> %s20
    tpu.plt %s20, %s17 -> %p39
    tpu.jump @piece1 if %p39
    tpu.label @skip0
    tpu.dmawait #2
    tpu.ret
  }
}
