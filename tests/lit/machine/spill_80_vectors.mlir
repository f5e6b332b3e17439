// RUN: tpu-opt %s --print-register-pressure --tpu-allocate-registers --print-register-pressure | filecheck %s
// RUN: tpu-run %s | filecheck %s --check-prefix=VALUES

// 80 vectors are live at once, and the chip has 64 registers. Each is made from the one before, and they are used
// in the opposite order, so no schedule needs fewer.

// CHECK:       // @main: m 0/8, v 80/64, {{.*}} spills 0
// CHECK-NEXT:  // @main: m 0/32, v 64/64, {{.*}} spills {{1[5-9]$}}
// CHECK-LABEL: tpu.code @main
// CHECK:         tpu.vst v{{\d+}}, [[SLOT:.*]]
// CHECK:         tpu.vld [[SLOT]] -> v
// CHECK-NOT:     %v

// The same sums in Python, for lanes 0 to 3:
//   v = [lane]
//   for k in range(1, 80): v.append(v[-1] + (v[0] if k % 4 else v[-1]))
//   out = v[79]
//   for k in reversed(range(79)): out = out ^ v[k] if k % 2 else out + v[k]
// VALUES: out0: tensor<4xi32> = [{{ *}}0, 18175282, 36350564, 71041122]

%out = tpu.buffer role = result : tensor<4xi32, #tpu.storage<hbm at 0>>
tpu.code @main vmem = [4096, 1048576] {
  tpu.vlaneid -> %v0
  tpu.vaddi %v0, %v0 -> %v1
  tpu.vaddi %v1, %v0 -> %v2
  tpu.vaddi %v2, %v0 -> %v3
  tpu.vaddi %v3, %v3 -> %v4
  tpu.vaddi %v4, %v0 -> %v5
  tpu.vaddi %v5, %v0 -> %v6
  tpu.vaddi %v6, %v0 -> %v7
  tpu.vaddi %v7, %v7 -> %v8
  tpu.vaddi %v8, %v0 -> %v9
  tpu.vaddi %v9, %v0 -> %v10
  tpu.vaddi %v10, %v0 -> %v11
  tpu.vaddi %v11, %v11 -> %v12
  tpu.vaddi %v12, %v0 -> %v13
  tpu.vaddi %v13, %v0 -> %v14
  tpu.vaddi %v14, %v0 -> %v15
  tpu.vaddi %v15, %v15 -> %v16
  tpu.vaddi %v16, %v0 -> %v17
  tpu.vaddi %v17, %v0 -> %v18
  tpu.vaddi %v18, %v0 -> %v19
  tpu.vaddi %v19, %v19 -> %v20
  tpu.vaddi %v20, %v0 -> %v21
  tpu.vaddi %v21, %v0 -> %v22
  tpu.vaddi %v22, %v0 -> %v23
  tpu.vaddi %v23, %v23 -> %v24
  tpu.vaddi %v24, %v0 -> %v25
  tpu.vaddi %v25, %v0 -> %v26
  tpu.vaddi %v26, %v0 -> %v27
  tpu.vaddi %v27, %v27 -> %v28
  tpu.vaddi %v28, %v0 -> %v29
  tpu.vaddi %v29, %v0 -> %v30
  tpu.vaddi %v30, %v0 -> %v31
  tpu.vaddi %v31, %v31 -> %v32
  tpu.vaddi %v32, %v0 -> %v33
  tpu.vaddi %v33, %v0 -> %v34
  tpu.vaddi %v34, %v0 -> %v35
  tpu.vaddi %v35, %v35 -> %v36
  tpu.vaddi %v36, %v0 -> %v37
  tpu.vaddi %v37, %v0 -> %v38
  tpu.vaddi %v38, %v0 -> %v39
  tpu.vaddi %v39, %v39 -> %v40
  tpu.vaddi %v40, %v0 -> %v41
  tpu.vaddi %v41, %v0 -> %v42
  tpu.vaddi %v42, %v0 -> %v43
  tpu.vaddi %v43, %v43 -> %v44
  tpu.vaddi %v44, %v0 -> %v45
  tpu.vaddi %v45, %v0 -> %v46
  tpu.vaddi %v46, %v0 -> %v47
  tpu.vaddi %v47, %v47 -> %v48
  tpu.vaddi %v48, %v0 -> %v49
  tpu.vaddi %v49, %v0 -> %v50
  tpu.vaddi %v50, %v0 -> %v51
  tpu.vaddi %v51, %v51 -> %v52
  tpu.vaddi %v52, %v0 -> %v53
  tpu.vaddi %v53, %v0 -> %v54
  tpu.vaddi %v54, %v0 -> %v55
  tpu.vaddi %v55, %v55 -> %v56
  tpu.vaddi %v56, %v0 -> %v57
  tpu.vaddi %v57, %v0 -> %v58
  tpu.vaddi %v58, %v0 -> %v59
  tpu.vaddi %v59, %v59 -> %v60
  tpu.vaddi %v60, %v0 -> %v61
  tpu.vaddi %v61, %v0 -> %v62
  tpu.vaddi %v62, %v0 -> %v63
  tpu.vaddi %v63, %v63 -> %v64
  tpu.vaddi %v64, %v0 -> %v65
  tpu.vaddi %v65, %v0 -> %v66
  tpu.vaddi %v66, %v0 -> %v67
  tpu.vaddi %v67, %v67 -> %v68
  tpu.vaddi %v68, %v0 -> %v69
  tpu.vaddi %v69, %v0 -> %v70
  tpu.vaddi %v70, %v0 -> %v71
  tpu.vaddi %v71, %v71 -> %v72
  tpu.vaddi %v72, %v0 -> %v73
  tpu.vaddi %v73, %v0 -> %v74
  tpu.vaddi %v74, %v0 -> %v75
  tpu.vaddi %v75, %v75 -> %v76
  tpu.vaddi %v76, %v0 -> %v77
  tpu.vaddi %v77, %v0 -> %v78
  tpu.vaddi %v78, %v0 -> %v79
  tpu.vaddi %v79, %v78 -> %v80
  tpu.vxor %v80, %v77 -> %v81
  tpu.vaddi %v81, %v76 -> %v82
  tpu.vxor %v82, %v75 -> %v83
  tpu.vaddi %v83, %v74 -> %v84
  tpu.vxor %v84, %v73 -> %v85
  tpu.vaddi %v85, %v72 -> %v86
  tpu.vxor %v86, %v71 -> %v87
  tpu.vaddi %v87, %v70 -> %v88
  tpu.vxor %v88, %v69 -> %v89
  tpu.vaddi %v89, %v68 -> %v90
  tpu.vxor %v90, %v67 -> %v91
  tpu.vaddi %v91, %v66 -> %v92
  tpu.vxor %v92, %v65 -> %v93
  tpu.vaddi %v93, %v64 -> %v94
  tpu.vxor %v94, %v63 -> %v95
  tpu.vaddi %v95, %v62 -> %v96
  tpu.vxor %v96, %v61 -> %v97
  tpu.vaddi %v97, %v60 -> %v98
  tpu.vxor %v98, %v59 -> %v99
  tpu.vaddi %v99, %v58 -> %v100
  tpu.vxor %v100, %v57 -> %v101
  tpu.vaddi %v101, %v56 -> %v102
  tpu.vxor %v102, %v55 -> %v103
  tpu.vaddi %v103, %v54 -> %v104
  tpu.vxor %v104, %v53 -> %v105
  tpu.vaddi %v105, %v52 -> %v106
  tpu.vxor %v106, %v51 -> %v107
  tpu.vaddi %v107, %v50 -> %v108
  tpu.vxor %v108, %v49 -> %v109
  tpu.vaddi %v109, %v48 -> %v110
  tpu.vxor %v110, %v47 -> %v111
  tpu.vaddi %v111, %v46 -> %v112
  tpu.vxor %v112, %v45 -> %v113
  tpu.vaddi %v113, %v44 -> %v114
  tpu.vxor %v114, %v43 -> %v115
  tpu.vaddi %v115, %v42 -> %v116
  tpu.vxor %v116, %v41 -> %v117
  tpu.vaddi %v117, %v40 -> %v118
  tpu.vxor %v118, %v39 -> %v119
  tpu.vaddi %v119, %v38 -> %v120
  tpu.vxor %v120, %v37 -> %v121
  tpu.vaddi %v121, %v36 -> %v122
  tpu.vxor %v122, %v35 -> %v123
  tpu.vaddi %v123, %v34 -> %v124
  tpu.vxor %v124, %v33 -> %v125
  tpu.vaddi %v125, %v32 -> %v126
  tpu.vxor %v126, %v31 -> %v127
  tpu.vaddi %v127, %v30 -> %v128
  tpu.vxor %v128, %v29 -> %v129
  tpu.vaddi %v129, %v28 -> %v130
  tpu.vxor %v130, %v27 -> %v131
  tpu.vaddi %v131, %v26 -> %v132
  tpu.vxor %v132, %v25 -> %v133
  tpu.vaddi %v133, %v24 -> %v134
  tpu.vxor %v134, %v23 -> %v135
  tpu.vaddi %v135, %v22 -> %v136
  tpu.vxor %v136, %v21 -> %v137
  tpu.vaddi %v137, %v20 -> %v138
  tpu.vxor %v138, %v19 -> %v139
  tpu.vaddi %v139, %v18 -> %v140
  tpu.vxor %v140, %v17 -> %v141
  tpu.vaddi %v141, %v16 -> %v142
  tpu.vxor %v142, %v15 -> %v143
  tpu.vaddi %v143, %v14 -> %v144
  tpu.vxor %v144, %v13 -> %v145
  tpu.vaddi %v145, %v12 -> %v146
  tpu.vxor %v146, %v11 -> %v147
  tpu.vaddi %v147, %v10 -> %v148
  tpu.vxor %v148, %v9 -> %v149
  tpu.vaddi %v149, %v8 -> %v150
  tpu.vxor %v150, %v7 -> %v151
  tpu.vaddi %v151, %v6 -> %v152
  tpu.vxor %v152, %v5 -> %v153
  tpu.vaddi %v153, %v4 -> %v154
  tpu.vxor %v154, %v3 -> %v155
  tpu.vaddi %v155, %v2 -> %v156
  tpu.vxor %v156, %v1 -> %v157
  tpu.vaddi %v157, %v0 -> %v158
  tpu.vst %v158, [0]
  tpu.dma vmem[0], hbm[0], #0, #16
  tpu.dmawait #0
  tpu.halt
}
