"""The parts of tpu-sim that need no JAX, and its life as a process. tests/slow/simulated_jax.py runs JAX programs."""

import json
import signal
import subprocess
import sys

import pytest
from tpu_opt import api
from tpu_opt.api.sim.devices import SimulatedSlice
from tpu_opt.api.sim.ledger import Ledger
from tpu_opt.api.sim.pjrt.protos import assignment_in
from tpu_opt.frontend.shardings import gspmd_text
from tpu_opt.tools import sim

TPU_SIM = [sys.executable, "-c", "import sys; from tpu_opt.tools.sim import main; sys.exit(main())"]


def devices(**options):
    return SimulatedSlice(api.Options(**options), False, 1, Ledger(False)).devices


def test_devices_are_listed_by_host_as_on_a_real_slice():
    assert [d.coords[:2] for d in devices(num_chips=16)[:6]] == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (3, 0)]
    assert [(d.coords, d.core_on_chip) for d in devices(target="7x")] == [((0, 0, 0), 0), ((0, 0, 0), 1)]
    assert [(d.kind, d.cores) for d in devices(target="v4", num_chips=3)] == [("TPU v4", 2)] * 3


def test_the_devices_of_a_program_are_read_from_its_options():
    assignment = b"\x08\x01\x10\x02" + b"\x1a\x04\x0a\x02\xac\x02" + b"\x1a\x03\x0a\x01\x00"
    build = b"\x20\x01\x28\x02\xa5\x01\0\0\0\0\x4a" + bytes([len(assignment)]) + assignment
    assert assignment_in(b"\x10\x01\x1a" + bytes([len(build)]) + build) == ([300, 0], assignment)


def test_a_sharding_along_one_axis_has_no_transposition_which_xla_would_refuse():
    assert gspmd_text((((4, 1),), ()), 4) == "{devices=[4,1]<=[4]}"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.py"], "cannot read 'absent.py'"),
        (["-m", "absent.module"], "there is no module 'absent.module'"),
        (["--chips=300", "script.py"], "a pod of v5e has 256 chips"),
        (["--chips=4", "--topology=2x4", "script.py"], "has 8 chips, not 4"),
        (["--stats=no/s.json", "script.py"], "its folder does not exist"),
        (["--report=other.txt", "script.py"], "cannot make the folder"),
        (["--batch-arguments=0", "script.py"], "the JAX program decides"),
    ],
)
def test_a_mistake_is_reported_before_the_script_runs(arguments, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("script.py", "other.txt"):
        (tmp_path / name).write_text("print('ran')")
    assert sim.main(arguments) == 1
    out, err = capsys.readouterr()
    assert said in err
    assert not out


@pytest.mark.parametrize("arguments", [[], ["--stats=script.py", "script.py"], ["--chip=4", "script.py"]])
def test_bad_usage(arguments):
    with pytest.raises(SystemExit, match="2"):
        sim.main(arguments)


@pytest.mark.slow
def test_a_script_keeps_its_arguments_variables_and_status(tmp_path):
    (tmp_path / "libtpu.py").write_text("raise SystemExit('libtpu was imported')")
    (tmp_path / "script.py").write_text("""
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, numpy as np
jax.distributed.initialize()
alive_at_exit = jax.device_put(np.arange(3)) + 1
print(os.path.isabs(__file__), sys.argv[1:], jax.default_backend(), jax.device_count(), repr(alive_at_exit))
sys.exit(7)
""")
    command = [*TPU_SIM, "--chips=4", "--stats=s.json", "script.py", "--chips=1", "--load", "-m"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "True ['--chips=1', '--load', '-m'] tpu 4 Array([1, 2, 3], dtype=int64)\n"
    assert run.returncode == 7
    assert "on 4 simulated v5e chips" in run.stderr
    stats = json.loads((tmp_path / "s.json").read_text())
    assert [(row["name"], row["calls"], row["emulate"]) for row in stats["executables"]] == [("jit_add", 1, "xla")]
    assert stats["microseconds"] == stats["executables"][0]["microseconds"] > 0


@pytest.mark.slow
def test_a_scripts_threads_are_awaited_and_its_signal_handler_sets_the_status(tmp_path):
    (tmp_path / "script.py").write_text("""
import os, signal, sys, threading, jax, numpy as np

signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
x = jax.device_put(np.ones(8, np.float32))
endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x * x, x)).lower(x).compile()
threading.Thread(target=lambda: (threading.main_thread().join(), -x)).start()
threading.Timer(1, os.kill, (os.getpid(), signal.SIGTERM)).start()
endless(x)
""")
    run = subprocess.run([*TPU_SIM, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 9, run.stderr
    assert "\n  negative " in run.stderr


@pytest.mark.slow
def test_ctrl_c_reaches_the_script_from_a_call_and_from_a_compilation(tmp_path):
    (tmp_path / "script.py").write_text("""
import functools, os, signal, threading, jax, numpy as np

signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
x = jax.device_put(np.ones(8, np.float32))
endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x * x, x)).lower(x).compile()
x + x
for work in (lambda: endless(x), lambda: x + x, lambda: x.sharding.device_set, lambda: jax.device_put(np.ones(3))):
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            work()
    except KeyboardInterrupt:
        print("caught", (x + x).tolist()[0], flush=True)
lowered = jax.jit(lambda x: functools.reduce(lambda y, n: jax.numpy.sort(y * n), range(300), x)).lower(x)
print("compiling", flush=True)
lowered.compile()
""")
    with subprocess.Popen(
        [*TPU_SIM, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        assert [child.stdout.readline() for _ in range(5)] == ["caught 2.0\n"] * 4 + ["compiling\n"]
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)
        child.send_signal(signal.SIGINT)
        said = child.stderr.read()
    assert child.returncode == 130, said
    assert "KeyboardInterrupt\ntpu-sim: " in said
