"""Finding the pass at fault: --check-values, crash reproducers and --reduce."""

import re
import shlex
from pathlib import Path

import pytest
from tool_support import call
from tpu_opt import api
from tpu_opt.api.passes import MachinePass, Rules, xla
from tpu_opt.dialects.modules import print_module
from tpu_opt.examples import transformer_block
from tpu_opt.frontend.reader import read_text
from tpu_opt.tools.shrinking import op_count

FAULTY = """from dataclasses import dataclass
from tpu_opt.api.passes import MachinePass, Rules, make, xla
from xdsl.passes import ModulePass

rules = Rules()

@rules.on(xla.DivideOp)
def _(op, builder, x, y):
    return y * x if isinstance(y.value.owner, xla.BroadcastOp) else None

@dataclass(frozen=True)
class Wrong(ModulePass):
    name = "wrong"

    def apply(self, ctx, op):
        rules.apply(op)

@dataclass(frozen=True)
class WrongCode(MachinePass):
    name = "wrong-code"
    old: str = "vsub"

    def improve(self, blocks, chip):
        def changed(i):
            if i.opcode.name != self.old:
                return [i]
            return [make("vadd", *i.operands, into=i.result)] if i.result else []

        return [block.changed([new for i in block.instructions for new in changed(i)]) for block in blocks]

@dataclass(frozen=True)
class Crashes(ModulePass):
    name = "crashes"
    on: str = "xla.exp"

    def apply(self, ctx, op):
        for inner in list(op.walk()):
            if inner.name.startswith(self.on):
                inner.detach()
                raise KeyError("oh")
"""
LOOP = """func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<4xf32> {
  %r:2 = stablehlo.while(%i = %n, %y = %x) : tensor<i32>, tensor<4xf32> cond {
    %go = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %a = stablehlo.negate %y : tensor<4xf32>
    %b = stablehlo.exponential %a : tensor<4xf32>
    %c = stablehlo.add %b, %y : tensor<4xf32>
    stablehlo.return %i, %c : tensor<i32>, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TPU_OPT_CRASH_DIR", "crashes")
    for name, value in {"TOKENS": 16, "WIDTH": 32, "HEADS": 2}.items():
        monkeypatch.setattr(transformer_block, name, value)
    Path("block.mlir").write_text(print_module(transformer_block.build()))
    graph = api.Graph()
    Path("softmax.mlir").write_text(print_module(graph.finish(transformer_block.softmax(graph.argument([8, 128])))))
    Path("faulty.py").write_text(FAULTY)


def ops_of(text):
    return op_count(read_text(text, "reduced"))


def test_a_wrong_pass_is_named_and_a_transformer_block_is_cut_to_under_ten_ops():
    command = "tpu-opt block.mlir --load=faulty.py -p xla-simplify,wrong,xla-cse --check-values"
    status, out, err = call(command)
    assert (status, out) == (1, "") and re.match(
        r"error: the pass wrong changes a result\n.*\n.*out0\[\d+, \d+\] was", err
    )
    assert call(f"{command} --reduce -o small.mlir").status == 0
    assert ops_of(Path("block.mlir").read_text()) > 80 and ops_of(Path("small.mlir").read_text()) == 2
    assert "the pass wrong changes" in call(command.replace("block", "small")).err
    assert call(f"{command} --tolerance=1e9").status == 0


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (None, "values are unchanged"),
        ("wrong after tiled", "the pass wrong changes a result"),
        ("wrong-code after tpu-unroll", "the pass wrong-code changes a result"),
        ("wrong-code{old=dmawait} before tpu-unroll", "the pass wrong-code makes the program trap"),
    ],
)
def test_values_are_checked_down_to_the_bundles(extra, message):
    flag = f"--extra-passes='{extra}'" if extra else ""
    outcome = call(f"tpu-opt softmax.mlir --load=faulty.py --stage=scheduled --check-values {flag}")
    assert message in outcome.err and outcome.status == bool(extra)


@pytest.mark.parametrize("place", ["crashes after xla-expand", 'crashes{on="tpu.vsub"} after tpu-lower'])
def test_a_crash_names_the_pass_and_saves_a_program_that_repeats_it(place):
    status, _, err = call(f"tpu-compile softmax.mlir -o out --load=faulty.py --extra-passes='{place}'")
    assert status == 1 and err.startswith("error: the pass crashes crashed with KeyError: 'oh'\n")
    assert re.search(r"faulty.py:\d+, in apply", err) and "Traceback" not in err and not Path("out").exists()
    (saved,), command = Path("crashes").iterdir(), re.search("to repeat it: (.*)", err)[1]
    assert shlex.split(command)[1] == str(saved.absolute())
    assert call(command).err.splitlines()[:2] == err.splitlines()[:2]
    if "xla" in place:
        assert ops_of(call(f"{command} --reduce").out) == 1


@pytest.mark.parametrize(
    ("gives", "message"),
    [
        (lambda op, builder, x: 1.0, "must give a Tensor for each result of xla.tanh, or None, not 1.0"),
        (lambda op, builder, x: x.sum(0), "gives 128xf32 for xla.tanh, which gave 8x128xf32"),
        (lambda op, builder, x: builder.wrap(op.results), "gives the result of xla.tanh itself"),
    ],
)
def test_a_rule_that_gives_the_wrong_thing_is_told_so(gives, message):
    graph, rules = api.Graph(), Rules()
    rules.on(xla.TanhOp)(gives)
    with pytest.raises((TypeError, ValueError), match=f"the rule <lambda> {message}"):
        rules.apply(graph.finish(graph.argument([8, 128]).tanh()))


def test_a_machine_pass_that_gives_no_blocks_is_told_so():
    class Forgetful(MachinePass):
        name = "forgetful"

        def improve(self, blocks, chip):
            pass

    with pytest.raises(api.PassCrash, match="must give the list of blocks"):
        api.compile(Path("softmax.mlir"), opt_level=0, extra_passes=[(Forgetful(), "after tpu-lower")])


def test_in_python_a_crash_is_no_users_error():
    api.load_plugin("faulty.py")
    try:
        with pytest.raises(api.PassCrash) as raised:
            api.compile(Path("softmax.mlir"), extra_passes=["crashes after imported"])
    finally:
        api.unload_plugin("faulty.py")
    crash = raised.value
    assert not isinstance(crash, api.Error) and isinstance(crash.__cause__, KeyError)
    assert "xla.exp" in crash.reproducer.read_text()


def test_reducing_by_a_command_opens_loops_and_keeps_to_the_same_failure():
    Path("loop.mlir").write_text(LOOP)
    command = "if grep -q exp {}; then echo error: exp 1 in {}; else echo error: another; fi; exit 3"
    reduced = call(["tpu-opt", "loop.mlir", "--reduce", command]).out
    assert ops_of(reduced) == 1 and "xla.exp" in reduced


def test_text_that_cannot_be_read_is_reduced_by_lines():
    Path("bad.mlir").write_text(LOOP.replace("stablehlo.negate", "stablehlo.negat"))
    reduced = call("tpu-opt --reduce bad.mlir").out
    assert "stablehlo.negat " in reduced and len(reduced.splitlines()) < len(LOOP.splitlines())


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--xla-cse --reduce", 1, "does not fail"),
        ("--reduce=no-such-program", 1, "the command does not run"),
        ("--reduce=false --reduce-match=word", 1, "but not with 'word'"),
        ("--reduce=false --reduce-match='('", 2, "regular expression"),
        ("--reduce=false --xla-cse", 2, "not both"),
        ("--reduce=false --emit=hlo", 2, "belongs in its command"),
        ("--check-values", 2, "needs passes"),
        ("--xla-cse --seed=1", 2, "are for --check-values"),
    ],
)
def test_misuse(flags, status, message):
    outcome = call(f"tpu-opt softmax.mlir {flags}")
    assert outcome.status == status and message in outcome.err
