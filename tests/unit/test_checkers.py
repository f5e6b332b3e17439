"""Each checker accepts what its pass makes of random programs, and rejects results that are corrupted on purpose."""

import re

import pytest
from random_programs import RandomProgram, random_options
from tpu_opt import api
from tpu_opt.analysis.basic_blocks import split_blocks
from tpu_opt.api.compiler import retarget
from tpu_opt.dialects import tpu
from tpu_opt.frontend.reader import read_text
from tpu_opt.passes.checkers.behaviour import check_behaviour
from tpu_opt.passes.checkers.registers import check_allocation
from tpu_opt.passes.checkers.schedules import check_schedule
from tpu_opt.passes.machine import allocate, schedule, spill
from tpu_opt.passes.machine.dependences import DependenceGraph
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.passes.memory.assign_buffers import AssignBuffers
from tpu_opt.passes.memory.copies import InsertCopies
from tpu_opt.support.errors import Error
from tpu_opt.targets.chip import load_chip
from tpu_opt.targets.instruction import Label
from tpu_opt.targets.syntax import parse_instruction

CHIP = load_chip("v5e")

pytestmark = pytest.mark.usefixtures("with_checkers")


def compiled(seed, stage, folder):
    program = RandomProgram(2_000_000 + seed)
    options = api.Options.of(opt_level=(2, 0, 1, 2)[seed % 4], **random_options(program.rng, folder))
    retarget(program.module, options)
    return PassManager().advance(program.module, stage, options)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_pass_all_three_checkers(seed, tmp_path):
    module = compiled(seed, "scheduled", tmp_path)
    assert any(isinstance(op, tpu.BundleOp) for op in module.walk())


SCALAR_RESULT = """func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %y = xla.add %x, %x : tensor<i32>
  func.return %y : tensor<i32>
}"""
CARRIED_ARGUMENT = """func.func @main(%x: tensor<8xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %y = xla.while %x : tensor<8xf32> {
  ^bb0(%unused: tensor<8xf32>):
    xla.yield %go : tensor<i1>
  } {
  ^bb0(%old: tensor<8xf32>):
    %new = xla.constant dense<1.0> : tensor<8xf32>
    xla.yield %new : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}"""


@pytest.mark.parametrize("text", [SCALAR_RESULT, CARRIED_ARGUMENT], ids=["scalar", "loop"])
def test_assigning_buffers_without_copies_is_an_error(text):
    PassManager().run([InsertCopies(), AssignBuffers()], read_text(text, "main.mlir"))
    with pytest.raises(Error, match=r"main.mlir:\d+:3: error: .*\nnote: tpu-insert-copies must run before"):
        PassManager().run([AssignBuffers()], read_text(text, "main.mlir"))


def blocks(text):
    """Lines are separated by `;`. A `+` before one is ignored."""
    lines = [line.strip(" +") for line in text.split(";")]
    return split_blocks(Label(line[:-1]) if line.endswith(":") else parse_instruction(line) for line in lines)


def check_registers(before, after):
    """A `+` marks spill code."""
    marks = iter(line.strip().startswith("+") for line in after.split(";") if not line.endswith(":"))
    added = [[next(marks) for _ in block.instructions] for block in blocks(after)]
    check_allocation(blocks(before), blocks(after), added, {"smem": (64, 80), "vmem": (0, 1 << 17)}, CHIP)


ACROSS_A_CALL = (
    "smov #1 -> %s0; call @f; smov #2 -> %s1; ssub %s0, %s1 -> %s2",
    "smov #1 -> s0; +sst s0, [64]; call @f; smov #2 -> s1; +sld [64] -> s0; ssub s0, s1 -> s2",
)
LOOP = (
    "smov #1 -> %s0; top:; sadd %s0, #1 -> %s0; smov #5 -> %s1; jump @top",
    "smov #1 -> s0; +sst s0, [64]; top:; +sld [64] -> s1; sadd s1, #1 -> s1; +sst s1, [64]; smov #5 -> s2; jump @top",
)
GUARDED = (
    "peq #0, #0 -> %p0; smov #1 -> %s0; smov #2 -> %s0 if %p0",
    "peq #0, #0 -> p0; +ptos p0 -> s1; +sst s1, [72]; smov #1 -> s0; +sld [72] -> s2; +pne s2, #0 -> p1;"
    "smov #2 -> s0 if p1",
)
TILE = (
    "mclear -> %m0; mpop %m0, #0 -> %v0",
    "mclear -> m0;"
    + "".join(f"+mpop m0, #{row} -> v1; +vst v1, [{row * 512}];" for row in range(0, 128, 8))
    + "+mclear -> m1;"
    + "".join(f"+vld [{row * 512}] -> v2; +mpush v2, #{row} -> m1;" for row in range(0, 128, 8))
    + "mpop m1, #0 -> v0",
)


@pytest.mark.parametrize(
    ("code", "right", "wrong", "message"),
    [
        (ACROSS_A_CALL, "ssub s0, s1", "ssub s1, s0", "reads s1, which does not hold %s0"),
        (ACROSS_A_CALL, "+sld [64] -> s0;", "", "reads s0, which does not hold %s0"),
        (ACROSS_A_CALL, "sld [64]", "sld [72]", "does not hold %s0"),
        (ACROSS_A_CALL, "[64]", "[80]", "leave 64:80"),
        (ACROSS_A_CALL, "call", "+sst s0, [68]; call", "overlap each other"),
        (ACROSS_A_CALL, "#2", "#3", "has become"),
        (ACROSS_A_CALL, "-> s2", "-> %s2", "still has a virtual register"),
        (ACROSS_A_CALL, "smov #2 -> s1;", "", "lost or gained"),
        (LOOP, "+sst s1, [64];", "", "does not hold %s0"),
        (LOOP, "#5 -> s2;", "#5 -> s2; +sst s2, [64];", "does not hold %s0"),
        (GUARDED, "-> s0 if", "-> s3 if", "reads s3, which does not hold %s0"),
        (GUARDED, "s2, #0", "s2, #1", "is no spill code"),
        (TILE, "+mpush v2, #64 -> m1;", "", "does not hold %m0"),
        (TILE, "vld [4096]", "vld [8192]", "does not hold %m0"),
    ],
)
def test_a_corrupted_allocation_is_rejected(code, right, wrong, message):
    before, after = code
    check_registers(before, after)
    with pytest.raises(Error, match=re.escape(message)):
        check_registers(before, after.replace(right, wrong))


def check_swap(code):
    """Swaps the last two instructions."""
    (after,) = blocks(code)
    after.instructions[-2:] = after.instructions[:-3:-1]
    after.cycles = list(range(len(after.instructions)))
    check_schedule(blocks(code), [after], CHIP)


@pytest.mark.parametrize(
    ("dependent", "independent", "message"),
    [
        ("smov #1 -> s0; smov s0 -> s1", "smov #1 -> s0; smov s2 -> s1", "reads another definition"),
        ("smov s0 -> s1; smov #1 -> s0", "smov s0 -> s1; smov s0 -> s2", "reads another definition"),
        ("smov #1 -> s0; smov #2 -> s0", "smov #1 -> s0; smov #2 -> s1", "s0 ends with another definition"),
        ("ast a0, [0]; sld [4] -> s0", "sst s1, [0]; sld [4] -> s0", "has overtaken"),
        ("vst v0, [0], #2; vld [512] -> v1", "vst v0, [0], #2; vld [512], #2 -> v1", "has overtaken"),
        ("vst v0, [3584]; vld [0], #1, #99 -> v1", "vst v0, [4096]; vld [0], #1, #99 -> v1", "has overtaken"),
        ("vld [a0] -> v1; vst v0, [a1+4096]", "vld [a0] -> v1; vst v0, [a0+4096]", "has overtaken"),
        ("sst #1, [a0 in 0:8]; sst #2, [4 in 4:8]", "sst #1, [a0 in 0:4]; sst #2, [4 in 4:8]", "has overtaken"),
        ("dmawait #0; vld [0] -> v0", "dmawait #0; vmov #0 -> v0", "has overtaken"),
        ("dmawait #0; barrier", "sld [0] -> s0; sld [0] -> s1", "has overtaken"),
        ("smov #1 -> s0; ret", "smov #1 -> s0; coreid -> s1", "the branch is not last"),
    ],
)
def test_only_independent_instructions_may_swap(dependent, independent, message):
    check_swap(independent)
    with pytest.raises(Error, match=message):
        check_swap(dependent)


def test_results_may_leave_a_fifo_later_but_not_in_another_order():
    first, second, pop = "mlatch m0; mstream #0, v0", "mlatch m4; mstream #0, v1", "mnext #0 -> v2; vst v2, [0]"
    last = "mnext #0 -> v3; vst v3, [4096]"
    before = blocks(f"{first}; {pop}; {second}; {last}")
    check_behaviour(before, blocks(f"{first}; {second}; {pop}; {last}"), CHIP)
    for wrong in (f"{second}; {first}", "mlatch m0; mlatch m4; mstream #0, v0; mstream #0, v1"):
        with pytest.raises(Error, match="holds another value"):
            check_behaviour(before, blocks(f"{wrong}; {pop}; {last}"), CHIP)


def test_a_lost_instruction_and_an_overfull_bundle_are_rejected():
    code = ";".join(f"smov #1 -> s{number}" for number in range(CHIP.scalar_slots + 1))
    (after,) = blocks(code)
    after.cycles = [0] * len(after.instructions)
    with pytest.raises(Error, match=r"cycle 0 needs \d scalar slots"):
        check_schedule(blocks(code), [after], CHIP)
    after.instructions.pop()
    with pytest.raises(Error, match="the instructions have changed"):
        check_schedule(blocks(code), [after], CHIP)


MAIN = """tpu.code @main smem = [64, 128] {
  tpu.sld [8] -> %s0
  tpu.call @main
  tpu.sdiv %s0, #3 -> %s2
  tpu.sst %s2, [0]
  tpu.sld [0] -> %s1
  tpu.halt
}"""


@pytest.mark.parametrize(
    ("step", "owner", "sabotaged", "message"),
    [
        (allocate.AllocateRegisters, spill, "store", "the registers of @main are wrong: 'sdiv"),
        (schedule.Schedule, DependenceGraph, "_through_memory", "the schedule of @main is wrong: in block 1"),
    ],
)
def test_the_check_option_catches_a_broken_pass(step, owner, sabotaged, message, monkeypatch):
    PassManager().run([step(check=True)], read_text(MAIN, "main.mlir"))
    monkeypatch.setattr(owner, sabotaged, lambda *_: [])
    with pytest.raises(Error, match=f"main.mlir:1:1: error: {message}"):
        PassManager().run([step(check=True)], read_text(MAIN, "main.mlir"))
