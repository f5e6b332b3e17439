"""The standard pipeline: the passes that lead to each stage. `order.py` has the reasons for their order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.passes import ModulePass

from ..registry import PASSES
from .emulation import XLA_POLICIES
from .order import BINDING, STANDARD, check_order
from .settings import Settings


def _partition(options: Settings) -> dict[str, Any]:
    strategy = "dp" if options.partition == "auto" else options.partition
    return {"strategy": strategy, "host_gflops": options.host_gflops, "host_gb_per_s": options.host_gb_per_s}


def _fuse(options: Settings) -> dict[str, Any]:
    producers, sparsity = options.opt_level > 0 and options.fusion, options.opt_level > 1 and options.sparsity
    return {
        "producers": producers,
        "sparsity": sparsity,
        "fast_math": options.fast_math,
        "overlap": options.latency_hiding,
    }


def _schedule(options: Settings) -> dict[str, Any] | None:
    """Configures scheduling before register allocation. Below -O2, only strategies that need virtual registers do."""
    if options.opt_level < 2 and options.schedule not in ("software-pipelining", "trace"):
        return None
    return {"strategy": "critical-path" if options.schedule == "auto" and not options.pipelining else options.schedule}


def _schedule_the_rest(options: Settings) -> dict[str, Any]:
    in_order = options.schedule == "list" or (options.schedule == "auto" and not options.opt_level)
    return {"strategy": "list" if in_order else "critical-path", "keep_bundles": True}


def _when_emulating(options: Settings) -> dict[str, Any] | None:
    """Without `emulate`, `xla-arrange` has priced every order, and a local rule could only undo that."""
    return {} if options.emulate else None


def _fit(options: Settings) -> dict[str, Any]:
    return {"limit": options.hbm_limit or 0, "policy": options.memory_policy}


def _overlap_moves(options: Settings) -> dict[str, Any]:
    return _fit(options) | {"across_trips": options.opt_level > 1 and options.pipelining}


def _assign_buffers(options: Settings) -> dict[str, Any]:
    reuse = options.opt_level > 0 and options.memory_optimization
    depth = options.buffering_depth or (0 if options.opt_level > 1 and options.pipelining else 2)
    return {"reuse": reuse, "limit": options.hbm_limit or 0, "depth": depth}


def _chips(options: Settings) -> dict[str, Any]:
    names = ("num_chips", "topology", "batch_arguments", "batch_per_core")
    return {name: getattr(options, name) for name in names if getattr(options, name)}


def _compression(options: Settings) -> dict[str, Any] | None:
    return None if options.gradient_compression == "none" else {"format": options.gradient_compression}


def _collective_matmul(options: Settings) -> dict[str, Any] | None:
    """Runs the pass only with latency hiding, as its rings pay only if the scheduler overlaps them."""
    return {} if options.latency_hiding else None


def _overlap(options: Settings) -> dict[str, Any]:
    return {"overlap": options.latency_hiding and options.opt_level > 0, "hbm_limit": options.hbm_limit or 0}


class Step(NamedTuple):
    stage: str
    name: str
    level: int = 0
    """The lowest opt_level that runs it."""
    options: Callable[[Settings], dict | None] = lambda _: {}
    """Returns the pass's options, or None to leave the pass out."""
    switch: str | None = None
    """The field of `Settings` that must be true for the pass to run."""

    def configured(self, options: Settings) -> ModulePass | None:
        if options.opt_level < self.level or (self.switch and not getattr(options, self.switch)):
            return None
        given = self.options(options)
        if given is not None and options.emulate == "xla" and (policy := XLA_POLICIES.get(self.name)):
            given = policy.options and given | policy.options
        return None if given is None else PASSES[self.name](**given)


PIPELINE = (
    Step("optimized", "xla-inline"),
    Step("optimized", "xla-unfuse", options=lambda o: {"only_unfit": True, "splits_batch": bool(o.batch_arguments)}),
    Step("optimized", "xla-seed-draws"),
    Step("optimized", "xla-settle-moves"),
    Step("optimized", "spmd-partition", options=_chips),
    Step(
        "optimized",
        "xla-set-precision",
        options=lambda o: None if o.matmul_precision == "default" else {"precision": o.matmul_precision},
    ),
    Step("optimized", "xla-find-unpacking", level=1),
    Step("optimized", "xla-hoist-invariants", level=2),
    Step("optimized", "xla-fold-constants", level=1),
    Step("optimized", "xla-simplify", level=1),
    Step("optimized", "xla-simplify-loops", level=1),
    Step("optimized", "xla-update-in-place", level=2),
    Step("optimized", "spmd-compress-gradients", options=_compression),
    Step("optimized", "xla-split-complex"),
    Step("optimized", "spmd-share-updates", level=2, switch="latency_hiding"),
    Step("optimized", "spmd-move-across-trips", level=2, switch="latency_hiding"),
    Step("optimized", "spmd-collective-matmul", level=2, options=_collective_matmul, switch="collective_matmul"),
    Step("optimized", "spmd-combine-all-reduces", level=1),
    Step("optimized", "spmd-legalize-collectives"),
    Step("optimized", "xla-narrow-doubles", level=1),
    Step("optimized", "xla-partition", options=_partition),
    Step("optimized", "xla-mixed-precision", switch="mixed_precision"),
    Step("optimized", "xla-expand", options=lambda o: {"fast_math": o.fast_math}),
    Step("optimized", "xla-unfuse", options=lambda _: {"only_unfit": True}),
    Step("optimized", "xla-order-packed", level=1, switch="layout_optimization"),
    Step("optimized", "xla-legalize-types"),
    Step("optimized", "xla-fold-constants", level=1),
    Step("optimized", "xla-simplify", level=1),
    Step("optimized", "xla-lower-gathers", level=1),
    Step("optimized", "xla-hoist-invariants", level=2),
    Step("optimized", "xla-cse", level=1),
    Step("optimized", "xla-place-on-host", options=lambda o: {"compact": o.opt_level > 0 and o.layout_optimization}),
    Step("optimized", "xla-check-device"),
    Step("optimized", "xla-match-patterns", level=1, options=lambda o: vars(o.pattern_selection()), switch="fusion"),
    Step("optimized", "xla-fast-math", switch="fast_math"),
    Step("optimized", "xla-shape-contractions", level=2, switch="mxu_optimization"),
    Step("optimized", "xla-default-layouts", options=lambda o: {} if o.emulate == "xla" else None),
    Step("optimized", "xla-arrange", level=1, switch="layout_optimization"),
    Step("optimized", "xla-fuse-loops", level=2, switch="fusion"),
    Step("optimized", "xla-layouts", options=lambda o: {"orders": o.opt_level > 0 and o.layout_optimization}),
    Step("optimized", "xla-reserve-stacks", level=1, switch="memory_optimization"),
    Step("optimized", "xla-fuse", options=_fuse),
    Step("optimized", "xla-reorder-temporaries", level=1, options=_when_emulating, switch="layout_optimization"),
    Step("optimized", "xla-share-reductions", level=2),
    Step("optimized", "xla-find-sparsity", level=2, options=lambda o: {"fast_math": o.fast_math}, switch="sparsity"),
    Step("tiled", "tpu-prepare-kernels"),
    Step("tiled", "tpu-tile", options=lambda o: {"depth": o.buffering_depth or 0}),
    Step("tiled", "tpu-merge-kernels"),
    Step("tiled", "tpu-name-kernels"),
    Step("planned", "tpu-measure-kernels"),
    Step("planned", "tpu-order-kernels", level=1, switch="memory_optimization"),
    Step("planned", "spmd-schedule", options=_overlap),
    Step("planned", "tpu-start-moves"),
    Step("planned", "tpu-insert-copies"),
    Step("planned", "tpu-fit-in-hbm", level=1, options=_fit, switch="memory_optimization"),
    Step("planned", "tpu-overlap-moves", level=1, options=_overlap_moves, switch="memory_optimization"),
    Step(
        "planned",
        "tpu-place-on-chip",
        level=1,
        options=lambda o: {"policy": o.memory_policy},
        switch="memory_optimization",
    ),
    Step("planned", "tpu-assign-buffers", options=_assign_buffers),
    Step("planned", "tpu-prefetch", level=2, options=lambda o: {"depth": o.prefetch_depth}, switch="pipelining"),
    Step("lowered", "xla-expand-math"),
    Step("lowered", "xla-cse"),
    Step("lowered", "tpu-lower"),
    Step("scheduled", "tpu-peephole", level=1),
    Step("scheduled", "tpu-convert-ifs", level=2),
    Step("scheduled", "tpu-unroll", level=2),
    Step("scheduled", "tpu-reduce-strength", level=2),
    Step("scheduled", "tpu-forward-memory", level=2),
    Step("scheduled", "tpu-hoist-invariants", level=2),
    Step("scheduled", "tpu-peephole", level=2),
    Step("scheduled", "tpu-remove-dead-code", level=1),
    Step("scheduled", "tpu-overlap-matmuls", level=2),
    Step("scheduled", "tpu-schedule", options=_schedule),
    Step("scheduled", "tpu-allocate-registers"),
    Step("scheduled", "tpu-schedule", options=_schedule_the_rest),
)
check_order([step.name for step in PIPELINE], [*BINDING, *STANDARD])
_LATER = {step.name for step in PIPELINE if step.stage != "optimized"}
GRAPH_PASSES = {step.name for step in PIPELINE} - _LATER
"""The passes that work only on whole-tensor code."""


def passes_for(stage: str, options: Settings) -> list[ModulePass]:
    """The standard passes that lead from the stage before to this one."""
    return [found for step in PIPELINE if step.stage == stage and (found := step.configured(options))]
