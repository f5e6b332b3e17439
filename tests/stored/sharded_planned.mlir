builtin.module attributes {tpu.target = #tpu.target<"v5e">, xla.chips = #xla.field<4>, xla.arguments = #xla.field<[[[32, 128], [[[4, 1]], []]], [[128, 128], [[], []]]]>, xla.results = #xla.field<[[[128, 128], [[], []]], [[32, 128], [[[4, 1]], []]]]>, tpu.symmetric = #xla.field<true>, tpu.collectives = #xla.field<1>} {
  tpu.kernel @dot_0(%0: tensor<8x128xf32>, %1: tensor<128x128xf32>, %2: tensor<8x128xf32, #tpu.storage<vmem>>, %3: tensor<8x128xf32>) outputs = 2, arena = [73728, 16850944] {
    %4 = tpu.window read %0[0 size 8, 0 size 128] at 0
    %5 = tpu.window read %1[0 size 128, 0 size 128] at 4096
    %6 = tpu.window write %2[0 size 8, 0 size 128] at 69632
    %7 = tpu.window write %3[0 size 8, 0 size 128] at 69632
    %8 = tpu.read %4 : !tpu.ref<tensor<8x128xf32>> -> tensor<8x128xf32>
    %9 = tpu.read %5 : !tpu.ref<tensor<128x128xf32>> -> tensor<128x128xf32>
    %10 = xla.dot %8, %9, lhs_contract = [1], rhs_contract = [0] : tensor<8x128xf32>, tensor<128x128xf32> -> tensor<8x128xf32>
    %11 = xla.tanh %10 : tensor<8x128xf32>
    tpu.write %10, %6 : tensor<8x128xf32>, !tpu.ref<tensor<8x128xf32>>
    tpu.write %11, %7 : tensor<8x128xf32>, !tpu.ref<tensor<8x128xf32>>
  }
  tpu.kernel @dot_1(%0: tensor<8x128xf32, #tpu.storage<vmem>>, %1: tensor<8x128xf32, #tpu.storage<vmem>>, %2: tensor<128x128xf32>) arena = [65536, 16850944] {
    %3 = tpu.window read %0[0 size 8, 0 size 128] at 0
    %4 = tpu.window read %1[0 size 8, 0 size 128] at 0
    %5 = tpu.window write %2[0 size 128, 0 size 128] at 0
    %6 = tpu.read %3 : !tpu.ref<tensor<8x128xf32>> -> tensor<8x128xf32>
    %7 = tpu.read %4 : !tpu.ref<tensor<8x128xf32>> -> tensor<8x128xf32>
    %8 = xla.dot %6, %7, lhs_contract = [0], rhs_contract = [0] : tensor<8x128xf32>, tensor<8x128xf32> -> tensor<128x128xf32>
    tpu.write %8, %5 : tensor<128x128xf32>, !tpu.ref<tensor<128x128xf32>>
  }
  func.func @main(%0: tensor<8x128xf32, #tpu.storage<hbm at 0>>, %1: tensor<128x128xf32, #tpu.storage<hbm at 4096>>) -> (tensor<128x128xf32, #tpu.storage<hbm at 69632>>, tensor<8x128xf32, #tpu.storage<hbm at 135168>>) {
    %2 = tpu.start_copy %0 : tensor<8x128xf32, #tpu.storage<hbm at 0>> -> tensor<8x128xf32, #tpu.storage<vmem at 16850944>>
    %3, %4 = tpu.launch %0, %1, kernel = dot_0, flops = 262144 : tensor<8x128xf32, #tpu.storage<hbm at 0>>, tensor<128x128xf32, #tpu.storage<hbm at 4096>> -> tensor<8x128xf32, #tpu.storage<vmem at 16859648>>, tensor<8x128xf32, #tpu.storage<hbm at 135168>>
    %5 = tpu.await_copy %2, %0 : tensor<8x128xf32, #tpu.storage<vmem at 16850944>>, tensor<8x128xf32, #tpu.storage<hbm at 0>> -> tensor<8x128xf32, #tpu.storage<vmem at 16850944>>
    %6 = tpu.launch %5, %3, kernel = dot_1, flops = 262144 : tensor<8x128xf32, #tpu.storage<vmem at 16850944>>, tensor<8x128xf32, #tpu.storage<vmem at 16859648>> -> tensor<128x128xf32, #tpu.storage<hbm at 221184>>
    %7, %8 = tpu.collective %6, kind = all_reduce, groups = [[0, 1, 2, 3]], rounds = [0, 5, 5], semaphores = 128, ready = [255, 254] : tensor<128x128xf32, #tpu.storage<hbm at 221184>> -> tensor<128x128xf32, #tpu.storage<hbm at 69632>>, tensor<160x128xf32, #tpu.storage<hbm at 139264>>
    func.return %7, %4 : tensor<128x128xf32, #tpu.storage<hbm at 69632>>, tensor<8x128xf32, #tpu.storage<hbm at 135168>>
  }
}
