"""Autotuning: kernels are timed on the simulator, and the winners are written into the IR.

A kernel earns trials by the time that it takes beyond its busiest unit. It is timed alone, with its arrays in HBM, so a
winner can lose in the whole program, and is then dropped. The result depends neither on the clock, nor on `jobs`, nor
on what the cache holds.
"""

from .tuner import tune

__all__ = ["tune"]
