"""The commands and examples of the manual work, and print what it shows. Each page runs in a folder of its own."""

import os
import re
import runpy
import shlex
import tomllib
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = runpy.run_path(str(ROOT / "docs" / "commands.py"))
steps, follow, refresh = (COMMANDS[name] for name in ("steps", "follow", "refresh"))
STEPS = {page: found for page in COMMANDS["PAGES"] if (found := list(steps(page.read_text("utf-8"))))}


def case(page):
    is_slow = any(step.mark == "slow" for step in STEPS[page])
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * is_slow)


def resembles(shown, printed):
    """Figures and schedules drift, so only most of the other words must be the same."""
    old, new = (Counter(re.findall(r"[A-Za-z_]+", text)) for text in (shown, printed))
    return 2 * (old & new).total() >= 0.75 * (old.total() + new.total())


@pytest.mark.parametrize("page", [case(page) for page in STEPS])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)  # starting workers takes seconds
    text = page.read_text("utf-8")
    for step, output in follow(page):
        remedy = f"run 'python docs/commands.py refresh {page.relative_to(ROOT)}'"
        assert not step.shown or resembles(text[step.shown], output), f"{step.text}\n{output}\n{remedy}"


@pytest.mark.parametrize(
    "command", [step.text for found in STEPS.values() for step in found if (step.kind, step.mark) == ("sh", "skip")]
)
def test_a_command_that_is_not_run_names_something_that_exists(command):
    match shlex.split(command):
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", package]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(re.findall(r"\w+", package)) <= set(extras)
        case ["python", "-m", module, *_]:
            assert find_spec(module)
        case [program, path, *_]:
            assert program == "python" and (ROOT / path).exists()


def test_marks_comments_and_continued_lines_are_read():
    page = "<!-- test: skip, by far -->\n```sh\na\nb  # fails\n```\n\n```console\n$ c \\\n d  # e\nout\n$ f\n```\n"
    found = [(step.text, step.mark, step.fails, step.shown and page[step.shown]) for step in steps(page)]
    assert found == [
        ("a", "skip", False, None),
        ("b", "skip", True, None),
        ("c   d", "", False, "out\n"),
        ("f", "", False, ""),
    ]


def test_refreshing_replaces_the_outputs_of_the_commands_that_run(tmp_path):
    def page(first, second):
        return f"```console\n$ echo a\n{first}$ echo b\n{second}```\n<!-- test: skip -->\n```console\n$ c\nkept\n```\n"

    (path := tmp_path / "page.md").write_text(page("old\nlines\n", ""))
    refresh(path)
    assert path.read_text() == page("a\n", "b\n")


def test_other_figures_resemble_an_output_and_other_words_do_not():
    assert resembles("simulated time  206 µs", "simulated time 1,999 µs")
    assert not resembles("simulated time  206 µs", "") and not resembles("simulated time", "error: no such file")
