// RUN: tpu-opt %s --split-input-file --xla-fuse=as-xla=true --tpu-tile --tpu-insert-copies \
// RUN:   --tpu-place-on-chip=as-xla=true '--tpu-assign-buffers=reuse=true as-xla=true' | filecheck %s

// Of v5e's 128 MiB, 16 are set aside for kernels.
// CHECK-LABEL: @a_temporary_of_104_mib_stays_in_vmem
// CHECK-NEXT:    kernel = tanh_0 {{.*}} -> {{.*}}vmem at
func.func @a_temporary_of_104_mib_stays_in_vmem(%x: tensor<6656x4096xf32>) -> tensor<6656x4096xf32> {
  %a = xla.tanh %x : tensor<6656x4096xf32>
  %b = xla.optimization_barrier %a : tensor<6656x4096xf32> -> tensor<6656x4096xf32>
  %c = xla.exponential %b : tensor<6656x4096xf32>
  func.return %c : tensor<6656x4096xf32>
}

// -----

// CHECK-LABEL: @but_not_one_of_112
// CHECK-NEXT:    kernel = tanh_0 {{.*}} -> {{.*}}hbm at
func.func @but_not_one_of_112(%x: tensor<7168x4096xf32>) -> tensor<7168x4096xf32> {
  %a = xla.tanh %x : tensor<7168x4096xf32>
  %b = xla.optimization_barrier %a : tensor<7168x4096xf32> -> tensor<7168x4096xf32>
  %c = xla.exponential %b : tensor<7168x4096xf32>
  func.return %c : tensor<7168x4096xf32>
}
