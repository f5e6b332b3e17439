"""The arithmetic of the custom calls that JAX makes for linear algebra."""

import re

from ..dialects import xla

_ROUTINES = {
    "LuDecomposition": "getrf",
    "Qr": "geqrf",
    "ProductOfElementaryHouseholderReflectors": "orgqr",
    "Eigh": "syevd",
}
_FACTORS = {
    "potrf": (0, 1 / 3),
    "getrf": (1, -1 / 3),
    **dict.fromkeys(["geqrf", "orgqr", "ungqr"], (2, -2 / 3)),
    **dict.fromkeys(["sytrd", "hetrd"], (0, 4 / 3)),
    "gehrd": (0, 10 / 3),
    **dict.fromkeys(["syevd", "heevd"], (0, 9)),
    **dict.fromkeys(["gees", "geev"], (0, 25)),
    "gesdd": (6, 20),
}
"""The usual counts for a matrix with the sides m ≥ n, as factors of m n² and n³. The last three groups iterate."""
_APPLICATIONS = {"trsm": 1, "ormqr": 2, "unmqr": 2}
"""These routines apply a factor of side n to a matrix. Each element of the matrix takes this many times n flops."""


def factorization_flops(op: xla.CustomCallOp) -> float:
    """Returns the flops of a linear algebra call, or 0 for any other call."""
    named = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", op.target)
    routine = named[1] if named else _ROUTINES.get(op.target, "")
    if not op.operands or (matrices := op.shapes[0]).rank < 2 or not matrices.size:
        return 0
    n, m = sorted(matrices.dims[-2:])
    if routine in _APPLICATIONS:
        return _APPLICATIONS[routine] * op.shapes[-1].size * n
    oblong, square = _FACTORS.get(routine, (0, 0))
    return matrices.size * n * (oblong + square * n / m)
