"""Tracks the program's devices while it is read, and turns sharding annotations into ops."""

import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import pods, xla
from ..dialects.builder import Builder
from ..dialects.locations import error_at
from ..dialects.modules import entry_function
from ..dialects.tensor import Tensor
from ..support.errors import Error
from ..support.shapes import U32
from ..support.sharding import MOST_CHIPS, Digits, merged
from ..support.wording import count_text
from .shardings import Mesh, Sharding, gspmd_shardings, shardy_shardings


def flattened(attributes: Any) -> dict[str, Any]:
    """Moves Shardy's annotations, which travel through HLO as frontend attributes, among the op's own attributes."""
    attributes = attributes if isinstance(attributes, dict) else {}
    inner = attributes.get("mhlo.frontend_attributes")
    if not isinstance(inner, dict):
        return attributes
    return attributes | {key: value for key, value in inner.items() if key.startswith("xla.sdy.")}


TERMS = "tpu.terms"
"""Marks an unreduced argument as `given`, or a result as `returned`, if each device has a term of its own there."""


class Devices:
    """The program's replicas and partitions. Chip `r * partitions + p` is partition `p` of replica `r`."""

    def __init__(self, replicas: Any = None, partitions: Any = None, meshes: Any = "") -> None:
        counts = [1 if n is None else n for n in (replicas, partitions)]
        if not (all(type(n) is int and n > 0 for n in counts) and counts[0] * counts[1] <= MOST_CHIPS):
            raise Error(f"the numbers of replicas and partitions must give from 1 to {MOST_CHIPS} devices")
        self.replicas, self.partitions = counts
        self.declared = (replicas, partitions) != (None, None)
        """Whether the text gave the counts. If not, the first mesh or sharding gives them, or else the collectives."""
        self.has_manual_region = False
        """Whether a manual region was read. One over axes of size 1 leaves no trace in the IR."""
        self.is_partitioned = False
        """Whether the text says that it is already the program of one chip."""
        self.meshes: dict[str, Mesh] = {}
        self.shardings: dict[SSAValue, Sharding] = {}
        for name, text in re.findall(r"([\w$.-]+)\s*=\s*#sdy\.mesh(<[^<>]*>)", str(meshes)):
            self.add_mesh(name, text)

    @property
    def chips(self) -> int:
        return self.replicas * self.partitions

    def add_mesh(self, name: str, text: str) -> None:
        self.meshes[name] = mesh = Mesh.parse(text)
        if mesh.axes:
            self._agree(mesh.chips, f"the mesh @{name}")

    def _agree(self, partitions: int, what: str) -> None:
        if self.declared and partitions != self.partitions:
            raise Error(f"{what} has {count_text(partitions, 'device')}, but the program is for {self.partitions}")
        self.partitions, self.declared = partitions, True

    def shardy(self, texts: Any) -> list[Sharding]:
        return self._checked(
            shardy_shardings(" ".join(map(str, texts)) if type(texts) is list else str(texts), self.meshes)
        )

    def _checked(self, shardings: list[Sharding]) -> list[Sharding]:
        for sharding in shardings:
            if sharding.chips:
                self._agree(sharding.chips, "the sharding")
        return shardings

    def shardings_in(self, attributes: dict[str, Any]) -> list[Sharding]:
        if text := attributes.get("sdy.sharding") or attributes.get("xla.sdy.sharding"):
            return self.shardy(text)
        shardings = self._checked(gspmd_shardings(str(attributes.get("mhlo.sharding", ""))))
        if match := re.search(r"unspecified_dims=\[([\d,]*)\]", str(attributes.get("backend_config")) * len(shardings)):
            open = tuple(map(int, re.findall(r"\d{1,9}", match[1])))
            return [each if each.open is None else each._replace(open=open) for each in shardings]
        return shardings

    def annotated(self, tensors: Sequence[Tensor], attributes: dict[str, Any]) -> list[Tensor]:
        """Applies to the tensors the sharding that the attributes give, if any."""
        shardings = self.shardings_in(attributes)
        shardings *= len(tensors) if len(shardings) == 1 else 1
        if len(shardings) != len(tensors):  # as when a tuple holds tokens
            return list(tensors)
        return [self.sharded(*pair, attributes.get(TERMS, "inside")) for pair in zip(tensors, shardings)]

    def sharded(self, tensor: Tensor, sharding: Sharding, terms: str = "inside") -> Tensor:
        unreduced = merged(sharding.unreduced or ()) if sharding.combiner == "add" else ()
        if (tensor.rank or unreduced) and sharding.open is not None and (self.partitions > 1 or not self.declared):
            split = ((),) * tensor.rank if sharding.split is None else sharding.split
            if len(split) != tensor.rank:
                dimensions = count_text(len(split), "dimension")
                raise Error(f"the sharding has {dimensions}, but tensor<{tensor.shape}> has {tensor.rank}")
            if len(sharding.open) < tensor.rank or any(split) or unreduced:
                fields = {"split": split, "open": sharding.open, "unreduced": unreduced, "terms": terms}
                tensor = tensor.builder.op(xla.ShardOp, [tensor], **fields)
        self.shardings[tensor.value] = sharding
        return tensor

    def finish(self, module: ModuleOp) -> None:
        ops = [op for op in module.walk() if isinstance(op, xla.AnnotationOp | xla.CollectiveOp | xla.ChipIdOp)]
        named = (chip for op in ops if isinstance(op, xla.CollectiveOp) for group in op.members for chip in group)
        chips = self.chips if self.declared else 1 + max(named, default=0)
        boundaries = [op for op in ops if isinstance(op, xla.BoundaryOp)]
        is_global = self.has_manual_region or all(isinstance(op, xla.ShardOp) for op in ops)
        per_chip = self.is_partitioned or self.replicas > 1 or not is_global
        if chips > 1:
            pods.put(module, pods.CHIPS, chips)
            # All the meshes of a program share one list of devices, which the finest of them stands for.
            if axes := max((mesh.axes for mesh in self.meshes.values() if mesh.chips == chips), key=len, default=None):
                pods.put(module, pods.MESH, tuple(size for size, _ in axes.values()))
                pods.name_axes(module, [*axes])
        pods.check_chips(module)
        if boundaries and self.replicas > 1:
            raise error_at(boundaries[0], "a manual region in a program with several replicas is not supported")
        for op in ops if chips == 1 or per_chip else ():
            if isinstance(op, xla.AnnotationOp):
                Rewriter.replace_op(op, [], [op.operand])
            elif isinstance(op, xla.ChipIdOp) and chips == 1:
                Rewriter.replace_op(op, [], [Builder.at(op).constant(0, U32).value])
        if chips > 1 and per_chip:
            _stack_signature(module, merged([(chips, 1)]))


def _stack_signature(module: ModuleOp, all_chips: Digits) -> None:
    """Adds a leading chip dimension to the arguments and results of a per-chip program, as `pmap` does."""
    function, chips = entry_function(module), all_chips[0][0]
    block = function.body.block
    assert block.first_op and block.last_op
    builder = Builder(block, block.first_op, function.location)
    for arg in block.args:
        shape, uses = xla.shape_of(arg), list(arg.uses)
        whole = Rewriter.replace_value_with_new_type(arg, xla.tensor_type(shape.with_dims((chips, *shape.dims))))
        whole.location = arg.location  # pyright: ignore[reportAttributeAccessIssue]
        split = (all_chips, *[()] * shape.rank)
        placed = builder.op(xla.ShardOp, builder.wrap([whole]), split=split)
        part = builder.op(xla.ToLocalOp, [placed], split=split, manual=all_chips).reshape(shape.dims)
        for use in uses:
            use.operation.operands[use.index] = part.value
    builder = Builder.at(block.last_op)
    block.last_op.operands = [
        builder.op(xla.ToGlobalOp, [x.reshape((1, *x.dims))], split=(all_chips, *[()] * x.rank), manual=all_chips).value
        for x in builder.wrap(block.last_op.operands)
    ]
    function.update_function_type()
