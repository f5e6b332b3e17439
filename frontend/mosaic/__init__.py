"""Reads Pallas kernels, which JAX writes in Mosaic. docs/reference/programs.md says what is supported."""
