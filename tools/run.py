"""tpu-run: runs a program on the simulator or the reference interpreter."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from .. import api
from ..api.compiler import argument_shapes
from ..api.sources import opened
from ..api.specializing import cut, for_arguments, specialized
from ..frontend.stablehlo.polymorphic import is_polymorphic
from ..reference.interpreter import DEFAULT_MAX_ITERATIONS
from ..reports.kernel_table import print_kernels
from ..reports.summary import print_summary
from ..runtime.program import DEFAULT_MAX_CYCLES
from ..runtime.seeds import fresh_seed
from ..support.files import write_whole
from ..support.shapes import Array, Shape
from ..support.wording import count_text
from . import agreement, arrays
from .common import Parser, as_command, as_text, write_output
from .given import add_given_flag, given_values
from .programs import executable_from, is_executable

_WHOLE_RUN_FLAGS = ("estimate", "check", "output", "stats", "per_kernel", "trace")


def _parser() -> Parser:
    description = "Runs an executable, or compiles and runs a program. Without -o, the results are printed."
    parser = Parser("tpu-run", description, "tpu-run [input] [--inputs in.npz | --random-inputs] [--estimate] [flags]")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--inputs", type=Path, metavar="FILE", help="an .npz or .safetensors with arg0, arg1, ...")
    source.add_argument("--random-inputs", action="store_true", help="draw the arguments")
    add = parser.add_argument
    add("--estimate", action="store_true", help="give the timing alone; --inputs may then hold just some arguments")
    add_given_flag(parser)
    add("--seed", type=int, help="for the program's rng ops, which otherwise differ at each run, and --random-inputs")
    add("--check", action="store_true", help="compare the simulator with the reference interpreter")
    add("--tolerance", type=float, help="for --check, relative to a result's largest value; by default from the types")
    add("--engine", choices=("simulator", "reference"), default="simulator", help="what computes the values")
    add("--stats", type=Path, metavar="FILE", help="write the statistics as JSON")
    add("--per-kernel", action="store_true", help="print each kernel's time, utilisation and stalls")
    add("--debug", action="store_true", help="step through the run, by commands from standard input")
    add("--trace", type=Path, metavar="FILE", help="write a timeline for Perfetto, as JSON")
    add("--max-cycles", type=int, help="stop a program that runs for longer; the reference counts loop iterations")
    return parser


def _arguments(args: argparse.Namespace, shapes: Sequence[Shape], given: list[Array] | None) -> list[Array]:
    if given is not None:
        return given
    if shapes and not args.random_inputs:
        notes = ["give --inputs=in.npz or --random-inputs, or --estimate for the timing alone"]
        raise api.Error(f"the program takes {count_text(len(shapes), 'argument')}", notes=notes)
    return arrays.random_arguments(shapes, args.seed or 0)


def _measures(args: argparse.Namespace) -> dict[str, Any]:
    return {"max_cycles": args.max_cycles, "per_kernel": bool(args.per_kernel or args.stats), "trace": args.trace}


def _report(stats: dict[str, Any], args: argparse.Namespace) -> None:
    print_summary(stats, stream := sys.stdout if args.estimate else sys.stderr)
    if args.per_kernel:
        print_kernels(stats["per_kernel"], stream)
    if args.stats:
        write_whole(args.stats, json.dumps(stats, indent=2).encode() + b"\n")


def _passes(verdicts: list[agreement.Verdict], stream: TextIO) -> bool:
    for place, verdict in enumerate(verdicts):
        if not verdict.holds:
            finding = f"differs from the reference by {verdict.error:.1e}; {verdict.allowed:.0e} is allowed"
            print(f"error: out{place} {finding}", file=sys.stderr)
            if verdict.is_unstable:
                print("note: with these inputs, rounding alone moves it as far; try real ones", file=sys.stderr)
    if passed := all(verdict.holds for verdict in verdicts):
        error, allowed = max(((verdict.error, verdict.allowed) for verdict in verdicts), default=(0, 0))
        print(f"check passed: within {error:.1e} of the reference interpreter; {allowed:.0e} is allowed", file=stream)
    return passed


@as_command
def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args, options = parser.parse(argv)
    if args.estimate and (args.check or args.output):
        parser.error("--estimate computes no values, so it goes with neither --check nor -o")
    if args.estimate and args.random_inputs:
        parser.error("--random-inputs is not allowed with --estimate, which needs no values")
    if args.given and not args.estimate:
        parser.error("--given is for --estimate; a run takes all its arguments from --inputs")
    if args.engine == "reference" and (args.check or args.estimate or args.stats):
        parser.error("--check, --estimate and --stats need the simulator")
    if args.engine == "reference" and (args.per_kernel or args.trace):
        parser.error(f"{'--trace' if args.trace else '--per-kernel'} needs the simulator")
    if args.tolerance is not None and not args.tolerance >= 0:
        parser.error("--tolerance must be a number that is not negative")
    if args.debug and args.input == "-":
        parser.error("--debug reads commands from standard input, so the program must be a file")
    if args.debug and (args.engine == "reference" or any(getattr(args, flag, None) for flag in _WHOLE_RUN_FLAGS)):
        parser.error("--debug steps through the simulator's values, and writes and checks nothing")
    if not 0 <= (args.seed or 0) < 1 << 64:
        parser.error("--seed must not be negative, and must fit in 64 bits")
    parser.keep_apart(args, options)
    if args.max_cycles is None:
        args.max_cycles = DEFAULT_MAX_ITERATIONS if args.engine == "reference" else DEFAULT_MAX_CYCLES
    content, file = parser.read_input(args.input)
    if is_executable(content) and (args.check or args.engine == "reference"):
        raise api.Error(f"the reference interpreter needs the program's source, and '{file}' is an executable")

    try:
        if not args.estimate:
            return _execute(args, options, content, file)
        given, executable = given_values(parser, args), executable_from(content, file, options, args.remarks)
        _report(executable.estimate(given, **_measures(args)), args)
        return 0
    except api.Error as error:
        error.quote(file, "" if is_executable(content) else content.decode(errors="replace"))
        raise


def _execute(args: argparse.Namespace, options: dict[str, Any], content: bytes, file: str) -> int:
    given, unpadded = arrays.read_arguments(args.inputs) if args.inputs else None, None
    if not is_executable(content) and is_polymorphic((text := as_text(content, file)).content):
        text, given, unpadded = for_arguments(text, api.Options.of(**options), given)
        content, file, options = text.content.encode(), text.file, options | {"shapes": (), "buckets": ()}

    passed = True
    seed = fresh_seed() if args.seed is None else args.seed
    if args.engine == "reference":
        with opened(text := specialized(as_text(content, file), api.Options.of(**options))) as module:
            outputs = api.interpret(
                text, *_arguments(args, argument_shapes(module), given), seed=seed, max_iterations=args.max_cycles
            )
    else:
        executable = executable_from(content, file, options, args.remarks)
        inputs = _arguments(args, executable.arguments, given)
        if args.debug:
            from .debug import debug

            return debug(api.Debugger(executable, *inputs, seed=seed, max_cycles=args.max_cycles))
        outputs, stats = executable.run(*inputs, seed=seed, **_measures(args))
        _report(stats, args)
        if args.check:
            with opened(as_text(content, file)) as module:
                precision = api.Options.of(**options).matmul_precision
                verdicts = agreement.compare(module, precision, inputs, seed, outputs, args.tolerance)
            passed = _passes(verdicts, sys.stderr if str(args.output) == "-" else sys.stdout)
    if unpadded is not None:
        outputs = list(map(cut, outputs, unpadded))
    if args.output:
        write_output(args.output, arrays.results_archive(outputs))
    elif not args.check:
        arrays.print_results(outputs)
    return 0 if passed else 1
