"""What the tools share: flags for the options, input, output and exit status."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from .. import api
from ..api import Error, Options, PassCrash, collect_remarks
from ..api.sources import Text
from ..frontend.decoding import decode
from ..passes.plugins import loading as plugins
from ..support.collector import rare_garbage_collection
from ..support.errors import nearest
from ..support.files import file_identity, read_bytes, write_whole
from ..targets.chip import chip_names

STDIN = "<stdin>"
_OUTPUT_FLAGS = {"output": "-o", "stats": "--stats", "trace": "--trace", "report": "--report"}


class Parser(argparse.ArgumentParser):
    """An argument parser that answers bad usage with a short message and status 2."""

    def __init__(self, program: str, description: str, usage: str, reads_input: bool = True) -> None:
        super().__init__(program, usage, description, allow_abbrev=False)
        if reads_input:
            self.add_argument("input", nargs="?", default="-", help="a file; standard input by default")
            self.add_argument("-o", "--output", type=Path, metavar="FILE", help="where the result goes")
        self.add_argument("--version", action="version", version=f"%(prog)s {version('tpu-opt')}")
        self.add_argument("--remarks", action="store_true", help="print what the passes did or refused, and why")
        self.add_argument("--load", action="append", metavar="PLUGIN", help="a Python file or module; may be repeated")
        group = self.add_argument_group("compiler options")
        group.add_argument("--options", type=Path, metavar="FILE", help="a TOML file of options, which flags override")
        group.add_argument("--env", action="store_true", help="take options from torch_xla's and XLA's variables too")
        for option in fields(Options):
            flags = ["-O"] * (option.name == "opt_level") + [f"--{option.name.replace('_', '-')}"]
            kind, choices, help = (option.metadata[key] for key in ("read", "choices", "help"))
            if kind is bool:
                group.add_argument(*flags, dest=option.name, action=argparse.BooleanOptionalAction, help=help)
            elif kind is tuple:
                group.add_argument(*flags, dest=option.name, action="append", help=f"{help}; may be repeated")
            else:
                group.add_argument(*flags, dest=option.name, type=kind, choices=choices or None, help=help)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nnote: '{self.prog} --help' lists the flags\n")

    def has_flag(self, argument: str) -> bool:
        return argument.partition("=")[0] in self._option_string_actions

    def load_plugins(self, argv: Sequence[str]) -> None:
        """Loads plug-ins before the other flags are read, as a plug-in's passes are flags too."""
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--load", action="append", nargs="?", default=[])
        plugins.load_installed()
        reader = early if self.has_flag("--output") else self  # the flags after a script are the script's own
        for plugin in filter(None, reader.parse_known_args(argv)[0].load or ()):
            plugins.load_plugin(plugin)

    def parse(self, argv: Sequence[str], more_flags: Sequence[str] = ()) -> tuple[argparse.Namespace, dict[str, Any]]:
        """Returns the parsed arguments, and the compiler options that were set."""
        self.load_plugins(argv)
        args, unknown = self.parse_known_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            self.error(f"unknown argument '{flag}'{nearest(flag, [*self._option_string_actions, *more_flags])}")
        given = {name: getattr(args, name) for name in ("options", *(option.name for option in fields(Options)))}
        flagged = {name: value for name, value in given.items() if value is not None}
        return args, (_from_environment(flagged) if args.env else {}) | flagged

    def keep_apart(self, args: argparse.Namespace, options: dict[str, Any], more_inputs: Iterable[Any] = ()) -> None:
        """Refuses an output that would replace an input or another output."""
        taken = {file_identity(path): f"'{path}', which is read" for path in (*_inputs(args, options), *more_inputs)}
        for flag, spelling in _OUTPUT_FLAGS.items():
            if (path := getattr(args, flag, None)) is None or (flag == "output" and str(path) == "-"):
                continue
            if str(path) == "-":
                self.error(f"{spelling} needs a file of its own, as standard output is for the result")
            if (file := file_identity(path)) is not None and file in taken:
                self.error(f"{spelling} needs a file of its own, but would overwrite {taken[file]}")
            taken[file] = f"'{path}', which {spelling} writes"

    def read_input(self, name: str) -> tuple[bytes, str]:
        if name != "-":
            return read_bytes(Path(name)), name
        if sys.stdin is None or sys.stdin.isatty():
            self.error("give an input file, or pipe a program in")
        return sys.stdin.buffer.read(), STDIN


def _inputs(args: argparse.Namespace, given: dict[str, Any]) -> list[str | Path]:
    """The files that the command reads, including those that its options file names."""
    options = Options.of(**given)
    paths = [value for flag, value in vars(args).items() if isinstance(value, Path) and flag not in _OUTPUT_FLAGS]
    paths += ["/dev/stdin" if args.input == "-" else args.input, *(args.load or ()), options.tuning_file]
    paths += [options.target not in chip_names() and options.target, args.env and os.environ.get("XLA_FLAGS")]
    return [path for path in paths if path]


def _from_environment(flagged: dict[str, Any]) -> dict[str, Any]:
    found = api.read_environment()
    lines = [*found.used, *(f"ignored {setting}" for setting in found.ignored)]
    lines += [f"a flag overrides {name}" for name in found.options if name in flagged]
    for line in lines or ["nothing is set"]:
        print(f"env: {line}", file=sys.stderr)
    return found.options


def shaping_flags(given: dict[str, Any], but: Sequence[str] = ()) -> list[str]:
    """The flags for those of the given options that change the generated code."""
    neutral = {option.name for option in fields(Options) if not option.metadata["affects_code"]}
    return [f"--{name.replace('_', '-')}" for name in given if name not in (*neutral, *but)]


def as_text(content: bytes, file: str) -> Text:
    return Text(decode(content, file), file)


def write_output(path: Path | None, content: bytes) -> None:
    if path is None or str(path) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    else:
        write_whole(path, content)


@contextmanager
def remarks_shown(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    with collect_remarks() as found:
        try:
            yield
        finally:
            for remark in dict.fromkeys(found):
                print(remark, file=sys.stderr)


def as_command(tool: Callable[[Sequence[str]], int]) -> Callable[..., int]:
    """Makes a tool a command's `main`, which returns the exit status. A user's mistake never shows a traceback."""

    def main(argv: Sequence[str] | None = None) -> int:
        atexit.register(gc.freeze)  # or Python would walk all the IR once more on its way out
        loaded = plugins.loaded()
        try:
            with rare_garbage_collection(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
                status = tool(sys.argv[1:] if argv is None else argv)
                if argv is None:  # the process is about to end, and the collection that is now due would be wasted
                    gc.freeze()
            sys.stdout.flush()
            return status
        except (Error, PassCrash) as error:
            print(error, file=sys.stderr)
        except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt:
            return 130
        finally:  # the caller may be running the tool in its own process
            for plugin in set(plugins.loaded()) - set(loaded):
                plugins.unload_plugin(plugin)
        return 1

    return main
