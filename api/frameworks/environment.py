"""The environment variables of torch_xla, JAX and XLA, to options and back. See docs/reference/options.md."""

import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...dialects.tpu.target import LEAST_VMEM_BYTES
from ...passes.pipeline.options import Options
from ...support.errors import Error
from ...support.files import read_bytes

_FLAG_LISTS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
_WORD = re.compile(r"""(--?[\w-]+=)(?:'([^']*)'|"((?:[^"\\]|\\.)*)")|\S+""", re.DOTALL)
_OF_A_FRAMEWORK = ("XLA_", "PJRT_", "PT_XLA_", "LIBTPU_")
_FRAMEWORKS = ("torch_xla", "jax", "libtpu")


class Environment(NamedTuple):
    options: dict[str, Any]
    """The options, as keywords for `compile`, `jit` or `from_torch`."""
    used: list[str]
    ignored: list[str]


class Launch(NamedTuple):
    variables: dict[str, str]
    unmatched: list[str]
    """The options that change the code, and that no variable gives to torch_xla."""
    summary: str

    def shell(self) -> str:
        """Returns `export` lines for a POSIX shell to evaluate."""
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.variables.items())


def _boolean(text: str) -> bool:
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text) != 0
    if text.lower() not in ("true", "t", "yes", "y", "false", "f", "no", "n"):
        raise ValueError("true, false or a number")
    return text.lower()[0] in "ty"


def _switch(text: str) -> bool:
    """Parses a switch as torch_xla does. It refuses `True` and `yes`, which torch_xla would take for off."""
    if text in ("", "true", "false") or re.fullmatch(r"-?[0-9]{1,18}", text):
        return bool(text) and _boolean(text)
    raise ValueError("1, 0, true or false")


def _kibibytes(text: str) -> int | None:
    if text == "-1":
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) << 10 < LEAST_VMEM_BYTES:
        raise ValueError(f"a number of KiB, at least {LEAST_VMEM_BYTES >> 10}")
    return int(text) << 10


def _folder(text: str) -> str | None:
    """Returns the dump folder, or None for the values that send XLA's dumps to standard output or a test's outputs."""
    return None if text in ("", "-", "sponge", "test_undeclared_outputs_dir") else text


def _precision(text: str) -> str | None:
    passes = {"bfloat16": "default", "tensorfloat32": "high", "float32": "highest"}
    return text if text in passes.values() else passes.get(text)


class _Setting(NamedTuple):
    name: str
    option: str
    read: Callable[[str], Any]
    """Parses the text, and returns None for a value that has no counterpart among our options."""
    write: Callable[[Any], str]
    flag_in: str | None = None
    """The variable that a real launch needs the flag in, or None if the setting is a variable itself."""


_SETTINGS = (
    _Setting("XLA_USE_BF16", "mixed_precision", _switch, lambda on: str(int(on))),
    _Setting("XLA_NO_SPECIAL_SCALARS", "lift_scalars", _switch, lambda on: str(int(on))),
    _Setting("JAX_DEFAULT_MATMUL_PRECISION", "matmul_precision", _precision, str),
    _Setting("xla_dump_to", "dump_dir", _folder, str, "XLA_FLAGS"),
    _Setting(
        "xla_tpu_enable_latency_hiding_scheduler",
        "latency_hiding",
        _boolean,
        lambda on: str(on).lower(),
        "LIBTPU_INIT_ARGS",
    ),
    _Setting("xla_tpu_scoped_vmem_limit_kib", "vmem_bytes", _kibibytes, lambda n: str(n >> 10), "LIBTPU_INIT_ARGS"),
)


class _Flag(NamedTuple):
    name: str
    value: str
    text: str


def _flags(variable: str, environ: Mapping[str, str]) -> Iterator[_Flag]:
    text = environ.get(variable, "").strip()
    if variable == "XLA_FLAGS" and text and not text.startswith("-"):  # XLA then takes it for a file of flags
        try:
            text = read_bytes(Path(text)).decode(errors="replace")
        except Error as error:
            raise Error(error.message, notes=["XLA_FLAGS names a file, as it does not start with '-'"]) from None
    for word in _WORD.finditer(text):
        name, equals, value = word[0].lstrip("-").partition("=")
        if word[1]:
            value = word[2] if word[3] is None else re.sub(r"\\(.)", r"\1", word[3], flags=re.DOTALL)
        elif not equals:
            name, value = name.removeprefix("no"), str(not name.startswith("no")).lower()
        yield _Flag(name if word[0].startswith("-") else "", value, word[0])


def read_environment(environ: Mapping[str, str] | None = None) -> Environment:
    """The options that `os.environ`, or the given variables, ask for."""
    environ, found = os.environ if environ is None else environ, Environment({}, [], [])
    variables = {setting.name: setting for setting in _SETTINGS if not setting.flag_in}
    flags = {setting.name: setting for setting in _SETTINGS if setting.flag_in}

    def take(setting: _Setting | None, text: str, spelling: str) -> None:
        try:
            value = setting.read(text) if setting else None
        except ValueError as error:
            raise Error(f"cannot read {spelling}: the value must be {error}") from None
        if setting is None or value is None:
            found.ignored.append(spelling)
        else:
            found.options[setting.option] = value
            found.used.append(f"{spelling} sets {setting.option} to {value}")

    for name, text in sorted(environ.items()):
        if name == "PJRT_DEVICE" and text == "TPU":
            found.used.append("PJRT_DEVICE=TPU selects the simulated TPU")
        elif name == "PJRT_DEVICE":
            found.ignored.append(f"PJRT_DEVICE={text}, as the target is always a TPU")
        elif name in variables or (name.startswith(_OF_A_FRAMEWORK) and name not in _FLAG_LISTS):
            take(variables.get(name), text, f"{name}={text}")
    for variable in _FLAG_LISTS:
        for flag in _flags(variable, environ):
            is_bare = "=" not in flag.text and flag.name in flags and flags[flag.name].read is not _boolean
            take(None if is_bare else flags.get(flag.name), flag.value, f"{flag.text} in {variable}")
    return found


def launch_environment(environ: Mapping[str, str] | None = None, **options: Any) -> Launch:
    """The variables that give a real launch these options. Other flags in `os.environ`, or in `environ`, are kept."""
    environ, chosen = os.environ if environ is None else environ, Options.of(**options)
    variables, said = {"PJRT_DEVICE": "TPU"}, ["TPU"]
    ours = {setting.name for setting in _SETTINGS}
    lists = {name: [flag.text for flag in _flags(name, environ) if flag.name not in ours] for name in _FLAG_LISTS}
    for setting in _SETTINGS:
        value = getattr(chosen, setting.option)
        if value is None or (
            not setting.flag_in and value == getattr(Options, setting.option) and setting.name not in environ
        ):
            continue
        if setting.option == "mixed_precision" and value:
            continue  # torch_xla's Pallas kernels reject XLA_USE_BF16=1, so a launch only ever turns it off.
        text = setting.write(value)
        said.append(f"{setting.option}={value!r}")
        if setting.option == "matmul_precision":
            said[-1] += f" for JAX only (torch_xla needs torch_xla.backends.set_mat_mul_precision({value!r}))"
        if setting.flag_in:
            quoted = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"' if re.search(r"[\s'\"]", text) else text
            lists[setting.flag_in].append(f"--{setting.name}={quoted}")
        else:
            variables[setting.name] = text
    variables |= {name: " ".join(flags) for name, flags in lists.items() if flags or name in environ}
    matched = {setting.option for setting in _SETTINGS} - {"mixed_precision", "matmul_precision"}
    unmatched = ["target"] * bool(chosen.target) + [name for name in chosen.affecting_code() if name not in matched]
    if imported := [name for name in _FRAMEWORKS if name in sys.modules]:
        message = f"{imported[0]} is already imported, so it may be too late to set these variables in this process"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    lost = [name for name in unmatched if name != "matmul_precision"]
    summary = ", ".join(said) + (f"; no counterpart for {', '.join(lost)}" if lost else "")
    return Launch(variables, unmatched, summary)
