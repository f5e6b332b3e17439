"""The instruction table: one row gives an opcode's syntax, encoding, unit and timing.

The `tpu` dialect, the assembler, the scheduler, the simulator and docs/reference/isa.md all follow it.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from .chip import Chip

OPERAND_KINDS = {
    "m": "a matrix register",
    "v": "a vector register",
    "a": "an address register",
    "p": "a predicate register",
    "i": "a scalar register or an immediate",
    "x": "a vector register, a scalar register or an immediate",
    "f": "a vector register, a scalar register or a float immediate",
    "#": "an immediate",
    "@": "a label",
    "[]": "an address",
    "mem[]": "an address with a memory space",
}
SLOTS = ("scalar", "vector", "load", "store", "push", "pop", "misc")
SPACES = ("vmem", "smem", "cmem", "hbm", "host")


class Effect(Enum):
    NONE = auto()
    LOAD = auto()
    STORE = auto()
    SYNC = auto()
    """The instruction keeps its order with every other one that has an effect."""
    FIFO = auto()
    """The instruction keeps its order with the others of its kind on its matrix unit."""
    BRANCH = auto()
    """The instruction ends a basic block."""


@dataclass(frozen=True, eq=False, slots=True)
class Opcode:
    name: str
    operands: tuple[str, ...]
    """The kind of each operand, as a key of `OPERAND_KINDS`."""
    result: str | None
    slot: str
    latency: str
    """The chip parameter that says when the result is ready."""
    meaning: str
    unit: str | None = None
    """The unit (`mxu`, `xlu` or `eup`) that stays busy for some cycles while later bundles issue."""
    effect: Effect = Effect.NONE
    space: str | None = None
    """The memory that a load or a store reaches."""
    updates: bool = False
    """Whether the result register is also read."""
    defaults: tuple[int, ...] = ()
    """Values of the last operands, which the assembly may leave out."""

    # These follow from the rest. The passes ask for them so often that comparing enums would be slow.
    is_pure: bool = field(init=False)
    is_load: bool = field(init=False)
    is_store: bool = field(init=False)
    is_sync: bool = field(init=False)
    is_fifo: bool = field(init=False)
    is_branch: bool = field(init=False)
    address_places: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        for effect in Effect:
            flag = "is_pure" if effect is Effect.NONE else f"is_{effect.name.lower()}"
            object.__setattr__(self, flag, self.effect is effect)
        object.__setattr__(self, "address_places", tuple(n for n, kind in enumerate(self.operands) if "[]" in kind))

    def cycles_to_result(self, chip: Chip) -> int:
        return getattr(chip, self.latency)

    def __repr__(self) -> str:
        return self.name


OPCODES: dict[str, Opcode] = {}


def _rows(slot: str, latency: str, rows: dict[str, str], **common: Any) -> None:
    """Adds opcodes to the table. `rows` maps `name operand... [-> result]` to the instruction's meaning."""
    for signature, meaning in rows.items():
        inputs, _, result = signature.partition(" -> ")
        name, *operands = inputs.split()
        OPCODES[name] = Opcode(name, tuple(operands), result or None, slot, latency, meaning, **common)


# The scalar and the vector unit do the same integer arithmetic: (scalar name, vector name, meaning).
INTEGER_OPS = (
    ("sadd", "vaddi", "x + y, wrapping"),
    ("ssub", "vsubi", "x - y, wrapping"),
    ("smul", "vmuli", "the low 32 bits of x * y"),
    ("smin", "vmini", "signed minimum"),
    ("smax", "vmaxi", "signed maximum"),
    ("sminu", "vminu", "unsigned minimum"),
    ("smaxu", "vmaxu", "unsigned maximum"),
    ("sand", "vand", "bitwise and"),
    ("sor", "vor", "bitwise or"),
    ("sxor", "vxor", "bitwise exclusive or"),
    ("sshl", "vshl", "shift left; 0 if unsigned y >= 32"),
    ("sshr", "vshr", "logical shift right; 0 if unsigned y >= 32"),
    ("ssar", "vsar", "arithmetic shift right; the sign if unsigned y >= 32"),
    ("seq", "veqi", "1 if x == y, else 0"),
    ("sne", "vnei", "1 if x != y, else 0"),
    ("slt", "vlti", "1 if signed x < y, else 0"),
    ("sle", "vlei", "1 if signed x <= y, else 0"),
    ("sltu", "vltu", "1 if unsigned x < y, else 0"),
    ("sleu", "vleu", "1 if unsigned x <= y, else 0"),
)

# fmt: off
_rows("scalar", "scalar_latency", {
    "smov i -> s": "copy",
    **{f"{name} i i -> s": meaning for name, _, meaning in INTEGER_OPS},
    "ssel i i i -> s": "y if x is not 0, else z",
    "coreid -> s": "this core's number, from 0",
    "lea [] -> a": "the address itself",
    "peq i i -> p": "x == y",
    "pne i i -> p": "x != y",
    "plt i i -> p": "signed x < y",
    "ple i i -> p": "signed x <= y",
    "pand p p -> p": "x and y",
    "por p p -> p": "x or y",
    "pnot p -> p": "not x",
    "ptos p -> s": "1 if x holds, else 0",
})
_rows("scalar", "divide_latency", {
    "sdiv i i -> s": "signed x / y toward zero; -1 if y is 0",
    "srem i i -> s": "the remainder of `sdiv`; x if y is 0",
    "sdivu i i -> s": "unsigned x / y; all ones if y is 0",
    "sremu i i -> s": "the remainder of `sdivu`; x if y is 0",
})
_rows("scalar", "smem_latency", {
    "sld [] -> s": "load 4 bytes of SMEM",
    "ald [] -> a": "load 8 bytes of SMEM",
}, effect=Effect.LOAD, space="smem")
_rows("scalar", "scalar_latency", {
    "sst i []": "store 4 bytes to SMEM",
    "ast a []": "store 8 bytes to SMEM",
}, effect=Effect.STORE, space="smem")
_rows("scalar", "branch_cycles", {
    "jump @": "go to the label; with a guard, a conditional branch",
    "leave @": "`jump` out of a program's loop; an estimate that cannot know the guard assumes the trips",
    "call @": "launch a kernel, which may overwrite every register",
    "ret": "return from a kernel",
    "halt": "stop this core",
}, effect=Effect.BRANCH)

_rows("vector", "vector_latency", {
    "vmov x -> v": "copy; a scalar or an immediate fills every lane",
    "vadd f f -> v": "x + y",
    "vsub f f -> v": "x - y",
    "vmul f f -> v": "x * y",
    "vmax f f -> v": "IEEE maximum: NaN wins, and +0 is above -0",
    "vmin f f -> v": "IEEE minimum",
    "vfloor f -> v": "round down",
    "vceil f -> v": "round up",
    "vrint f -> v": "round to nearest, ties to even",
    "veq f f -> v": "1 if x == y, else 0",
    "vne f f -> v": "1 if x != y, else 0",
    "vlt f f -> v": "1 if x < y, else 0",
    "vle f f -> v": "1 if x <= y, else 0",
    **{f"{name} x x -> v": meaning for _, name, meaning in INTEGER_OPS},
    "vsel x x x -> v": "y where x is not 0, else z",
    "vclz x -> v": "leading zero bits",
    "vpopcnt x -> v": "one bits",
    "vitof x -> v": "signed integer to float",
    "vutof x -> v": "unsigned integer to float",
    "vftoi f -> v": "float to signed integer: toward zero, saturating, 0 for NaN",
    "vftou f -> v": "float to unsigned integer, likewise",
    "vlaneid -> v": "each word's lane, 0 to 127",
    "vrowid -> v": "each word's sublane, 0 to 7",
    "vrot.row v # -> v": "sublane r moves to sublane (r + y) mod 8",
    "vpack.bf16 f f -> v": "round the 8 rows of x and of y to bf16, and pack all 16, two to a word",
    "vpack.b16 x x -> v": "pack the low halves of the 8 rows of x and of y, two to a word",
    "vpack.b8 x x -> v": "pack the low bytes of the 16 `b16` rows of x and of y, four to a word",
    "vunpack.bf16 v # -> v": "rows 8y to 8y + 7 of 16 bf16 rows, as floats",
    "vunpack.i16 v # -> v": "the same of 16-bit integers, sign-extended",
    "vunpack.u16 v # -> v": "the same, zero-extended",
    "vunpack.i8 v # -> v": "rows 8y to 8y + 7 of 32 rows of bytes, sign-extended",
    "vunpack.u8 v # -> v": "the same, zero-extended",
})
PACKED_OPS = {f"{name}.bf16": name for name in ("vadd", "vsub", "vmul", "vmax", "vmin")}
"""Chips with `vector_bf16` have these twins of the instructions on f32."""
_rows("vector", "vector_latency", {
    f"{packed} v v -> v": f"`{name}` of 16 packed bf16 rows, rounded to bf16" for packed, name in PACKED_OPS.items()
})
_rows("vector", "eup_latency", {
    "vexp f -> v": "e to the x",
    "vexp2 f -> v": "2 to the x",
    "vlog f -> v": "natural logarithm",
    "vlog2 f -> v": "logarithm to base 2",
    "vtanh f -> v": "hyperbolic tangent",
    "vrsqrt f -> v": "1 / sqrt(x)",
    "vrcp f -> v": "1 / x",
}, unit="eup")
_rows("load", "vmem_latency", {
    "vld [] # i -> v": "load z sublanes, y rows apart (0 repeats one row); the rest hold poison",
}, effect=Effect.LOAD, space="vmem", defaults=(1, 8))
_rows("store", "scalar_latency", {
    "vst v [] # i": "store the first w sublanes, z rows apart",
}, effect=Effect.STORE, space="vmem", defaults=(1, 8))

_rows("push", "xlu_latency", {
    "vrot.lane v i -> v": "lane l moves to lane (l + y) mod 128",
    "vperm v x -> v": "each word becomes that of lane y mod 128 in its own sublane",
    "vredsum v -> v": "each sublane's float sum, in all its lanes",
    "vredmax v -> v": "each sublane's float maximum, in all its lanes",
    "vredmin v -> v": "each sublane's float minimum, in all its lanes",
}, unit="xlu")
_rows("pop", "xlu_latency", {
    "vtranspose m # -> v": "columns y to y + 7 of the tile's first 128 rows, as sublanes",
}, unit="xlu")
_rows("push", "vector_latency", {"mclear -> m": "zero a tile"})
_rows("push", "vector_latency", {
    "mpush v # # -> m": "write 8 rows of 32-bit words at row y, column z",
    "mpush.bf16 v # # -> m": "write 16 packed bf16 rows at row y, column z",
    "mpush.i8 v # # -> m": "write 32 packed rows of bytes at row y, column z, sign-extended",
    "mpush.u8 v # # -> m": "the same, zero-extended",
    "mpush.i4 v # # -> m": "write 64 packed rows of 4-bit integers, sign-extended",
    "mpush.u4 v # # -> m": "the same, zero-extended",
    "mpush.e5m2 v # # -> m": "write 32 packed rows of f8E5M2, as floats",
    "mpush.e4m3fn v # # -> m": "the same of f8E4M3FN",
    "mpush.e4m3b11 v # # -> m": "the same of f8E4M3B11FNUZ",
}, updates=True, defaults=(0,))
_rows("pop", "vector_latency", {"mpop m # # -> v": "read 8 rows at row y, column z"}, defaults=(0,))
_rows("push", "mxu_latency", {
    "matmul m m # # -> m": "the first z rows of x times y (transposed if w is 1), in bf16 with f32 sums",
    "matmul.i8 m m # # -> m": "`matmul` of the words' low bytes, signed, with wrapping 32-bit sums",
    "matmul.u8 m m # # -> m": "`matmul.i8` of the low 9 bits, so that either operand may hold unsigned bytes",
    "matmul.i4 m m # # -> m": "`matmul.i8` of the low 5 bits, which hold a signed or an unsigned 4-bit integer",
    "matmul.f8 m m # # -> m": "`matmul` of floats that are cut to the 3 fraction bits which fp8 has at most",
}, unit="mxu", defaults=(0,))
_rows("push", "mxu_latency", {
    "matmul.acc m m # # -> m": "`matmul`, added to the result",
    **{f"matmul.{name}.acc m m # # -> m": f"`matmul.{name}`, added to the result" for name in ("i8", "u8", "i4", "f8")},
}, unit="mxu", updates=True, defaults=(0,))
_rows("push", "scalar_latency", {
    "mlatch m #": "make the tile (transposed if y is 1) the weights of its unit, for products like those of `matmul`",
    **{f"mlatch.{name} m #": f"the same for `matmul.{name}`" for name in ("i8", "u8", "i4", "f8")},
}, effect=Effect.FIFO, defaults=(0,))
_rows("push", "mxu_latency", {
    "mstream # v x": "queue the product of 8 rows with the weights of unit x; z holds their columns from 128 on",
    **{
        f"mstream.{name} # v x": f"the same of the rows that `mpush.{name}` takes"
        for name in ("bf16", "i8", "u8", "i4", "u4", "e5m2", "e4m3fn", "e4m3b11")
    },
}, unit="mxu", effect=Effect.FIFO, defaults=(0,))
_rows("pop", "vector_latency", {"mnext # -> v": "take the oldest result from the FIFO of unit x"}, effect=Effect.FIFO)

_rows("misc", "vmem_latency", {"vtos v -> s": "the word in sublane 0, lane 0"})
_rows("misc", "scalar_latency", {
    "dma mem[] mem[] i i i # # i # # i # #":
        "start a copy from x to y on semaphore z: runs of w bytes, repeated by up to three "
        "(count, source stride, destination stride), innermost first",
}, effect=Effect.SYNC, defaults=(1, 0, 0) * 3)
_rows("misc", "scalar_latency", {
    "dmawait i": "wait for every copy started on the semaphore",
    "signal i i": "add 1 to semaphore y of core x",
    "semwait i i": "wait until semaphore x holds at least y, then subtract y",
    "barrier": "wait for all cores",
    "hostcall #": "run host segment x and wait for it",
}, effect=Effect.SYNC)

_rows("scalar", "scalar_latency", {"chipid -> s": "this chip's number, from 0"})
_rows("misc", "scalar_latency", {
    "rdma i i mem[] mem[] i i i # # i # # i # #":
        "the `dma` of the operands from z on, into the memory of chip x; on arrival it adds its 512-byte granules to "
        "semaphore y there. `dmawait` waits until the source has been read.",
}, effect=Effect.SYNC, defaults=(1, 0, 0) * 3)
_rows("misc", "scalar_latency", {"rsignal i i": "add 1 to semaphore y of this core on chip x"}, effect=Effect.SYNC)

# What Pallas shows of real chips: semaphores that count what copies bring, random bits, printing and checks.
_rows("misc", "scalar_latency", {
    "dmasignal i i": "add y to semaphore x once the copies started on it have ended",
    "dmatake i i": "`semwait`, on a semaphore that copies add to",
    "semadd i i i": "add z to semaphore y of core x",
    "rsemadd i i i i #": "add w to semaphore z of core y on chip x; with a last operand of 1, after the copies to it",
    "semread i -> s": "what semaphore x holds",
    "semcheck i i": "trap unless the y semaphores from x on hold 0 and no copy will add to them",
    "vseed i #": "start the stream of random bits anew from x, and from the seeds before it if y is 1",
    "vrand -> v": "the next random bits",
    "vshow x": "hand a register to the next `show`",
    "show #": "print the kernel's text x, with the values of the registers handed over",
    "fault #": "trap with the kernel's text x",
    "forget mem[] i": "declare y bytes uninitialised",
}, effect=Effect.SYNC)
# fmt: on


def unit_count(unit: str, chip: Chip) -> int:
    return {"mxu": chip.mxus, "xlu": chip.xlus, "eup": 1}[unit]
