"""Writes programs for real TPUs: as StableHLO, or as a JAX module with Pallas kernels."""
