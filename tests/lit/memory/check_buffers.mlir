// RUN: tpu-opt %s --split-input-file --verify-diagnostics --tpu-check-buffers | filecheck %s

// CHECK-LABEL: @a_donated_argument_is_free_after_its_last_use
func.func @a_donated_argument_is_free_after_its_last_use(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  %a = xla.copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  %b = xla.copy %a : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
  func.return %b : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

func.func @another_argument_is_not(%x: tensor<8xf32, #tpu.storage<hbm at 0>>) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  %a = xla.copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  // expected-error @below {{overwrites argument 0, which is not donated}}
  %b = xla.copy %a : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
  func.return %b : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

func.func @a_constant_is_there_from_the_start(%x: tensor<8xf32, #tpu.storage<hbm at 0>>) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  // expected-error @below {{overwrites a constant, at hbm 512}}
  %a = xla.copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  %c = xla.constant dense<1.0> : tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %c : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

func.func @a_view_is_lost_with_its_operand(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>>) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  %view = xla.reshape %x : tensor<8xf32, #tpu.storage<hbm at 0>>
  %b = xla.copy %y : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
  // expected-error @below {{reads a value that has been overwritten, at hbm 0}}
  func.return %view : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

// CHECK-LABEL: @one_branch_does_not_disturb_another
func.func @one_branch_does_not_disturb_another(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>>, %i: tensor<i32, #tpu.storage<hbm at 1024>>) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  %r = xla.case %i : tensor<i32, #tpu.storage<hbm at 1024>> -> tensor<8xf32, #tpu.storage<hbm at 0>> {
    %a = xla.copy %y : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
    xla.yield %a : tensor<8xf32, #tpu.storage<hbm at 0>>
  } {
    xla.yield %x : tensor<8xf32, #tpu.storage<hbm at 0>>
  }
  func.return %r : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

func.func @but_it_may_have_run(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>> {tpu.donated}, %i: tensor<i32, #tpu.storage<hbm at 1024>>) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  %r = xla.case %i : tensor<i32, #tpu.storage<hbm at 1024>> -> tensor<8xf32, #tpu.storage<hbm at 512>> {
    %a = xla.copy %y : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
    xla.yield %y : tensor<8xf32, #tpu.storage<hbm at 512>>
  } {
    xla.yield %y : tensor<8xf32, #tpu.storage<hbm at 512>>
  }
  // expected-error @below {{reads a value that has been overwritten, at hbm 0}}
  func.return %x : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

func.func @a_branch_must_deliver(%x: tensor<8xf32, #tpu.storage<hbm at 0>>, %i: tensor<i32, #tpu.storage<hbm at 1024>>) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %r = xla.case %i : tensor<i32, #tpu.storage<hbm at 1024>> -> tensor<8xf32, #tpu.storage<hbm at 512>> {
    // expected-error @below {{has a result at hbm 0, but it belongs at hbm 512}}
    xla.yield %x : tensor<8xf32, #tpu.storage<hbm at 0>>
  }
  func.return %r : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

func.func @a_loop_runs_again(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>> {tpu.donated}, %go: tensor<i1, #tpu.storage<hbm at 1024>>) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %r = xla.while %y : tensor<8xf32, #tpu.storage<hbm at 512>> {
  ^bb0(%unused: tensor<8xf32, #tpu.storage<hbm at 512>>):
    xla.yield %go : tensor<i1, #tpu.storage<hbm at 1024>>
  } {
  ^bb0(%old: tensor<8xf32, #tpu.storage<hbm at 512>>):
    // expected-error @below {{reads a value that an earlier iteration has overwritten, at hbm 0}}
    %new = xla.copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
    %other = xla.copy %new : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
    xla.yield %new : tensor<8xf32, #tpu.storage<hbm at 512>>
  }
  func.return %r : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

tpu.kernel @k(%in: tensor<8xf32>, %out: tensor<8xf32>) arena = [1024, 65536] {
  %from = tpu.window read %in[7 size 8 step -1] at 0
  %to = tpu.window write %out[0 size 8] at 512
  %block = tpu.read %from : !tpu.ref<tensor<8xf32>> -> tensor<8xf32>
  tpu.write %block, %to : tensor<8xf32>, !tpu.ref<tensor<8xf32>>
}
func.func @an_output_may_not_overlap_an_input_with_another_box(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
  // expected-error @below {{has an output that overlaps an input which it does not alias}}
  %y = tpu.launch %x, kernel = k : tensor<8xf32, #tpu.storage<hbm at 0>>
  func.return %y : tensor<8xf32, #tpu.storage<hbm at 0>>
}

// -----

tpu.kernel @k(%in: tensor<8xf32>, %out: tensor<8xf32>) arena = [1024, 65536] {
  %from = tpu.window read %in[0 size 8] at 0
  // expected-error @below {{the block at 256 overlaps another, which ends at 512}}
  %to = tpu.window write %out[0 size 8] at 256
  %block = tpu.read %from : !tpu.ref<tensor<8xf32>> -> tensor<8xf32>
  tpu.write %block, %to : tensor<8xf32>, !tpu.ref<tensor<8xf32>>
}
func.func @blocks_may_not_overlap(%x: tensor<8xf32, #tpu.storage<hbm at 0>>) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %y = tpu.launch %x, kernel = k : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %y : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

// expected-error @below {{needs a buffer in HBM}}
func.func @not_planned(%x: tensor<8xf32>) -> tensor<8xf32> {
  func.return %x : tensor<8xf32>
}

// -----

tpu.kernel @k(%in: tensor<8xf32>, %out: tensor<8xf32>) arena = [1024, 65536] {
  %from = tpu.window read %in[0 size 8] at 0
  %to = tpu.window write %out[0 size 8] at 512
  %block = tpu.read %from : !tpu.ref<tensor<8xf32>> -> tensor<8xf32>
  tpu.write %block, %to : tensor<8xf32>, !tpu.ref<tensor<8xf32>>
}
// CHECK-LABEL: @a_kernel_runs_in_place_during_a_copy
func.func @a_kernel_runs_in_place_during_a_copy(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>> {tpu.donated}) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %started = tpu.start_copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
  %b = tpu.launch %y, kernel = k : tensor<8xf32, #tpu.storage<hbm at 512>>
  %there = tpu.await_copy %started, %x : tensor<8xf32, #tpu.storage<vmem at 65536>>, tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
  %z = xla.copy %there : tensor<8xf32, #tpu.storage<vmem at 65536>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %z : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

tpu.kernel @k(%in: tensor<8xf32>, %out: tensor<8xf32>) arena = [1024, 65536] {
  %from = tpu.window read %in[0 size 8] at 0
  %to = tpu.window write %out[0 size 8] at 512
  %block = tpu.read %from : !tpu.ref<tensor<8xf32>> -> tensor<8xf32>
  tpu.write %block, %to : tensor<8xf32>, !tpu.ref<tensor<8xf32>>
}
func.func @but_not_over_its_destination(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>> {tpu.donated}) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %started = tpu.start_copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 512>>
  %b = tpu.launch %y, kernel = k : tensor<8xf32, #tpu.storage<hbm at 512>>
  // expected-error @below {{reads a value that has been overwritten, at vmem 512}}
  %there = tpu.await_copy %started, %x : tensor<8xf32, #tpu.storage<vmem at 512>>, tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 512>>
  %z = xla.copy %there : tensor<8xf32, #tpu.storage<vmem at 512>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %z : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

func.func @nor_is_its_source_free_before_the_wait(%x: tensor<8xf32, #tpu.storage<hbm at 0>> {tpu.donated}, %y: tensor<8xf32, #tpu.storage<hbm at 512>> {tpu.donated}) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  %started = tpu.start_copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
  %b = xla.copy %y : tensor<8xf32, #tpu.storage<hbm at 512>> -> tensor<8xf32, #tpu.storage<hbm at 0>>
  // expected-error @below {{reads a value that has been overwritten, at hbm 0}}
  %there = tpu.await_copy %started, %x : tensor<8xf32, #tpu.storage<vmem at 65536>>, tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
  %z = xla.copy %there : tensor<8xf32, #tpu.storage<vmem at 65536>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %z : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

func.func @nothing_reads_a_copy_before_the_wait(%x: tensor<8xf32, #tpu.storage<hbm at 0>>) -> tensor<8xf32, #tpu.storage<hbm at 512>> {
  // expected-error @below {{needs one wait, in its own block}}
  %started = tpu.start_copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
  %z = xla.copy %started : tensor<8xf32, #tpu.storage<vmem at 65536>> -> tensor<8xf32, #tpu.storage<hbm at 512>>
  func.return %z : tensor<8xf32, #tpu.storage<hbm at 512>>
}

// -----

builtin.module attributes {tpu.target = #tpu.target<"v5p">} {
  func.func @each_core_has_its_own_vmem(%x: tensor<8xf32, #tpu.storage<hbm at 0>>) -> tensor<8xf32, #tpu.storage<hbm at 0>> {
    // expected-error @below {{writes to VMEM, where the other cores cannot see it}}
    %z = xla.copy %x : tensor<8xf32, #tpu.storage<hbm at 0>> -> tensor<8xf32, #tpu.storage<vmem at 65536>>
    func.return %x : tensor<8xf32, #tpu.storage<hbm at 0>>
  }
}
