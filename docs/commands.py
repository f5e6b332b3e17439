"""Follows a page as its reader would. internals/overview.md explains the marks.

python docs/commands.py refresh [PAGE]...    runs the pages, and writes what each command prints below it
python docs/commands.py script PAGE          prints a page as a bash script
"""

import argparse
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tpu_opt import api
from tpu_opt.passes.plugins import loading as plugins

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"^(?:<!-- test: (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S)
_COMMAND = r"(?P<command>(?:.*\\\n)*.+)\n"
_COMMANDS = {"sh": re.compile(_COMMAND), "console": re.compile(rf"\$ {_COMMAND}(?P<output>(?:(?!\$ ).*\n)*)")}
# A process of their own would take longer to start than most of these take to run.
_TOOL = re.compile(r"tpu-(opt|compile|run|checks) ([^|<>]*)(?:\| (.*))?", re.S)


class Step(NamedTuple):
    kind: str
    """`sh`, `python` or `file`."""
    text: str
    mark: str
    """The file's name, or `skip`, `installs`, `slow` or `needs MODULE`, or nothing."""
    line: int
    fails: bool = False
    shown: slice | None = None
    """Where the page shows what the command prints."""

    @property
    def runs_here(self) -> bool:
        if self.mark.startswith("needs "):
            return find_spec(self.mark.removeprefix("needs ")) is not None
        return self.mark not in ("skip", "installs")


def steps(page: str) -> Iterator[Step]:
    for block in _BLOCK.finditer(page):
        mark, line = (block["mark"] or "").partition(",")[0], page.count("\n", 0, block.start()) + 1
        if mark.startswith("file "):
            yield Step("file", block["text"], mark.removeprefix("file "), line)
        elif block["language"] == "python":
            yield Step("python", block["text"], mark, line)
        elif pattern := _COMMANDS.get(block["language"]):
            for found in pattern.finditer(page, *block.span("text")):
                command, _, comment = found["command"].replace("\\\n", " ").partition("  # ")
                shown = slice(*found.span("output")) if block["language"] == "console" else None
                yield Step("sh", command.strip(), mark, line, comment == "fails", shown)


def _in_a_shell(command: str, given: bytes = b"") -> tuple[int, bytes]:
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"}
    words = ["bash", "-c", command]
    run = subprocess.run(words, input=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment)
    return run.returncode, run.stdout


def _run(command: str) -> tuple[int, bytes]:
    """Gives the exit status, and what a terminal would show."""
    if not (tool := _TOOL.fullmatch(command)):
        return _in_a_shell(command)
    name, arguments, rest = tool.groups()
    terminal, pipe = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(pipe if rest else terminal), redirect_stderr(terminal):
        try:
            status = import_module(f"tpu_opt.tools.{name}").main(shlex.split(arguments))
        except SystemExit as exit:
            status = exit.code
    later, filtered = _in_a_shell(rest, pipe.buffer.getvalue()) if rest else (0, b"")
    return status or later, terminal.buffer.getvalue() + filtered


def follow(page: Path) -> Iterator[tuple[Step, str]]:
    """Runs the steps in the current folder, and gives each command with its output. A guide gets no examples."""
    if page.parent.name != "guides":
        shutil.copytree(ROOT / "examples", "examples")
    names: dict[str, Any] = {}
    for step in steps(page.read_text("utf-8")):
        place = f"{page.name}:{step.line}"
        if step.kind == "file":
            Path(step.mark).write_text(step.text, "utf-8")
        elif step.kind == "python":
            code = compile(step.text, place, "exec")
            if step.runs_here:
                exec(code, names)
        elif step.runs_here:
            status, output = _run(step.text)
            for plugin in plugins.loaded():
                api.unload_plugin(plugin)
            text = output.decode().replace(f"{Path.cwd()}/", "")
            assert status == step.fails, f"{place}: {step.text}\n{text}"
            yield step, "".join(line.rstrip() + "\n" for line in text.strip("\n").splitlines())


def refresh(page: Path) -> None:
    text = page.read_text("utf-8")
    if not any(step.shown for step in steps(text)):
        return
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        outputs = [(step.shown, output) for step, output in follow(page) if step.shown]
    for step in steps(text):
        if step.shown and not step.runs_here:
            print(f"{page.name}:{step.line}: not refreshed, as it is marked '{step.mark}'", file=sys.stderr)
    for shown, output in reversed(outputs):
        text = text[: shown.start] + output + text[shown.stop :]
    page.write_text(text, "utf-8")


def script(page: str) -> Iterator[str]:
    yield "set -eu"
    for step in steps(page):
        if step.kind == "file":
            yield f"printf %s {shlex.quote(step.text)} > {shlex.quote(step.mark)}"
        elif step.runs_here or step.mark == "installs":
            command = f"python -c {shlex.quote(step.text)}" if step.kind == "python" else step.text
            yield f"echo {shlex.quote('$ ' + step.text)}"
            yield f"if {command}; then exit 1; fi" if step.fails else command


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["refresh", "script"])
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    args = parser.parse_args()
    for page in args.pages:
        if args.action == "refresh":
            refresh(page.resolve())
        else:
            print(*script(page.read_text("utf-8")), sep="\n")
