builtin.module attributes {tpu.target = #tpu.target<"v5e">} {
  func.func @main(%0: tensor<24x160xf32>, %1: tensor<160x136xbf16>, %2: tensor<32x136xf32>, %3: tensor<i32>) -> (tensor<32x136xf32>, tensor<24xf64>) {
    %4 = xla.fusion %0, label = convert_0 : tensor<24x160xf32> -> tensor<24x160xbf16> {
    ^bb0(%5: tensor<24x160xf32>):
      %6 = xla.convert %5 : tensor<24x160xf32> -> tensor<24x160xbf16>
      xla.yield %6 : tensor<24x160xbf16>
    }
    %5 = xla.fusion %4, %1, label = dot_0 : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32> {
    ^bb0(%6: tensor<24x160xbf16>, %7: tensor<160x136xbf16>):
      %8 = xla.dot %6, %7, lhs_contract = [1], rhs_contract = [0] : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32>
      %9 = xla.exponential %8 : tensor<24x136xf32>
      xla.yield %9 : tensor<24x136xf32>
    }
    %6 = xla.fusion %5, label = reduce_0 : tensor<24x136xf32> -> tensor<24xf32> {
    ^bb0(%7: tensor<24x136xf32>):
      %8 = xla.constant dense<0.0> : tensor<f32>
      %9 = xla.reduce %7, %8, dims = [1] : tensor<24x136xf32>, tensor<f32> -> tensor<24xf32> {
      ^bb0(%10: tensor<f32>, %11: tensor<f32>):
        %12 = xla.add %10, %11 : tensor<f32>
        xla.yield %12 : tensor<f32>
      }
      xla.yield %9 : tensor<24xf32>
    }
    %7 = xla.fusion %6, %5, label = divide_0 : tensor<24xf32>, tensor<24x136xf32> -> tensor<24x136xf32> {
    ^bb0(%8: tensor<24xf32>, %9: tensor<24x136xf32>):
      %10 = xla.broadcast %8, dims = [0] : tensor<24xf32> -> tensor<24x136xf32>
      %11 = xla.divide %9, %10 : tensor<24x136xf32>
      xla.yield %11 : tensor<24x136xf32>
    }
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
      %19 = xla.fusion %16, label = add_0 : tensor<24x136xf32> {
      ^bb0(%20: tensor<24x136xf32>):
        %21 = xla.add %20, %20 : tensor<24x136xf32>
        xla.yield %21 : tensor<24x136xf32>
      }
      xla.yield %18, %19 : tensor<i32>, tensor<24x136xf32>
    }
    %20 = xla.fusion %2, %10, %3, label = dynamic_update_slice_0 : tensor<32x136xf32>, tensor<24x136xf32>, tensor<i32> -> tensor<32x136xf32> {
    ^bb0(%21: tensor<32x136xf32>, %22: tensor<24x136xf32>, %23: tensor<i32>):
      %24 = xla.constant dense<0> : tensor<i32>
      %25 = xla.dynamic_update_slice %21, %22, %23, %24 : tensor<32x136xf32>, tensor<24x136xf32>, tensor<i32>, tensor<i32> -> tensor<32x136xf32>
      xla.yield %25 : tensor<32x136xf32>
    }
    %21 = xla.host %6, reasons = ["the device has no f64", "the device has no f64"], nanoseconds = 34 : tensor<24xf32> -> tensor<24xf64> {
    ^bb0(%22: tensor<24xf32>):
      %23 = xla.convert %22 : tensor<24xf32> -> tensor<24xf64>
      %24 = xla.sqrt %23 : tensor<24xf64>
      xla.yield %24 : tensor<24xf64>
    }
    func.return %20, %21 : tensor<32x136xf32>, tensor<24xf64>
  }
}
