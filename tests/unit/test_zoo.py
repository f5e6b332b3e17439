"""The benchmark of published architectures, on stand-ins for the traced programs, so that it needs no PyTorch."""

import importlib
from pathlib import Path

import pytest
from tpu_opt import api

ROOT = Path(__file__).parents[2]


def test_kept_programs_are_measured_and_a_broken_one_fails_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    (tmp_path / "bart.mlir").write_text("func.func @main(")
    (tmp_path / "t5.mlir").write_text((ROOT / "examples/mlp.mlir").read_text())
    with pytest.raises(SystemExit, match="error: bart failed"):
        importlib.import_module("zoo").main(["bart", "t5", "--folder", str(tmp_path)])
    stats, printed = api.compile(tmp_path / "t5.mlir").estimate(), capsys.readouterr()
    assert (
        f"| Geometric mean of 1 |  |  | {stats['microseconds'] / stats['roofline_microseconds']:.2f} |" in printed.out
    )
    assert "| `bart` | failed |" in printed.out and "bart.mlir:1:" in printed.err
