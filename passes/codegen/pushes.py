"""The instruction that pushes some registers into a tile."""

from collections.abc import Sequence

from ...targets.instruction import Register
from .arrays import unrounded
from .emitter import Emitter, Word


def as_pushed(e: Emitter, words: Sequence[Word], on_bytes: bool = False) -> tuple[str, list[Register]]:
    """Picks the push instruction and its registers. Parts of one packed register are pushed still packed."""
    made_by = [e.definitions.get(word) if isinstance(word, Register) else None for word in words]
    kind, together = ("i8", 4) if on_bytes else ("bf16", 2)
    parts = [i.operands for i in made_by if i and i.opcode.name == f"vunpack.{kind}"]
    if parts and parts == [(parts[0][0], n) for n in range(together)]:
        return f"mpush.{kind}", [parts[0][0]]
    if len(words) == 4:
        return "mpush.i8", [e.pure("vpack.b8", e.pure("vpack.b16", *words[:2]), e.pure("vpack.b16", *words[2:]))]
    if len(words) == 2 and not on_bytes:
        return "mpush.bf16", [e.pure("vpack.bf16", *(unrounded(e, word) for word in words))]
    return "mpush", [e.vector(unrounded(e, word)) for word in words]


def as_bf16(e: Emitter, words: Sequence[Word]) -> Register:
    """Packs one or two registers of floats into one."""
    return as_pushed(e, [words[0], words[-1]])[1][0]
