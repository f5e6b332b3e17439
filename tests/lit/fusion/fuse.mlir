// RUN: tpu-opt %s --split-input-file --xla-fuse --remarks 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix=REMARKS --input-file=%t
// RUN: tpu-opt %s --split-input-file --xla-fuse=producers=false | filecheck %s --check-prefix=ALONE

// CHECK-LABEL: @elementwise_and_broadcast
// CHECK-NEXT:    xla.fusion
// CHECK-NOT:     xla.yield
// CHECK:           xla.broadcast
// CHECK-NEXT:      xla.add
// CHECK-NEXT:      xla.tanh
// CHECK-NEXT:      xla.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    return
// ALONE-LABEL: @elementwise_and_broadcast
// ALONE:         label = broadcast_0
// ALONE:         label = add_0
// ALONE:         label = tanh_0
// ALONE-LABEL: @a_matmul_takes_its_epilogue
func.func @elementwise_and_broadcast(%x: tensor<8x128xf32>, %bias: tensor<128xf32>) -> tensor<8x128xf32> {
  %b = xla.broadcast %bias, dims = [1] : tensor<128xf32> -> tensor<8x128xf32>
  %s = xla.add %x, %b : tensor<8x128xf32>
  %y = xla.tanh %s : tensor<8x128xf32>
  func.return %y : tensor<8x128xf32>
}

// -----

// The kernel would compute the sine once for each block of columns.
// CHECK-LABEL: @a_matmul_takes_its_epilogue
// CHECK-NEXT:    %[[BEFORE:.+]] = xla.fusion {{.*}} label = sine_0
// CHECK:         xla.fusion %[[BEFORE]], {{.*}}label = dot_0
// CHECK:           %[[D:.+]] = xla.dot
// CHECK-NEXT:      xla.tanh %[[D]] :
// REMARKS: fuse.mlir:{{[0-9]+}}:3: remark: sine_0 is not fused into dot_0: it would take an estimated
func.func @a_matmul_takes_its_epilogue(%x: tensor<8192x1024xbf16>, %w: tensor<1024x262144xbf16>)
    -> tensor<8192x262144xbf16> {
  %e = xla.sine %x : tensor<8192x1024xbf16>
  %d = xla.dot %e, %w, lhs_contract = [1], rhs_contract = [0]
    : tensor<8192x1024xbf16>, tensor<1024x262144xbf16> -> tensor<8192x262144xbf16>
  %y = xla.tanh %d : tensor<8192x262144xbf16>
  func.return %y : tensor<8192x262144xbf16>
}

// -----

// CHECK-LABEL: @a_matmul_takes_a_producer_that_it_reads_once
// CHECK-NEXT:    xla.fusion
// CHECK-NOT:     xla.fusion
// CHECK:         return
func.func @a_matmul_takes_a_producer_that_it_reads_once(%x: tensor<16384x512xf32>, %w: tensor<512x128xf32>)
    -> tensor<16384x128xf32> {
  %e = xla.exponential %x : tensor<16384x512xf32>
  %d = xla.dot %e, %w, lhs_contract = [1], rhs_contract = [0]
    : tensor<16384x512xf32>, tensor<512x128xf32> -> tensor<16384x128xf32>
  func.return %d : tensor<16384x128xf32>
}

// -----

// CHECK-LABEL: @a_row_reduction_joins_its_consumer
// CHECK:         xla.fusion
// CHECK-NOT:     xla.fusion
// CHECK:           xla.exponential
// CHECK-NEXT:      xla.reduce
// CHECK-NOT:     xla.fusion
// CHECK:           xla.divide
func.func @a_row_reduction_joins_its_consumer(%x: tensor<8x128xf32>, %zero: tensor<f32>) -> tensor<8x128xf32> {
  %e = xla.exponential %x : tensor<8x128xf32>
  %sum = xla.reduce %e, %zero, dims = [1] : tensor<8x128xf32>, tensor<f32> -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = xla.add %a, %b : tensor<f32>
    xla.yield %c : tensor<f32>
  }
  %spread = xla.broadcast %sum, dims = [0] : tensor<8xf32> -> tensor<8x128xf32>
  %y = xla.divide %e, %spread : tensor<8x128xf32>
  func.return %y : tensor<8x128xf32>
}

// -----

// A block of whole columns would not fit in VMEM, so each tile would sum them again.
// CHECK-LABEL: @a_column_reduction_does_not
// CHECK-NEXT:    %[[SUM:.+]] = xla.fusion {{.*}} label = reduce_0
// CHECK:         xla.fusion %[[SUM]], {{.*}} label = divide_0
// REMARKS: remark: reduce_0 is not fused into divide_0
func.func @a_column_reduction_does_not(%x: tensor<1048576x128xf32>, %zero: tensor<f32>) -> tensor<1048576x128xf32> {
  %sum = xla.reduce %x, %zero, dims = [0] : tensor<1048576x128xf32>, tensor<f32> -> tensor<128xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = xla.add %a, %b : tensor<f32>
    xla.yield %c : tensor<f32>
  }
  %spread = xla.broadcast %sum, dims = [1] : tensor<128xf32> -> tensor<1048576x128xf32>
  %y = xla.divide %x, %spread : tensor<1048576x128xf32>
  func.return %y : tensor<1048576x128xf32>
}

// -----

// CHECK-LABEL: @only_integer_scalars_need_no_kernel
// CHECK-NEXT:    xla.add {{.*}} : tensor<i32>
// CHECK-NEXT:    xla.fusion {{.*}} : tensor<f32>
func.func @only_integer_scalars_need_no_kernel(%i: tensor<i32>, %x: tensor<f32>) -> (tensor<i32>, tensor<f32>) {
  %j = xla.add %i, %i : tensor<i32>
  %y = xla.add %x, %x : tensor<f32>
  func.return %j, %y : tensor<i32>, tensor<f32>
}

// -----

// CHECK-LABEL: @a_value_that_is_also_returned_is_a_second_result
// CHECK-NEXT:    %[[A:.+]], %[[B:.+]] = xla.fusion
// CHECK-NOT:     xla.fusion
// CHECK:         return %[[A]], %[[B]]
func.func @a_value_that_is_also_returned_is_a_second_result(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = xla.tanh %x : tensor<8xf32>
  %b = xla.negate %a : tensor<8xf32>
  func.return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// -----

// The first dot needs %a before the second can run.
// CHECK-LABEL: @a_second_result_cannot_feed_its_own_fusion
// CHECK-NEXT:    %[[A:.+]], %[[D:.+]] = xla.fusion
// CHECK:         xla.fusion %[[D]], %x, %[[A]]
// REMARKS: remark: dot_0 is not fused into dot_1: matmuls share a kernel only for a pattern
func.func @a_second_result_cannot_feed_its_own_fusion(%x: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %a = xla.tanh %x : tensor<8x8xf32>
  %d = xla.dot %a, %x, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>
  %e = xla.dot %d, %x, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32>
  %b = xla.add %a, %e : tensor<8x8xf32>
  func.return %a, %b : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @a_match_is_one_kernel_with_its_name
// CHECK-NEXT:    xla.fusion {{.*}} label = twice_0
// CHECK-NOT:     match
// CHECK-NOT:     xla.fusion
// CHECK:         return
func.func @a_match_is_one_kernel_with_its_name(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %d = xla.dot %x, %x, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32> attributes {match = "twice.0"}
  %e = xla.dot %d, %x, lhs_contract = [1], rhs_contract = [0] : tensor<8x8xf32> attributes {match = "twice.0"}
  func.return %e : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @readers_of_one_array_share_a_pass_over_it
// CHECK-NEXT:    %{{.+}}, %{{.+}} = xla.fusion %x,
// CHECK-NOT:     xla.fusion
// CHECK:         return
func.func @readers_of_one_array_share_a_pass_over_it(%x: tensor<1024x1024xf32>)
    -> (tensor<1024x1024xf32>, tensor<1024x1024xf32>) {
  %a = xla.tanh %x : tensor<1024x1024xf32>
  %b = xla.negate %x : tensor<1024x1024xf32>
  func.return %a, %b : tensor<1024x1024xf32>, tensor<1024x1024xf32>
}

// -----

// CHECK-LABEL: @only_small_strangers_share_a_launch
// CHECK-DAG:     xla.fusion %s, %t,
// CHECK-DAG:     xla.fusion %x, label
// CHECK-DAG:     xla.fusion %y, label
func.func @only_small_strangers_share_a_launch(%x: tensor<65536xf32>, %y: tensor<65536xf32>, %s: tensor<64xf32>,
    %t: tensor<64xf32>) -> (tensor<65536xf32>, tensor<65536xf32>, tensor<64xf32>, tensor<64xf32>) {
  %a = xla.tanh %x : tensor<65536xf32>
  %b = xla.tanh %y : tensor<65536xf32>
  %c = xla.tanh %s : tensor<64xf32>
  %d = xla.tanh %t : tensor<64xf32>
  func.return %a, %b, %c, %d : tensor<65536xf32>, tensor<65536xf32>, tensor<64xf32>, tensor<64xf32>
}

// -----

// Each dot adds again, rather than read a sum that is far larger than its parts.
// CHECK-LABEL: @a_cheap_producer_is_computed_again
// CHECK:         xla.add
// CHECK-NEXT:    xla.dot
// CHECK:         xla.add
// CHECK-NEXT:    xla.dot
func.func @a_cheap_producer_is_computed_again(%r: tensor<4096xf32>, %v: tensor<4096x128xf32>, %w: tensor<4096x128xf32>)
    -> (tensor<4096x128xf32>, tensor<4096x128xf32>) {
  %down = xla.broadcast %r, dims = [0] : tensor<4096xf32> -> tensor<4096x4096xf32>
  %across = xla.broadcast %r, dims = [1] : tensor<4096xf32> -> tensor<4096x4096xf32>
  %s = xla.add %down, %across : tensor<4096x4096xf32>
  %a = xla.dot %s, %v, lhs_contract = [1], rhs_contract = [0]
    : tensor<4096x4096xf32>, tensor<4096x128xf32> -> tensor<4096x128xf32>
  %b = xla.dot %s, %w, lhs_contract = [1], rhs_contract = [0]
    : tensor<4096x4096xf32>, tensor<4096x128xf32> -> tensor<4096x128xf32>
  func.return %a, %b : tensor<4096x128xf32>, tensor<4096x128xf32>
}

// -----

// CHECK-LABEL: @each_carry_is_filled
// CHECK:         %[[B:.+]] = xla.fusion {{.*}}label = constant_0
// CHECK:         %[[A:.+]] = xla.fusion {{.*}}label = constant_1
// CHECK:         xla.while %[[A]], %[[B]] :
func.func @each_carry_is_filled(%go: tensor<i1>) -> tensor<64x1024xf32> {
  %zeros = xla.constant dense<0.0> : tensor<64x1024xf32>
  %x, %y = xla.while %zeros, %zeros : tensor<64x1024xf32>, tensor<64x1024xf32> -> tensor<64x1024xf32>, tensor<64x1024xf32> {
  ^bb0(%a: tensor<64x1024xf32>, %b: tensor<64x1024xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%c: tensor<64x1024xf32>, %d: tensor<64x1024xf32>):
    xla.yield %d, %c : tensor<64x1024xf32>, tensor<64x1024xf32>
  }
  func.return %y : tensor<64x1024xf32>
}
