"""What `tpu-compile` and `tpu-opt` share for `--emit=stablehlo` and `--emit=pallas`."""

import argparse

from .common import Parser

EXPORTS = ("stablehlo", "pallas")


def add_export_flags(parser: Parser) -> None:
    for flag, meaning in (("--to-pallas", "make Pallas kernels of"), ("--to-xla", "leave to XLA")):
        help = f"with --emit=pallas: {meaning} the fusions with these names, as 'dot_0,flash*'"
        parser.add_argument(flag, action="append", default=[], metavar="NAMES", help=help)


def check_export_flags(parser: Parser, args: argparse.Namespace) -> None:
    if (args.to_pallas or args.to_xla) and args.emit != "pallas":
        parser.error("--to-pallas and --to-xla are for --emit=pallas")
