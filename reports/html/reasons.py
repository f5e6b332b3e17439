"""Gives each step of the graph the remarks that are about it, once each and in plain words."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ...analysis.aliasing import described
from ...dialects import tpu, xla
from ...passes.remarks import Remark
from .graph import GraphStep
from .places import NOWHERE, Places

_MODELLED = ("kernel-bounds", "spmd-schedule")
"""These passes foretell times, which the report has simulated."""
_PLAIN_WORDS = {
    r"matmuls share a kernel only for a pattern.*": "each has a matmul, and their array is small enough to pass on",
    r"it would take an estimated .* cycles, against .* apart": "they are expected to be quicker apart",
    r"a tile would cut a dimension that (.*) works along": r"the \1 needs its rows whole",
    r"tensor<([^<>]*)>": r"\1",
    r"'?\bxla\.(\w+)'?": r"\1",
}
"""These reword the IR's names, and the refusals that fusion passes on from other modules."""


def explain(
    steps: Sequence[GraphStep], remarks: Sequence[Remark], planned: Mapping[Operation, Operation], places: Places
) -> None:
    """`planned` leads from the ops that planning remarked on to those of the steps."""
    owners = _Owners(steps, planned, places)

    def words(remark: Remark) -> str:
        if not remark.reader:
            return remark.plain or remark.message
        readers = owners.by_label[remark.reader]
        return f"is not fused into {readers[0].name if readers else remark.reader}: {remark.plain}"

    for step in steps:
        step.reasons += _own_reasons(step)
    for remark in remarks:
        for step in [] if remark.source in _MODELLED or remark.plain is None else owners.of(remark):
            step.reasons.append((remark.kind, words(remark)))
    for step in steps:
        step.reasons = [*dict.fromkeys((kind, _in_plain_words(text)) for kind, text in step.reasons)]


def _in_plain_words(text: str) -> str:
    for pattern, words in _PLAIN_WORDS.items():
        text = re.sub(pattern, words, text)
    return text


class _Owners:
    def __init__(self, steps: Sequence[GraphStep], planned: Mapping[Operation, Operation], places: Places) -> None:
        self.planned, self.places, self.by_op = planned, places, {step.op: step for step in steps}
        self.by_label, self.by_place = defaultdict[str, list[GraphStep]](list), defaultdict[int, list[GraphStep]](list)
        for step in steps:
            self.by_label[step.label] += [step] * (step.kind == "kernel")
            for place in {places.of(op.location) for op in (step.op, *step.work)} - {NOWHERE}:
                self.by_place[place].append(step)

    def of(self, remark: Remark) -> list[GraphStep]:
        op, place = remark.op, self.places.of(remark.op.location)
        near = self.by_place[place]
        if remark.source == "tpu-insert-copies":
            copies = (step for step in near if step.kind == "copy")
            return [step for step in copies if described(step.op.results[0]) == remark.about]
        if step := self.by_op.get(self.planned.get(op, op)):
            return [step]
        if not op.name.startswith("xla.") or remark.source == "tpu-place-on-chip":  # not about what is left of a step
            return []
        label = op.label if isinstance(op, xla.FusionOp) else remark.about
        if named := label and self.by_label[label]:
            return named[-1:]  # of a fusion that was split, the last part has the results
        if remark.source == "xla-match-patterns":
            return self._of_a_match(remark, near)
        kinds = {"collective"} if isinstance(op, xla.CollectiveOp) else {"kernel", "loop", "branch"}
        found = [step for step in near if step.kind in kinds]
        return [max(found, key=lambda step: self._kinship(step, op, place))] if found else []

    def _of_a_match(self, remark: Remark, near: list[GraphStep]) -> list[GraphStep]:
        """Other kernels may compute some ops of a match again."""
        kernels = (step for step in near if step.kind == "kernel")
        return [step for step in kernels if remark.about in ("", step.label.rpartition("_")[0])][:1]

    def _kinship(self, step: GraphStep, op: Operation, place: int) -> tuple[bool, int]:
        own = [each for each in (step.op, *step.work) if self.places.of(each.location) == place]
        return any(each.name == op.name for each in own), len(own)


def _own_reasons(step: GraphStep) -> list[tuple[str, str]]:
    if isinstance(op := step.op, xla.HostOp):
        return [("missed", f"{each.name} runs on the host: {why}") for each, why in op.placed]
    if not only_copies(step):
        return []
    before, after = _stored(op.operands[0]), _stored(op.results[0])
    return [("missed", f"it only copies: the array is stored as {before}, and is needed as {after}")]


def only_copies(step: GraphStep) -> bool:
    """Whether the step is a kernel that only changes an array's layout."""
    moves = all(isinstance(op, xla.TransposeOp | xla.ReshapeOp | xla.CopyOp) for op in step.work)
    return isinstance(step.op, tpu.LaunchOp) and bool(step.op.operands) and not step.op.authored and moves


def _stored(value: SSAValue) -> str:
    order = tpu.storage_of(value).order
    form = "linear" if tpu.layout_of(value).linear else "tiled"
    return f"{form} {xla.shape_of(value)}" + (f" in the order {list(order)}" if order else "")
