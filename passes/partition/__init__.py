"""Decides which ops the host runs, and groups them into `xla.host` segments."""

from typing import TYPE_CHECKING

from ...support.lazy import lazy_exports

if TYPE_CHECKING:
    from .partition import Partition

__getattr__ = lazy_exports(__name__)
