"""The keys of tuning records. Users keep files of these, so a key that was once written must still be found."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects import tpu, xla
from ...dialects.fingerprint import digest, structure_digest

_LAST_IN_LONG_KEYS = "mxu_int8_rate"
"""Of the chip's parameters."""


def key_of(kernel: ModuleOp, settings: dict[str, Any]) -> str:
    """Of a fusion `alone`. The chip counts as the IR prints it: a built-in one, and what differs from that."""
    return digest(structure_digest(kernel), settings)


def long_key_of(kernel: ModuleOp, settings: dict[str, Any]) -> str:
    """The earlier form, which lists the chip's parameters. It is looked up, but no longer written."""
    target, copy = tpu.target_of(kernel), kernel.clone()
    names = [*vars(target.chip)]
    del names[names.index(_LAST_IN_LONG_KEYS) + 1 :]
    listed = ", ".join(f"{name}={getattr(target.chip, name)!r}" for name in names)
    text = f"Target(chip=Chip({listed}), cores={target.cores}, vmem_bytes={target.vmem_bytes})"
    copy.attributes[tpu.TargetAttr.name] = xla.FieldAttr(_Verbatim(text))
    return key_of(copy, settings)


class _Verbatim(str):
    __repr__ = str.__str__
