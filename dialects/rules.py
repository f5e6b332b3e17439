"""Rewrite patterns as tables of small functions, and what those ask about their operands."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from . import tpu, xla
from .builder import Builder
from .nesting import ops_around, ops_of
from .tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Tensor | Sequence[Tensor] | None])
_PLAIN = {tpu.Storage()}
_DEEPEST_MATCH = 3


class Rules(RewritePattern):
    """A rule takes an op, a builder and the op's operands. It gives what replaces the op's results, or None.

    The table starts with the rules of `tables`. What the host runs stays as it is. New ops get the old op's location,
    except for a product or a reduction that stands in for an earlier one.
    """

    def __init__(self, *tables: "Rules") -> None:
        self.rules: list[tuple[tuple[type[xla.Op], ...], Callable[..., Any]]] = [r for t in tables for r in t.rules]
        self.by_class: dict[type[Operation], list[Callable[..., Any]]] = {}

    def on(self, *kinds: type[xla.Op]) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.rules.append((kinds, rule))
            self.by_class.clear()
            return rule

        return register

    def without(self, *modules: ModuleType) -> Self:
        """Returns a table that lacks the rules which those modules define."""
        table, names = type(self)(), {module.__name__ for module in modules}
        table.rules = [(kinds, rule) for kinds, rule in self.rules if rule.__module__ not in names]
        return table

    def configured(self, rule: Callable[..., Any], **options: Any) -> Self:
        """Returns a table in which that rule gets these keyword arguments."""
        table = type(self)()
        table.rules = [(kinds, partial(rule, **options) if each is rule else each) for kinds, each in self.rules]
        return table

    def may_rewrite(self, op: Operation) -> bool:
        """Whether the op may be replaced, which it may not if a decision on layout or memory would be lost."""
        return are_plain(op.results)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not is_within(op, xla.HostOp) and (found := self._match(op, Builder(Block()))):
            rewriter.replace(op, *found)

    def matches(self, op: Operation) -> bool:
        """Whether a rule would rewrite the op. The IR stays as it is."""
        found = self._match(op, Builder(Block()))
        for new in reversed(found[0]) if found else ():
            new.erase()
        return found is not None

    def apply(self, root: Operation) -> None:
        """Rewrites all inside `root`, new ops too, and removes dead code. This is quicker than xDSL's walker."""
        self._sweep(root)
        remove_dead_code(root)

    def _sweep(self, root: Operation) -> bool:
        """One pass in program order is enough, as a rule looks at an op after all that it depends on."""
        changed, builder = False, Builder(Block())
        for block in () if isinstance(root, xla.HostOp) else (b for region in root.regions for b in region.blocks):
            waiting = ops_of(block)[::-1]
            while waiting:
                if (op := waiting.pop()).parent is None:
                    continue
                found = self._match(op, builder)
                if not found and op.regions and self._sweep(op):
                    changed, found = True, self._match(op, builder)
                if found:
                    changed, operands = True, list(op.operands)
                    Rewriter.replace_op(op, *found)
                    erase_unused(operands)
                    waiting += reversed(found[0])
        return changed

    def _match(self, op: Operation, builder: Builder) -> tuple[list[Operation], list[SSAValue]] | None:
        """The new ops and the new results that the first matching rule gives. `builder` has a block for trials."""
        if type(op) not in self.by_class:
            self.by_class[type(op)] = [rule for kinds, rule in self.rules if isinstance(op, kinds)]
        if not (self.by_class[type(op)] and self.may_rewrite(op)):
            return None
        builder.location, operands, trial = op.location, builder.wrap(op.operands), builder.block
        for rule in self.by_class[type(op)]:
            if (results := rule(op, builder, *operands)) is not None:
                values = _replacements(op, getattr(rule, "__name__", ""), results)
                new_ops = [trial.detach_op(new) for new in list(trial.ops)]
                _credit_moved_work(op, new_ops)
                if xla.wants_the_host(op):
                    xla.add_frontend_attributes(new_ops, xla.frontend_attributes(op))
                return new_ops, values
            while trial.last_op:
                trial.erase_op(trial.last_op)
        return None


class GraphRules(Rules):
    """Leaves the inside of fusions alone, where a cheaper form may be one that no kernel can compute."""

    def may_rewrite(self, op: Operation) -> bool:
        return super().may_rewrite(op) and not is_within(op, xla.FusionOp)


PLUG_IN_LOWERINGS = Rules()


@PLUG_IN_LOWERINGS.on(xla.Op)
def _op_of_a_plug_in(op: xla.Op, builder: Builder, *operands: Tensor) -> Any:
    return None if op.name.startswith("xla.") else op.lowered(builder, *operands)


@dataclass(frozen=True)
class RulesPass(ModulePass):
    """A pass that only applies a table."""

    rules: ClassVar[Rules]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.rules.apply(op)


def _credit_moved_work(old: Operation, new_ops: Sequence[Operation]) -> None:
    """A rule that moves a transpose or a slice into a dot builds the dot anew. Its work is still the old dot's."""
    for family in (xla.ProductOp, xla.ReductionOp):
        if not isinstance(old, family) and (made := [new for new in new_ops if isinstance(new, family)]):
            still_read, passed = {value for new in new_ops for value in new.operands}, [old]
            for _ in range(_DEEPEST_MATCH):
                values = (value for op in passed for value in op.operands if value not in still_read)
                passed = [*dict.fromkeys(value.owner for value in values if isinstance(value.owner, Operation))]
                if sources := [op for op in passed if isinstance(op, family)]:
                    for new, source in zip(made, cycle(sources)):
                        new.location = source.location
                    break


def _replacements(op: Operation, rule: str, results: Any) -> list[SSAValue]:
    tensors = list(results) if isinstance(results, Iterable) and not isinstance(results, Tensor) else [results]
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(f"the rule {rule} must give a Tensor for each result of {op.name}, or None, not {results!r}")
    values = [tensor.value for tensor in tensors]
    if any(value.owner is op for value in values):
        raise ValueError(f"the rule {rule} gives the result of {op.name} itself; None leaves an op as it is")
    given, needed = (list(map(xla.shape_of, each)) for each in (values, op.results))
    if given != needed:
        given, needed = (", ".join(map(str, shapes)) or "nothing" for shapes in (given, needed))
        raise TypeError(f"the rule {rule} gives {given} for {op.name}, which gave {needed}")
    return values


def erase_unused(values: list[SSAValue]) -> None:
    """Erases dead ops at once, so that a rule which counts a value's users sees only the live ones."""
    while values:
        op = values.pop().owner
        if isinstance(op, xla.Op) and op.parent and is_trivially_dead(op):
            values += op.operands
            Rewriter.erase_op(op)


def remove_dead_code(root: Operation) -> None:
    for region in () if isinstance(root, xla.HostOp) else root.regions:
        for op in reversed([op for block in region.blocks for op in ops_of(block)]):
            if op.results and op.results[0].first_use is None and is_trivially_dead(op):
                op.detach()
                op.erase()
            elif op.regions:
                remove_dead_code(op)


def are_plain(values: Iterable[SSAValue]) -> bool:
    return _PLAIN.issuperset(map(tpu.storage_of, values))


def is_within(op: Operation, kinds: Any) -> bool:
    return any(isinstance(around, kinds) for around in ops_around(op))


def splat_value(tensor: Tensor) -> Any:
    """The one value of all the tensor's elements, if it is such a constant; else None."""
    op = tensor.value.owner
    return op.literal.elements[0] if isinstance(op, xla.ConstantOp) and op.literal.is_splat else None


def operands_of(x: Tensor) -> list[Tensor]:
    op = x.value.owner
    assert isinstance(op, xla.Op)
    return x.builder.wrap(op.operands)


def is_all(x: Tensor, number: object) -> bool:
    """Whether `x` is a splat of the number. Both zeros match 0. Complex never matches, as inf * (1 + 0i) has a NaN."""
    value = splat_value(x)
    if value is None or number is None or x.shape.kind == "c":
        return False
    return bool(value == (number if x.shape.kind == "f" else xla.Literal.splat(number, x.shape).elements[0]))


def is_plus_zero(x: Tensor) -> bool:
    return is_all(x, 0) and math.copysign(1, float(splat_value(x))) > 0
