"""Lowering kernels to instructions on virtual registers.

There is no hand-written kernel. `grid.py` or `steered.py` makes the loop over the grid, and `body.py` fills it on
demand. Reductions, matmuls, gathers and transposes become loop nests of their own, one after another, so a matmul
overlaps only the work that `riders.py` finds for it.
"""
