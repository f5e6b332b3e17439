"""What a pass did or refused to do, and why. Remarks cost nothing unless someone collects them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from xdsl.ir import Operation

from ..dialects.locations import positions
from ..support.errors import Position

T = TypeVar("T")
Kind = Literal["applied", "missed", "note"]


@dataclass(frozen=True)
class Remark:
    kind: Kind
    message: str
    source: str
    """The name of the pass."""
    positions: tuple[Position, ...]
    """The place in the input file, then the framework's call stack."""
    op: Operation = field(compare=False, repr=False)
    """The op that it is about, which a later pass may have replaced."""
    plain: str | None = field(default="", compare=False, repr=False)
    """What a report says beside the kernel, if not the message. With None it says nothing there."""
    about: str = field(default="", compare=False, repr=False)
    """The label of the fusion, the name of the pattern or the type of the array, where the op does not tell."""
    reader: str = field(default="", compare=False, repr=False)
    """The label of the fusion that it could not join."""

    def __str__(self) -> str:
        place = f"{self.positions[0]}: " if self.positions else ""
        return f"{place}remark: {self.message} [{self.source}]"


_collectors: ContextVar[tuple[list[Remark], ...]] = ContextVar("collectors", default=())
_running: ContextVar[str] = ContextVar("running", default="")


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def collect_remarks() -> Iterator[list[Remark]]:
    """Gives a list that receives the remarks of every pass that runs inside the block."""
    found: list[Remark] = []
    with _setting(_collectors, (*_collectors.get(), found)):
        yield found


@contextmanager
def tentative() -> Iterator[list[Remark]]:
    """Holds back the remarks until the block ends. Clear the list if the work is undone."""
    held: list[Remark] = []
    try:
        with _setting(_collectors, (held,) if wanted() else ()):
            yield held
    finally:
        for found in _collectors.get():
            found += held


def muted() -> AbstractContextManager[None]:
    """Drops the remarks of work that is only a trial."""
    return _setting(_collectors, ([],) if wanted() else ())


def by(source: str) -> AbstractContextManager[None]:
    return _setting(_running, source)


def wanted() -> bool:
    """Whether anyone collects remarks, so that a pass can skip the work of explaining itself."""
    return bool(_collectors.get())


def remark(
    op: Operation, kind: Kind, message: str, *, plain: str | None = "", about: str = "", reader: str = ""
) -> None:
    for found in _collectors.get():
        found.append(Remark(kind, message, _running.get(), tuple(positions(op.location)), op, plain, about, reader))
