// RUN: ROUND_TRIP

// CHECK-LABEL: tpu.kernel @windows
// CHECK-SAME:    grid = [2, 3], sequential = 1, arena = [8192, 65536] {
// CHECK-NEXT:    %i = tpu.grid_index axis = 0 : tensor<i32>
// CHECK-NEXT:    tpu.window read %x[-8 * %i + %at - 1 size 8 step -1, 0 size 128 end %at + 5] at 0
// CHECK-NEXT:    tpu.window reduce %out[8 * %i size 8, 0 size 128]{{$}}
// CHECK-NEXT:    tpu.scratch at = 4096 : !tpu.ref<tensor<8x128xf32>>
// CHECK-NEXT:    xla.compare
// CHECK-NEXT:    tpu.skip %first : tensor<i1>
// CHECK-NEXT:    tpu.when %first : tensor<i1> {
// CHECK-NEXT:      %v = tpu.read %in : !tpu.ref<tensor<8x128xf32>> -> tensor<8x128xf32>
// CHECK-NEXT:      tpu.write %v, %sum : tensor<8x128xf32>, !tpu.ref<tensor<8x128xf32>>
// CHECK:         tpu.loop %at : tensor<i32> {
// CHECK:           tpu.loop trips = 4 {
// CHECK:             tpu.write %row, %spare, %t, %u :
tpu.kernel @windows(%x: tensor<16x128xf32>, %at: tensor<i32>, %old: tensor<16x128xf32>, %out: tensor<16x128xf32>) grid = [2, 3], sequential = 1, arena = [8192, 65536] {
  %i = tpu.grid_index axis = 0 : tensor<i32>
  %in = tpu.window read %x[-8 * %i + %at - 1 size 8 step -1, 0 size 128 end 5 + %at] at 0
  %sum = tpu.window reduce %out[8 * %i size 8, 0 size 128]
  %spare = tpu.scratch at = 4096 : !tpu.ref<tensor<8x128xf32>>
  %first = xla.compare %i, %at, direction = EQ : tensor<i32>, tensor<i32> -> tensor<i1>
  tpu.skip %first : tensor<i1>
  tpu.when %first : tensor<i1> {
    %v = tpu.read %in : !tpu.ref<tensor<8x128xf32>> -> tensor<8x128xf32>
    tpu.write %v, %sum : tensor<8x128xf32>, !tpu.ref<tensor<8x128xf32>>
  }
  tpu.loop %at : tensor<i32> {
  ^bb0(%t: tensor<i32>):
    tpu.loop trips = 4 {
    ^bb1(%u: tensor<i32>):
      %row = xla.constant dense<1.0> : tensor<1x32xf32>
      tpu.write %row, %spare, %t, %u : tensor<1x32xf32>, !tpu.ref<tensor<8x128xf32>>, tensor<i32>, tensor<i32>
    }
  }
}

// CHECK-LABEL: func.func @main
// CHECK-SAME:    #tpu.storage<linear, order [1, 0], hbm at 512>
// CHECK-NEXT:    tpu.launch %x, %at, %x, kernel = windows, aliases = [2], origin = layer_1 :
func.func @main(%other: tensor<2x3xf32, #tpu.storage<hbm at 512, order [1, 0], linear>>, %x: tensor<16x128xf32>, %at: tensor<i32>) {
  %y = tpu.launch %x, %at, %x, kernel = windows, aliases = [2], origin = layer_1 : tensor<16x128xf32>, tensor<i32>, tensor<16x128xf32> -> tensor<16x128xf32>
  func.return
}

// -----

// Only what differs from the built-in chip is printed.
// CHECK:       #tpu.target<"v4", vector_registers = 8, num_cores = 1, vmem_limit = 1048576>
// CHECK-NEXT:  tpu.buffer role = constant : {{.*}} attributes {content = #xla.literal<dense<[1, 2]> : tensor<2xi32>>}
// CHECK-LABEL: tpu.code @main vmem = [0, 4096], spills = 2 {
// CHECK-NEXT:    tpu.label @top
// CHECK-NEXT:    tpu.vld [%a0+16+%s1*4 in 0:4096] -> %v2 if %p0
// CHECK-NEXT:    tpu.matmul.acc %m0.1, %m1.1, #8, #1 -> %m2.1
// CHECK-NEXT:    tpu.barrier
// CHECK-NEXT:    tpu.bundle cycle = 3 {
// CHECK-NEXT:      tpu.vadd v0, #-0.0 -> v1
// CHECK-NEXT:      tpu.jump @top if p1
// CHECK-NEXT:    }
builtin.module attributes {tpu.target = #tpu.target<"v4", mxus = 4, vector_registers = 8, num_cores = 1, vmem_limit = 1048576>} {
  %0 = tpu.buffer role = constant : tensor<2xi32, #tpu.storage<hbm at 0>> attributes {content = #xla.literal<dense<[1, 2]> : tensor<2xi32>>}
  tpu.code @main vmem = [0, 4096], spills = 2 {
    tpu.label @top
    tpu.vld [%s1*4+%a0+16 in 0:4096], #1, #8 -> %v2 if %p0
    tpu.matmul.acc %m0.1, %m1.1, #8, #1 -> %m2.1  // a comment
    tpu.barrier
    tpu.bundle cycle = 3 {
      tpu.vadd v0, #-0.0 -> v1
      tpu.jump @top if p1
    }
  }
}
