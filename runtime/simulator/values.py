"""The value engine: what vector, matrix and DMA instructions compute, in NumPy.

Each instruction becomes a closure over its registers' arrays the first time that it runs. The closure draws its
scalar operands from the timing engine's trace.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...support.shapes import BF16, F32, Array, DType, bit_width, ceil_div, kind, register_type
from ...targets.chip import LANES, ROW_BYTES, SUBLANES, Chip
from ...targets.instruction import Instruction, Register
from ...targets.isa import PACKED_OPS
from ...targets.operand_types import PUSHED_TYPES, STREAMED_TYPES, registers_per_push
from ...targets.random_bits import BitStream
from .streams import StreamingUnit
from .tables import is_dynamic

POISON = 0x7FDB7FDB
"""What memory and registers hold before they are written: NaN as f32, bf16 or f16."""
Step = Callable[[Iterator[int]], object]
F, I, U = np.float32, np.int32, np.uint32


def _ieee(pick: np.ufunc, merge_signs: np.ufunc) -> Callable[..., Array]:
    return lambda x, y: np.where(x == y, merge_signs(x.view(I), y.view(I)).view(F), pick(x, y))


def _to_integer(dtype: Any) -> Callable[[Array], Array]:
    limits = np.iinfo(dtype)
    return lambda x: np.clip(np.nan_to_num(x.astype(np.float64)), limits.min, limits.max).astype(dtype)


def _leading_zeros(x: Array) -> Array:
    return 32 - np.frexp(x.astype(np.float64))[1]


def _pack(rows: Array) -> Array:
    """Packs narrow elements into words, so that neighbouring rows share a word."""
    return np.ascontiguousarray(rows.reshape(SUBLANES, -1, LANES).transpose(0, 2, 1)).view(U)[..., 0]


def _rows(words: Array, dtype: Any) -> Array:
    """The inverse of `_pack`."""
    return words.view(dtype).reshape(SUBLANES, LANES, -1).transpose(0, 2, 1).reshape(-1, LANES)


def _both(x: Array, y: Array, dtype: Any) -> Array:
    rows = np.empty((2, SUBLANES, LANES), dtype)
    rows[0], rows[1] = x, y
    return rows


def _unpack(dtype: Any) -> Callable[[Array, Any], Array]:
    return lambda x, part: _rows(x, dtype)[SUBLANES * int(part) :][:SUBLANES]


def _pack_bytes(x: Array, y: Array) -> Array:
    return _pack(np.stack([_rows(half, np.uint16) for half in _both(x, y, U)]).astype(np.uint8))


@cache
def _widening_table(dtype: DType) -> Array:
    """Gives, for each byte, the words of the elements that it holds."""
    bits = bit_width(dtype)
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return codes.astype(np.uint8).view(dtype).astype(register_type(dtype)).view(U)


_INTEGER_BITS = {"matmul.i8": 8, "matmul.u8": 9, "matmul.i4": 5}


def _widened(packed: Array, dtype: DType) -> Array:
    """The rows of a register of bytes, fp8 or 4-bit integers, as words."""
    return _widening_table(dtype)[_rows(packed, np.uint8)].transpose(0, 2, 1).reshape(-1, LANES)


def _as_multiplied(words: Array, matmul: str, is_wide: bool = True) -> Array:
    """The values that a kind of matmul takes from some words, as floats. Only wide ones need rounding to bf16."""
    if matmul in _INTEGER_BITS:
        spare = 32 - _INTEGER_BITS[matmul]
        return (words.view(I) << spare >> spare).astype(F)
    if matmul == "matmul.f8":
        return (words.view(I) & -(1 << 20)).view(F)
    return words.astype(BF16).astype(F) if is_wide else words


_SUBLANE = np.arange(SUBLANES)[:, None]

# name: (how the operands are read, how the result is written, function)
_ARITHMETIC: dict[str, tuple[Any, Any, Callable[..., Any]]] = {
    "vmov": (I, I, np.positive),
    "vadd": (F, F, np.add),
    "vsub": (F, F, np.subtract),
    "vmul": (F, F, np.multiply),
    "vmax": (F, F, _ieee(np.maximum, np.bitwise_and)),
    "vmin": (F, F, _ieee(np.minimum, np.bitwise_or)),
    "vfloor": (F, F, np.floor),
    "vceil": (F, F, np.ceil),
    "vrint": (F, F, np.rint),
    "veq": (F, I, np.equal),
    "vne": (F, I, np.not_equal),
    "vlt": (F, I, np.less),
    "vle": (F, I, np.less_equal),
    "vaddi": (I, I, np.add),
    "vsubi": (I, I, np.subtract),
    "vmuli": (I, I, np.multiply),
    "vmini": (I, I, np.minimum),
    "vmaxi": (I, I, np.maximum),
    "vminu": (U, U, np.minimum),
    "vmaxu": (U, U, np.maximum),
    "vand": (I, I, np.bitwise_and),
    "vor": (I, I, np.bitwise_or),
    "vxor": (I, I, np.bitwise_xor),
    "vshl": (U, U, np.left_shift),
    "vshr": (U, U, np.right_shift),
    "vsar": (I, I, np.right_shift),
    "veqi": (I, I, np.equal),
    "vnei": (I, I, np.not_equal),
    "vlti": (I, I, np.less),
    "vlei": (I, I, np.less_equal),
    "vltu": (U, I, np.less),
    "vleu": (U, I, np.less_equal),
    "vsel": (I, I, np.where),
    "vclz": (U, I, _leading_zeros),
    "vpopcnt": (U, I, np.bitwise_count),
    "vitof": (I, F, lambda x: x),
    "vutof": (U, F, lambda x: x),
    "vftoi": (F, I, _to_integer(I)),
    "vftou": (F, U, _to_integer(U)),
    "vlaneid": (I, I, lambda: np.arange(LANES)),
    "vrowid": (I, I, lambda: _SUBLANE),
    "vrot.row": (I, I, lambda x, amount: np.roll(x, int(amount), 0)),
    "vrot.lane": (I, I, lambda x, amount: np.roll(x, int(amount), 1)),
    "vperm": (I, I, lambda x, lanes: x[_SUBLANE, lanes % LANES]),
    "vpack.bf16": (F, U, lambda x, y: _pack(_both(x, y, BF16))),
    "vpack.b16": (U, U, lambda x, y: _pack(_both(x, y, U).astype(np.uint16))),
    "vpack.b8": (U, U, _pack_bytes),
    "vunpack.bf16": (I, F, _unpack(BF16)),
    "vunpack.i16": (I, I, _unpack(np.int16)),
    "vunpack.u16": (I, I, _unpack(np.uint16)),
    "vunpack.i8": (I, I, _unpack(np.int8)),
    "vunpack.u8": (I, I, _unpack(np.uint8)),
    "vexp": (F, F, np.exp),
    "vexp2": (F, F, np.exp2),
    "vlog": (F, F, np.log),
    "vlog2": (F, F, np.log2),
    "vtanh": (F, F, np.tanh),
    "vrsqrt": (F, F, lambda x: 1 / np.sqrt(x)),
    "vrcp": (F, F, np.reciprocal),
    "vredsum": (F, F, lambda x: x.sum(1, keepdims=True, initial=-0.0)),
    "vredmax": (F, F, lambda x: _with_zero_sign(x, x.max(1, keepdims=True), np.bitwise_and)),
    "vredmin": (F, F, lambda x: _with_zero_sign(x, x.min(1, keepdims=True), np.bitwise_or)),
}


def _on_packed_rows(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, y: function(x.view(BF16).astype(F), y.view(BF16).astype(F)).astype(BF16).view(I)


_ARITHMETIC |= {packed: (I, I, _on_packed_rows(_ARITHMETIC[name][2])) for packed, name in PACKED_OPS.items()}


def _with_zero_sign(x: Array, extreme: Array, merge_signs: np.ufunc) -> Array:
    """Gives a maximum or minimum of zero the right sign, counting +0 as greater than -0."""
    tied = np.where(x == extreme, x, extreme)
    return merge_signs.reduce(tied.view(I), 1, keepdims=True).view(F)


def poisoned(size: int) -> Array:
    return np.full(ceil_div(size, 4), POISON, U).view(np.uint8)


def copy_runs(source: Array, destination: Array, operands: list[int]) -> None:
    """Copies the bytes that a `dma` with these operands copies."""
    start, to, _, run, *dims = operands
    shape = (*dims[6::-3], run)
    data = np.ndarray(shape, np.uint8, source, start, (*dims[7::-3], 1))
    np.ndarray(shape, np.uint8, destination, to, (*dims[8::-3], 1))[...] = data


def _written_tile(instruction: Instruction) -> int:
    assert instruction.result is not None
    return instruction.result.number


class Core:
    """One core's vector and matrix registers, and the memories as it sees them."""

    def __init__(self, chip: Chip, memories: dict[str, Array], set_scalar: Callable[[Register, int], None]) -> None:
        self.memories, self.set_scalar = memories, set_scalar
        self.vectors = np.full((chip.vector_registers, SUBLANES, LANES), POISON, I)
        self._tile_dims = chip.matrix_registers, chip.mxu_side, chip.mxu_side
        self.wide = [True] * chip.matrix_registers
        """Whether a tile may hold more than bf16 can, so that a matmul must round it."""
        self.chip = chip
        self.vmem_rows = memories["vmem"].view(I).reshape(-1, LANES)
        self.bits = BitStream()
        self.to_print: list[Array] = []

    @cached_property
    def tiles(self) -> Array:
        """The matrix registers take megabytes, which a small program should not have to fill."""
        return np.full(self._tile_dims, POISON, I).view(F)

    @cached_property
    def units(self) -> list[StreamingUnit]:
        return [StreamingUnit(self.chip.mxu_side) for _ in range(self.chip.mxus)]

    def step(self, instruction: Instruction) -> Step:
        name = instruction.opcode.name
        if name in _ARITHMETIC:
            return self._arithmetic(instruction, *_ARITHMETIC[name])
        return getattr(self, f"_{name.partition('.')[0]}")(instruction)

    def _vector(self, register: Any, dtype: Any = I) -> Array:
        return self.vectors[register.number].view(dtype)

    def _arithmetic(self, instruction: Instruction, reads: Any, writes: Any, function: Any) -> Step:
        out, inputs, scalars = self._vector(instruction.result, writes), [], []
        for operand in instruction.operands:
            if isinstance(operand, Register) and operand.file == "v":
                inputs.append(self._vector(operand, reads))
            else:
                word = np.array(0 if is_dynamic(operand) else operand).astype(I)
                inputs.append(word.view(reads))
                scalars += [word] * is_dynamic(operand)
        in_place = isinstance(function, np.ufunc) and reads is writes and function.nin == len(inputs)

        def step(trace: Iterator[int]) -> None:
            for word in scalars:
                word[()] = next(trace)
            out[...] = function(*inputs)

        return (lambda _: function(*inputs, out=out)) if in_place and not scalars else step

    def _sublanes(self, stride: int, count: Any) -> Callable[[Iterator[int]], tuple[Any, int]]:
        """Returns a function that gives the VMEM rows which a load or a store reaches, and their number."""

        def select(trace: Iterator[int]) -> tuple[Any, int]:
            first = next(trace) // ROW_BYTES
            n = min(max(count if type(count) is int else next(trace), 0), SUBLANES)
            return slice(first, first + n * stride, stride) if stride > 0 else first + stride * np.arange(n), n

        return select

    def _vld(self, instruction: Instruction) -> Step:
        out, rows, select = self._vector(instruction.result), self.vmem_rows, self._sublanes(*instruction.operands[1:])

        def whole(trace: Iterator[int]) -> None:
            first = next(trace) // ROW_BYTES
            out[...] = rows[first : first + SUBLANES]

        def some(trace: Iterator[int]) -> None:
            where, count = select(trace)
            out[:count], out[count:] = rows[where], POISON

        return whole if instruction.operands[1:] == (1, SUBLANES) else some

    def _vst(self, instruction: Instruction) -> Step:
        value, rows, select = (
            self._vector(instruction.operands[0]),
            self.vmem_rows,
            self._sublanes(*instruction.operands[2:]),
        )

        def step(trace: Iterator[int]) -> None:
            where, count = select(trace)
            rows[where] = value[:count]

        return step

    def _vtos(self, instruction: Instruction) -> Step:
        value, result = self._vector(instruction.operands[0]), instruction.result
        assert result is not None
        return lambda _: self.set_scalar(result, int(value[0, 0]))

    def _vseed(self, instruction: Instruction) -> Step:
        seed, keeps = instruction.operands

        def step(trace: Iterator[int]) -> None:
            self.bits = BitStream([*self.bits.seeds * bool(keeps), next(trace) if is_dynamic(seed) else seed])

        return step

    def _vrand(self, instruction: Instruction) -> Step:
        out = self._vector(instruction.result)
        return lambda _: np.copyto(out, self.bits.register())

    def _vshow(self, instruction: Instruction) -> Step:
        (operand,) = instruction.operands

        def step(trace: Iterator[int]) -> None:
            word = next(trace) if is_dynamic(operand) else operand
            words = self._vector(word) if isinstance(word, Register) else np.array(word)
            self.to_print.append(np.full((SUBLANES, LANES), words.astype(I)))

        return step

    def _mclear(self, instruction: Instruction) -> Step:
        number = _written_tile(instruction)

        def step(_: Iterator[int]) -> None:
            self.tiles[number], self.wide[number] = 0, False

        return step

    def _mpush(self, instruction: Instruction) -> Step:
        (source, row, column), number = instruction.operands, _written_tile(instruction)
        value, wide = self._vector(source, U), self.wide
        words = self.tiles[number].view(U)[row:, column : column + LANES]
        plain, even, odd = words[:SUBLANES], words[0 : 2 * SUBLANES : 2], words[1 : 2 * SUBLANES : 2]
        sixteen, high_half = np.array(16, U), np.array(0xFFFF0000, U)

        def push_words(_: Iterator[int]) -> None:
            plain[...], wide[number] = value, True

        def push_bf16(_: Iterator[int]) -> None:
            np.left_shift(value, sixteen, out=even)
            np.bitwise_and(value, high_half, out=odd)

        if (name := instruction.opcode.name) in ("mpush", "mpush.bf16"):
            return push_words if name == "mpush" else push_bf16
        dtype, is_integer = PUSHED_TYPES[name], kind(PUSHED_TYPES[name]) != "f"

        def push_narrow(_: Iterator[int]) -> None:
            rows = _widened(value, dtype)
            words[: len(rows)] = rows
            wide[number] |= is_integer

        return push_narrow

    def _mpop(self, instruction: Instruction) -> Step:
        tile, row, column = instruction.operands
        out, part = (
            self._vector(instruction.result, F),
            self.tiles[tile.number, row : row + SUBLANES, column : column + LANES],
        )
        return lambda _: np.copyto(out, part)

    def _vtranspose(self, instruction: Instruction) -> Step:
        tile, column = instruction.operands
        out, part = self._vector(instruction.result, F), self.tiles[tile.number, :LANES, column : column + SUBLANES].T
        return lambda _: np.copyto(out, part)

    def _matmul(self, instruction: Instruction) -> Step:
        (lhs, rhs, rows, transposed), number = instruction.operands, _written_tile(instruction)
        left, right = self.tiles[lhs.number, :rows], self.tiles[rhs.number].T if transposed else self.tiles[rhs.number]
        out, wide, accumulates = self.tiles[number, :rows], self.wide, instruction.opcode.updates

        name = instruction.opcode.name.removesuffix(".acc")
        out = out.view(I) if name in _INTEGER_BITS else out

        def step(_: Iterator[int]) -> None:
            x, y = _as_multiplied(left, name, wide[lhs.number]), _as_multiplied(right, name, wide[rhs.number])
            sums = (x @ y).astype(out.dtype, copy=False)  # exact for integers: a tile's sums stay below 2^24
            out[...] = out + sums if accumulates else sums
            wide[number] = True

        return step

    def _mlatch(self, instruction: Instruction) -> Step:
        (tile, transposed), unit = instruction.operands, self.units[instruction.mxu(self.chip)]
        staged = self.tiles[tile.number].T if transposed else self.tiles[tile.number]
        name = instruction.opcode.name.replace("mlatch", "matmul")

        def step(_: Iterator[int]) -> None:
            unit.weights[...], unit.kind = _as_multiplied(staged, name, self.wide[tile.number]), name

        return step

    def _mstream(self, instruction: Instruction) -> Step:
        (number, left, right), dtype = instruction.operands, STREAMED_TYPES[instruction.opcode.name]
        rows = np.zeros((SUBLANES * registers_per_push(dtype), self.chip.mxu_side), F)
        unit, is_vector = self.units[number], isinstance(right, Register) and right.file == "v"
        spread = np.full((SUBLANES, LANES), 0 if isinstance(right, Register) else right).astype(U)
        sources = self._vector(left, U), self._vector(right, U) if is_vector else spread
        panels = list(zip(sources, np.split(rows.view(U), self.chip.mxu_side // LANES, axis=1)))
        is_scalar, is_wide = is_dynamic(right), dtype == F32 or kind(dtype) != "f"

        def step(trace: Iterator[int]) -> None:
            if is_scalar:
                spread.view(I)[...] = next(trace)
            for value, words in panels:
                if dtype == BF16:
                    words[0::2], words[1::2] = value << 16, value & 0xFFFF0000
                else:
                    words[...] = value if dtype == F32 else _widened(value, dtype)
            sums = _as_multiplied(rows, unit.kind, is_wide).dot(unit.weights)
            unit.enqueue(sums.astype(I) if unit.kind in _INTEGER_BITS else sums)

        return step

    def _mnext(self, instruction: Instruction) -> Step:
        out, take = self._vector(instruction.result), self.units[instruction.operands[0]].results.popleft

        def step(_: Iterator[int]) -> None:
            out[...] = take()

        return step

    def _dma(self, instruction: Instruction) -> Step:
        source, destination = (self.memories[address.space] for address in instruction.operands[:2])
        fixed: list[Any] = [None if is_dynamic(operand) else operand for operand in instruction.operands]

        def step(trace: Iterator[int]) -> None:
            copy_runs(source, destination, [next(trace) if value is None else value for value in fixed])

        return step
