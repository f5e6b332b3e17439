"""Has Google's libtpu compile modules from `--emit=pallas`, ahead of time, and prints its memory analysis.

python benchmarks/exports_peer.py CHIP[,CHIP] MODULE.py...

It needs jax and libtpu, but neither a TPU nor tpu-opt. Nothing is run.
"""

import importlib
import runpy
import sys
import time
from pathlib import Path

from peer import TOPOLOGIES, keep_offline


def main(chips: list[str], files: list[str]) -> int:
    keep_offline(chips[0])
    jax, topologies = map(importlib.import_module, ("jax", "jax.experimental.topologies"))
    failures = 0
    for chip in chips:
        sharding = jax.sharding.SingleDeviceSharding(
            topologies.get_topology_desc(TOPOLOGIES[chip][0], "tpu").devices[0]
        )
        for file in files:
            module, start = runpy.run_path(file), time.process_time()
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in module["ARGUMENTS"]]
            try:
                compiled = jax.jit(module["main"], donate_argnums=module["DONATED"]).trace(*shapes).lower().compile()
                kernels = compiled.as_text().count('custom_call_target="tpu_custom_call"')
                outcome = (
                    f"{kernels} kernel(s), {compiled.memory_analysis().temp_size_in_bytes / 1e6:.1f} MB of temporaries"
                )
            except Exception as error:  # Pallas and libtpu refuse with many types
                failures, outcome = failures + 1, f"REFUSED: {str(error)[:600]}"
            print(f"{chip} {Path(file).stem:20} {time.process_time() - start:5.1f} s  {outcome}", flush=True)
    return failures


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[1].split(",")) <= set(TOPOLOGIES):
        sys.exit(f"usage: exports_peer.py {'|'.join(TOPOLOGIES)}[,...] MODULE.py...")
    sys.exit(main(sys.argv[1].split(","), sys.argv[2:]) > 0)
