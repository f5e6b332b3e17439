// RUN: tpu-opt %s --split-input-file --xla-fuse-loops --remarks 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix=REMARK --input-file %t
// RUN: tpu-opt %s --split-input-file --xla-fuse-loops --tpu-tile | filecheck %s --check-prefix=TILED

// The transposes join the loop, and nothing makes the array that it overwrites.
// REMARK:      the loop's 512 trips are one kernel
// CHECK:       func.func @main(%[[X:\w+]]:
// CHECK-NEXT:    %[[Y:.+]] = xla.fusion %[[X]], label = scan_0
// CHECK-NOT:       xla.tanh
// CHECK:           xla.while
// CHECK:         return %[[Y]] :

// Time is the sequential axis, and what needs no state comes before the trips.
// TILED:       tpu.kernel @scan_0({{.*}} sequential = 1
// TILED:         tpu.scratch : !tpu.ref<tensor<1x4x256xf32>>
// TILED:         xla.exponential
// TILED:         tpu.loop
// TILED:           xla.maximum
func.func @main(%x: tensor<4x512x256xf32>, %n: tensor<i32>) -> tensor<4x512x256xf32> {
  %zero = xla.constant dense<0> : tensor<i32>
  %one = xla.constant dense<1> : tensor<i32>
  %trips = xla.constant dense<512> : tensor<i32>
  %first = xla.constant dense<0.0> : tensor<1x4x256xf32>
  %xs = xla.transpose %x, dims = [1, 0, 2] : tensor<4x512x256xf32> -> tensor<512x4x256xf32>
  %unseen = xla.tanh %xs : tensor<512x4x256xf32>
  %end, %last, %ys = xla.while %zero, %first, %unseen : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> -> tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> {
  ^bb0(%i: tensor<i32>, %a: tensor<1x4x256xf32>, %b: tensor<512x4x256xf32>):
    %go = xla.compare %i, %trips, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%t: tensor<i32>, %h: tensor<1x4x256xf32>, %out: tensor<512x4x256xf32>):
    %now = xla.dynamic_slice %xs, %t, %zero, %zero, sizes = [1, 4, 256] : tensor<512x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x4x256xf32>
    %gate = xla.exponential %now : tensor<1x4x256xf32>
    %new = xla.maximum %h, %gate : tensor<1x4x256xf32>
    %more = xla.dynamic_update_slice %out, %new, %t, %zero, %zero : tensor<512x4x256xf32>, tensor<1x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<512x4x256xf32>
    %next = xla.add %t, %one : tensor<i32>
    xla.yield %next, %new, %more : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32>
  }
  %y = xla.transpose %ys, dims = [1, 0, 2] : tensor<512x4x256xf32> -> tensor<4x512x256xf32>
  func.return %y : tensor<4x512x256xf32>
}

// -----

// REMARK:      not one kernel: its number of trips is not known
// CHECK:       func.func @main
// CHECK-NOT:     xla.fusion
func.func @main(%x: tensor<4x512x256xf32>, %n: tensor<i32>) -> tensor<4x512x256xf32> {
  %zero = xla.constant dense<0> : tensor<i32>
  %one = xla.constant dense<1> : tensor<i32>
  %trips = xla.constant dense<512> : tensor<i32>
  %first = xla.constant dense<0.0> : tensor<1x4x256xf32>
  %xs = xla.transpose %x, dims = [1, 0, 2] : tensor<4x512x256xf32> -> tensor<512x4x256xf32>
  %unseen = xla.tanh %xs : tensor<512x4x256xf32>
  %end, %last, %ys = xla.while %zero, %first, %unseen : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> -> tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> {
  ^bb0(%i: tensor<i32>, %a: tensor<1x4x256xf32>, %b: tensor<512x4x256xf32>):
    %go = xla.compare %i, %n, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%t: tensor<i32>, %h: tensor<1x4x256xf32>, %out: tensor<512x4x256xf32>):
    %now = xla.dynamic_slice %xs, %t, %zero, %zero, sizes = [1, 4, 256] : tensor<512x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x4x256xf32>
    %gate = xla.exponential %now : tensor<1x4x256xf32>
    %new = xla.maximum %h, %gate : tensor<1x4x256xf32>
    %more = xla.dynamic_update_slice %out, %new, %t, %zero, %zero : tensor<512x4x256xf32>, tensor<1x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<512x4x256xf32>
    %next = xla.add %t, %one : tensor<i32>
    xla.yield %next, %new, %more : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32>
  }
  %y = xla.transpose %ys, dims = [1, 0, 2] : tensor<512x4x256xf32> -> tensor<4x512x256xf32>
  func.return %y : tensor<4x512x256xf32>
}

// -----

// REMARK:      not one kernel: it reads an array that it also updates
// CHECK:       func.func @main
// CHECK-NOT:     xla.fusion
func.func @main(%x: tensor<4x512x256xf32>, %n: tensor<i32>) -> tensor<4x512x256xf32> {
  %zero = xla.constant dense<0> : tensor<i32>
  %one = xla.constant dense<1> : tensor<i32>
  %trips = xla.constant dense<512> : tensor<i32>
  %first = xla.constant dense<0.0> : tensor<1x4x256xf32>
  %xs = xla.transpose %x, dims = [1, 0, 2] : tensor<4x512x256xf32> -> tensor<512x4x256xf32>
  %unseen = xla.tanh %xs : tensor<512x4x256xf32>
  %end, %last, %ys = xla.while %zero, %first, %unseen : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> -> tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32> {
  ^bb0(%i: tensor<i32>, %a: tensor<1x4x256xf32>, %b: tensor<512x4x256xf32>):
    %go = xla.compare %i, %trips, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%t: tensor<i32>, %h: tensor<1x4x256xf32>, %out: tensor<512x4x256xf32>):
    %now = xla.dynamic_slice %out, %t, %zero, %zero, sizes = [1, 4, 256] : tensor<512x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<1x4x256xf32>
    %gate = xla.exponential %now : tensor<1x4x256xf32>
    %new = xla.maximum %h, %gate : tensor<1x4x256xf32>
    %more = xla.dynamic_update_slice %out, %new, %t, %zero, %zero : tensor<512x4x256xf32>, tensor<1x4x256xf32>, tensor<i32>, tensor<i32>, tensor<i32> -> tensor<512x4x256xf32>
    %next = xla.add %t, %one : tensor<i32>
    xla.yield %next, %new, %more : tensor<i32>, tensor<1x4x256xf32>, tensor<512x4x256xf32>
  }
  %y = xla.transpose %ys, dims = [1, 0, 2] : tensor<512x4x256xf32> -> tensor<4x512x256xf32>
  func.return %y : tensor<4x512x256xf32>
}
