"""Batches and sweeps on a real Dask cluster of local processes. `make test-dask` runs this."""

import json
import time

import pytest
from distributed import Client, LocalCluster
from tpu_opt import api
from tpu_opt.tools import compile


def chain(length):
    graph = api.Graph()
    return graph.finish(*(graph.argument([8 * n, 128]).tanh() for n in range(1, length + 1)))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Without a dashboard Dask still serves its health over HTTP, so that too is kept on loopback.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs=quiet,
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster


def test_a_batch_reports_cancels_and_survives_a_failure(cluster):
    with Client(cluster) as client, api.Batch(client.get_executor(pure=False), jobs=2) as batch:
        long = batch.submit(chain(2000), cache=False)
        bad, good = batch.submit("func.func @main( {"), batch.submit(chain(2), target="v4")
        assert good.result().to_bytes() == api.compile(chain(2), target="v4", cache=False).to_bytes()
        assert bad.error().position.line == 1
        wait_until(lambda: long.status().phase)
        assert long.status().state == "running" and long.cancel()
        batch.close()
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()))
    assert [job.status().state for job in batch.jobs] == ["cancelled", "failed", "done"]


def test_a_sweep_gives_the_same_table_as_without_dask(cluster, tmp_path):
    def table(*flags):
        axes = ["--sweep=target=v4,v5e", "--sweep=opt_level=0,2", "--no-cache"]
        assert compile.main(["examples/mlp.mlir", *axes, *flags, "-o", str(tmp_path / "out.json")]) == 0
        return [row | {"compile_seconds": 0} for row in json.loads((tmp_path / "out.json").read_text())]

    assert len(rows := table("--dask", cluster.scheduler_address)) == 4 and rows == table("--jobs=1")
