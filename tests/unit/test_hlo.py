"""HLO text, in and out."""

import itertools
import os
import random
import re

import ml_dtypes
import numpy as np
import pytest
from random_programs import RandomProgram
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.frontend.hlo import write_hlo
from tpu_opt.frontend.reader import read_text
from tpu_opt.passes.manager.manager import PassManager

PROGRAM = """
HloModule m, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }

FileNames
1 "model.py"
FileLocations
1 {file_name_id=1 function_name_id=1 line=7 column=4}
StackFrames
1 {file_location_id=1 parent_frame_id=1}

%add (a: f32[], b: f32[]) -> f32[] {
  %b = f32[] parameter(1)
  %a = f32[] parameter(0)
  ROOT %sum = f32[] add(f32[] %a, f32[] %b)
}
greater {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=GT, type=TOTALORDER
}
fused {
  p = f32[4,6]{1,0:T(4,128)} parameter(0)
  ROOT t = f32[6,4]{0,1:T(4,128)} bitcast(p), metadata={op_name="f/t" stack_frame_id=1}
}
below_three {
  state = (s32[], f32[4]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  three = s32[] constant(3)
  ROOT more = pred[] compare(i, three), direction=LT
}
double {
  state = (s32[], f32[4]) parameter(0)
  i = get-tuple-element(state), index=0
  v = get-tuple-element(state), index=1
  one = s32[] constant(1)
  next = add(i, one)
  twice = add(v, v)
  ROOT t = tuple(next, twice)
}
negated {
  v = f32[4] parameter(0)
  ROOT n = f32[4] negate(v)
}
kept {
  ROOT v = f32[4] parameter(0)
}

ENTRY main {
  x = f32[4,6]{1,0} parameter(0)
  i = s32[2,1] parameter(1)
  zero = f32[] constant(0)
  start = (f32[4,6]{1,0:S(1)}, f32[4,6]{1,0}, u32[]{:S(2)}) copy-start(x)
  near = f32[4,6]{1,0:S(1)} copy-done(start), control-predecessors={zero}
  t = f32[6,4] fusion(near), kind=kLoop, calls=fused, backend_config={"a":[{"b":"}"}]}
  gram = f32[4,4] dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}, operand_precision={highest,highest}
  sums = f32[4] reduce(x, zero), dimensions={1}, to_apply=%add
  first = s32[] constant(0)
  init = (s32[], f32[4]) tuple(first, sums)
  loop = (s32[], f32[4]) while(init), condition=below_three, body=double
  grown = f32[4] get-tuple-element(loop), index=1
  yes = pred[] constant(true)
  chosen = f32[4] conditional(yes, grown, sums), true_computation=negated, false_computation=kept
  rows = f32[2,6] gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1,
    slice_sizes={1,6}
  added = f32[4,6] scatter(x, i, rows), update_window_dims={1}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
  slicing = ((f32[4,6]), f32[2,3], s32[]) slice-start(x), slice={[1:3], [0:6:2]}
  part = f32[2,3] slice-done(slicing)
  padded = f32[3,6] pad(part, zero), padding=1_0x0_1_1
  pooled = f32[2,3] reduce-window(x, zero), window={size=2x2 stride=2x2}, to_apply=add
  sorted = f32[4,6] sort(x), dimensions={1}, to_apply=greater
  top = (f32[4,2], s32[4,2]) topk(x), k=2, largest=false
  image = f32[1,4,6] reshape(x)
  kernel = f32[1,4,2] constant({ { /*i0=0*/ {1, -1}, {0, 0}, {0, 0}, {0, 2e0} } })
  filtered = f32[1,1,6] convolution(image, kernel), window={size=2 pad=1_0}, dim_labels=bf0_oi0->bf0
  doubled = f32[4] map(sums, sums), dimensions={0}, to_apply=add
  ROOT all = tuple(added, gram, chosen, padded, pooled, sorted, top, filtered, /*index=8*/doubled)
}
"""
X = np.random.default_rng(0).permutation(24).reshape(4, 6).astype(np.float32)
ROWS = np.array([[3], [1]], np.int32)


def expected_results():
    padded, before = np.zeros((3, 6)), np.pad(X, [(0, 0), (1, 0)])
    padded[1:, ::2] = X[1:3, ::2]
    return [
        X * [[1], [2], [1], [2]],
        X @ X.T,
        -8 * X.sum(1),
        padded,
        X.reshape(2, 2, 3, 2).sum((1, 3)),
        -np.sort(-X),
        np.sort(X)[:, :2],
        np.argsort(X)[:, :2],
        (before[0, :-1] - X[0] + 2 * X[3])[None, None],
        2 * X.sum(1),
    ]


def rewritten(text):
    return write_hlo(read_text(text, "in"), locations=True)


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(np.asarray(ours, np.complex128), np.asarray(theirs, np.complex128), strict=True)


@pytest.mark.parametrize("form", [str, rewritten])
def test_values(form):
    assert_same(api.interpret(form(PROGRAM), X, ROWS), expected_results())


@pytest.mark.parametrize("form", [str, rewritten])
@pytest.mark.parametrize(
    ("constant", "want"),
    [
        (
            "f32[5] constant({-inf, nan, -0, 1e-45, 3.4028235e38})",
            [np.float32([-np.inf, np.nan, -0.0, 1e-45, 3.4028235e38])],
        ),
        ("f32[] constant(-nan)", [np.float32(-np.nan)]),
        ("f64[] constant(0.1)", [np.float64(0.1)]),
        ("bf16[2] constant({0.1001, 3})", [np.array([0.1, 3], ml_dtypes.bfloat16)]),
        ("f8e4m3fn[2] constant({448, -1})", [np.array([448, -1], ml_dtypes.float8_e4m3fn)]),
        ("u64[2] constant({18446744073709551615, 0})", [np.uint64([2**64 - 1, 0])]),
        ("pred[3] constant({1, 0, true})", [np.array([True, False, True])]),
        ("c64[2] constant({(1, -2), (0, inf)})", [np.complex64([1 - 2j, complex(0, np.inf)])]),
        ("s8[2,0] constant({ {}, {} })", [np.zeros((2, 0), np.int8)]),
        ("s32[2,2]{0,1} constant({ {1, 2}, {3, 4} })", [np.int32([[1, 2], [3, 4]])]),
        ("(s32[], (s32[2])) constant(( s32[] 1, ({2, 3}) ))", [np.int32(1), np.int32([2, 3])]),
    ],
)
def test_constants_keep_every_bit(form, constant, want):
    got = api.interpret(form(f"c = {constant}\n"))
    assert [(x.shape, x.dtype, x.tobytes()) for x in got] == [(x.shape, x.dtype, x.tobytes()) for x in want]


def address(index, dims, minor_to_major, tiles):
    """Where an element lies, by the formula in XLA's description of tiled layouts."""
    index, dims = ([each[d] for d in reversed(minor_to_major)] for each in (index, dims))
    for tile in tiles:
        k = len(tile)
        inner = list(zip(index[-k:], dims[-k:], tile))
        index = index[:-k] + [i // t for i, _, t in inner] + [i % t for i, _, t in inner]
        dims = dims[:-k] + [-(-n // t) for _, n, t in inner] + list(tile)
    return np.ravel_multi_index(index, dims)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (((2, 3, 4), (0, 2, 1), ()), ((8, 3), (0, 1), ())),
        (((4, 8), (1, 0), ((2, 4),)), ((2, 2, 2, 4), (3, 2, 1, 0), ((2, 4),))),
        (((4, 6), (1, 0), ((2, 4),)), ((2, 2, 6), (2, 1, 0), ((2, 4),))),
        (((3, 5), (0, 1), ((4, 4), (2, 1))), ((5, 3), (1, 0), ((4, 4), (2, 1)))),
        (((4, 8), (1, 0), ((4, 4), (2, 1))), ((32,), (0,), ())),
        (((7,), (0,), ((8,),)), ((1, 7), (1, 0), ((1, 4),))),
    ],
)
def test_bitcast_follows_layouts_and_tiles(source, target):
    def text(dims, order, tiles):
        tiling = ":T" + "".join(f"({','.join(map(str, tile))})" for tile in tiles) if tiles else ""
        return f"s32{list(dims)}{{{','.join(map(str, order))}{tiling}}}"

    x = np.arange(np.prod(source[0]), dtype=np.int32).reshape(source[0])
    memory = {address(index, *source): x[index] for index in np.ndindex(x.shape)}
    want = np.reshape([memory[address(index, *target)] for index in np.ndindex(target[0])], target[0])
    assert_same(api.interpret(f"x = {text(*source)} parameter(0)\ny = {text(*target)} bitcast(x)", x), [want])


@pytest.mark.parametrize("form", [str, rewritten])
def test_bitcast_to_another_width(form):
    x = np.arange(24, dtype=np.uint8).reshape(2, 12)
    text = "x = u8[2,12] parameter(0)\ny = s32[6] bitcast(x)\nz = u16[3,4] bitcast(y)\nt = tuple(y, z)"
    assert_same(api.interpret(form(text), x), [x.view(np.int32).ravel(), x.view(np.uint16).reshape(3, 4)])


def test_writes_what_hlo_has_no_instruction_for():
    graph = api.Graph()
    x, n = graph.argument([4, 6]), graph.argument([], "i32")
    stretched = x.slice_in(0, 0, 1).broadcast([6, 3], [1, 0])
    starts = [graph.constant(np.int32(start)) for start in ([3, -1], [4, 0])]
    taken = graph.op(xla.TakeOp, [x, *starts], sizes=[2, 3])
    inside = [taken.slice([0, 0, 0], [1, 1, 2]), taken.slice([1, 1, 0], [2, 2, 3])]
    mixed = x.dynamic_slice([graph.constant(np.uint64(2**63)), graph.constant(np.int8(-3))], [2, 2])
    _, looped = graph.while_loop(
        [n.like(0), x], lambda i, _: i < n, lambda i, y: [i + 1, *graph.case(i, lambda: y + x, lambda: y * x)]
    )
    special = [graph.op(kind, [x / 24]) for kind in (xla.ErfcOp, xla.Exp2Op, xla.AtanOp, xla.ReciprocalOp)]
    module = graph.finish(stretched, *inside, mixed, looped, *special)
    for got, want in zip(
        *(api.interpret(form, X + 1, np.int32(2)) for form in (write_hlo(module), module)), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


def test_writes_the_lowerings_that_have_regions():
    graph, rng = api.Graph(), np.random.default_rng(0)
    arrays = [rng.integers(0, 200, dims, np.int32) for dims in ((200, 128), (600,), (600, 128))]
    x, places, rows = (graph.argument(array.shape, "i32") for array in arrays)
    adding = graph.region([x.shape.with_dims(())] * 2, lambda a, b: a + b)
    fields = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    totals = graph.op(xla.ScatterOp, [x, places, rows], regions=[adding], index_vector_dim=1, **fields)
    module = graph.finish(totals, x.cumulative(xla.AddOp, 0))
    lowered = PassManager().advance(module.clone(), "optimized", api.Options())
    assert {xla.ScanOp, xla.ReduceSegmentsOp} <= set(map(type, lowered.walk()))
    assert_same(api.interpret(write_hlo(lowered), *arrays), api.interpret(module, *arrays))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_survive_writing(seed):
    program = RandomProgram(seed)
    want = api.interpret(program.module, *program.inputs)
    fused = PassManager().advance(program.module.clone(), "optimized", api.Options())
    assert_same(api.interpret(write_hlo(program.module), *program.inputs), want)
    assert_same(api.interpret(write_hlo(fused), *program.inputs), api.interpret(fused, *program.inputs))


def mutated(text, rng):
    tokens = re.findall(r"\s+|\w+|.", text)
    for _ in range(rng.choice([1, 1, 2])):
        place = rng.choice([place for place, token in enumerate(tokens) if not token.isspace()])
        alike = [token for token in tokens if token[:1].isalnum() == tokens[place][:1].isalnum()]
        numbers = ["0", "1", "2", "-1", "7", "9" * 12, "9" * 30] if tokens[place].isdigit() else []
        tokens[place] = rng.choice(["", tokens[place] * 2, *rng.sample(alike, 4), *numbers])
    return "".join(tokens[: rng.randrange(len(tokens))] if rng.random() < 0.05 else tokens)


def test_mutated_text_gives_a_located_error_or_a_module():
    """`TPU_OPT_SEEDS=first:end` tries others."""
    first, end = map(int, (os.environ.get("TPU_OPT_SEEDS") or "0:150").split(":"))
    refused = 0
    for seed in range(first, end):
        try:
            read_text(mutated(PROGRAM, random.Random(seed)), "in")
        except api.Error as error:
            assert error.position and error.position.file == "in", seed
            refused += 1
    assert refused > (end - first) / 2


def nested_loops(depth, width):
    """Each body holds `width` loops with the body before it."""
    text = "c {\n p = pred[] parameter(0)\n}\nb0 {\n p = pred[] parameter(0)\n}\n"
    for level in range(depth):
        loops = "".join(f" w{n} = pred[] while(p), condition=c, body=b{level}\n" for n in range(width))
        text += f"b{level + 1} {{\n p = pred[] parameter(0)\n{loops}}}\n"
    return text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nested_loops(100, 1), "computations are nested more than 48 deep"),
        (nested_loops(40, 2), "over 2000000 instructions"),
        (f"p = {'(' * 5000}f32[]{')' * 5000} parameter(0)", "tuples are nested more than 48 deep"),
        (f"p = f32[] parameter(0), sharding={'{' * 5000}{'}' * 5000}", "braces are nested more than 48 deep"),
        (
            "t0 = f32[] parameter(0)\n" + "".join(f"t{n + 1} = tuple(t{n}, t{n})\n" for n in range(60)),
            "so large a tuple",
        ),
        ("t0 = f32[] parameter(0)\n" + "".join(f"t{n + 1} = tuple(t{n})\n" for n in range(5000)), "so large a tuple"),
        ("c = f32[100000,100000] constant({ {1} })", r"limit of 2\^26 elements"),
        (f"p = f32[{','.join('1' * 33)}] parameter(0)", "limit of rank 32"),
    ],
    ids=itertools.count(),
)
def test_limits(text, message):
    with pytest.raises(api.Error, match=message):
        read_text(text, "in")


def test_the_deepest_nesting_that_is_allowed_runs():
    assert_same(api.interpret(rewritten(nested_loops(47, 1)), np.False_), [False])
