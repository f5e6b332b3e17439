"""Autotuning: kernels are timed on the simulator, and the winners are written into the IR."""

from .tuner import tune

__all__ = ["tune"]
