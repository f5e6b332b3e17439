"""The public Python interface; docs/api.md describes it. What is not named here may change."""

from typing import TYPE_CHECKING

from ..passes import extensions as _extensions  # notes the source as it is, before more of it is imported
from ..support.lazy import lazy_exports

if TYPE_CHECKING:
    from ..frontend.builder import Graph
    from ..frontend.tensor import Tensor
    from ..passes.crashes import PassCrash
    from ..passes.driver import Timeout
    from ..passes.options import Options
    from ..passes.plugins import load_plugin, register_dialect, register_pass, unload_plugin
    from ..passes.profile import PassProfile
    from ..passes.remarks import Remark, collect_remarks
    from ..reference.custom_calls import register_custom_call
    from ..runtime.program import Trap
    from ..support.errors import Error
    from . import passes, patterns
    from .batch import Batch, Job, JobStatus
    from .cache import CacheInfo, cache_info, clear_cache
    from .compilation import compile
    from .compiler import interpret, pack_buffers
    from .executable import Executable, Run, load
    from .job_runner import Cancelled
    from .patterns import Pattern, list_patterns, register_pattern, unregister_pattern

__getattr__ = lazy_exports(__name__)

__all__ = [
    "Batch",
    "CacheInfo",
    "Cancelled",
    "Error",
    "Executable",
    "Graph",
    "Job",
    "JobStatus",
    "Options",
    "PassCrash",
    "PassProfile",
    "Pattern",
    "Remark",
    "Run",
    "Tensor",
    "Timeout",
    "Trap",
    "cache_info",
    "clear_cache",
    "collect_remarks",
    "compile",
    "interpret",
    "list_patterns",
    "load",
    "load_plugin",
    "pack_buffers",
    "passes",
    "patterns",
    "register_custom_call",
    "register_dialect",
    "register_pass",
    "register_pattern",
    "unload_plugin",
    "unregister_pattern",
]


def __dir__() -> list[str]:
    return __all__
