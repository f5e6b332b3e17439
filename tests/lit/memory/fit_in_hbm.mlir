// DEFINE: %{plan} = tpu-opt %s --vmem-bytes=131072 --xla-fuse=producers=false --tpu-tile --tpu-insert-copies
// RUN: %{plan} --tpu-fit-in-hbm=limit=4194304 | filecheck %s --check-prefix=FITS
// RUN: %{plan} --tpu-fit-in-hbm=limit=3145728 | filecheck %s --check-prefix=AGAIN
// RUN: %{plan} -p 'tpu-fit-in-hbm{limit=3145728 rematerialize=false}' | filecheck %s --check-prefix=HOST

// Each value takes 1 MiB. %a waits while %b and %c are live.
// FITS-LABEL:  func.func @main
// FITS:          kernel = tanh
// FITS-NOT:      {{kernel = tanh|start_copy}}

// AGAIN-LABEL: func.func @main
// AGAIN-NEXT:    kernel = tanh
// AGAIN-COUNT-3: kernel = reverse
// AGAIN-NEXT:    %[[A:.+]] = tpu.launch %x, kernel = tanh
// AGAIN-NEXT:    tpu.launch %[[A]], %d, kernel = add

// HOST-LABEL:  func.func @main
// HOST:          tpu.start_copy %a {{.*}}#tpu.storage<host>
// HOST:          %[[PARKED:.+]] = tpu.await_copy
// HOST:          tpu.start_copy %[[PARKED]]
// HOST:          %[[BACK:.+]] = tpu.await_copy
// HOST-NEXT:     tpu.launch %[[BACK]], %d, kernel = add
func.func @main(%x: tensor<2048x128xf32>) -> tensor<2048x128xf32> {
  %a = xla.tanh %x : tensor<2048x128xf32>
  %b = xla.reverse %a, dims = [0] : tensor<2048x128xf32>
  %c = xla.reverse %b, dims = [0] : tensor<2048x128xf32>
  %d = xla.reverse %c, dims = [0] : tensor<2048x128xf32>
  %e = xla.add %a, %d : tensor<2048x128xf32>
  func.return %e : tensor<2048x128xf32>
}
