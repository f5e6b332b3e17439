builtin.module attributes {tpu.target = #tpu.target<"v5e">} {
  tpu.kernel @convert_0(%0: tensor<24x160xf32>, %1: tensor<24x160xbf16>) arena = [40960, 134217728] {
    %2 = tpu.window read %0[0 size 24, 0 size 160] at 0
    %3 = tpu.window write %1[0 size 24, 0 size 160] at 24576
    %4 = tpu.read %2 : !tpu.ref<tensor<24x160xf32>> -> tensor<24x160xf32>
    %5 = xla.convert %4 : tensor<24x160xf32> -> tensor<24x160xbf16>
    tpu.write %5, %3 : tensor<24x160xbf16>, !tpu.ref<tensor<24x160xbf16>>
  }
  tpu.kernel @dot_0(%0: tensor<24x160xbf16>, %1: tensor<160x136xbf16>, %2: tensor<24x136xf32>) arena = [122880, 134217728] {
    %3 = tpu.window read %0[0 size 24, 0 size 160] at 0
    %4 = tpu.window read %1[0 size 160, 0 size 136] at 16384
    %5 = tpu.window write %2[0 size 24, 0 size 136] at 98304
    %6 = tpu.read %3 : !tpu.ref<tensor<24x160xbf16>> -> tensor<24x160xbf16>
    %7 = tpu.read %4 : !tpu.ref<tensor<160x136xbf16>> -> tensor<160x136xbf16>
    %8 = xla.dot %6, %7, lhs_contract = [1], rhs_contract = [0] : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32>
    %9 = xla.exponential %8 : tensor<24x136xf32>
    tpu.write %9, %5 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @reduce_0(%0: tensor<24x136xf32>, %1: tensor<24xf32>) arena = [25088, 134217728] {
    %2 = tpu.window read %0[0 size 24, 0 size 136] at 0
    %3 = tpu.window write %1[0 size 24] at 24576
    %4 = tpu.read %2 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %5 = xla.constant dense<0.0> : tensor<f32>
    %6 = xla.reduce %4, %5, dims = [1] : tensor<24x136xf32>, tensor<f32> -> tensor<24xf32> {
    ^bb0(%7: tensor<f32>, %8: tensor<f32>):
      %9 = xla.add %7, %8 : tensor<f32>
      xla.yield %9 : tensor<f32>
    }
    tpu.write %6, %3 : tensor<24xf32>, !tpu.ref<tensor<24xf32>>
  }
  tpu.kernel @divide_0(%0: tensor<24xf32>, %1: tensor<24x136xf32>, %2: tensor<24x136xf32>) arena = [49664, 134217728] {
    %3 = tpu.window read %1[0 size 24, 0 size 136] at 0
    %4 = tpu.window read %0[0 size 24] at 24576
    %5 = tpu.window write %2[0 size 24, 0 size 136] at 25088
    %6 = tpu.read %3 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %7 = tpu.read %4 : !tpu.ref<tensor<24xf32>> -> tensor<24xf32>
    %8 = xla.broadcast %7, dims = [0] : tensor<24xf32> -> tensor<24x136xf32>
    %9 = xla.divide %6, %8 : tensor<24x136xf32>
    tpu.write %9, %5 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @add_0(%0: tensor<24x136xf32>, %1: tensor<24x136xf32>) arena = [49152, 134217728] {
    %2 = tpu.window read %0[0 size 24, 0 size 136] at 0
    %3 = tpu.window write %1[0 size 24, 0 size 136] at 24576
    %4 = tpu.read %2 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %5 = xla.add %4, %4 : tensor<24x136xf32>
    tpu.write %5, %3 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @dynamic_update_slice_0(%0: tensor<32x136xf32>, %1: tensor<24x136xf32>, %2: tensor<i32>, %3: tensor<i32>, %4: tensor<32x136xf32>) arena = [49152, 134217728] {
    %5 = tpu.window read %1[0 size 24, 0 size 136] at 0
    %6 = tpu.window write %4[%3 size 24, 0 size 136] at 24576
    %7 = tpu.read %5 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    tpu.write %7, %6 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  func.func @main(%0: tensor<24x160xf32, #tpu.storage<hbm at 0>>, %1: tensor<160x136xbf16, #tpu.storage<hbm at 24576>>, %2: tensor<32x136xf32, #tpu.storage<hbm at 106496>>, %3: tensor<i32, #tpu.storage<hbm at 139264>>) -> (tensor<32x136xf32, #tpu.storage<hbm at 139776>>, tensor<24xf64, #tpu.storage<hbm at 172544>>) {
    %4 = tpu.launch %0, kernel = convert_0 : tensor<24x160xf32, #tpu.storage<hbm at 0>> -> tensor<24x160xbf16, #tpu.storage<hbm at 173056>>
    %5 = tpu.launch %4, %1, kernel = dot_0 : tensor<24x160xbf16, #tpu.storage<hbm at 173056>>, tensor<160x136xbf16, #tpu.storage<hbm at 24576>> -> tensor<24x136xf32, #tpu.storage<hbm at 197632>>
    %6 = tpu.launch %5, kernel = reduce_0 : tensor<24x136xf32, #tpu.storage<hbm at 197632>> -> tensor<24xf32, #tpu.storage<hbm at 222208>>
    %7 = tpu.launch %6, %5, kernel = divide_0 : tensor<24xf32, #tpu.storage<hbm at 222208>>, tensor<24x136xf32, #tpu.storage<hbm at 197632>> -> tensor<24x136xf32, #tpu.storage<hbm at 173056>>
    %8 = xla.constant dense<0> : tensor<i32>
    %9, %10 = xla.while %8, %7 : tensor<i32>, tensor<24x136xf32, #tpu.storage<hbm at 173056>> -> tensor<i32>, tensor<24x136xf32, #tpu.storage<hbm at 173056>> {
    ^bb0(%11: tensor<i32>, %12: tensor<24x136xf32, #tpu.storage<hbm at 173056>>):
      %13 = xla.constant dense<3> : tensor<i32>
      %14 = xla.compare %11, %13, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %14 : tensor<i1>
    } {
    ^bb0(%15: tensor<i32>, %16: tensor<24x136xf32, #tpu.storage<hbm at 173056>>):
      %17 = xla.constant dense<1> : tensor<i32>
      %18 = xla.add %15, %17 : tensor<i32>
      %19 = tpu.launch %16, kernel = add_0 : tensor<24x136xf32, #tpu.storage<hbm at 173056>> -> tensor<24x136xf32, #tpu.storage<hbm at 197632>>
      %20 = xla.copy %19 : tensor<24x136xf32, #tpu.storage<hbm at 197632>> -> tensor<24x136xf32, #tpu.storage<hbm at 173056>>
      xla.yield %18, %20 : tensor<i32>, tensor<24x136xf32, #tpu.storage<hbm at 173056>>
    }
    %21 = xla.constant dense<0> : tensor<i32>
    %22 = xla.maximum %3, %21 : tensor<i32, #tpu.storage<hbm at 139264>>, tensor<i32> -> tensor<i32>
    %23 = xla.constant dense<8> : tensor<i32>
    %24 = xla.minimum %22, %23 : tensor<i32>
    %25 = xla.copy %2 : tensor<32x136xf32, #tpu.storage<hbm at 106496>> -> tensor<32x136xf32, #tpu.storage<hbm at 139776>>
    %26 = tpu.launch %25, %10, %3, %24, kernel = dynamic_update_slice_0, aliases = [0] : tensor<32x136xf32, #tpu.storage<hbm at 139776>>, tensor<24x136xf32, #tpu.storage<hbm at 173056>>, tensor<i32, #tpu.storage<hbm at 139264>>, tensor<i32> -> tensor<32x136xf32, #tpu.storage<hbm at 139776>>
    %27 = xla.host %6, reasons = ["the device has no f64", "the device has no f64"], nanoseconds = 34 : tensor<24xf32, #tpu.storage<hbm at 222208>> -> tensor<24xf64, #tpu.storage<hbm at 172544>> {
    ^bb0(%28: tensor<24xf32>):
      %29 = xla.convert %28 : tensor<24xf32> -> tensor<24xf64>
      %30 = xla.sqrt %29 : tensor<24xf64>
      xla.yield %30 : tensor<24xf64>
    }
    func.return %26, %27 : tensor<32x136xf32, #tpu.storage<hbm at 139776>>, tensor<24xf64, #tpu.storage<hbm at 172544>>
  }
}
