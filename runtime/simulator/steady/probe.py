"""Follows the scalars that move through one window on one chip, to find for how long they decide nothing."""

import math

import numpy as np

from .. import engine
from ..partial import PartialRun
from .drift import ANY, STILL, Drift, result_drift

Place = tuple[int, int]
"""A core, and a register or a word of SMEM as `Machine.moving` numbers them."""
_HALF_WORD = 1 << 31


class Scalars:
    """A copy of a chip's registers and SMEM."""

    def __init__(self, machine: engine.Machine) -> None:
        self._parts = (0, machine.registers.copy()), (engine.REGISTERS, machine.smem.copy())

    def changes_in(self, machine: engine.Machine) -> dict[Place, int]:
        changes = {}
        for (first, old), new in zip(self._parts, (machine.registers, machine.smem)):
            for index in np.flatnonzero(old != new).tolist():
                core, place = divmod(index, old.shape[1])
                changes[core, first + place] = new.item(index) - old.item(index)
        return changes


class Probe:
    def __init__(self, run: PartialRun, steps: dict[Place, int]) -> None:
        """Starts the probe. `steps` is a guess at what each window adds to the scalars that change."""
        self._run, self._machine, self._steps, self._before = run, run.machine, steps, Scalars(run.machine)
        self._drifts: dict[Place, Drift] = {}
        self._decoded: dict[int, tuple[list[int], list[list[int]]]] = {}
        self.holds = STILL
        """For how long the windows go the same way."""
        self.followed = 0
        """How many instructions have used a scalar that moves."""
        for place in steps:
            self._machine.moving[place] = engine.ASSUMED
        self._machine.counters[engine.PROBING] = 1

    def follow(self) -> None:
        """Takes in the instructions that the engine has listed."""
        counters = self._machine.counters
        for entry in self._machine.watched[: counters[engine.WATCHED]].tolist():
            if self.holds.lasts:
                self._instruction(entry)
                self.followed += 1
        counters[engine.WATCHED] = 0

    def check_scalars(self) -> None:
        """At the window's end, checks that the guess was right for each scalar that the next window will read."""
        changes, moving = self._before.changes_in(self._machine), self._machine.moving
        marked = (divmod(index, moving.shape[1]) for index in np.flatnonzero(moving != engine.STILL).tolist())
        self._drifts = {x: self._drift(x, moving.item(x)) for x in marked if moving.item(x) != engine.ASSUMED}
        for place in {*changes, *self._drifts, *self._steps}:
            if self._machine.first_use[place] == engine.READ_FIRST:
                drift, guess = self._drifts.get(place, STILL), self._steps.get(place, 0)
                self._require(drift.is_exact and drift.step == guess == changes.get(place, 0), drift)

    def move_scalars(self, windows: int) -> None:
        """Skips windows. The scalars that this leaves behind are written in the next one before it reads them."""
        for (core, place), drift in self._drifts.items():
            if drift.is_exact and drift.lasts >= windows:
                first = 0 if place < engine.REGISTERS else engine.REGISTERS
                scalars = self._machine.smem if first else self._machine.registers
                scalars[core, place - first] = scalars.item(core, place - first) + windows * drift.step

    def end(self) -> None:
        self._machine.moving[:], self._machine.first_use[:] = engine.STILL, engine.UNUSED
        self._machine.counters[[engine.PROBING, engine.WATCHED]] = 0

    def _require(self, is_met: bool, drift: Drift) -> None:
        self.holds = self.holds.until(drift if is_met else drift._replace(lasts=0))

    def _drift(self, place: Place, why: int) -> Drift:
        if why == engine.ASSUMED:
            return Drift(self._steps[place])
        if why < 0:
            return ANY._replace(bounds=(0, -why - 1)) if -why < _HALF_WORD else ANY
        return self._drifts[place] if why == engine.COMPUTED else STILL

    def _instruction(self, entry: list[int]) -> None:
        core, pc = entry[engine.BY_CORE], entry[engine.AT_PC]
        if pc not in self._decoded:
            row = self._run.tables.rows[pc].tolist()
            self._decoded[pc] = row, self._run.tables.operands[row[engine.OPERANDS] : row[engine.OPERANDS_END]].tolist()
        row, operands = self._decoded[pc]
        if entry[engine.GUARD_MOVES]:
            self._keep_still([self._drift((core, row[engine.GUARD]), entry[engine.GUARD_MOVES])])
        if not entry[engine.OPERANDS_MOVE]:
            return
        values, base_moves, index_moves = (entry[engine.WATCHED_OPERANDS + n :: 3][: len(operands)] for n in range(3))
        drifts = []
        for (base, _, index, scale, _), base_why, index_why in zip(operands, base_moves, index_moves):
            drift = self._drift((core, base), base_why)
            drifts.append(drift.plus(self._drift((core, index), index_why).times(scale)) if index_why else drift)
        code, result = row[engine.CODE], (core, row[engine.RESULT])
        if code < engine.SLD:
            self._drifts[result] = drifts[0] if code == engine.LEA else result_drift(code, values, drifts)
        elif code <= engine.AST:
            self._keep_still(drifts[-1:])
            low, high = ((core, engine.REGISTERS + values[-1] // 4 + n) for n in range(2))
            if code <= engine.ALD:
                words = self._drift(low, entry[engine.LOW_MOVES]), self._drift(high, entry[engine.HIGH_MOVES])
                self._drifts[result] = words[0] if code == engine.SLD else _joined(entry[engine.LOADED], *words)
            elif code == engine.SST:
                self._drifts[low] = drifts[0]
            else:
                self._drifts[low] = drift = drifts[0].in_block(values[0], _HALF_WORD)
                self._drifts[high] = STILL.until(drift) if drift.is_exact else ANY
        elif code in (engine.DMA, engine.RDMA):
            first = 2 * (code == engine.RDMA)
            self._keep_still(drifts[:first] + drifts[first + 2 :])
            self._copy(row, values[first:], drifts[first:])
        else:
            self._keep_still(drifts)
            self._drifts[result] = STILL

    def _keep_still(self, drifts: list[Drift]) -> None:
        for drift in drifts:
            self._require(drift.is_still, drift)

    def _copy(self, row: list[int], copy: list[int], drifts: list[Drift]) -> None:
        """An end of a copy may move wherever it touches as many granules. One in SMEM must stay."""
        for side, drift in enumerate(drifts[:2]):
            if side and row[engine.DESTINATION] == engine.SMEM:
                self._keep_still([drift])
            elif _keeps_its_granules(copy, side, drift):
                self._require(True, drift)
            else:
                period = engine.GRANULE // math.gcd(drift.step, engine.GRANULE) if drift.is_exact else 1
                self._require(False, Drift(period=period))


def _keeps_its_granules(copy: list[int], side: int, drift: Drift) -> bool:
    """Whether one side of a copy pays for as many granules, wherever it drifts."""
    granule, start, run, count, stride = engine.GRANULE, copy[side], copy[3], copy[4], copy[5 + side]
    if (grain := math.gcd(drift.step, granule)) == granule:
        return True
    if run <= stride < granule:  # the engine joins such runs
        run, count = run + (count - 1) * stride, 1
    if any(n > 1 and step % granule for n, step in [(count, stride), *zip(copy[7::3], copy[8 + side :: 3])]):
        return False
    anywhere = -(start % granule // grain * grain), (granule - 1 - start % granule) // grain * grain
    return any(
        all((byte + least) // granule == (byte + most) // granule for byte in (start, start + run - 1))
        for least, most in (anywhere, drift.sway)
    )


def _joined(loaded: int, low: Drift, high: Drift) -> Drift:
    """The drift of an address, from those of its two words."""
    return low.in_block(loaded, _HALF_WORD).until(high) if high.is_still else low.plus(Drift(1 << 32, False))
