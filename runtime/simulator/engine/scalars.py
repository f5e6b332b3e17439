"""The scalar unit's arithmetic."""

from . import (
    PNOT, SADD, SAND, SDIV, SDIVU, SEQ, SLE, SLEU, SLT, SLTU, SMAX, SMAXU, SMIN, SMINU, SMOV, SMUL, SNE, SOR, SREM,
    SSAR, SSEL, SSHL, SSHR, SSUB, SXOR,
)  # fmt: skip

LOW_32 = 0xFFFFFFFF


def arithmetic(code: int, x: int, y: int, z: int) -> int:
    ux, uy = x & LOW_32, y & LOW_32
    # fmt: off
    if code == SADD: r = x + y
    elif code == SMOV: r = x
    elif code == SLT: r = int(x < y)
    elif code == SSUB: r = x - y
    elif code == SMUL: r = x * y
    elif code == SMIN: r = min(x, y)
    elif code == SMAX: r = max(x, y)
    elif code == SMINU: r = min(ux, uy)
    elif code == SMAXU: r = max(ux, uy)
    elif code == SAND: r = x & y
    elif code == SOR: r = x | y
    elif code == SXOR: r = x ^ y
    elif code == SSHL: r = x << uy if uy < 32 else 0
    elif code == SSHR: r = ux >> uy if uy < 32 else 0
    elif code == SSAR: r = x >> min(uy, 31)
    elif code == SEQ: r = int(x == y)
    elif code == SNE: r = int(x != y)
    elif code == SLE: r = int(x <= y)
    elif code == SLTU: r = int(ux < uy)
    elif code == SLEU: r = int(ux <= uy)
    elif code == SSEL: r = y if x else z
    elif code == PNOT: r = int(x == 0)
    elif code == SDIV: r = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1
    elif code == SREM: r = abs(x) % abs(y) * (-1 if x < 0 else 1) if y else x
    elif code == SDIVU: r = ux // uy if y else -1
    else: r = ux % uy if y else x
    # fmt: on
    return (r + (1 << 31) & LOW_32) - (1 << 31)
