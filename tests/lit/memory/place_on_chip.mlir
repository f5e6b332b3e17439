// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false --tpu-tile --tpu-insert-copies --tpu-place-on-chip \
// RUN:   | filecheck %s

// CHECK:       tpu.kernel @tanh_0(%{{\w+}}: tensor<8x128xf32>, %{{\w+}}: tensor<8x128xf32, #tpu.storage<vmem>>)
// CHECK-LABEL: @temporaries_stay_in_vmem
// CHECK-NEXT:    tensor<8x128xf32> -> tensor<8x128xf32, #tpu.storage<vmem at
// CHECK-NEXT:    #tpu.storage<vmem at {{\d+}}>> -> tensor<8x128xf32>
func.func @temporaries_stay_in_vmem(%x: tensor<8x128xf32>) -> tensor<8x128xf32> {
  %a = xla.tanh %x : tensor<8x128xf32>
  %b = xla.tanh %a : tensor<8x128xf32>
  func.return %b : tensor<8x128xf32>
}

// -----

// CHECK-LABEL: @unless_they_are_too_large
// CHECK-NOT:     vmem
// CHECK:         return
func.func @unless_they_are_too_large(%x: tensor<8192x8192xf32>) -> tensor<8192x8192xf32> {
  %a = xla.tanh %x : tensor<8192x8192xf32>
  %b = xla.tanh %a : tensor<8192x8192xf32>
  func.return %b : tensor<8192x8192xf32>
}

// -----

// CHECK-LABEL: @an_output_lies_over_its_input_if_both_do_not_fit
// CHECK-NEXT:    -> tensor<4096x5120xf32, #tpu.storage<vmem at [[AT:\d+]]>>
// CHECK-NEXT:    kernel = exponential_0 : tensor<4096x5120xf32, #tpu.storage<vmem at [[AT]]>>{{$}}
func.func @an_output_lies_over_its_input_if_both_do_not_fit(%x: tensor<4096x5120xf32>) -> tensor<4096x5120xf32> {
  %a = xla.tanh %x : tensor<4096x5120xf32>
  %b = xla.exponential %a : tensor<4096x5120xf32>
  %c = xla.tanh %b : tensor<4096x5120xf32>
  func.return %c : tensor<4096x5120xf32>
}

// -----

// CHECK-LABEL: @two_cores_share_cmem
// CHECK-NEXT:    -> tensor<64x128xf32, #tpu.storage<cmem at 0>>
builtin.module attributes {tpu.target = #tpu.target<"v4">} {
  func.func @two_cores_share_cmem(%x: tensor<64x128xf32>) -> tensor<64x128xf32> {
    %a = xla.tanh %x : tensor<64x128xf32>
    %b = xla.tanh %a : tensor<64x128xf32>
    func.return %b : tensor<64x128xf32>
  }
}

// -----

// CHECK-LABEL: @but_not_vmem
// CHECK-NOT:     tpu.storage
builtin.module attributes {tpu.target = #tpu.target<"v5p">} {
  func.func @but_not_vmem(%x: tensor<64x128xf32>) -> tensor<64x128xf32> {
    %a = xla.tanh %x : tensor<64x128xf32>
    %b = xla.tanh %a : tensor<64x128xf32>
    func.return %b : tensor<64x128xf32>
  }
}
