"""tpu-sim: runs a JAX program whose devices are simulated TPUs."""

import argparse
import os
import runpy
import sys
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType

from .. import api
from ..api.frameworks.torchax_import import torchax_importable
from ..runtime.program import DEFAULT_MAX_CYCLES
from .common import Parser, remarks_shown

_INTERRUPTED = 130


def _parser() -> Parser:
    description = "Runs a JAX program on simulated TPUs, and tells what it cost. Our flags come before the program."
    parser = Parser("tpu-sim", description, "tpu-sim [flags] (script.py | -m module) [arguments]", reads_input=False)
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, help="a script, or with -m a module, and its own arguments")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--chips", type=int, dest="num_chips", metavar="N", help="how many chips JAX gets; 1 by default")
    add("--estimate", action="store_true", help="time large programs without computing or holding their arrays")
    add("--stats", type=Path, metavar="FILE", help="write the statistics as JSON")
    add("--report", type=Path, metavar="DIR", help="write an HTML report for each important executable")
    add("--trace", type=Path, metavar="FILE", help="write the whole run's timeline for Perfetto, as JSON")
    add("--max-cycles", type=int, default=DEFAULT_MAX_CYCLES, help="stop a call that runs for longer")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Unlike the other tools, it leaves warnings and the garbage collector alone, as they are the program's."""
    parser = _parser()
    try:
        args, options = parser.parse(sys.argv[1:] if argv is None else argv)
        is_module, command = args.module is not None, [*(args.module or ()), *args.command]
        if not (command := command[command[:1] == ["--"] :]):
            parser.error("give a script, or -m and a module")
        args.input = command[0]
        parser.keep_apart(args, options)
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0]))
        _require(command[0], is_module)
        files = {name: getattr(args, name) for name in ("stats", "report", "trace")}
        with remarks_shown(args.remarks), torchax_importable():
            simulation = api.simulate(estimate=args.estimate, max_cycles=args.max_cycles, **files, **options)
            status = _run(command, is_module)
            threading._shutdown()  # pyright: ignore[reportAttributeAccessIssue]  (waits for the program's threads)
        simulation.finish()
        return status
    except (api.Error, api.PassCrash) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _require(name: str, is_module: bool) -> None:
    """Looks only for a module's top package, as importing that might import JAX too early."""
    if is_module and not (name.partition(".")[0] and find_spec(name.partition(".")[0])):
        raise api.Error(f"there is no module '{name}'")
    if not is_module and not os.path.exists(name):
        raise api.Error(f"cannot read '{name}': No such file or directory")


def _run(command: list[str], is_module: bool) -> int:
    """Runs the program as Python would, and gives its exit status."""
    sys.argv = command
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")  # `__file__` outlives a chdir
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(type(error), error.with_traceback(trace := _own_part(error.__traceback__)), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _own_part(trace: TracebackType | None) -> TracebackType | None:
    """Drops the frames that lead to the program."""
    while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    return trace
