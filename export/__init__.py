"""Writes programs for real TPUs: as StableHLO, or as a JAX module with Pallas kernels.

Both hand XLA what the author asked for, such as barriers, algorithms, memory kinds and frontend attributes. The rules
for what a kernel may hold are our reading of Mosaic's, for jax 0.10.2 and libtpu 0.0.42.
"""
