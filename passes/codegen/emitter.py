"""Writes instructions on virtual registers, inside structured loops and conditions.

A pure instruction is emitted once, in the outermost scope where its operands exist. Integers that steer the
code are `Affine` expressions over scalar registers, and cost instructions only when something needs them.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from xdsl.ir import BlockArgument, SSAValue

from ...analysis.vmem import ARGUMENT_BYTES
from ...support.affine import UNBOUNDED, Affine, Terms
from ...targets.chip import Chip
from ...targets.instruction import Address, Instruction, Label, Register
from ...targets.isa import OPCODES, Opcode

Word = Register | int
"""A vector register, a scalar register or an immediate."""
Code = list[Instruction | Label]
Subject = TypeVar("Subject")
Fact = TypeVar("Fact")
_CHANGING = 1 << 30
"""The depth of a register that is written more than once: nothing computed from it may move or be reused."""
_SHARE_FOR_LOADS = 0.2
"""The share of vector registers that a loop's invariant loads may hold. It needs the rest to hide latencies."""


@dataclass
class _Scope:
    code: Code = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)
    loads_moved_out: int = 0


class _Located:
    """A context in which instructions get this location. One opens for each op and register, so it must be quick."""

    def __init__(self, e: "Emitter", location: Any) -> None:
        self.e, self.outer, e.location = e, e.location, location

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.e.location = self.outer


def _with_defaults(opcode: Opcode, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    return operands + opcode.defaults[len(operands) - len(opcode.operands) :]


def as_affine(value: Affine | Word) -> Affine:
    return value if isinstance(value, Affine) else Affine.of(value) if isinstance(value, Register) else Affine(value)


class Emitter:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.scopes = [_Scope()]
        self.floor = 0
        self.depths: dict[Register, int] = {}
        self.ranges: dict[Register, tuple[float, float]] = {}
        self.definitions: dict[Register, Instruction] = {}
        self.divisions: dict[Register, tuple[Affine, int, Affine]] = {}
        """The dividend, the divisor and the remainder that belong to each known quotient."""
        self.location: Any = None
        self.texts: dict[tuple[Any, ...], int] = {}
        self._numbers, self._labels = count(), count()
        self._facts: dict[tuple[Any, Any], Any] = {}

    @property
    def code(self) -> Code:
        return self.scopes[0].code

    @property
    def floor(self) -> int:
        """The outermost scope that instructions may move to or be reused from."""
        return self._floor

    @floor.setter
    def floor(self, depth: int) -> None:
        self._floor, self._visible = depth, [scope.known for scope in self.scopes[depth:]]

    def fact(self, find: Callable[[Subject], Fact], subject: Subject) -> Fact:
        """Asks about an op once, and not for each register of it. The IR does not change while it is lowered."""
        try:
            return self._facts[find, subject]
        except KeyError:
            return self._facts.setdefault((find, subject), find(subject))

    # Instructions

    def register(self, file: str, mxu: int = 0) -> Register:
        register = Register(file, next(self._numbers), True, mxu)
        self.depths[register] = len(self.scopes) - 1
        return register

    def located(self, location: Any) -> "_Located":
        return _Located(self, location)

    def do(self, name: str, *operands: Any, into: Register | None = None, guard: Register | None = None) -> None:
        """Emits an instruction right here."""
        opcode = OPCODES[name]
        operands = operands if len(operands) == len(opcode.operands) else _with_defaults(opcode, operands)
        self.scopes[-1].code.append(Instruction(opcode, operands, into, guard, self.location))

    def fresh(self, name: str, *operands: Any, mxu: int = 0) -> Register:
        """Emits an instruction right here, into a new register."""
        result = self.register(OPCODES[name].result or "", mxu)
        self.do(name, *operands, into=result)
        return result

    def pure(self, name: str, *operands: Any) -> Register:
        key, scopes, depths = (name, operands), self.scopes, self.depths
        for known in self._visible:
            if found := known.get(key):
                return found
        opcode = OPCODES[name]
        result = Register(opcode.result or "", next(self._numbers), True)
        operands = operands if len(operands) == len(opcode.operands) else _with_defaults(opcode, operands)
        instruction = self.definitions[result] = Instruction(opcode, operands, result, None, self.location)
        depth, here = self._floor, len(scopes) - 1
        for register in instruction.reads:
            if depths[register] > depth:
                depth = depths[register]
        if depth < here and name == "vld":
            scopes[-1].loads_moved_out += 1
            if scopes[-1].loads_moved_out > _SHARE_FOR_LOADS * self.chip.vector_registers:
                depth = here
        if depth == _CHANGING:
            depth = here
        else:
            scopes[depth].known[key] = result
        depths[result] = depth
        scopes[depth].code.append(instruction)
        return result

    def recall(self, key: Hashable) -> Any:
        for known in self._visible:
            if (found := known.get(key)) is not None:
                return found
        return None

    def remember(self, key: Hashable, value: Any) -> None:
        """Caches a value until the current scope ends."""
        self.scopes[-1].known[key] = value

    def variable(self, file: str, initial: Word) -> Register:
        """A register that `assign` may write again."""
        register = self.register(file)
        self.depths[register] = _CHANGING
        self.assign(register, initial)
        return register

    def assign(self, variable: Register, value: Word) -> None:
        self.do(f"{variable.file}mov", value, into=variable)

    def assign_all(self, variables: Sequence[Any], values: Sequence[Word]) -> None:
        """Assigns all variables at once, so a value may be one of the other variables."""
        changes = [(variable, value) for variable, value in zip(variables, values, strict=True) if variable != value]
        saved = [self.fresh(f"{v.file}mov", value) if value in variables else value for v, value in changes]
        for (variable, _), value in zip(changes, saved):
            self.assign(variable, value)

    def vector(self, value: Word) -> Register:
        return value if isinstance(value, Register) and value.file == "v" else self.pure("vmov", value)

    def scalar(self, value: Word) -> Word:
        """Moves a value that is the same in every lane to a scalar register."""
        return self.pure("vtos", value) if isinstance(value, Register) and value.file == "v" else value

    def argument(self, arg: SSAValue, file: str = "a") -> Register:
        """Loads an array's address, or a scalar if `file` is "s", from where `main` put it."""
        assert isinstance(arg, BlockArgument)
        return self.pure(f"{file}ld", Address(arg.index * ARGUMENT_BYTES))

    def text(self, *parts: Any) -> int:
        """Returns the number under which the kernel has a text."""
        return self.texts.setdefault(parts, len(self.texts))

    def fault_if(self, condition: Affine, message: str) -> None:
        if condition != Affine():
            self.do("fault", self.text(message), guard=self.pure("pne", self.word(condition), 0))

    # Control flow

    def label(self, stem: str) -> Label:
        return Label(f"{stem}{next(self._labels)}")

    def place(self, label: Label) -> None:
        self.scopes[-1].code.append(label)

    @contextmanager
    def scope(self, sealed: bool = False) -> Iterator[None]:
        """Opens a scope. Nothing moves out of a sealed one, and it reuses nothing from outside."""
        floor = self.floor
        self.scopes.append(_Scope())
        self.floor = len(self.scopes) - 1 if sealed else floor
        yield
        inner, self.floor = self.scopes.pop(), floor
        self.scopes[-1].code += inner.code

    def interleave(self, *parts: Callable[[], None]) -> None:
        """Emits independent parts evenly mixed, so that each fills the slots that the others leave.

        The scheduler alone would not get there, as it moves an instruction only so far while registers are scarce."""
        codes: list[Code] = []
        for part in parts:
            with self.scope(sealed=True):
                part()
                codes.append(self.scopes[-1].code)
                self.scopes[-1].code = []
        placed = [(number / len(code), item) for code in codes for number, item in enumerate(code)]
        if not any(isinstance(item, Label) for _, item in placed):
            placed.sort(key=lambda pair: pair[0])
        self.scopes[-1].code += [item for _, item in placed]

    @contextmanager
    def earlier(self, depth: int) -> Iterator[None]:
        """Opens a sealed scope whose code runs before all the scopes that are still open beyond `depth`."""
        suspended = self.scopes[depth + 1 :]
        del self.scopes[depth + 1 :]
        with self.scope(sealed=True):
            yield
        self.scopes += suspended
        self.floor = self._floor  # those scopes are visible again

    @contextmanager
    def when(self, condition: Affine | Word) -> Iterator[None]:
        """Runs the body if the condition is not 0."""
        low, high = self.bounds(as_affine(condition))
        end = None if low > 0 or high < 0 else self.label("skip")
        if end:
            self.do("jump", end, guard=self.pure("peq", self.word(condition), 0))
        known, count_before = self.scopes[-1].known, len(self.scopes[-1].known)
        with self.scope():
            yield
        if end:
            self.place(end)
            while len(known) > count_before:  # what moved out of the body follows the jump, so it may not have run
                known.popitem()

    @contextmanager
    def loop(self, trips: Affine | int) -> Iterator[Affine]:
        trips = as_affine(trips)
        if trips == Affine(1):
            yield Affine()
            return
        with self.when(self.less(0, trips)):
            counter, top = self.register("s"), self.label("loop")
            last = self.word(trips - 1)
            self.assign(counter, 0)
            with self.scope():
                self.depths[counter], self.ranges[counter] = len(self.scopes) - 1, (0, self.bounds(trips)[1] - 1)
                self.place(top)
                yield Affine.of(counter)
                more = self.fresh("plt", counter, last)
                self.do("sadd", counter, 1, into=counter)
                self.do("jump", top, guard=more)

    # Integers

    def bounds(self, x: Affine) -> tuple[float, float]:
        constant, terms = x
        return x.bounds(self._range_of) if terms else (constant, constant)

    def _range_of(self, register: Register) -> tuple[float, float]:
        return self.ranges.get(register, UNBOUNDED)

    def between(self, register: Register, low: float, high: float) -> Affine:
        """Records the least and the greatest value that the register can hold, and returns it as an integer."""
        self.ranges[register] = (low, high)
        return Affine.of(register)

    def below(self, x: Affine, limit: int) -> Affine:
        """Copies `x` to a register that is known to be at least 0 and below the limit."""
        return self.between(self.fresh("smov", self.word(x)), 0, limit - 1)

    def _by_depth(self, x: Affine) -> list[tuple[Register, int]]:
        return sorted(x.terms, key=lambda term: self.depths[term[0]])

    def word(self, x: Affine | Word) -> Word:
        if not isinstance(x, Affine):
            return x
        total: Word = x.constant
        for register, factor in self._by_depth(x):
            if factor == -1:
                total = self.pure("ssub", total, register)
            else:
                term = register if factor == 1 else self.pure("smul", register, factor)
                total = term if total == 0 else self.pure("sadd", total, term)
        return total

    def address(
        self, x: Affine, base: Register | None = None, space: str | None = None, within: tuple[int, int] | None = None
    ) -> Address:
        """Builds an address. Its fastest-changing term stays in the instruction, and the others leave the loop."""
        constant, terms = x
        if (origin := self.recall((terms, base))) is None:
            origin = self._origin(terms, base)
        offset, base, index, scale = origin
        return Address(constant + offset, base, index, scale, space, within)

    def _origin(self, terms: Terms, base: Register | None) -> tuple[int, Register | None, Register | None, int]:
        """Works out what all addresses with these terms share."""
        x, key = self._rejoined(Affine(0, terms)), (terms, base)
        is_lasting = all(self.depths.get(register) != _CHANGING for register in (base, *x.variables) if register)
        *outer, (index, scale) = self._by_depth(x) or [(None, 1)]
        for register, factor in outer:
            base = self.pure("lea", Address(0, base, register, factor))
        if is_lasting:
            self.remember(key, (x.constant, base, index, scale))
        return x.constant, base, index, scale

    def _rejoined(self, x: Affine) -> Affine:
        """Puts a quotient and its remainder together again, so that a walk over contiguous memory stays linear."""
        factors = dict(x.terms)
        for quotient in (register for register in factors if register in self.divisions):
            dividend, n, remainder = self.divisions[quotient]
            if any(factors[quotient] == n * factors.get(register, 0) for register in remainder.variables):
                return self._rejoined(x + (dividend - Affine.of(quotient) * n - remainder) * (factors[quotient] // n))
        return x

    def _bounded(self, name: str, operands: tuple[Affine | int, ...], low: float, high: float) -> Affine:
        return Affine(int(low)) if low == high else self.between(self.pure(name, *map(self.word, operands)), low, high)

    def minimum(self, x: Affine | int, y: Affine | int) -> Affine:
        x, y = as_affine(x), as_affine(y)
        low, high = self.bounds(x - y)
        if high <= 0 or low >= 0:
            return x if high <= 0 else y
        return self._bounded("smin", (x, y), *map(min, self.bounds(x), self.bounds(y)))

    def maximum(self, x: Affine | int, y: Affine | int) -> Affine:
        x, y = as_affine(x), as_affine(y)
        low, high = self.bounds(x - y)
        if high <= 0 or low >= 0:
            return y if high <= 0 else x
        return self._bounded("smax", (x, y), *map(max, self.bounds(x), self.bounds(y)))

    def less(self, x: Affine | int, y: Affine | int) -> Affine:
        """Returns 1 if x < y, and otherwise 0."""
        low, high = self.bounds(as_affine(x) - y)
        return self._bounded("slt", (x, y), high < 0, low < 0)

    def equal(self, x: Affine | int, y: Affine | int) -> Affine:
        low, high = self.bounds(as_affine(x) - y)
        return self._bounded("seq", (x, y), low == high == 0, low <= 0 <= high)

    def outside(self, x: Affine, last: Affine) -> Affine:
        """Returns 0 if `x` lies between 0 and `last`, and otherwise 1."""
        if self.bounds(x)[0] >= 0:
            return self.less(last, x)
        return self.maximum(self.less(last, 0), self._bounded("sltu", (last, x), int(not x.terms), 1))

    def product(self, x: Affine, y: Affine) -> Affine:
        if not (x.terms and y.terms):
            return x * y.constant if x.terms else y * x.constant
        is_unsigned = min(self.bounds(x)[0], self.bounds(y)[0]) >= 0
        return self._bounded("smul", (x, y), 0 if is_unsigned else -math.inf, math.inf)

    def divmod(self, x: Affine, n: int) -> tuple[Affine, Affine]:
        """Returns the quotient and the remainder. `x` must not be negative."""
        if x.varies_by_multiples_of(n):
            return x // n, Affine(x.constant % n)
        whole = Affine(x.constant // n, tuple((v, c // n) for v, c in x.terms if c % n == 0))
        rest = x - whole * n
        low, high = self.bounds(rest)
        if low >= 0 and high < n:
            return whole, rest
        most = self.bounds(x)[1]
        most = most if math.isinf(most) else most // n
        if n & (n - 1):
            return self._bounded("sdiv", (x, n), 0, most), self._bounded("srem", (x, n), 0, n - 1)
        return self._bounded("ssar", (x, n.bit_length() - 1), 0, most), self._bounded("sand", (x, n - 1), 0, n - 1)

    def quotient(self, x: Affine, n: int) -> Affine:
        return x // n if x.varies_by_multiples_of(n) else self.divmod(x, n)[0]

    def ceil_div(self, x: Affine, n: int) -> Affine:
        """Divides and rounds up. A negative `x` gives 0."""
        return self.divmod(self.maximum(x, 0) + (n - 1), n)[0]
