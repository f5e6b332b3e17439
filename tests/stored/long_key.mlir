// The program that long_key.tuning was recorded for.
func.func @main(%x: tensor<4096x256xbf16>, %w: tensor<256x1024xbf16>) -> tensor<4096x1024xbf16> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<4096x256xbf16>, tensor<256x1024xbf16>) -> tensor<4096x1024xbf16>
  return %y : tensor<4096x1024xbf16>
}
