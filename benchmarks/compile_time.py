"""CPU time and peak memory of compiling, each measured in a process of its own, with an empty cache and one job.

python benchmarks/compile_time.py [release] [growth] [scaling] [cache] [startup] [--folder build/zoo] [--against REV]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from roofline import print_heading, print_row
from sharded_models import llama_training_step
from sized_programs import deep, elementwise, gpt2, llama, momentum_step, row_updates, wide

ROOT = Path(__file__).parents[1]
RELEASE = "e373d20"
MOST_OF_THE_RELEASE = 0.5


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def measure(tool: str, *flags: object, cache: str | None = None, python: object = sys.executable) -> Usage:
    """Measures a whole command, Python's start and the imports included."""
    with tempfile.TemporaryDirectory() as folder:
        script = f"import sys; from tpu_opt.tools.{tool} import main; sys.exit(main())"
        common = ["--jobs=1", "--cache-dir", cache or folder, "-o", Path(folder, "out")]
        process = subprocess.Popen([*map(str, [python, "-c", script, *flags, *common])])
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: tpu-{tool} failed")
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def report(what: str, tool: str, text: str, *flags: object, cache: str | None = None) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(cache or folder, "program.txt")).write_text(text)
        usage = measure(tool, path, *flags, cache=cache)
    print_row([what, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}"])
    return usage


def installed(revision: str, folder: Path) -> Path:
    """Installs a commit in an environment of its own, and returns its Python after a first, unmeasured compilation."""
    source, python = folder / "source", folder / "venv/bin/python"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", revision], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-c", source / "constraints.txt", source], check=True)
    measure("compile", source / "examples/mlp.mlir", python=python)
    return python


def release(args: argparse.Namespace) -> bool:
    """Compiles the zoo with the release and with the last commit in turn, so that both meet the same machine."""
    if not (programs := sorted(args.folder.glob("*.mlir*"))):
        sys.exit(
            f"error: there are no programs in {args.folder}\nnote: `python benchmarks/zoo.py --export` writes them"
        )
    with tempfile.TemporaryDirectory() as folder:
        pythons = installed(args.against, Path(folder, "old")), installed("HEAD", Path(folder, "new"))
        print_heading("Model", f"{args.against}, CPU s", "HEAD, CPU s", "Ratio")
        rows = []
        for program in programs:
            old, new = (measure("compile", program, python=python).seconds for python in pythons)
            rows.append((old, new, new / old))
            print_row([f"`{program.name.partition('.')[0]}`", f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}"])
    old, new, ratio = map(geometric_mean, zip(*rows))
    print_row([f"Geometric mean of {len(rows)}", f"{old:.1f}", f"{new:.1f}", f"{ratio:.2f}"])
    return ratio <= MOST_OF_THE_RELEASE


def _sharded_step(chips: int) -> str:
    return llama_training_step(chips, 1, chips, s=1024, d=5120, f=15360, v=32000, k=8, g=5, h=128)


def growth(_: argparse.Namespace) -> bool:
    """Ten times the usual size may cost ten times as much, or twice as much where the text stays the same length."""
    cases: list[tuple[str, Callable[[int], str], int, int]] = [
        ("layers of Llama 8B", llama, 20, 10),
        ("arguments", momentum_step, 300, 10),
        ("unrolled updates", row_updates, 40, 10),
        ("tokens", lambda tokens: llama(1, tokens), 2048, 2),
        ("chips", _sharded_step, 32, 2),
    ]
    print_heading("Program", "CPU s", "Peak MB")
    holds = True
    for unit, program, usual, most in cases:
        small, large = (report(f"{n:,} {unit}", "compile", program(n), "--target=v5p") for n in (usual, 10 * usual))
        holds &= large.seconds <= most * small.seconds and large.megabytes <= most * small.megabytes
    return holds


def scaling(args: argparse.Namespace) -> bool:
    """No size may cost more than twice as much for each op as the one before."""
    print_heading("Program", "CPU s", "Peak MB")
    is_linear, sizes = True, [*map(int, args.sizes.split(","))]
    for shape in (deep, elementwise, wide):
        costs = [
            [cost / ops for cost in report(f"{shape.__name__}, {ops:,} ops", "compile", shape(ops))] for ops in sizes
        ]
        is_linear &= all(new <= 2 * old for pair in pairwise(costs) for old, new in zip(*pair))
    return is_linear


def cache(_: argparse.Namespace) -> bool:
    """A program that is in the cache may take a second."""
    print_heading("Program", "CPU s", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        text = gpt2()
        report("GPT-2's sizes, empty cache", "compile", text, cache=folder)
        again = report("the same file again", "compile", text, cache=folder)
        report("the same program, with its lines moved", "compile", f"\n{text}", cache=folder)
        report("another program with the same kernels", "compile", text, "--host-gflops=99", cache=folder)
    return again.seconds < 1


def startup(_: argparse.Namespace) -> bool:
    """One pass on a small file may take a second."""
    print_heading("Command", "CPU s", "Peak MB")
    text = (ROOT / "examples/mlp.mlir").read_text()
    report("`tpu-opt examples/mlp.mlir --stage=scheduled`", "opt", text, "--stage=scheduled")
    return report("`tpu-opt examples/mlp.mlir --xla-simplify`", "opt", text, "--xla-simplify").seconds < 1


PARTS = {part.__name__: part for part in (release, growth, scaling, cache, startup)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    add("--folder", type=Path, default=ROOT / "build/zoo", help="holds the programs, for release")
    add("--against", default=RELEASE, metavar="REV", help="the commit to compare with, for release")
    add("--sizes", default="1000,10000,100000", help="ops, for scaling")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the figures are those of an installation, which has its bytecode
    if missed := [name for name in args.parts or PARTS if not PARTS[name](args)]:
        print(f"over the bound: {', '.join(missed)}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
