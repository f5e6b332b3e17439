builtin.module attributes {tpu.target = #tpu.target<"v5e">} {
  tpu.kernel @convert_0(%0: tensor<24x160xf32>, %1: tensor<24x160xbf16>) {
    %2 = tpu.window read %0[0 size 24, 0 size 160]
    %3 = tpu.window write %1[0 size 24, 0 size 160]
    %4 = tpu.read %2 : !tpu.ref<tensor<24x160xf32>> -> tensor<24x160xf32>
    %5 = xla.convert %4 : tensor<24x160xf32> -> tensor<24x160xbf16>
    tpu.write %5, %3 : tensor<24x160xbf16>, !tpu.ref<tensor<24x160xbf16>>
  }
  tpu.kernel @dot_0(%0: tensor<24x160xbf16>, %1: tensor<160x136xbf16>, %2: tensor<24x136xf32>) {
    %3 = tpu.window read %0[0 size 24, 0 size 160]
    %4 = tpu.window read %1[0 size 160, 0 size 136]
    %5 = tpu.window write %2[0 size 24, 0 size 136]
    %6 = tpu.read %3 : !tpu.ref<tensor<24x160xbf16>> -> tensor<24x160xbf16>
    %7 = tpu.read %4 : !tpu.ref<tensor<160x136xbf16>> -> tensor<160x136xbf16>
    %8 = xla.dot %6, %7, lhs_contract = [1], rhs_contract = [0] : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32>
    %9 = xla.exponential %8 : tensor<24x136xf32>
    tpu.write %9, %5 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @reduce_0(%0: tensor<24x136xf32>, %1: tensor<24xf32>) {
    %2 = tpu.window read %0[0 size 24, 0 size 136]
    %3 = tpu.window write %1[0 size 24]
    %4 = tpu.read %2 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %5 = xla.constant dense<0.0> : tensor<f32>
    %6 = xla.reduce %4, %5, dims = [1] : tensor<24x136xf32>, tensor<f32> -> tensor<24xf32> {
    ^bb0(%7: tensor<f32>, %8: tensor<f32>):
      %9 = xla.add %7, %8 : tensor<f32>
      xla.yield %9 : tensor<f32>
    }
    tpu.write %6, %3 : tensor<24xf32>, !tpu.ref<tensor<24xf32>>
  }
  tpu.kernel @divide_0(%0: tensor<24xf32>, %1: tensor<24x136xf32>, %2: tensor<24x136xf32>) {
    %3 = tpu.window read %1[0 size 24, 0 size 136]
    %4 = tpu.window read %0[0 size 24]
    %5 = tpu.window write %2[0 size 24, 0 size 136]
    %6 = tpu.read %3 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %7 = tpu.read %4 : !tpu.ref<tensor<24xf32>> -> tensor<24xf32>
    %8 = xla.broadcast %7, dims = [0] : tensor<24xf32> -> tensor<24x136xf32>
    %9 = xla.divide %6, %8 : tensor<24x136xf32>
    tpu.write %9, %5 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @add_0(%0: tensor<24x136xf32>, %1: tensor<24x136xf32>) {
    %2 = tpu.window read %0[0 size 24, 0 size 136]
    %3 = tpu.window write %1[0 size 24, 0 size 136]
    %4 = tpu.read %2 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    %5 = xla.add %4, %4 : tensor<24x136xf32>
    tpu.write %5, %3 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  tpu.kernel @dynamic_update_slice_0(%0: tensor<32x136xf32>, %1: tensor<24x136xf32>, %2: tensor<i32>, %3: tensor<i32>, %4: tensor<32x136xf32>) {
    %5 = tpu.window read %1[0 size 24, 0 size 136]
    %6 = tpu.window write %4[%3 size 24, 0 size 136]
    %7 = tpu.read %5 : !tpu.ref<tensor<24x136xf32>> -> tensor<24x136xf32>
    tpu.write %7, %6 : tensor<24x136xf32>, !tpu.ref<tensor<24x136xf32>>
  }
  func.func @main(%0: tensor<24x160xf32>, %1: tensor<160x136xbf16>, %2: tensor<32x136xf32>, %3: tensor<i32>) -> (tensor<32x136xf32>, tensor<24xf64>) {
    %4 = tpu.launch %0, kernel = convert_0 : tensor<24x160xf32> -> tensor<24x160xbf16>
    %5 = tpu.launch %4, %1, kernel = dot_0 : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32>
    %6 = tpu.launch %5, kernel = reduce_0 : tensor<24x136xf32> -> tensor<24xf32>
    %7 = tpu.launch %6, %5, kernel = divide_0 : tensor<24xf32>, tensor<24x136xf32> -> tensor<24x136xf32>
    %8 = xla.constant dense<0> : tensor<i32>
    %9, %10 = xla.while %8, %7 : tensor<i32>, tensor<24x136xf32> -> tensor<i32>, tensor<24x136xf32> {
    ^bb0(%11: tensor<i32>, %12: tensor<24x136xf32>):
      %13 = xla.constant dense<3> : tensor<i32>
      %14 = xla.compare %11, %13, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %14 : tensor<i1>
    } {
    ^bb0(%15: tensor<i32>, %16: tensor<24x136xf32>):
      %17 = xla.constant dense<1> : tensor<i32>
      %18 = xla.add %15, %17 : tensor<i32>
      %19 = tpu.launch %16, kernel = add_0 : tensor<24x136xf32>
      xla.yield %18, %19 : tensor<i32>, tensor<24x136xf32>
    }
    %20 = xla.constant dense<0> : tensor<i32>
    %21 = xla.maximum %3, %20 : tensor<i32>
    %22 = xla.constant dense<8> : tensor<i32>
    %23 = xla.minimum %21, %22 : tensor<i32>
    %24 = tpu.launch %2, %10, %3, %23, kernel = dynamic_update_slice_0, aliases = [0] : tensor<32x136xf32>, tensor<24x136xf32>, tensor<i32>, tensor<i32> -> tensor<32x136xf32>
    %25 = xla.host %6, reasons = ["the device has no f64", "the device has no f64"], nanoseconds = 34 : tensor<24xf32> -> tensor<24xf64> {
    ^bb0(%26: tensor<24xf32>):
      %27 = xla.convert %26 : tensor<24xf32> -> tensor<24xf64>
      %28 = xla.sqrt %27 : tensor<24xf64>
      xla.yield %28 : tensor<24xf64>
    }
    func.return %24, %25 : tensor<32x136xf32>, tensor<24xf64>
  }
}
