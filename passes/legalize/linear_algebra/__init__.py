"""Factorizations and triangular solves, as loops over blocks. `cost/factorizations.py` chooses the blocks.

One loop walks along the blocks, so the code does not grow with the matrix. Its trips have one shape, so its matmuls
also compute masked parts. They take six passes, whatever `matmul_precision` says. Results follow LAPACK's pivots, signs
and storage.
"""
