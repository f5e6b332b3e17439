"""Which passes must run before which. The standard pipeline, `-p` and extra passes are all checked against this."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...support.errors import Error
from .stages import STAGES


class Rule(NamedTuple):
    """No pass of `then` may come before a pass of `first`."""

    first: Sequence[str]
    then: Sequence[str]
    reason: str


_SHAPING_VALUES = ["spmd-partition", "xla-partition", "xla-legalize-types", "xla-layouts", "xla-fuse", "tpu-tile"]
_PLANNING = ["tpu-order-kernels", "spmd-schedule", "tpu-start-moves", "tpu-insert-copies", "tpu-fit-in-hbm"]
_PLANNING += ["tpu-overlap-moves", "tpu-place-on-chip"]
_ON_INSTRUCTIONS = ["tpu-peephole", "tpu-convert-ifs", "tpu-unroll", "tpu-reduce-strength", "tpu-forward-memory"]
_ON_INSTRUCTIONS += ["tpu-hoist-invariants", "tpu-remove-dead-code", "tpu-overlap-matmuls"]
_ON_INSTRUCTIONS += ["tpu-schedule", "tpu-allocate-registers"]

BINDING = (
    Rule(["tpu-tile"], _PLANNING, "memory is planned for the launches of kernels"),
    Rule(_SHAPING_VALUES, ["tpu-assign-buffers"], "a value that is made or changed later has no buffer to fit it"),
    Rule(_PLANNING, ["tpu-assign-buffers"], "buffers are shared by their lifetimes, which must not change afterwards"),
    Rule(["tpu-assign-buffers"], ["tpu-prefetch", "tpu-lower"], "copies and instructions need the buffers' addresses"),
    Rule(["xla-set-precision", "tpu-prefetch", "xla-expand-math"], ["tpu-lower"], "lowering leaves no ops on tensors"),
    Rule(["tpu-lower"], _ON_INSTRUCTIONS, "there are no instructions until then"),
)
"""These rules always hold, as any other order gives a wrong program or leaves a pass nothing to work on."""

STANDARD = (
    Rule(["xla-inline"], ["xla-seed-draws", "spmd-partition"], "they see only the entry function"),
    Rule(["spmd-partition"], ["spmd-compress-gradients", "spmd-collective-matmul"], "it makes their collectives"),
    Rule(["spmd-combine-all-reduces"], ["spmd-legalize-collectives"], "what it combines must be legalized too"),
    Rule(["xla-split-complex"], ["spmd-legalize-collectives", "xla-partition"], "the device sees only the parts"),
    Rule(["xla-narrow-doubles"], ["xla-partition"], "f64 that is left goes to the host"),
    Rule(["xla-partition"], ["xla-expand"], "the host runs its ops whole"),
    Rule(["xla-set-precision", "xla-mixed-precision"], ["xla-fuse"], "precision changes what a fusion costs"),
    Rule(["xla-expand"], ["xla-legalize-types"], "only core ops have emulated types"),
    Rule(["xla-legalize-types"], ["xla-lower-gathers"], "a lowering is priced with the types that its kernels have"),
    Rule(["xla-lower-gathers"], ["xla-match-patterns", "xla-layouts"], "they should see index maps, and not gathers"),
    Rule(["xla-legalize-types"], ["xla-check-device"], "the check refuses the types that are emulated"),
    Rule(["xla-match-patterns"], ["xla-fast-math", "xla-fuse"], "patterns match ops as the program spells them"),
    Rule(["xla-arrange"], ["xla-fuse-loops"], "it can reorder a loop's arrays only while the loop is open"),
    Rule(["xla-arrange"], ["xla-layouts"], "it leaves the transposes and reshapes that become views"),
    Rule(["xla-fuse-loops", "xla-layouts"], ["xla-fuse"], "fusion takes loops and layouts as given"),
    Rule(
        ["xla-fuse"],
        ["xla-reorder-temporaries", "xla-share-reductions", "xla-find-sparsity", "tpu-tile"],
        "they work on fusions",
    ),
    Rule(["tpu-order-kernels", "spmd-schedule"], ["tpu-insert-copies"], "the order decides which copies are needed"),
    Rule(["tpu-measure-kernels"], _PLANNING, "planning must leave each kernel the VMEM that it needs"),
    Rule(["tpu-unroll"], ["tpu-forward-memory"], "unrolling puts a store and its load in one block"),
)
"""The standard pipeline keeps these rules too. A user may break them, for example to run a pass a second time."""

_MADE_BY = {"tiled": "tpu-tile", "planned": "tpu-assign-buffers", "lowered": "tpu-lower"}


def check_order(names: Sequence[str], rules: Iterable[Rule] = BINDING, stage: str = STAGES[0]) -> None:
    """Checks passes that are to run on IR at `stage`. The passes that made that stage count as having run."""
    done = [_MADE_BY[earlier] for earlier in STAGES[: STAGES.index(stage) + 1] if earlier in _MADE_BY]
    for rule in rules:
        early = next((name for name in done if name in rule.then), None)
        already = f", and the IR is already {stage}" if early else ""
        for name in names:
            if early and name in rule.first and name not in done:
                raise Error(f"{name} must run before {early}{already}", notes=[rule.reason])
            early = early or (name if name in rule.then else None)
