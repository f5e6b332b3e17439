"""The calibration's own assembly must do the work that it is timed for."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
from tpu_opt import api
from tpu_opt.targets.chip import load_chip

REPLAYS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/replays.py"))


def packed(x, split, order):
    """Cuts the rows and columns of `x` by `split`, and puts the pieces in `order`, two rows to a word."""
    return np.ascontiguousarray(x.astype(ml_dtypes.bfloat16).reshape(split).transpose(order)).view(np.int32).ravel()


def test_the_replayed_matmul_multiplies():
    random = np.random.default_rng(0)
    x, y = random.integers(-2, 3, (512, 256)), random.integers(-2, 3, (256, 1024))
    matmul = REPLAYS["Matmul"]((512, 256, 1024), (256, 128, 512), relu=True)
    executable = api.compile(".target v3\n" + matmul.assembly(load_chip("v3")))
    # Rows are (block, tile, word, half), and columns (block, group, unit, lane).
    left = packed(x, (2, 2, 64, 2, 2, 128), (0, 4, 1, 2, 5, 3))
    right = packed(y, (2, 64, 2, 2, 2, 2, 128), (3, 0, 4, 5, 1, 6, 2))
    product = np.maximum(x.astype(np.float32) @ y.astype(np.float32), 0)
    expected = packed(product, (2, 2, 64, 2, 2, 2, 2, 128), (0, 4, 1, 5, 6, 2, 7, 3))
    np.testing.assert_array_equal(executable.run(left, right).outputs[0], expected)
