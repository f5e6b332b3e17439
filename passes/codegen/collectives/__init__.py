"""Collectives as remote DMA, semaphores and vector code. Each distinct one is a routine that `main` calls."""

from .routine import Routines
