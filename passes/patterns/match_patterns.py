from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...analysis import marks
from ...analysis.program import graph_blocks
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ...dialects.rules import remove_dead_code
from ..remarks import remark
from .functions import Functions
from .matcher import Match
from .overlaps import Found, MatchChoice
from .registry import GENERIC, PATTERNS, Pattern, Selection


@dataclass(frozen=True)
class MatchPatterns(ModulePass):
    """Finds the layers of well-known models, and marks the ops of each so that `xla-fuse` makes them one kernel.

    Of matches that overlap, the one that saves more time wins, then the more confident one. A match that would
    close a cycle is dropped. `tpu-opt --list-patterns` lists the patterns.
    """

    name = "xla-match-patterns"
    family: tuple[str, ...] = ()
    """The model's families, which are detected if none are given."""
    enable: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        selection, function = Selection(self.family, self.enable, self.disable), entry_function(op)
        for inner in function.walk():
            marks.unmark(inner)
        found: dict[Block | None, list[Found]] = defaultdict(list)
        for each in _find(function, selection):
            found[each.ops[-1].parent].append(each)
        numbers: Counter[str] = Counter()
        for block in filter(found.get, graph_blocks(function)):
            for pattern, ops, confidence in MatchChoice(block, tpu.target_of(op)).winners(found[block]):
                marks.mark([each for each in ops if not _is_shared_broadcast(each, ops)], pattern, numbers[pattern])
                numbers[pattern] += 1
                message = f"matched {pattern} with confidence {confidence:.2f}"
                remark(ops[-1], "applied", message, plain=f"runs as the fused pattern {pattern}", about=pattern)


def fused_patterns(module: ModuleOp) -> dict[str, int]:
    """Counts the kernels that come from each pattern, in a module that has been fused."""
    names = [op.label.rpartition("_")[0] for op in module.walk() if isinstance(op, xla.FusionOp)]
    return dict(sorted(Counter(name for name in names if name in PATTERNS).items()))


def _matches(function: FuncOp, patterns: Iterable[Pattern]) -> Iterator[tuple[Pattern, Match]]:
    """Yields the preferred match of each pattern that ends in each op."""
    by_kind: dict[type[Operation], list[Pattern]] = defaultdict(list)
    for pattern in patterns:
        for kind in pattern.matcher.kinds or ():
            by_kind[kind].append(pattern)
    start = Match(Functions(function))
    for root in [op for block in graph_blocks(function) for op in block.ops if type(op) in by_kind]:
        if isinstance(root, xla.Op) and root.parent and root.results and root.shape.size:
            for pattern in by_kind[type(root)]:
                match = next(iter(pattern.matcher.search(root.result, start)), None)
                if match and all(op.parent is root.parent for op in match.ops):
                    yield pattern, match.including(root)


def _find(function: FuncOp, selection: Selection) -> list[Found]:
    """Finds the matches. Rewrites come first, so that the other patterns and the cost model see what will be fused."""
    tried = [p for p in PATTERNS.values() if selection.is_on(p, [p.family] if selection.detects else [])]
    rewriting = _matches(function, [p for p in tried if p.rewrite])
    found = [Found(p.name, ops, match.confidence) for p, match in rewriting if p.rewrite for ops in p.rewrite(match)]
    if found:
        remove_dead_code(function)
        found = [each._replace(ops=ops) for each in found if (ops := [op for op in each.ops if op.parent])]
    grouping = _matches(function, [p for p in tried if not p.rewrite])
    found += [Found(p.name, match.ops, match.confidence) for p, match in grouping]
    if not selection.detects:
        return found
    detected = sorted({p.family for each in found if (p := PATTERNS[each.pattern]).telltale} - {GENERIC})
    if detected:
        remark(function, "note", f"model families detected: {', '.join(detected)}")
    return [each for each in found if selection.is_on(PATTERNS[each.pattern], detected)]


def _is_shared_broadcast(op: xla.Op, match: Sequence[xla.Op]) -> bool:
    """Whether it is a broadcast that other ops use too. That stays unmarked, as fusion copies it."""
    return isinstance(op, xla.BroadcastOp) and any(use.operation not in match for use in op.result.uses)
