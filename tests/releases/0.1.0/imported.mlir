builtin.module {
  func.func @main(%0: tensor<24x160xf32>, %1: tensor<160x136xbf16>, %2: tensor<32x136xf32>, %3: tensor<i32>) -> (tensor<32x136xf32>, tensor<24xf64>) {
    %4 = xla.convert %0 : tensor<24x160xf32> -> tensor<24x160xbf16>
    %5 = xla.dot %4, %1, lhs_contract = [1], rhs_contract = [0] : tensor<24x160xbf16>, tensor<160x136xbf16> -> tensor<24x136xf32>
    %6 = xla.exponential %5 : tensor<24x136xf32>
    %7 = xla.constant dense<0.0> : tensor<f32>
    %8 = xla.reduce %6, %7, dims = [1] : tensor<24x136xf32>, tensor<f32> -> tensor<24xf32> {
    ^bb0(%9: tensor<f32>, %10: tensor<f32>):
      %11 = xla.add %9, %10 : tensor<f32>
      xla.yield %11 : tensor<f32>
    }
    %12 = xla.broadcast %8, dims = [0] : tensor<24xf32> -> tensor<24x136xf32>
    %13 = xla.divide %6, %12 : tensor<24x136xf32>
    %14 = xla.constant dense<0> : tensor<i32>
    %15, %16 = xla.while %14, %13 : tensor<i32>, tensor<24x136xf32> -> tensor<i32>, tensor<24x136xf32> {
    ^bb0(%17: tensor<i32>, %18: tensor<24x136xf32>):
      %19 = xla.constant dense<3> : tensor<i32>
      %20 = xla.compare %17, %19, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
      xla.yield %20 : tensor<i1>
    } {
    ^bb0(%21: tensor<i32>, %22: tensor<24x136xf32>):
      %23 = xla.constant dense<1> : tensor<i32>
      %24 = xla.add %21, %23 : tensor<i32>
      %25 = xla.add %22, %22 : tensor<24x136xf32>
      xla.yield %24, %25 : tensor<i32>, tensor<24x136xf32>
    }
    %26 = xla.dynamic_update_slice %2, %16, %3, %14 : tensor<32x136xf32>, tensor<24x136xf32>, tensor<i32>, tensor<i32> -> tensor<32x136xf32>
    %27 = xla.convert %8 : tensor<24xf32> -> tensor<24xf64>
    %28 = xla.sqrt %27 : tensor<24xf64>
    func.return %26, %28 : tensor<32x136xf32>, tensor<24xf64>
  }
}
