"""The policies of `emulate="xla"`. Where XLA decides otherwise, a pass is left out or gets other options."""

from typing import Any, NamedTuple


class Policy(NamedTuple):
    options: dict[str, Any] | None
    """The options that replace ours, or None to leave the pass out."""
    reason: str


XLA_POLICIES = {
    "xla-simplify": Policy({"regroups": False}, "it neither moves reshapes through dots nor joins ops that were split"),
    "xla-update-in-place": Policy(None, "a scan that takes a cache as xs and gives it as ys copies each layer"),
    "spmd-share-updates": Policy(None, "each chip updates all the weights that it holds"),
    "spmd-collective-matmul": Policy(None, "a collective and its matmul run one after the other"),
    "xla-expand": Policy({"visit_rows": 256}, "a ragged dot fetches its weights again for each short tile of rows"),
    "xla-order-packed": Policy(None, "packed weights keep their default layout"),
    "xla-lower-gathers": Policy(None, "a gather copies a slice for each index, and nothing else becomes a gather"),
    "xla-match-patterns": Policy(None, "softmax does not run online, so attention stores its scores"),
    "xla-arrange": Policy({"only_orders": True}, "its layouts reorder dimensions, and never cut or join them"),
    "xla-fuse-loops": Policy(None, "each trip of a loop launches its kernels"),
    "xla-layouts": Policy(
        {"orders": False, "copies": True}, "arguments and results keep their default layouts, and all arrays are tiled"
    ),
    "xla-fuse": Policy({"as_xla": True}, "it has three kinds of fusion, each within the scoped limit of VMEM"),
    "xla-find-sparsity": Policy(None, "it computes masked blocks too"),
    "tpu-fit-in-hbm": Policy(
        {"offload": False, "as_xla": True}, "it computes values again to fit, but sends none to the host"
    ),
    "tpu-overlap-moves": Policy({"as_xla": True}, "copies to the host have the room that its buffers leave"),
    "tpu-place-on-chip": Policy({"as_xla": True}, "temporaries have only the VMEM beyond the scoped limit"),
    "tpu-assign-buffers": Policy(
        {"as_xla": True}, "a result's place holds one temporary at a time, and a matmul overwrites only an addend"
    ),
    "tpu-prefetch": Policy({"as_xla": True}, "prefetches share that VMEM, and one may serve several kernels"),
}
