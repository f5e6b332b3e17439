"""The public Python interface; docs/reference/api.md describes it.

`__init__.pyi` lists its names, and each is imported on first use. What is not listed there may change.
"""

import lazy_loader

from ..passes.plugins import extensions as _extensions  # notes the source as it is, before more of it is imported

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
