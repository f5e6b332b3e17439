"""The wheel holds everything that the checkout runs."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_wheel_has_every_module_grammar_and_chip_file(tmp_path):
    folders = [path.parent for path in ROOT.glob("*/__init__.py") if path.parent.name != "tests"]
    for folder in folders:
        shutil.copytree(folder, tmp_path / folder.name, ignore=shutil.ignore_patterns("__pycache__", "plugin"))
    sources = {
        f"tpu_opt/{path.relative_to(tmp_path).as_posix()}"
        for path in tmp_path.rglob("*")
        if path.suffix in (".py", ".pyi", ".lark", ".toml", ".json", ".css", ".js")
    }
    assert {"tpu_opt/targets/assembly.lark", "tpu_opt/targets/chips/v5e.toml"} < sources
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
