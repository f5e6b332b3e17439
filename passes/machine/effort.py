"""How much of the compiler's time each block is worth, from an estimate of where a kernel's cycles go."""

from ...analysis.basic_blocks import BasicBlock
from ...targets.chip import Chip
from .loops import Loop, frequencies
from .timing import busy_cycles

_SHARE_PER_INSTRUCTION = 1e-5
"""Work on a thousand more instructions must be able to save 1% of a kernel's cycles."""
_MANY_TRIPS = 64
"""A loop whose count is unknown may well run this often."""


def prices(blocks: list[BasicBlock], loops: list[Loop], chip: Chip) -> list[float]:
    """Returns the cycles that one run of each block must save, for each instruction that is added or searched."""
    cycles = sum(busy_cycles(block, chip) * runs for block, runs in zip(blocks, frequencies(blocks, loops)))
    return [_SHARE_PER_INSTRUCTION * cycles / runs for runs in frequencies(blocks, loops, _MANY_TRIPS)]
