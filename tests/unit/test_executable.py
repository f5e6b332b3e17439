"""The `.tpux` file."""

from importlib.metadata import version

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.runtime.image import FORMAT_VERSION

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def module():
    graph = api.Graph()
    return graph.finish(graph.argument((2, 3)).transpose((1, 0)) * graph.constant([1, -1], np.float32))


@pytest.fixture(scope="module")
def content():
    return api.compile(module()).to_bytes()


def loaded(folder, content):
    (folder / "model.tpux").write_bytes(content)
    return api.load(folder / "model.tpux")


def test_a_saved_program_needs_neither_its_source_nor_its_chip_file(tmp_path):
    chip = tmp_path / "slow.toml"
    chip.write_text('base = "v3"\nclock_ghz = 0.1')
    executable = api.compile(module(), target=chip)
    executable.save(tmp_path / "model.tpux")
    chip.unlink()
    run = api.load(tmp_path / "model.tpux").run(X)
    np.testing.assert_array_equal(run.outputs[0], X.T * [1, -1])
    assert run.stats == executable.estimate()
    assert run.stats["target"] == "slow"


def test_compiling_and_loading_are_reproducible(tmp_path, content):
    assert api.compile(module()).to_bytes() == content == loaded(tmp_path, content).to_bytes()


def test_a_changed_byte_is_noticed(tmp_path, content):
    for place in [*range(8, 48), *range(48, len(content), 97), len(content) - 1]:
        damaged = bytearray(content)
        damaged[place] ^= 0x10
        with pytest.raises(api.Error, match="is damaged"):
            loaded(tmp_path, damaged)


@pytest.mark.parametrize("length", [4, 20, 48, 500, -1])
def test_a_cut_file_is_noticed(tmp_path, content, length):
    with pytest.raises(api.Error, match="is damaged"):
        loaded(tmp_path, content[:length])


def test_a_newer_format_asks_for_an_upgrade(tmp_path, content):
    with pytest.raises(api.Error, match=rf"(?s)format version {FORMAT_VERSION + 1}.*upgrade"):
        loaded(tmp_path, content[:4] + (FORMAT_VERSION + 1).to_bytes(4, "little") + content[8:])


@pytest.mark.parametrize("other", [b"", b"func.func @main() { return }"])
def test_another_kind_of_file_is_refused(tmp_path, other):
    with pytest.raises(api.Error, match="not a tpu-opt executable"):
        loaded(tmp_path, other)


def test_missing_files_and_folders_are_errors(tmp_path, content):
    with pytest.raises(api.Error, match="cannot read"):
        api.load(tmp_path / "missing.tpux")
    with pytest.raises(api.Error, match="cannot write"):
        loaded(tmp_path, content).save(tmp_path / "missing" / "model.tpux")


def test_the_metadata_describes_the_program(tmp_path):
    def product(rows):
        graph = api.Graph()
        return graph.finish(graph.argument((rows, 512), "bf16") @ graph.argument((512, 512), "bf16"))

    executable = api.compile(product(2048), target="v6e")
    metadata = loaded(tmp_path, executable.to_bytes()).metadata
    assert (metadata["chip"], metadata["flops"]) == ("v6e", 2 * 2048 * 512 * 512)
    assert metadata["compiler"] == version("tpu-opt") and "tpu-lower" in metadata["passes"]
    assert metadata["memory"]["hbm"] == 2 * (2 * 2048 + 512) * 512
    assert 0.5 < metadata["estimated_microseconds"] / executable.estimate()["microseconds"] < 2
    assert len(metadata["hash"]) == 64 and metadata["hash"] != api.compile(product(8), target="v6e").metadata["hash"]


def test_a_lost_version_is_noticed(tmp_path, content):
    with pytest.raises(api.Error, match="is damaged"):
        loaded(tmp_path, content[:4] + bytes(4) + content[8:])
