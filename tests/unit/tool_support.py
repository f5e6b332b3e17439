"""The commands, called in this process."""

import io
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

TOOLS = {"tpu-opt": "opt", "tpu-compile": "compile", "tpu-run": "run", "tpu-checks": "checks"}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def call(command, stdin=""):
    tool, *arguments = shlex.split(command) if isinstance(command, str) else command
    given = stdin.encode(errors="surrogateescape")
    stdin, out, err = (io.TextIOWrapper(io.BytesIO(x), "utf-8", write_through=True) for x in (given, b"", b""))
    with patch.object(sys, "stdin", stdin), redirect_stdout(out), redirect_stderr(err):
        try:
            status = import_module(f"tpu_opt.tools.{TOOLS[tool]}").main(arguments)
        except SystemExit as exit:
            status = exit.code
    return Outcome(status, *(stream.buffer.getvalue().decode(errors="surrogateescape") for stream in (out, err)))
