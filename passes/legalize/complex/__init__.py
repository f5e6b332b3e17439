"""Complex numbers as pairs of f32, and Fourier transforms on those.

Complex dots follow the op's precision, but the matmuls of a transform always take six passes. Arguments and results
keep their interleaved bytes. `power` does not follow Annex G of C99 at infinities.
"""
