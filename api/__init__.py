"""The public Python interface; docs/api.md describes it. What is not named here may change."""

from ..frontend.builder import Graph
from ..frontend.tensor import Tensor
from ..passes.options import Options
from ..passes.remarks import Remark, collect_remarks
from ..reference.custom_calls import register_custom_call
from ..runtime.program import Trap
from ..support.errors import Error
from .compiler import compile, interpret, pack_buffers
from .executable import Executable, Run, load

__all__ = [
    "Error",
    "Executable",
    "Graph",
    "Options",
    "Remark",
    "Run",
    "Tensor",
    "Trap",
    "collect_remarks",
    "compile",
    "interpret",
    "load",
    "pack_buffers",
    "register_custom_call",
]
