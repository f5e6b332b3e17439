"""tpu-compile: from a program to an executable, its assembly or HLO text."""

import sys
from collections.abc import Sequence

from ..api import Error
from ..api.sources import opened
from ..frontend.hlo import write_hlo
from .common import Parser, as_text, exit_status, remarks_shown, write_output
from .programs import executable_from, is_executable


def _run(argv: Sequence[str] | None) -> int:
    description = "Compiles StableHLO, HLO, tpu-opt's own IR or assembly. Given an executable, it can disassemble it."
    parser = Parser("tpu-compile", description, "tpu-compile [input] [-o model.tpux] [--emit FORM] [flags]")
    parser.add_argument("--emit", choices=("executable", "asm", "hlo"), default="executable", help="what to write")
    args, options = parser.parse(argv)
    if args.emit == "executable" and args.output is None and sys.stdout.isatty():
        parser.error("an executable is binary: name a file with -o, or use --emit=asm")
    if args.emit == "hlo" and options:
        flag = next(iter(options)).replace("_", "-")
        parser.error(f"--emit=hlo writes the program as it was read, so --{flag} cannot apply; tpu-opt runs passes")
    content, file = parser.read_input(args.input)
    if args.emit == "hlo":
        write_output(args.output, _hlo(content, file).encode())
    else:
        with remarks_shown(args.remarks):
            executable = executable_from(content, file, options)
        write_output(args.output, executable.assembly().encode() if args.emit == "asm" else executable.to_bytes())
    return 0


def _hlo(content: bytes, file: str) -> str:
    if is_executable(content):
        raise Error(f"'{file}' is already compiled, so it has no HLO", notes=["give the program's source instead"])
    with opened(as_text(content, file)) as module:
        return write_hlo(module)


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(argv))
