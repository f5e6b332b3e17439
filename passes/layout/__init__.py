"""Decides how tensors lie in memory, and how they meet the matrix units.

Every tensor is row-major, so no pass has to ask which dimension is minor. Another order is an explicit transpose, which
is a free view where it meets an argument or a result.

No rewrite puts zeros among the weights, as block-diagonal weights, space-to-depth or paired heads would. An infinity in
the input would turn neighbouring results into NaN.
"""
