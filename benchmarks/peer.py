"""Compiles HLO files with Google's libtpu for one chip, and prints that compiler's own figures as JSON lines.

python benchmarks/peer.py CHIP FILE...

It needs jax and libtpu, but neither a TPU nor tpu-opt. `roofline.py --peer` runs it.
"""

import importlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

TOPOLOGIES = {"v5e": ("v5e:2x2", "v5litepod-4"), "v6e": ("v6e:2x2", "v6e-4")}
_UNKNOWN = 1 << 62
_WARM_UP = "HloModule first\nENTRY main {\n x = f32[128,128] parameter(0)\n ROOT y = f32[128,128] tanh(x)\n}"


def keep_offline(chip: str) -> None:
    """Call it before JAX is imported, or libtpu asks a cloud's metadata server what machine this is."""
    os.environ["TPU_SKIP_MDS_QUERY"], os.environ["TPU_ACCELERATOR_TYPE"] = "true", TOPOLOGIES[chip][1]
    os.environ |= {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_LOG_DIR": "disabled", "JAX_PLATFORMS": "cpu"}


class Peer:
    def __init__(self, chip: str) -> None:
        topology = TOPOLOGIES[chip][0]
        keep_offline(chip)
        self.xla: Any = importlib.import_module("jaxlib._jax")
        self.hlo: Any = importlib.import_module("jaxlib.xla_client").hlo
        self.mlir: Any = importlib.import_module("jax.interpreters.mlir")
        self.device = importlib.import_module("jax.experimental.topologies").get_topology_desc(topology).devices[0]
        self.measure(_WARM_UP)

    def measure(self, hlo: str) -> dict[str, Any]:
        xla = self.xla
        computation = self.hlo.XlaComputation(self.hlo.hlo_module_from_text(hlo).as_serialized_hlo_module_proto())
        stablehlo = xla.mlir.xla_computation_to_mlir_module(computation)
        module = self.mlir.ir.Module.parse(stablehlo, self.mlir.make_ir_context())
        start = time.process_time()
        compiled = self.device.client.compile(module, xla.DeviceList((self.device,)), xla.CompileOptions())
        seconds = time.process_time() - start
        cycles, is_complete = estimated_cycles(compiled.hlo_modules()[0].to_string())
        temporaries = compiled.get_compiled_memory_stats().temp_size_in_bytes
        return {"cycles": cycles, "is_complete": is_complete, "temp_bytes": temporaries, "compile_seconds": seconds}


def estimated_cycles(optimized: str) -> tuple[int, bool]:
    """The sum of the estimates on the kernels, once for each trip of a loop, and whether none was missing."""
    bodies = {name: body for name, body in re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", optimized, re.M | re.S)}
    is_complete = True

    def trips(loop: str) -> int:
        nonlocal is_complete
        condition = bodies[re.findall(r"condition=(%[\w.-]+)", loop)[0]]
        bounds = re.findall(r"s32\[\]\S* constant\((\d+)\)", condition) if "direction=LT" in condition else []
        counts = re.findall(r'"known_trip_count":\{"n":"(\d+)"', loop) or bounds  # these loops count up from 0
        is_complete &= len(counts) == 1
        return int(counts[0]) if len(counts) == 1 else 1

    def cycles(line: str) -> int:
        nonlocal is_complete
        if body := re.search(r" while\(.*body=(%[\w.-]+)", line):
            return trips(line) * sum(map(cycles, bodies[body[1]].splitlines()))
        if (found := re.search(r'"estimated_cycles":"(\d+)"', line)) and int(found[1]) < _UNKNOWN:
            return int(found[1])
        is_complete &= not re.search(r" (fusion|convolution|copy|dynamic-update-slice|reduce|sort)\(", line)
        return 0

    return sum(map(cycles, bodies["ENTRY"].splitlines())), is_complete


def main(chip: str, *files: str) -> None:
    peer = Peer(chip)
    for file in files:
        print(json.dumps(peer.measure(Path(file).read_text())), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in TOPOLOGIES:
        sys.exit(f"usage: peer.py {'|'.join(TOPOLOGIES)} FILE...")
    main(*sys.argv[1:])
