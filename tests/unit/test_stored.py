"""Files that an earlier compiler wrote, of kinds that no folder in tests/releases has. Never write them again."""

import shutil
from pathlib import Path

from tpu_opt import api

STORED = Path(__file__).parents[1] / "stored"


def test_a_tuning_record_of_version_1_is_found(tmp_path):
    file = shutil.copy(STORED / "tuned.tuning", tmp_path)
    with api.collect_remarks() as remarks:
        api.compile(STORED / "tuned.mlir", opt_level=3, tuning_budget=0, tuning_file=file, jobs=1)
    assert any("tile [256, 1024, 512]" in str(remark) and "a recorded search" in str(remark) for remark in remarks)
    assert Path(file).read_bytes() == (STORED / "tuned.tuning").read_bytes()
