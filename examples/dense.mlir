// tanh(x @ w), which docs/internals follows from StableHLO to bundles.
func.func @main(%x: tensor<4096x128xbf16>, %w: tensor<128x128xbf16>) -> tensor<4096x128xbf16> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<4096x128xbf16>, tensor<128x128xbf16>) -> tensor<4096x128xbf16>
  %y = stablehlo.tanh %product : tensor<4096x128xbf16>
  return %y : tensor<4096x128xbf16>
}
