// A dense layer with a softmax, a counted loop, an update in place and an op on the host.
func.func @main(%x: tensor<24x160xf32>, %w: tensor<160x136xbf16>, %cache: tensor<32x136xf32>, %at: tensor<i32>)
    -> (tensor<32x136xf32>, tensor<24xf64>) {
  %narrow = stablehlo.convert %x : (tensor<24x160xf32>) -> tensor<24x160xbf16>
  %s = stablehlo.dot_general %narrow, %w, contracting_dims = [1] x [0]
    : (tensor<24x160xbf16>, tensor<160x136xbf16>) -> tensor<24x136xf32>
  %e = stablehlo.exponential %s : tensor<24x136xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<24x136xf32>, tensor<f32>) -> tensor<24xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<24xf32>) -> tensor<24x136xf32>
  %p = stablehlo.divide %e, %sums : tensor<24x136xf32>
  %first = stablehlo.constant dense<0> : tensor<i32>
  %loop:2 = stablehlo.while(%i = %first, %v = %p) : tensor<i32>, tensor<24x136xf32>
  cond {
    %three = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %twice = stablehlo.add %v, %v : tensor<24x136xf32>
    stablehlo.return %next, %twice : tensor<i32>, tensor<24x136xf32>
  }
  %updated = stablehlo.dynamic_update_slice %cache, %loop#1, %at, %first
    : (tensor<32x136xf32>, tensor<24x136xf32>, tensor<i32>, tensor<i32>) -> tensor<32x136xf32>
  %wide = stablehlo.convert %sum : (tensor<24xf32>) -> tensor<24xf64>
  %root = stablehlo.sqrt %wide : tensor<24xf64>
  return %updated, %root : tensor<32x136xf32>, tensor<24xf64>
}
