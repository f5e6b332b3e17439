"""Every pass by its name. Each is imported when it is first used, so a command loads only those that it runs."""

from collections import UserDict
from importlib import import_module
from typing import Any

from xdsl.passes import ModulePass


class _Passes(UserDict[str, Any]):
    """Holds a plug-in's pass as its class, and one of ours as the path of its class."""

    def __getitem__(self, name: str) -> type[ModulePass]:
        if not isinstance(entry := self.data[name], str):
            return entry
        module, _, kind = entry.rpartition(".")
        return getattr(import_module(f".{module}", __package__), kind)


PASSES = _Passes(
    {
        "xla-inline": "graph.inline.Inline",
        "xla-seed-draws": "graph.draws.SeedDraws",
        "xla-settle-moves": "host.memory.settle.SettleMoves",
        "xla-set-precision": "graph.precision.SetPrecision",
        "xla-find-unpacking": "graph.unpacking.FindUnpacking",
        "xla-hoist-invariants": "graph.hoist.HoistInvariants",
        "xla-fold-constants": "graph.fold.FoldConstants",
        "xla-simplify": "graph.simplify.Simplify",
        "xla-simplify-loops": "graph.counted_loops.SimplifyLoops",
        "xla-update-in-place": "graph.in_place.UpdateInPlace",
        "xla-reserve-stacks": "graph.in_place.ReserveStacks",
        "spmd-partition": "spmd.partition.PartitionAmongChips",
        "spmd-compress-gradients": "spmd.compress.CompressGradients",
        "spmd-move-across-trips": "spmd.loops.MoveCollectivesAcrossTrips",
        "spmd-share-updates": "spmd.updates.ShareUpdates",
        "spmd-collective-matmul": "spmd.matmul.CollectiveMatmul",
        "spmd-combine-all-reduces": "spmd.combine.CombineAllReduces",
        "spmd-legalize-collectives": "spmd.legalize.LegalizeCollectives",
        "xla-split-complex": "legalize.complex.split.SplitComplex",
        "xla-narrow-doubles": "legalize.types.doubles.NarrowDoubles",
        "xla-partition": "host.partition.Partition",
        "xla-mixed-precision": "graph.mixed_precision.MixPrecision",
        "xla-expand": "legalize.expand.Expand",
        "xla-lower-gathers": "legalize.gathers.lower.LowerGathers",
        "xla-order-packed": "layout.packed.OrderPacked",
        "xla-legalize-types": "legalize.types.legalize.LegalizeTypes",
        "xla-cse": "graph.cse.EliminateCommonSubexpressions",
        "xla-place-on-host": "host.memory.place.PlaceOnHost",
        "xla-check-device": "legalize.device_check.CheckDevice",
        "xla-match-patterns": "patterns.match_patterns.MatchPatterns",
        "xla-fast-math": "graph.fast_math.FastMath",
        "xla-shape-contractions": "layout.shape_contractions.ShapeContractions",
        "xla-fuse-loops": "tiling.fuse_loops.FuseLoops",
        "xla-default-layouts": "layout.defaults.DefaultLayouts",
        "xla-arrange": "layout.arranging.arrange.Arrange",
        "xla-layouts": "layout.assign.AssignLayouts",
        "xla-fuse": "fusion.fuse.Fuse",
        "xla-share-reductions": "fusion.partial_sums.ShareReductions",
        "xla-reorder-temporaries": "layout.reorder.ReorderTemporaries",
        "xla-find-sparsity": "fusion.sparsity.FindSparsity",
        "tpu-prepare-kernels": "tiling.authored.prepare.PrepareKernels",
        "tpu-tile": "fitting.Tile",
        "tpu-merge-kernels": "tiling.merge_kernels.MergeKernels",
        "tpu-name-kernels": "tiling.name_kernels.NameKernels",
        "tpu-measure-kernels": "fitting.MeasureKernels",
        "tpu-order-kernels": "memory.order.OrderKernels",
        "spmd-schedule": "spmd.schedule.ScheduleCollectives",
        "tpu-start-moves": "memory.start_moves.StartMoves",
        "tpu-insert-copies": "memory.copies.InsertCopies",
        "tpu-fit-in-hbm": "memory.fit.FitInHbm",
        "tpu-overlap-moves": "memory.overlap.OverlapMoves",
        "tpu-place-on-chip": "memory.place.PlaceOnChip",
        "tpu-assign-buffers": "memory.assign_buffers.AssignBuffers",
        "tpu-prefetch": "memory.prefetch.Prefetch",
        "xla-expand-math": "codegen.math.expand.ExpandMath",
        "tpu-lower": "codegen.lower.Lower",
        "tpu-peephole": "machine.optimizations.peephole.Peephole",
        "tpu-convert-ifs": "machine.optimizations.if_conversion.ConvertIfs",
        "tpu-unroll": "machine.optimizations.unrolling.Unroll",
        "tpu-reduce-strength": "machine.optimizations.strength.ReduceStrength",
        "tpu-overlap-matmuls": "machine.optimizations.overlapping.OverlapMatmuls",
        "tpu-forward-memory": "machine.optimizations.forwarding.ForwardMemory",
        "tpu-hoist-invariants": "machine.optimizations.hoisting.HoistInstructions",
        "tpu-remove-dead-code": "machine.optimizations.dead_code.RemoveDeadInstructions",
        "tpu-schedule": "machine.schedule.Schedule",
        "tpu-allocate-registers": "machine.allocate.AllocateRegisters",
        "xla-dce": "graph.dead_code.RemoveDeadCode",
        "cse": "graph.stock.Cse",
        "dce": "graph.stock.Dce",
        "canonicalize": "graph.stock.Canonicalize",
        "xla-unfuse": "fusion.unfuse.Unfuse",
        "tpu-check-buffers": "checkers.buffers.CheckBuffers",
        "print-fusion-cost": "tiling.print_cost.PrintCost",
        "print-trip-counts": "graph.counted_loops.PrintTripCounts",
        "print-buffer-liveness": "memory.assign_buffers.PrintBufferLiveness",
        "print-dependences": "machine.printers.PrintDependences",
        "print-critical-path": "machine.printers.PrintCriticalPath",
        "print-initiation-intervals": "machine.printers.PrintInitiationIntervals",
        "print-liveness": "machine.printers.PrintLiveness",
        "print-register-pressure": "machine.printers.PrintPressure",
    }
)
