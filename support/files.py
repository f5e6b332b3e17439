"""Reading and writing users' files."""

import os
import secrets
import stat
from collections.abc import Hashable
from pathlib import Path

from .errors import Error


def user_caches() -> Path:
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"))


def cache_folder(chosen: str | None = None) -> str:
    folder = chosen or os.environ.get("TPU_OPT_CACHE_DIR") or user_caches() / "tpu-opt"
    return os.path.abspath(os.path.expanduser(folder))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read '{path}': {getattr(error, 'strerror', error)}") from None


def write_whole(path: Path, content: bytes) -> None:
    """Writes a file atomically, so that `path` is either complete or untouched."""
    try:
        mode = _mode_of(path)
        if mode is not None and not stat.S_ISREG(mode):  # a device or a pipe must not be replaced
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            partial.write_bytes(content)
            if mode is not None:
                partial.chmod(mode)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write '{path}': {getattr(error, 'strerror', error)}") from None


def _mode_of(path: Path) -> int | None:
    """Returns the file's mode, or None if it does not exist. Other faults, such as a loop of links, are raised."""
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None


def file_identity(path: str | os.PathLike[str]) -> Hashable | None:
    """A value that all names of one file share, whether or not the file exists yet. A device or a pipe has none."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
