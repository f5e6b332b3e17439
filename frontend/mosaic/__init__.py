"""Reads Pallas kernels, which JAX writes in Mosaic. docs/reference/programs.md says what is supported.

Mosaic's integers have no sign, so they are read as signed, and an unsigned op casts them.
"""
