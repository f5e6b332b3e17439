"""Collectives as remote DMA, semaphores and vector code, in routines that `main` calls.

Every chip of a group gets the same bits. A ring rounds a bf16 sum at each step, and other narrow types are summed in 32
bits.
"""

from .calls import Routines
from .overlapped import between_pauses, smem_middle
