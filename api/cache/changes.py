"""What makes two programs differ, in words. See docs/reference/options.md."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...analysis.basic_blocks import codes_of
from ...dialects import tpu, xla
from ...dialects.fingerprint import digest, structure_digest
from ...dialects.locations import error_at, positions
from ...dialects.memory_kinds import MEMORY_KIND, argument_kinds, result_kinds
from ...dialects.modules import entry_function, new_context
from ...passes.pipeline.options import Options
from ...passes.registry import PASSES
from ...support.wording import count_text
from ...targets.chip import differences
from ..lifting import lift_scalars
from ..sources import Text, opened, text_of
from ..specializing import specialized
from .cache import Cache

SCALAR_ADVICE = (
    "advice: keep a scalar that changes, such as a step count or a learning rate, in a tensor and pass it as an"
    " argument, or set the option lift_scalars"
)
SHAPE_ADVICE = "advice: pad a dimension that varies to a few sizes, as the option buckets does"
_MOST_FINDINGS, _MOST_RECENT = 8, 4


class Recompiled(UserWarning):
    """A program was compiled again. The message says what changed."""


class OpSummary(NamedTuple):
    kind: str
    """The kind is `argument`, `scalar` (a constant that is the same throughout), `constant`, or an op's name."""
    detail: str
    shape: str
    place: str
    operands: Sequence[int] = ()


class Outline(NamedTuple):
    """A program as plain data. Its first nodes are the arguments, and its last one returns the results."""

    structure: str
    settings: dict[str, Any]
    nodes: list[OpSummary]

    @property
    def arguments(self) -> list[OpSummary]:
        return [node for node in self.nodes if node.kind == "argument"]


def diff(before: Any, after: Any, **options: Any) -> list[str]:
    """Lists the reasons why two programs do not share an executable under these options, if there are any."""
    settings, outlines = Options.of(**options), []
    for source in (before, after):
        source = source if isinstance(source, ModuleOp) else specialized(text_of(source), settings)
        with opened(source) as module:
            if settings.lift_scalars:
                lift_scalars(module, settings)
            outlines.append(outline(module, {}, source.file if isinstance(source, Text) else ""))
    return changes(*outlines)


def outline(module: ModuleOp, settings: dict[str, Any], file: str) -> Outline:
    if codes_of(module):
        raise error_at(module, "machine code cannot be compared", "give the programs' sources")
    structure, module = structure_digest(module), module.clone()
    PASSES["xla-inline"]().apply(new_context(), module)
    function, nodes = entry_function(module), list[OpSummary]()
    numbers: dict[SSAValue, int] = {}

    def add(node: OpSummary, value: SSAValue | None = None) -> int:
        if value is not None:
            numbers[value] = len(nodes)
        nodes.append(node)
        return len(nodes) - 1

    def visit(block: Block, kind: str) -> int:
        for place, argument in enumerate(block.args):
            add(OpSummary(kind, str(place), _type(argument), ""), argument)
        for op in block.ops:
            operands = [numbers[x] for x in op.operands] + [visit(r.block, "carried value") for r in op.regions]
            node = _node(op, operands, nodes, _place(op, file))
            number = add(node, op.results[0] if len(op.results) == 1 else None)
            for place, result in enumerate(op.results if len(op.results) > 1 else ()):
                add(OpSummary("result", str(place), _type(result), node.place, [number]), result)
        return len(nodes) - 1

    visit(function.body.block, "argument")
    donated = [place for place, marks in enumerate(function.arg_attrs or ()) if marks.data.keys() - {MEMORY_KIND}]
    kinds = [*argument_kinds(function), *result_kinds(function)]
    on_host = [f"{place}: {kind}" for place, kind in enumerate(kinds) if kind != xla.DEVICE]
    marks = {"the list of donated arguments": donated, "the list of arguments and results in host memory": on_host}
    return Outline(structure, settings | marks, nodes)


def _type(value: SSAValue) -> str:
    return str(value.type).removeprefix("tensor<").removesuffix(">")


def _place(op: Operation, file: str) -> str:
    """The framework's source line, if the program has kept it."""
    found = list(islice(positions(op.location), 2))
    return str(next((position for position in found if position.file != file), found[0])) if found else ""


def _node(op: Operation, operands: list[int], nodes: list[OpSummary], place: str) -> OpSummary:
    shape = ", ".join(map(_type, op.results))
    if isinstance(op, xla.ConstantOp):
        if op.literal.is_splat:
            return OpSummary("scalar", str(op.literal.elements[0]), shape, place)
        return OpSummary("constant", digest(op.literal.content, op.literal.elided), shape, place)
    if isinstance(op, xla.BroadcastOp | xla.ReshapeOp) and nodes[operands[0]].kind == "scalar":
        return OpSummary("scalar", nodes[operands[0]].detail, shape, place)
    fields = sorted((key, getattr(value, "data", value)) for key, value in op.properties.items())
    return OpSummary(op.name.partition(".")[2], ", ".join(f"{k} = {v}" for k, v in fields), shape, place, operands)


def changes(before: Outline, after: Outline) -> list[str]:
    found = [
        f"{name} changed from {before.settings.get(name, 'its default')} to {after.settings.get(name, 'its default')}"
        for name in sorted(before.settings | after.settings)
        if before.settings.get(name) != after.settings.get(name)
    ]
    if before.structure == after.structure:
        return found
    old, new = before.arguments, after.arguments
    shapes = [(a, b) for a, b in zip(old, new) if a.shape != b.shape] if len(old) == len(new) else []
    if shapes:  # many ops and constants follow from these
        found += [f"argument {a.detail} changed from {a.shape} to {b.shape}" for a, b in shapes]
        resized = any(a.shape.rpartition("x")[0] != b.shape.rpartition("x")[0] for a, b in shapes)
        return shortened(found) + [SHAPE_ADVICE] * resized
    if len(old) != len(new):
        found.append(f"the number of arguments changed from {len(old)} to {len(new)}")
    in_graph = dict(_compare(before.nodes, after.nodes, len(old) == len(new)))
    found = [*found, *in_graph] or ["only the functions, the order or sharing of ops, or unused ops changed"]
    return shortened(found) + [SCALAR_ADVICE] * any(in_graph.values())


def shortened(findings: list[str]) -> list[str]:
    rest = len(findings) - _MOST_FINDINGS
    return findings if rest < 2 else [*findings[:_MOST_FINDINGS], f"and {rest} more changes"]


def _compare(old: list[OpSummary], new: list[OpSummary], same_count: bool) -> Iterator[tuple[str, bool]]:
    """Walks both graphs from their results. Yields each difference, and whether a scalar's value caused it."""
    pending = [(len(old) - 1, len(new) - 1, "")]
    seen: set[tuple[int, int]] = set()
    forward: dict[str, str] = {}
    backward: dict[str, str] = {}
    while pending and len(seen) < 4 * (len(old) + len(new)):
        i, j, used_at = pending.pop()
        if (i, j) in seen:
            continue
        seen.add((i, j))
        a, b = old[i], new[j]
        # JAX gives a constant no line of its own, and an argument has none.
        at = _at(used_at if "scalar" in (a.kind, b.kind) or b.kind in ("argument", "constant") else b.place)
        if a.kind == b.kind == "argument":
            was, is_now = backward.setdefault(b.detail, a.detail), forward.setdefault(a.detail, b.detail)
            is_scalar = "x" not in b.shape
            if was != a.detail:
                yield f"arguments {was} and {a.detail} became one, {b.detail}, as equal values may", is_scalar
            elif is_now != b.detail:
                yield f"argument {a.detail} became two, {is_now} and {b.detail}, as values that differ do", is_scalar
            elif a.shape != b.shape or (same_count and a.detail != b.detail):
                yield f"{_name(a)}{at} became {_name(b)}", False
        elif a.kind == b.kind == "scalar" and a.detail != b.detail:
            yield f"the constant{at} changed from {a.detail} to {b.detail}", True
        elif a.kind == b.kind == "constant" and a.detail != b.detail:
            yield f"the values of the {b.shape} constant{at} changed; pass it as an argument", False
        elif (a.kind, a.detail, a.shape, len(a.operands)) != (b.kind, b.detail, b.shape, len(b.operands)):
            spread = [_unspread(a, old), _unspread(b, new)]
            if {node.kind for node in spread} == {"scalar", "argument"}:
                yield f"{_name(spread[0])}{at} became {_name(spread[1])}", True
            else:
                yield f"{_name(a)}{at} became {_name(b)}", False
        else:
            pending += [(x, y, b.place or used_at) for x, y in zip(a.operands, b.operands)][::-1]


def _at(place: str) -> str:
    return f" at {place}" if place else ""


def _unspread(node: OpSummary, nodes: list[OpSummary]) -> OpSummary:
    while node.kind in ("broadcast", "reshape"):
        node = nodes[node.operands[0]]
    return node


def _name(node: OpSummary) -> str:
    match node.kind:
        case "argument":
            return f"argument {node.detail} ({node.shape})"
        case "scalar":
            return f"the constant {node.detail} ({node.shape})"
        case "constant":
            return f"a {node.shape} constant"
        case "return":
            return f"the return of {count_text(len(node.operands), 'result')}"
    return f"{node.kind}{f' {{{node.detail}}}' * bool(node.detail)} ({node.shape})"


def since_recent(now: Outline, recent: list[Outline]) -> list[str]:
    """Lists the changes from the most similar recent program, or nothing if all are quite different."""

    def distance(old: Outline) -> int:
        return abs(len(old.nodes) - len(now.nodes))

    related = [old for old in recent if len(old.nodes[-1].operands) == len(now.nodes[-1].operands)]
    nearest = min(related[::-1], key=distance, default=None)
    if nearest is None or distance(nearest) > max(len(now.nodes), len(nearest.nodes)) / 2:
        return []
    return changes(nearest, now)


def explain(module: ModuleOp, file: str, options: Options, cache: Cache | None, is_hit: bool) -> None:
    """Warns of what changed, for `explain_recompiles`. The cache remembers the last few programs with that option."""
    if cache is None:
        warnings.warn(Recompiled(f"'{file}' is compiled every time, as the cache is not in use"), stacklevel=1)
        return
    if codes_of(module):  # there is no graph to compare, which must not stop the compilation
        return
    chip = tpu.target_of(module).chip
    own = {f"the chip's {key}": str(value) for key, value in differences(chip)[1].items() if key != "name"}
    now = outline(module, options.affecting_code() | {"the chip": chip.name} | own, file)
    recent = [
        Outline(structure, settings, [OpSummary(*n) for n in nodes]) for structure, settings, nodes in cache.recent()
    ]
    if not is_hit and any(old[:2] == now[:2] for old in recent):
        found = ["the program is the same, but the compiler or its source locations changed, or its entry was evicted"]
    else:
        found = [] if is_hit else since_recent(now, recent)
    cache.keep_recent([*(old for old in recent if old[:2] != now[:2]), now][-_MOST_RECENT:])
    if found:
        warnings.warn(report(f"'{file}'", found), stacklevel=1)


def report(what: str, findings: list[str]) -> Recompiled:
    return Recompiled("\n  ".join([f"{what} was compiled again:", *findings]))
