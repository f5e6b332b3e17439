// The program that sharded.tpux was compiled from, with batch_arguments=[0] and num_chips=4.
func.func @main(%x: tensor<32x128xf32>, %w: tensor<128x128xf32>) -> (tensor<128x128xf32>, tensor<32x128xf32>) {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<32x128xf32>, tensor<128x128xf32>) -> tensor<32x128xf32>
  %g = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0]
    : (tensor<32x128xf32>, tensor<32x128xf32>) -> tensor<128x128xf32>
  %z = stablehlo.tanh %y : tensor<32x128xf32>
  return %g, %z : tensor<128x128xf32>, tensor<32x128xf32>
}
