// RUN: tpu-opt %s --xla-simplify-loops | filecheck %s
// RUN: tpu-opt %s --print-trip-counts | filecheck %s --check-prefix=TRIPS

// TRIPS:       @never loop 0: 0 trips
// CHECK-LABEL: @never(
// CHECK-SAME:    %[[X:\w+]]:
// CHECK-NEXT:    return %[[X]] :
func.func @never(%x: tensor<4xf32>) -> tensor<4xf32> {
  %five = xla.constant dense<5> : tensor<i32>
  %n, %y = xla.while %five, %x : tensor<i32>, tensor<4xf32> -> tensor<i32>, tensor<4xf32> {
  ^bb0(%i: tensor<i32>, %a: tensor<4xf32>):
    %go = xla.compare %i, %five, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i32>, %b: tensor<4xf32>):
    %k = xla.add %j, %five : tensor<i32>
    %c = xla.tanh %b : tensor<4xf32>
    xla.yield %k, %c : tensor<i32>, tensor<4xf32>
  }
  func.return %y : tensor<4xf32>
}

// TRIPS:       @once loop 1: 1 trips, #0 from 5 by 5
// CHECK-LABEL: @once(
// CHECK-NEXT:    %[[Y:.+]] = xla.tanh
// CHECK-NEXT:    return %[[Y]] :
func.func @once(%x: tensor<4xf32>) -> tensor<4xf32> {
  %five = xla.constant dense<5> : tensor<i32>
  %n, %y = xla.while %five, %x : tensor<i32>, tensor<4xf32> -> tensor<i32>, tensor<4xf32> {
  ^bb0(%i: tensor<i32>, %a: tensor<4xf32>):
    %go = xla.compare %i, %five, direction = LE : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i32>, %b: tensor<4xf32>):
    %k = xla.add %j, %five : tensor<i32>
    %c = xla.tanh %b : tensor<4xf32>
    xla.yield %k, %c : tensor<i32>, tensor<4xf32>
  }
  func.return %y : tensor<4xf32>
}

// The counter runs 9, 7, ..., 1. So it is never negative, but it does pass 4.
// TRIPS:       @ranges loop 2: 5 trips, #0 from 9 by -2
// CHECK-LABEL: @ranges(
// CHECK:         %[[END:.+]] = xla.constant dense<-1>
// CHECK:       } {
// CHECK-NEXT:  ^{{.+}}(%[[J:\w+]]: tensor<i32>,
// CHECK-NEXT:    %[[AT:.+]] = xla.minimum %[[J]],
// CHECK-NEXT:    xla.add %{{.+}}, %[[AT]]
// CHECK:         return %[[END]],
func.func @ranges(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %zero = xla.constant dense<0> : tensor<i32>
  %two = xla.constant dense<2> : tensor<i32>
  %four = xla.constant dense<4> : tensor<i32>
  %nine = xla.constant dense<9> : tensor<i32>
  %n, %y = xla.while %nine, %x : tensor<i32>, tensor<i32> -> tensor<i32>, tensor<i32> {
  ^bb0(%i: tensor<i32>, %a: tensor<i32>):
    %go = xla.compare %zero, %i, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i32>, %b: tensor<i32>):
    %negative = xla.compare %j, %zero, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    %wrapped = xla.add %j, %nine : tensor<i32>
    %index = xla.select %negative, %wrapped, %j : tensor<i1>, tensor<i32>, tensor<i32> -> tensor<i32>
    %above = xla.maximum %index, %zero : tensor<i32>
    %below = xla.minimum %above, %four : tensor<i32>
    %c = xla.add %b, %below : tensor<i32>
    %k = xla.subtract %j, %two : tensor<i32>
    xla.yield %k, %c : tensor<i32>, tensor<i32>
  }
  func.return %n, %y : tensor<i32>, tensor<i32>
}

// TRIPS:       @wraps loop 3: not counted
// CHECK-LABEL: @wraps(
// CHECK:         %[[N:.+]] = xla.while
// CHECK:         return %[[N]] :
func.func @wraps() -> tensor<i8> {
  %hundred = xla.constant dense<100> : tensor<i8>
  %n = xla.while %hundred : tensor<i8> -> tensor<i8> {
  ^bb0(%i: tensor<i8>):
    %go = xla.compare %i, %hundred, direction = LE : tensor<i8>, tensor<i8> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i8>):
    %k = xla.add %j, %hundred : tensor<i8>
    xla.yield %k : tensor<i8>
  }
  func.return %n : tensor<i8>
}

// The first loop's table folds away once it is unrolled. The second loop's does not change, so nothing is gained.
// CHECK-LABEL: @rotates_a_table(
// CHECK-COUNT-2: xla.multiply
// CHECK:         xla.while
// CHECK:           xla.multiply
func.func @rotates_a_table(%x: tensor<1xi32>) -> tensor<1xi32> {
  %zero = xla.constant dense<0> : tensor<i32>
  %one = xla.constant dense<1> : tensor<i32>
  %two = xla.constant dense<2> : tensor<i32>
  %table = xla.constant dense<[3, 5]> : tensor<2xi32>
  %other = xla.constant dense<[7, 9]> : tensor<2xi32>
  %n, %y, %t, %u = xla.while %zero, %x, %table, %other : tensor<i32>, tensor<1xi32>, tensor<2xi32>, tensor<2xi32> -> tensor<i32>, tensor<1xi32>, tensor<2xi32>, tensor<2xi32> {
  ^bb0(%i: tensor<i32>, %a: tensor<1xi32>, %b: tensor<2xi32>, %c: tensor<2xi32>):
    %go = xla.compare %i, %two, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i32>, %d: tensor<1xi32>, %now: tensor<2xi32>, %next: tensor<2xi32>):
    %factor = xla.slice %now, starts = [0], limits = [1], strides = [1] : tensor<2xi32> -> tensor<1xi32>
    %e = xla.multiply %d, %factor : tensor<1xi32>
    %k = xla.add %j, %one : tensor<i32>
    xla.yield %k, %e, %next, %now : tensor<i32>, tensor<1xi32>, tensor<2xi32>, tensor<2xi32>
  }
  %m, %z, %v = xla.while %zero, %y, %table : tensor<i32>, tensor<1xi32>, tensor<2xi32> -> tensor<i32>, tensor<1xi32>, tensor<2xi32> {
  ^bb0(%i: tensor<i32>, %a: tensor<1xi32>, %b: tensor<2xi32>):
    %go = xla.compare %i, %two, direction = LT : tensor<i32>, tensor<i32> -> tensor<i1>
    xla.yield %go : tensor<i1>
  } {
  ^bb1(%j: tensor<i32>, %d: tensor<1xi32>, %same: tensor<2xi32>):
    %factor = xla.slice %same, starts = [0], limits = [1], strides = [1] : tensor<2xi32> -> tensor<1xi32>
    %e = xla.multiply %d, %factor : tensor<1xi32>
    %k = xla.add %j, %one : tensor<i32>
    xla.yield %k, %e, %same : tensor<i32>, tensor<1xi32>, tensor<2xi32>
  }
  func.return %z : tensor<1xi32>
}
