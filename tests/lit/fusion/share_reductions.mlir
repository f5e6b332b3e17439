// RUN: tpu-opt %s --split-input-file -p xla-share-reductions | filecheck %s

// CHECK-LABEL: func.func @main
// CHECK:         %[[PARTS:.+]] = xla.fusion {{.*}} -> tensor<2x1x128xf32>
// CHECK:         xla.fusion %[[PARTS]], label = sums_total
builtin.module attributes {tpu.target = #tpu.target<"v5p">} {
  func.func @main(%x: tensor<65536x128xf32>) -> tensor<128xf32> {
    %result = xla.fusion %x, label = sums : tensor<65536x128xf32> -> tensor<128xf32> {
    ^bb0(%in: tensor<65536x128xf32>):
      %y = xla.sine %in : tensor<65536x128xf32>
      %zero = xla.constant dense<0.0> : tensor<f32>
      %sums = xla.reduce %y, %zero, dims = [0] : tensor<65536x128xf32>, tensor<f32> -> tensor<128xf32> {
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = xla.add %a, %b : tensor<f32>
        xla.yield %c : tensor<f32>
      }
      xla.yield %sums : tensor<128xf32>
    }
    func.return %result : tensor<128xf32>
  }
}

// -----

// One core alone keeps HBM busy.
// CHECK-LABEL: func.func @main
// CHECK:         xla.fusion
// CHECK-NOT:     xla.fusion
builtin.module attributes {tpu.target = #tpu.target<"v5p">} {
  func.func @main(%x: tensor<65536x128xf32>) -> tensor<128xf32> {
    %result = xla.fusion %x, label = sums : tensor<65536x128xf32> -> tensor<128xf32> {
    ^bb0(%in: tensor<65536x128xf32>):
      %zero = xla.constant dense<0.0> : tensor<f32>
      %sums = xla.reduce %in, %zero, dims = [0] : tensor<65536x128xf32>, tensor<f32> -> tensor<128xf32> {
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = xla.add %a, %b : tensor<f32>
        xla.yield %c : tensor<f32>
      }
      xla.yield %sums : tensor<128xf32>
    }
    func.return %result : tensor<128xf32>
  }
}
