"""The commands and examples of a page, for the tests; architecture.md explains the marks.

`python docs/commands.py PAGE` prints them as a bash script, to try a page as its reader would.
"""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(
    r"^(?:<!-- test: (?P<mark>[^\n]*) -->\n\n?)?"
    r"(?:```(?P<language>\w*)\n(?P<fenced>.*?)^```$|(?P<indented>(?:    (?:tpu-|python |pip |make |lit )[^\n]*\n)+))",
    re.MULTILINE | re.DOTALL,
)


class Step(NamedTuple):
    kind: str
    """`sh`, `python` or `file`."""
    text: str
    mark: str
    """The file's name, or `skip`, `installs`, `slow`, `needs MODULE` or `fails`, or nothing."""
    line: int


def _commands(block: str) -> Iterator[tuple[str, str]]:
    """Each with its comment. A backslash or an open quote continues a command on the next line."""
    pending = ""
    for line in block.replace("\\\n", " ").splitlines():
        command, comment = [*re.split(r"(?:^|\s+)# ", pending + line, maxsplit=1), ""][:2]
        try:
            pending = ""
            if shlex.split(command):
                yield command.strip(), comment
        except ValueError:
            pending = command + "\n"


def steps(page: str) -> Iterator[Step]:
    for block in _BLOCK.finditer(page):
        mark, line = (block["mark"] or "").partition(",")[0], page.count("\n", 0, block.start()) + 1
        if mark.startswith("file "):
            yield Step("file", block["fenced"], mark.removeprefix("file "), line)
        elif block["language"] == "python":
            yield Step("python", block["fenced"], mark, line)
        elif block["language"] in ("sh", "bash", "console", None):
            text = block["fenced"] or block["indented"] or ""
            if block["language"] == "console":
                text = "\n".join(re.findall(r"(?m)^\$ (.*)", text))
            for command, comment in _commands(text):
                own = re.match(r"(fails|slow|needs \w+)\b", comment)
                yield Step("sh", command, mark or (own[0] if own else ""), line)


def script(page: str) -> Iterator[str]:
    yield "set -euo pipefail"
    for kind, text, mark, _ in steps(page):
        if kind == "file":
            yield f"printf %s {shlex.quote(text)} > {shlex.quote(mark)}"
        elif mark != "skip":
            command = f"python -c {shlex.quote(text)}" if kind == "python" else text
            yield f"echo {shlex.quote('$ ' + text)}"
            yield f"if {command}; then exit 1; fi" if mark == "fails" else command


if __name__ == "__main__":
    print(*script(Path(sys.argv[1]).read_text("utf-8")), sep="\n")
