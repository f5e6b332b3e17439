"""Turns a fusion, with its tile sizes, into a kernel and a launch."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from ...analysis.tiles.live_steps import (
    are_contiguous,
    filled_operand,
    fills_of,
    live_ranges,
    live_steps,
    never_skipped,
    stepwise_roots,
)
from ...analysis.tiles.online_softmax import LARGEST, spread
from ...dialects import tpu, xla
from ...dialects.locations import error_at
from ...dialects.tensor import Tensor, identity
from ...dialects.tpu import Box, Span
from ...dialects.tpu.box import box_sizes
from ...dialects.tpu.kernel_body import ref_shape
from ...support.shapes import BF16, F32, I32, Array, Shape, round_up
from .blocks import Blocks
from .draft import Launcher
from .skipped_keys import SkippedSteps, add_keys_outside_range
from .step_tables import look_up


class _Accumulator(NamedTuple):
    op: xla.Op
    box: Box
    needed: list[Box | None]
    scratch: list[SSAValue]
    held: Box | None = None
    """All that the scratch of a crosswise sum holds. A step adds to the part in `box`."""


class _Scales(NamedTuple):
    """The factors that rescale the sums of an online softmax to the new maximum."""

    of_totals: Tensor
    of_parts: Tensor | None


class KernelBuilder(Blocks):
    def build(self) -> Launcher:
        sequential = [loop for loop in self.axes if loop >= len(self.space.dims)]
        skipped = SkippedSteps.of(self)
        if isinstance(self.space.update, xla.PutOp):
            self._put(self.space.update)
        elif sequential or any(map(self._waits_for, self.space.crosswise)):
            self._accumulate(sequential, skipped)
        elif forms := live_ranges(self.demand):
            for form, used in forms:
                with self._when(look_up(self, used) if len(forms) > 1 else None):
                    self.demand = form
                    add_keys_outside_range(self)
                    self._write_results(self.space.roots)
        else:
            self._write_results(self.space.roots)
        in_order = {*sequential, *(skipped.sharing if skipped else ())}.union(
            *map(self._waits_for, self.space.crosswise)
        )
        kernel = self._finish(len(in_order))
        aliases = (self._aliased_input(self.space.update),) if self.space.update else ()
        return Launcher(kernel, self.inputs, aliases)

    def _aliased_input(self, update: xla.InPlaceOp) -> int:
        """Returns the input to update in place. An array that is also read is passed twice, and planning copies one."""
        if not isinstance(update.operand, BlockArgument):
            raise error_at(update, "the array that a fusion updates must be one of its operands")
        arg = self.body.args[update.operand.index]
        if arg.first_use is None:
            return arg.index
        self.inputs.append(self.inputs[arg.index])
        return self.body.insert_arg(arg.type, len(self.inputs) - 1).index

    def _put(self, op: xla.PutOp) -> None:
        """Builds a put. Rows beyond the end of the update get a place outside the array, and so are dropped."""
        if any(operand not in self.space.inputs for operand in op.operands):
            raise error_at(op, "the operands of xla.put must be computed outside its fusion")
        box, batch = self.demand.root_box(op.update), op.shapes[2].dims
        places = [self.block(start, box[: len(batch)]) for start in op.operands[2:]]
        for d, (span, n) in enumerate(zip(box, batch)):
            if n % span.size:
                places[0] = (self._positions(places[0].dims, d, span) < n).select(places[0], -1)
        zero = self.builder.constant(0, I32)
        corner = (zero if isinstance(at := self._offset(span.start), int) else at for span in box[len(batch) :])
        starts = [places.pop(0) if d in op.dims else next(corner) for d in range(op.shape.rank)]
        self.builder.ops(tpu.PutOp, [self.block(op.update, box), *self.builder.wrap(self.outputs), *starts])

    def _write_results(self, wanted: Iterable[SSAValue]) -> None:
        values = {root: self.block(root, self.demand.root_box(root)) for root in wanted}
        for root, output in zip(self.space.roots, self.outputs):
            if root in values:
                self.write(values[root], self.window("write", output, self.demand.output_box(root)))

    def _accumulate(self, loops: list[int], skipped: SkippedSteps | None) -> None:
        """Adds each step's part of the final matmuls or reductions to scratch. The last step runs the epilogue."""
        space, online = self.space, self.space.online
        first, last = self._is_first(loops), self._is_last(loops)
        live = None if (steps := live_steps(self.demand)) is None else look_up(self, steps)
        fills = {} if online or live is None else fills_of(space)
        stepwise, always = stepwise_roots(space), [] if live is None else never_skipped(space)
        sums_a_mask = any(x.owner in space.final_sums for x in always)
        if steps is not None and live is not None and loops and not (fills or sums_a_mask):
            first, last = self._skip(loops, steps, live, skipped)
        crosswise = [self._start_crosswise(*work) for work in reversed(self.demand.work) if work[0] in space.crosswise]
        with self._when(first):
            sums = [self._start(*work) for work in reversed(self.demand.work) if work[0] in space.final_sums]
            running = [self._start(*work) for work in self.demand.work if online and work[0] is online.maximum]
            if skipped:
                self._store(running[0], [skipped.raised(*self._load(running[0]))])
        with self._when(live):
            scales, highest = self._raise_maximum(*running) if running else (None, [])
            # The matmuls are written first, so that sums over their operands can ride along with them.
            steps = [(total, self._add_step(total, scales)) for total in sums]
            steps.sort(key=lambda step: not isinstance(step[0].op, xla.ContractionOp))
            for total, values in (*steps, *((total, highest) for total in running)):
                self._store(total, values)
            for total in crosswise:
                self._add(total, *self._parts(total))
            self._write_results(stepwise)
        if live is not None and (fills or stepwise or always):
            with self._when(~live):
                for total in (total for total in sums if total.op.results[0] in always):
                    self._store(total, self._add_step(total, None))
                self._write_zeros(root for root in stepwise if root not in always)
                self._write_results(root for root in stepwise if root in always)
                for total in (total for total in (*sums, *crosswise) if total.op in fills):
                    self._add(total, self._filled_part(total, fills[total.op]))
        with self._when(last):
            self.known = {}
            for total in (*running, *sums):
                for result, value in zip(total.op.results, self._load(total)):
                    if online and total.op in online.rows:
                        (maximum,) = self._load(running[0])
                        value = skipped.added(total.op, total.box, value, maximum) if skipped else value
                        if not (online.is_clamped or total.op in online.gated):
                            # A row with no key is NaN, as -inf - -inf would have made it.
                            value = spread(maximum.eq(-np.inf), online.rows[total.op], value).select(np.nan, value)
                    self.known[result, total.box] = value.astype(xla.shape_of(result).dtype)
            self._write_results(x for x in space.roots if x not in stepwise and x.owner not in space.held_along)
        for total in crosswise:
            self._finish_crosswise(total)

    def _write_zeros(self, roots: Iterable[SSAValue]) -> None:
        for root in roots:
            box = self.demand.root_box(root)
            self.known[root, box] = self.builder.full(0, xla.shape_of(root).with_dims(box_sizes(box)))
            self._write_results([root])

    def _skip(self, loops: list[int], steps: Array, live: Tensor, skipped: SkippedSteps | None) -> list[Tensor]:
        """Skips the steps that are not live, and gives the conditions on which the sums start and end."""
        ends = [end for end in (self._is_first(loops), self._is_last(loops)) if end is not None]
        runs = [live]
        if are_contiguous(steps) and loops[-1] == steps.ndim - 1 and all(steps.shape[n] == 1 for n in loops[:-1]):
            inner, outer = self.step(loops[-1]), (self._is_first(loops[:-1]), self._is_last(loops[:-1]))
            edges = (
                inner.eq(0) | ~look_up(self, steps, inner - 1),
                inner.eq(steps.shape[-1] - 1) | ~look_up(self, steps, inner + 1),
            )
            own = [live & edge if around is None else live & edge & around for edge, around in zip(edges, outer)]
            ends = [skipped.is_first_to_see_the_values().select(x, y) for x, y in zip(ends, own)] if skipped else own
        else:
            runs += ends
        for waits in map(self._waits_for, self.space.crosswise):
            runs += [end for end in (self._is_first(waits), self._is_last(waits)) if end is not None]
        runs += [skipped.is_first_to_see_the_values()] if skipped else []
        if not stepwise_roots(self.space):
            self.builder.ops(tpu.SkipOp, [~reduce(Tensor.__or__, runs)])
        if skipped:
            with self._when(runs[-1]):
                skipped.sum_values()
        return ends

    def _waits_for(self, op: xla.Op) -> list[int]:
        """The loops of the grid that a crosswise sum is held along."""
        return [loop for loop in self.axes if loop in self.space.held_along[op]]

    def _is_first(self, loops: list[int]) -> Tensor | None:
        return reduce(Tensor.__and__, [self.step(loop).eq(0) for loop in loops]) if loops else None

    def _is_last(self, loops: list[int]) -> Tensor | None:
        return reduce(Tensor.__and__, [self.step(n).eq(self.demand.grid[n] - 1) for n in loops]) if loops else None

    def _start_crosswise(self, op: xla.Op, box: Box, needed: list[Box | None]) -> _Accumulator:
        (held,) = self.demand.boxes[op.result]
        sizes = map(round_up, box_sizes(held), box_sizes(box))
        scratch = self.declare(tpu.ScratchOp.of(Shape(tuple(sizes), F32)))
        with self._when(self._is_first(self._waits_for(op))):
            self.write(self.builder.full(0, ref_shape(scratch)), scratch)
        return _Accumulator(op, box, needed, [scratch], held)

    def _finish_crosswise(self, total: _Accumulator) -> None:
        op, held = total.op, total.held or ()
        with self._when(self._is_last(self._waits_for(op))):
            value = self.read(total.scratch[0]).slice([0] * len(held), box_sizes(held))
            self.known = {(op.result, held): value.astype(op.shape.dtype)}
            self._write_results(root for root in self.space.roots if op in self.space.before([root]))

    def _add(self, total: _Accumulator, part: Tensor) -> None:
        if total.held is None:
            self._store(total, [self._load(total)[0] + part])
            return
        starts = [self._offset(span.start - whole.start) for span, whole in zip(total.box, total.held)]
        offsets = [start if isinstance(start, Tensor) else self.builder.constant(start, I32) for start in starts]
        so_far = self.read(total.scratch[0]).dynamic_slice(offsets, part.dims)
        self.write(so_far + part.astype(F32), total.scratch[0], offsets)

    def _filled_part(self, total: _Accumulator, fill: float) -> Tensor:
        """Computes a step's part if all its scores are `fill`. One key then stands for all, as they get the same."""
        filled = filled_operand(self.space, total.op)
        assert filled is not None
        box = tuple(Span(span.start, 1) if n in filled.repeats_along else span for n, span in enumerate(total.box))
        loops = [*box, *self.demand.reduced_spans(total.op)]
        scores = tuple(Span.whole(1) if loop is None else loops[loop] for loop in filled.loops)
        shape = xla.shape_of(filled.scores).with_dims(box_sizes(scores))
        self.known[filled.scores, scores] = self.builder.full(fill, shape)
        (part,) = self._parts(total._replace(box=box, needed=self.demand.operand_boxes(total.op, box)))
        return part.broadcast(box_sizes(total.box))

    def _start(self, op: xla.Op, box: Box, needed: list[Box | None]) -> _Accumulator:
        if isinstance(op, xla.ReductionOp):
            inits = [self.block(init, ()) for init in op.inits]
            inits = [inits[0].astype(F32)] if _accumulates_wider(op) else inits
        else:
            inits = [self.builder.full(0, Shape((), F32 if op.shape.kind == "f" else I32))]
        # What is reduced along the lanes comes as a column, and stays one.
        is_column = isinstance(op, xla.ReduceOp) and op.shapes[0].rank - 1 in op.dims
        sizes = box_sizes(box) + (1,) * is_column
        scratch = [self.declare(tpu.ScratchOp.of(init.shape.with_dims(sizes))) for init in inits]
        for init, ref in zip(inits, scratch):
            self.write(init.broadcast(sizes), ref)
        return _Accumulator(op, box, needed, scratch)

    def _load(self, total: _Accumulator) -> list[Tensor]:
        return [self.read(ref).reshape(box_sizes(total.box)) for ref in total.scratch]

    def _store(self, total: _Accumulator, values: list[Tensor]) -> None:
        for value, ref in zip(values, total.scratch):
            self.write(value.reshape(ref_shape(ref).dims), ref)

    def _parts(self, total: _Accumulator) -> list[Tensor]:
        op, operands = total.op, self.operands(total.op, total.needed)
        if isinstance(op, xla.ReduceSegmentsOp):
            rows, init, ids = operands
            return [self.segments_in(total.box, op, rows, init, self.masked(ids, -1, op, 2))]
        if isinstance(op, xla.ReductionOp):
            inits, neutral = operands[len(op.results) :], identity(op.combiner, op.shape.dtype)
            fills = inits if neutral is None else [inits[0].like(neutral)]
            operands = [self.masked(x, fill, op, place) for place, (x, fill) in enumerate(zip(operands, fills))] + fills
        else:
            operands = [self.masked(x, 0, op, place) for place, x in enumerate(operands)]
        self.builder.location = op.location
        shapes = [op.shape] if _accumulates_wider(op) else map(ref_shape, total.scratch)
        return self.on_blocks(op, operands, [shape.with_dims(box_sizes(total.box)) for shape in shapes])

    def _raise_maximum(self, running: _Accumulator) -> tuple[_Scales, list[Tensor]]:
        """Updates the running maximum with this step's scores, and returns the sums' scales and the new maximum.

        A bf16 score may hold f32's precision, so a rounded maximum could be far from it. Such a step subtracts its own
        maximum, which never leaves the registers, and its sums are scaled afterwards."""
        (part,), (old,) = self._parts(running), self._load(running)
        new = old.maximum(part.astype(old.dtype))
        is_clamped, is_narrow = self.space.online and self.space.online.is_clamped, part.dtype != old.dtype
        shift = new.clamp(-LARGEST, LARGEST) if is_clamped else _finite(new)
        self.known[running.op.result, running.box] = _finite(part) if is_narrow else shift

        def scale(maximum: Tensor) -> Tensor:
            return (maximum.astype(F32) - shift.astype(F32)).exp()

        return _Scales(scale(old), scale(part) if is_narrow else None), [new]

    def _add_step(self, total: _Accumulator, scales: _Scales | None) -> list[Tensor]:
        op, online = total.op, self.space.online
        parts, totals = self._parts(total), self._load(total)
        parts = [part.astype(so_far.dtype) for part, so_far in zip(parts, totals)]
        if scales and online and op in online.rows:
            totals, parts = (
                [x if scale is None else x * spread(scale.astype(x.dtype), online.rows[op], x)]
                for (x,), scale in zip((totals, parts), scales)
            )
        if not isinstance(op, xla.ReductionOp):
            return [totals[0] + parts[0]]
        if op.combiner and _accumulates_wider(op):
            return [self.builder.op(op.combiner, totals + parts)]
        return self.builder.apply(op.body, totals + parts)


def _accumulates_wider(op: xla.Op) -> bool:
    """Whether a bf16 reduction keeps f32 between steps, as it does within one."""
    return isinstance(op, xla.ReductionOp) and op.shape.dtype == BF16 and op.combiner is not None


def _finite(maximum: Tensor) -> Tensor:
    """Replaces a maximum of -inf with 0, so that a row of only -inf gives weights of 0 and not NaN."""
    return maximum.eq(-np.inf).select(0, maximum)
