"""tpu-compile: from a program to an executable, its assembly or HLO text. It also sweeps, diffs and tends the cache."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import api
from ..api.sources import opened
from ..api.specializing import specialized
from ..frontend import hlo
from ..passes.manager.profile import profile_table
from ..support.errors import printable
from ..support.wording import count_text
from . import sweep
from .common import Parser, as_command, as_text, remarks_shown, shaping_flags, write_output
from .exports import EXPORTS, add_export_flags, check_export_flags
from .given import add_given_flag, given_values
from .programs import executable_from, source_text

_TABLES = {"csv": sweep.as_csv, "json": sweep.as_json}


def _parser() -> Parser:
    description = "Compiles StableHLO, HLO, tpu-opt's own IR or assembly. Given an executable, it can disassemble it."
    parser = Parser("tpu-compile", description, "tpu-compile [input] [-o model.tpux] [--emit FORM] [flags]")
    forms = ("executable", "asm", "hlo", "metadata", "env", *EXPORTS, *_TABLES)
    parser.add_argument("--emit", choices=forms, help="what to write; csv and json are for --sweep")
    add_export_flags(parser)
    parser.add_argument("--dask", metavar="ADDRESS", help="run the sweep on the Dask cluster with this scheduler")
    parser.add_argument("--inputs", type=Path, metavar="FILE", help="for an estimate: an .npz with some arguments")
    add_given_flag(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--sweep", action="append", metavar="OPTION=A,B", help="estimate every combination; may be repeated")
    add("--report", type=Path, metavar="FILE", help="write a page on the time, memory and code; its figures if .json")
    add("--compare", nargs=2, metavar=("A", "B"), help="print how two reports differ; -o writes a page on it")
    add("--compare-xla", action="store_true", help="likewise for the input as XLA compiles it, and as our best code")
    add("--diff", nargs=2, metavar=("A", "B"), help="explain why two programs do not share an executable")
    add("--cache-info", action="store_true", help="print the cache's folder, size, hits, misses and evictions")
    add("--clear-cache", action="store_true", help="empty the cache")
    return parser


@as_command
def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args, options = parser.parse(argv)
    check_export_flags(parser, args)
    if (args.given or args.inputs) and not (args.sweep or args.report or args.compare_xla):
        parser.error("--given and --inputs are for the estimates of --report, --compare-xla and --sweep")
    if args.sweep:
        return _sweep(parser, args, options)
    parser.keep_apart(args, options, args.diff or args.compare or ())
    if args.dask or args.emit in _TABLES:
        parser.error(f"{'--dask' if args.dask else f'--emit={args.emit}'} needs --sweep")
    if args.cache_info or args.clear_cache:
        if args.input != "-" or args.emit:
            parser.error("--cache-info and --clear-cache compile nothing, so they take no input and no --emit")
        write_output(args.output, _tend_cache(api.Options.of(**options), args.clear_cache).encode())
    elif args.report:
        _report(parser, args, options)
    elif args.compare:
        _compare(parser, args, options)
    elif args.compare_xla:
        _compare_with_xla(parser, args, options)
    elif args.diff:
        write_output(args.output, _diff(parser, args, options).encode(errors="replace"))
    elif args.emit == "env":
        if args.input != "-":
            parser.error("--emit=env writes the variables for the options, so it takes no input")
        launch = api.launch_environment(**options)
        write_output(args.output, os.fsencode(launch.shell()))
        print(launch.summary, file=sys.stderr)
    else:
        write_output(args.output, _compile(parser, args, options))
    return 0


def _refuse_a_terminal(parser: Parser, args: argparse.Namespace) -> None:
    if args.output is None and sys.stdout.isatty():
        parser.error("an executable is binary: name a file with -o, or use --emit=asm")


def _compile(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> bytes:
    if args.emit in (None, "executable"):
        _refuse_a_terminal(parser, args)
    if args.emit == "hlo" and (flags := shaping_flags(options)):
        parser.error(f"--emit=hlo writes the program as it was read, so {flags[0]} cannot apply; tpu-opt runs passes")
    content, file = parser.read_input(args.input)
    if args.emit == "hlo":
        settings = api.Options.of(**options)
        text = source_text(content, file, "so it has no HLO", "give the program's source instead")
        with opened(specialized(text, settings), keeps_pallas_calls=True) as module:
            return hlo.write_hlo(module).encode()
    if args.emit in EXPORTS:
        text = source_text(content, file, "so it cannot be exported", "give its source instead")
        with remarks_shown(args.remarks):
            return api.export(text, args.emit, to_pallas=args.to_pallas, to_xla=args.to_xla, **options).encode()
    return _emitted(executable_from(content, file, options, args.remarks), args.emit)


def _report(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> None:
    """Writes the report, and the executable too if -o or --emit asks for it."""
    from ..reports.summary import print_findings

    if args.emit in ("hlo", "env", *EXPORTS):
        parser.error(f"--emit={args.emit} compiles nothing, so there is no report")
    if args.emit == "executable":
        _refuse_a_terminal(parser, args)
    text = source_text(*parser.read_input(args.input), "and a report needs the program's source")
    with remarks_shown(args.remarks):
        report = api.report(text, given=given_values(parser, args), **options)
    report.save(args.report)
    if report.executable and (args.output or args.emit):
        write_output(args.output, _emitted(report.executable, args.emit))
    if report.executable and report.executable.profile:
        print(profile_table(report.executable.profile), file=sys.stderr)
    if report.error:
        report.error.notes += (f"the report is in '{args.report}'",)
        raise report.error
    print_findings(report.figures, sys.stderr)


def _emitted(executable: api.Executable, form: str | None) -> bytes:
    if form == "metadata":
        return json.dumps(executable.metadata, indent=2, sort_keys=True).encode() + b"\n"
    return executable.assembly().encode() if form == "asm" else executable.to_bytes()


def _compare(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> None:
    if args.input != "-" or args.emit or args.remarks or options:
        parser.error("--compare reads two reports and compiles nothing, so its only other flag is -o")
    _show(api.compare(*args.compare), args)


def _compare_with_xla(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> None:
    if args.emit or "emulate" in options:
        parser.error("--compare-xla compiles in both modes and writes a comparison, so it takes no --emulate or --emit")
    text = source_text(*parser.read_input(args.input), "and a comparison needs the program's source")
    given = given_values(parser, args)
    with remarks_shown(args.remarks):
        reports = [api.report(text, given=given, trials=False, emulate=mode, **options) for mode in ("xla", "none")]
    _show(api.compare(*reports, names=["XLA", "ours"]), args)


def _show(comparison: "api.Comparison", args: argparse.Namespace) -> None:
    if str(args.output) == "-":
        write_output(None, comparison.html().encode())
        return
    if args.output:
        comparison.save(args.output)
    write_output(None, str(comparison).encode())


def _diff(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> str:
    if args.input != "-" or args.emit:
        parser.error("--diff compares its two files, so it takes no other input and no --emit")
    inputs = [parser.read_input(name) for name in args.diff]
    texts = [source_text(*each, "so it cannot be compared", "give its source instead") for each in inputs]
    found = api.diff(*texts, **options)
    return "".join(f"{line}\n" for line in found or ["the programs are the same, and share an executable"])


def _sweep(parser: Parser, args: argparse.Namespace, options: dict[str, Any]) -> int:
    axes = sweep.read_axes(args.sweep, parser)
    parser.keep_apart(args, options, sweep.files_of(axes))
    form = args.emit or ("json" if args.output and args.output.suffix.lower() == ".json" else "csv")
    if form not in _TABLES or args.remarks or options.get("profile"):
        parser.error("a sweep writes only its table: with --emit=csv or --emit=json, and no remarks or profile")
    if "input" in axes and args.input != "-":
        parser.error("give the input either by itself or in --sweep input=A,B")
    text = None if "input" in axes else as_text(*parser.read_input(args.input))
    rows = sweep.sweep(text, axes, api.Options.of(**options), args.dask, given_values(parser, args))
    write_output(args.output, _TABLES[form](rows).encode(errors="replace"))
    if provisional := [row for row in rows if row["provisional"]]:
        finding = f"{len(provisional)} of {len(rows)} times are provisional: {provisional[0]['assumptions']}"
        print(f"note: {printable(finding)}", file=sys.stderr)
    if failed := [row for row in rows if row["error"]]:
        print(f"{failed[0]['error']}\nnote: {len(failed)} of {len(rows)} failed; the table has all", file=sys.stderr)
    return 1 if failed else 0


def _tend_cache(options: api.Options, clear: bool) -> str:
    info = api.cache_info(options.cache_dir, options.cache_bytes)
    if not clear:
        return "".join(f"{name.replace('_', ' '):14} {value}\n" for name, value in info._asdict().items())
    api.clear_cache(options.cache_dir)
    entries = f"{count_text(info.programs, 'program')} and {count_text(info.kernels, 'kernel')}"
    return f"removed {entries}, {info.bytes} bytes, from {info.folder}\n"
