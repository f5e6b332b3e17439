"""Brings the kernels that users write into the form that the code generator takes.

The grid, the blocks, their buffers and the copies stay as written. The loads, arithmetic and stores between two copies
may be reordered.
"""
