"""Collectives as remote DMA, semaphores and vector code, in routines that `main` calls."""

from .calls import Routines
from .overlapped import between_pauses, smem_middle
