// DEFINE: %{plan} = tpu-opt %s --vmem-bytes=131072 --xla-fuse=producers=false --tpu-tile --tpu-insert-copies
// RUN: %{plan} --tpu-fit-in-hbm=limit=8388608 | filecheck %s --check-prefix=FITS
// RUN: %{plan} --tpu-fit-in-hbm=limit=3145728 | filecheck %s --check-prefix=PARTS
// Each value takes 1 MiB. %a waits while %b and %c are live, and its kernel makes %b too.
// FITS-LABEL:  func.func @main
// FITS-NEXT:     %{{.+}}, %{{.+}} = tpu.launch %x, kernel = both
// FITS-NOT:      kernel = both
// PARTS:       tpu.kernel @both.2
// PARTS:         xla.tanh
// PARTS:         xla.negate
// PARTS:       tpu.kernel @both.1
// PARTS:         xla.tanh
// PARTS-NOT:     xla.negate
// PARTS-LABEL: func.func @main
// PARTS-NEXT:    %{{[a-z0-9]+}} = tpu.launch %x, kernel = "both.2"
// PARTS-COUNT-3: kernel = reverse
// PARTS-NEXT:    %[[A:[a-z0-9]+]] = tpu.launch %x, kernel = "both.1"
// PARTS-NEXT:    tpu.launch %[[A]], %{{.+}}, kernel = add
func.func @main(%x: tensor<2048x128xf32>) -> tensor<2048x128xf32> {
  %a, %b = xla.fusion %x, label = both : tensor<2048x128xf32> -> tensor<2048x128xf32>, tensor<2048x128xf32> {
  ^bb0(%v: tensor<2048x128xf32>):
    %t = xla.tanh %v : tensor<2048x128xf32>
    %n = xla.negate %t : tensor<2048x128xf32>
    xla.yield %t, %n : tensor<2048x128xf32>, tensor<2048x128xf32>
  }
  %c = xla.reverse %b, dims = [0] : tensor<2048x128xf32>
  %d = xla.reverse %c, dims = [0] : tensor<2048x128xf32>
  %e = xla.reverse %d, dims = [0] : tensor<2048x128xf32>
  %f = xla.add %a, %e : tensor<2048x128xf32>
  func.return %f : tensor<2048x128xf32>
}
