from importlib import import_module
from typing import Any

from .errors import Error


def import_extra(module: str, extra: str) -> Any:
    """A package that only one of tpu-opt's optional extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs the package {error.name or module}, which is not installed"
        raise Error(message, notes=[f"install it with: pip install 'tpu-opt[{extra}]'"]) from None
