"""Simulated time against the roofline for published Hugging Face architectures, as a Markdown table.

python benchmarks/zoo.py [MODEL]... [--target v5e] [--folder build/zoo] [--export | --check]
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType

from roofline import print_heading, print_row
from tpu_opt import api
from tpu_opt.support.files import write_whole
from zoo_models import MODELS

TOLERANCE = 1e-3
"""The largest error that `--check` accepts, as a share of the largest value."""


def tracing() -> ModuleType:
    """Imports PyTorch only when a model has to be traced."""
    try:
        import zoo_tracing
    except ImportError as error:
        sys.exit(f"error: tracing the models needs {error.name}\nnote: it comes with the `torch` extra")
    return zoo_tracing


def exported(name: str, folder: Path, afresh: bool = False) -> Path:
    path = folder / f"{name}.mlir"
    if afresh or not path.exists():
        text = tracing().export(MODELS[name])
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(path, text.encode())
    return path


def print_rows(names: Sequence[str], cells_of: Callable[[str], list[str]]) -> list[str]:
    """Prints a row for each model. One that fails does not stop the others, and is among the names returned."""
    failed = []
    for name in names:
        try:
            print_row([f"`{name}`", *cells_of(name)])
        except Exception as error:
            print_row([f"`{name}`", "failed"])
            print(error if isinstance(error, api.Error) else f"error: {name}: {error!r}", file=sys.stderr)
            failed.append(name)
    return failed


def measure(names: Sequence[str], folder: Path, target: str) -> list[str]:
    ratios = []

    def cells(name: str) -> list[str]:
        path, start = exported(name, folder), time.process_time()
        executable = api.compile(path, target=target, cache=False, jobs=1)
        seconds, stats = time.process_time() - start, executable.estimate()
        ratios.append(stats["microseconds"] / stats["roofline_microseconds"])
        times = (f"{stats[key]:,.0f}" for key in ("roofline_microseconds", "microseconds"))
        return [*times, f"{ratios[-1]:.2f}", f"{stats['temp_bytes'] / 1e6:,.0f}", f"{seconds:.0f}"]

    print_heading("Model", "Roofline, µs", "Simulated, µs", "Time / roofline", "Temporaries, MB", "Compile, CPU s")
    failed = print_rows(names, cells)
    if ratios:
        print_row([f"Geometric mean of {len(ratios)}", "", "", f"{geometric_mean(ratios):.2f}", "", ""])
    return failed


def check(names: Sequence[str], target: str) -> list[str]:
    wrong = []

    def cells(name: str) -> list[str]:
        difference = tracing().difference_from_pytorch(MODELS[name], target=target, jobs=1)
        wrong.extend([name] if difference > TOLERANCE else [])
        return [f"{difference:.1e}" + ", wrong" * (name in wrong)]

    print_heading("Model", "Largest error / largest value")
    return print_rows(names, cells) + wrong


def export(names: Sequence[str], folder: Path) -> list[str]:
    print_heading("Model", "File")
    return print_rows(names, lambda name: [str(exported(name, folder, afresh=True))])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("names", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; all by default")
    add("--target", default="v5e")
    add("--folder", type=Path, default=Path(__file__).parents[1] / "build/zoo", help="keeps the traced programs")
    mode("--export", action="store_true", help="trace the models again, and measure nothing")
    mode("--check", action="store_true", help="compare the values of small versions with PyTorch's")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no model is called {min(unknown)}")
    try:
        api.compile(Path(__file__).parents[1] / "examples/mlp.mlir", target=args.target, cache=False)  # loads passes
    except api.Error as error:
        sys.exit(str(error))
    names = args.names or list(MODELS)
    if args.export:
        failed = export(names, args.folder)
    else:
        failed = check(names, args.target) if args.check else measure(names, args.folder, args.target)
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed")


if __name__ == "__main__":
    main()
