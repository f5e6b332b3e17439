from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...cost import rates
from ...cost.collectives.plan import fixed_cycles
from ...cost.ops import busy_cycles
from ...dialects import pods, tpu, xla
from ...dialects.builder import Builder
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...dialects.rules import PLUG_IN_LOWERINGS, remove_dead_code
from ...dialects.tensor import Tensor
from ...support.sharding import Digits, Placement, Split, count, flat, local_dims, merged, primes
from ..graph.draws import SeedDraws
from ..remarks import remark
from .chips import choose_chips
from .choices import Splits, choice_of
from .experts import Experts, group_digits
from .factors import Factors, Labels
from .fourier import ONE_DIMENSION_AT_A_TIME
from .local_ops import LocalOp
from .propagation import Propagation
from .reshard import Part, Resharder, traffic
from .terms import UnreducedTerms, unreduced_along

_MATMULS_UNTIL_STALE = 6
"""A gathered copy is not kept across more matmuls than this, so a backward pass gathers its weights anew."""


@dataclass(frozen=True)
class PartitionAmongChips(ModulePass):
    """Turns a program with sharding annotations into the one that each chip runs, with collectives. Needs `xla-inline`.

    Shardings are propagated to every value. Each op then runs on the split of its operands or of its results that
    needs the least communication. The module records the whole shapes of its arguments and results, and their splits.
    """

    name = "spmd-partition"
    num_chips: int = 0
    """The number of chips that the program must be for, or 0 for any."""
    topology: str = ""
    batch_arguments: tuple[int, ...] = ()
    """The arguments whose first dimension is split among the chips, in a program without annotations."""
    batch_per_core: int = 0
    """The batch size for each core, which decides the number of chips unless it is 0."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        SeedDraws().apply(ctx, op)  # no argument can be added once the splits are recorded
        choose_chips(op, self.num_chips, self.topology, self.batch_arguments, self.batch_per_core)
        partition(op)


def partition(module: ModuleOp) -> None:
    function = entry_function(module)
    if pods.is_partitioned(module) or (pods.chips_of(module) == 1 and not ops_in(function, xla.AnnotationOp)):
        return
    pods.check_chips(module)
    PLUG_IN_LOWERINGS.apply(function)  # a lowering may use positions and sizes, so it needs the whole shapes
    ONE_DIMENSION_AT_A_TIME.apply(function)
    arguments, results = _Partitioner(function, pods.chips_of(module), tpu.target_of(module)).run()
    pods.put(module, pods.ARGUMENTS, arguments)
    pods.put(module, pods.RESULTS, results)
    remove_dead_code(function)


def _is_generated(value: SSAValue) -> bool:
    """Whether any part of the value can be made on the chip that needs it."""
    op = value.owner
    return (
        op.literal.is_splat and op.shape.size > 0 if isinstance(op, xla.ConstantOp) else isinstance(op, xla.GeneratorOp)
    )


class _Partitioner:
    def __init__(self, function: FuncOp, chips: int, target: tpu.Target) -> None:
        self.function, self.target, self.propagation = function, target, Propagation(function)
        self.builder = Builder(Block(), location=function.location)
        self.r = Resharder(self.builder, chips)
        self.parts: dict[SSAValue, Part] = {}
        self.locals: dict[SSAValue, SSAValue] = {}
        self.copies = ChainMap[tuple[SSAValue, Split], tuple[Part, int]]()
        """Values in other splits than their own, each with the number of matmuls before its last use."""
        self.matmuls = 0
        self.experts = Experts(self.r, self.propagation, self.parts, self._in_split)
        self.terms = UnreducedTerms(self.r, self.parts, any(op.unreduced for op in ops_in(function, xla.AnnotationOp)))

    def run(self) -> tuple[tuple[tuple, ...], tuple[tuple, ...]]:
        old, new, split_of = self.function.body.block, self.builder.block, self.propagation.split_of
        for arg in old.args:
            shape = xla.shape_of(arg)
            local = new.insert_arg(xla.tensor_type(shape.with_dims(local_dims(shape.dims, split_of(arg)))), arg.index)
            local.name_hint, local.location = arg.name_hint, arg.location
            self._define(arg, Part(Tensor(self.builder, local), shape.dims, split_of(arg)))
        results = xla.yielded(old)
        self.builder.insert(ReturnOp(*(x.value for x in self._block(old, [*map(split_of, results)]))))
        self.function.body.detach_block(old)
        self.function.body.add_block(new)
        self.function.update_function_type()
        arguments, results = (
            tuple(tuple(Placement(xla.shape_of(x).dims, tuple(map(merged, split_of(x))))) for x in values)
            for values in (old.args, results)
        )
        return arguments, results

    def _define(self, value: SSAValue, part: Part) -> None:
        self.parts[value], self.locals[value] = part, part.tensor.value

    def _settle(self, value: SSAValue, part: Part) -> None:
        self.terms.note(value, part)
        self._define(value, self.r.reshard(part, self._resting_split(value, part)))

    def _passed(self, value: SSAValue, split: Split, unreduced: Digits) -> Tensor:
        total = self._in_split(value, split)
        return self.terms.of(value, total, unreduced).tensor if unreduced else total.tensor

    def _block(self, block: Block, wanted: Sequence[Split], unreduced: Sequence[Digits] = ()) -> list[Tensor]:
        """Partitions a block, and returns what it yields in the wanted splits, and as terms where `unreduced`."""
        self.copies, (*ops, end) = self.copies.new_child(), block.ops
        for op in ops:
            self.builder.location = op.location
            for result, part in zip(op.results, self._operation(op)):
                self._settle(result, part)
        self.builder.location = end.location
        results = [*map(self._passed, end.operands, wanted, unreduced or repeat(()))]
        self.copies = self.copies.parents
        return results

    def _resting_split(self, value: SSAValue, part: Part) -> Split:
        """Returns the split to keep a value in. One that nothing has asked to split stays as it was made."""
        is_decided = part.partial or value in self.propagation.splits
        return self.propagation.split_of(value) if is_decided else part.split

    def _is_fresh(self, value: SSAValue, split: Split) -> bool:
        if (value, split) not in self.copies:
            return False
        part, used = self.copies[value, split]
        is_larger = part.tensor.shape.size > self.parts[value].tensor.shape.size > self.target.chip.mxu_side**2 // 16
        return not is_larger or self.matmuls - used <= _MATMULS_UNTIL_STALE

    def _in_split(self, value: SSAValue, split: Split) -> Part:
        if self.parts[value].split == split:
            return self.parts[value]
        if self._is_fresh(value, split):
            part = self.copies[value, split][0]
        elif (
            _is_generated(value) and isinstance(op := value.owner, xla.Op) and (factors := self.propagation.factors[op])
        ):
            (part,) = self._built(op, choice_of(factors, [(factors.results[0], split)]))
        elif unreduced_along(value):  # a reduce-scatter may do
            part = self.r.reshard(self.terms.known.get(value, self.parts[value]), split)
        else:
            self.r.channel = self.matmuls * ((value, split) in self.copies)
            part, self.r.channel = self.r.reshard(self.parts[value], split), 0
        self.copies[value, split] = part, self.matmuls
        return part

    def _operation(self, op: Operation) -> list[Part]:
        if not isinstance(op, xla.Op) or (op.name.startswith("tpu.") and not isinstance(op, tpu.LaunchOp)):
            raise error_at(op, f"'{op.name}' cannot be partitioned", "run xla-inline first, and tile afterwards")
        if isinstance(op, xla.ControlFlowOp):
            return self._control(op)
        if isinstance(op, xla.OptimizationBarrierOp):
            parts = [self.parts[value] for value in op.operands]
            results = self.builder.ops(type(op), [part.tensor for part in parts])
            return [part._replace(tensor=result) for part, result in zip(parts, results)]
        if isinstance(op, xla.ChipIdOp):
            return [Part(self.r.chip, (), ())]
        self.matmuls += isinstance(op, xla.ContractionOp)
        factors = self.propagation.factors[op]
        if factors is None or (isinstance(op, xla.ConstantOp) and not _is_generated(op.result)):
            unsplit: list[list[Labels]] = [
                [(None,) * xla.shape_of(x).rank for x in side] for side in (op.operands, op.results)
            ]
            factors = Factors(unsplit[0], unsplit[1])
        choice = self._best_choice(op, factors)
        stays_split = isinstance(op, xla.FftOp | xla.SortOp) and any(choice.operands[0])
        if isinstance(op, xla.ToLocalOp):
            for dim, (manual, digits) in enumerate(zip(op.split, self.parts[op.operand].split)):
                if count(digits) > count(manual) > 1:
                    remark(op, "missed", f"dimension {dim} enters a manual region, and is replicated on its other axes")
        elif not isinstance(op, xla.AnnotationOp | xla.ConstantOp | tpu.LaunchOp) and not stays_split:
            self._remark_on_whole_dims(op, factors)
        return self._built(op, choice)

    def _remark_on_whole_dims(self, op: xla.Op, factors: Factors) -> None:
        if self.propagation.factors[op] is None:
            remark(op, "missed", f"'{op.name}' has no partitioning rule, so every chip runs it on whole arrays")
            return
        for place, (value, labels) in enumerate(zip(op.operands, factors.operands)):
            for dim, (label, digits) in enumerate(zip(labels, self.parts[value].split)):
                if digits and not factors.can_split(label, count(digits)) and not _is_generated(value):
                    what = f"dimension {dim} of operand {place}"
                    remark(op, "missed", f"'{op.name}' has no rule for splitting {what} that way, so it is replicated")

    def _best_choice(self, op: xla.Op, factors: Factors) -> Splits:
        results = [(labels, self.propagation.split_of(x)) for x, labels in zip(op.results, factors.results)]
        operands = [
            (labels, self.parts[x].split) for x, labels in zip(op.operands, factors.operands) if not _is_generated(x)
        ]
        if isinstance(op, xla.ShardOp) or any(map(_is_generated, op.results)):
            return choice_of(factors, results)
        if isinstance(op, xla.MoveOp):  # chips exchange parts on the device, so before a move out and after a move in
            return choice_of(factors, operands if operands and op.memory == xla.DEVICE else results)
        choices = [choice_of(factors, results + operands)]
        if isinstance(op, xla.BoundaryOp):
            (operand,), (result,), _ = choice_of(factors, operands if isinstance(op, xla.ToGlobalOp) else results)
            whole = tuple(primes(manual) + free for manual, free in zip(op.split, operand))
            return Splits([whole], [result], ()) if isinstance(op, xla.ToLocalOp) else Splits([operand], [whole], ())
        if all(self.parts[x].split == split for x, split in zip(op.operands, choices[0].operands)):
            return choices[0]
        choices += [choice_of(factors, [first, *operands, *results]) for first in operands[:4]]
        if isinstance(op, xla.FftOp | xla.SortOp) and operands:
            choices += [choice_of(factors, [moved]) for moved in _moved_to_free_dims(*operands[0])]
        return min(choices, key=lambda choice: self._cycles(op, choice))

    def _cycles(self, op: xla.Op, choice: Splits) -> float:
        travelling = self.experts.travelling(op, choice)
        sizes = [size for size in travelling.values() if size]
        for value, split in zip(op.operands, choice.operands):
            if not (value in travelling or _is_generated(value) or self._is_fresh(value, split)):
                sizes += traffic(xla.shape_of(value), self.parts[value].split, split)
        for value, split in zip(op.results, choice.results):
            if value not in travelling:
                sizes += traffic(xla.shape_of(value), split, self.propagation.split_of(value), choice.partial)
        chip, parts = self.target.chip, count(flat(choice.results[0]) + choice.partial) if op.results else 1
        passes = xla.bitonic_rounds(op.shape.dims[op.dim]) if isinstance(op, xla.SortOp) and op.shape.size else 1
        return passes * busy_cycles(op, self.target) / parts + sum(
            fixed_cycles(chip) + rates.link(chip, n) for n in sizes
        )

    def _built(self, op: xla.Op, choice: Splits) -> list[Part]:
        if isinstance(op, xla.RaggedDotOp) and group_digits(op, choice):
            return [self.experts.product(op, choice)]
        operands = [self._in_split(value, split) for value, split in zip(op.operands, choice.operands)]
        asked = self.terms.is_wanted and self.terms.follow(op, operands, partial(self._local, op, choice))
        return asked or self._local(op, choice, operands)

    def _local(self, op: xla.Op, choice: Splits, operands: list[Part]) -> list[Part]:
        if isinstance(op, xla.AnnotationOp) or any(map(any, choice.operands + choice.results)):
            parts = LocalOp(op, choice.results, choice.partial, self.r, self.locals).build(operands)
            if attached := xla.frontend_attributes(op):
                makers = [made for part in parts if isinstance(made := part.tensor.value.owner, type(op))]
                xla.add_frontend_attributes(makers, attached)
            return parts
        copy = op.clone(ChainMap({x: part.tensor.value for x, part in zip(op.operands, operands)}, self.locals))  # pyright: ignore[reportArgumentType]
        return [Part(x, x.dims, split) for x, split in zip(self.builder.insert(copy), choice.results)]

    def _control(self, op: xla.ControlFlowOp) -> list[Part]:
        splits, is_loop = [*map(self.propagation.split_of, op.results)], isinstance(op, xla.WhileOp)
        unreduced = [*map(unreduced_along, xla.yielded(op.regions[-1].block))]
        operands = [*map(self._passed, op.operands, *((splits, unreduced) if is_loop else ([()], [()])))]

        def parts(tensors: Sequence[Tensor]) -> list[Part]:
            return [*map(Part, tensors, (xla.shape_of(result).dims for result in op.results), splits, unreduced)]

        regions = []
        for block in (region.block for region in op.regions):

            def body(*carried: Tensor, block: Block = block) -> list[Tensor]:
                for arg, part in zip(block.args, parts(carried)):
                    self.terms.note(arg, part)
                    self._define(arg, self.r.reshard(part, part.split))
                is_condition = is_loop and block is op.regions[0].block
                return self._block(block, [()]) if is_condition else self._block(block, splits, unreduced)

            regions.append(self.builder.region([x.shape for x in operands] * is_loop, body))
        self.builder.location = op.location
        return parts(self.builder.ops(type(op), operands, regions=regions))


def _moved_to_free_dims(labels: Labels, split: Split) -> list[tuple[Labels, Split]]:
    """The splits in which one free dimension takes over from those that must be whole. An all-to-all leads to each."""
    displaced = flat(digits for label, digits in zip(labels, split) if label is None)
    free = (d for d, label in enumerate(labels) if label is not None)
    return [(labels, (*split[:d], split[d] + displaced, *split[d + 1 :])) for d in free]
