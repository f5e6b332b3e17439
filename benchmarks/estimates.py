"""The CPU time of an estimate, against a loop's trips and the number of chips: python benchmarks/estimates.py

The program is a scan over layers. Each is a tensor-parallel MLP, so on several chips it ends in an all-reduce.
"""

import time

import numpy as np
from tpu_opt import api
from tpu_opt.dialects import pods, xla
from tpu_opt.dialects.tensor import Tensor

TOKENS, WIDTH, HIDDEN = 512, 1024, 256


def scan(layers: int, chips: int) -> api.Executable:
    """Every chip does the same work, however many there are."""
    graph = api.Graph()

    def cross(kind: type[xla.BoundaryOp], x: Tensor) -> Tensor:
        return graph.op(kind, [x], split=[[]] * x.rank, manual=[(chips, 1)]) if chips > 1 else x

    def part(*dims: int) -> Tensor:
        return cross(xla.ToLocalOp, graph.argument(dims, "bf16"))

    def layer(i: Tensor, x: Tensor) -> list[Tensor]:
        first, second = (stack.dynamic_slice_in(0, i, 1).reshape(stack.dims[1:]) for stack in (up, down))
        y = (x @ first) @ second
        return [i + 1, x + (graph.op(xla.AllReduceOp, [y], groups=[[*range(chips)]]) if chips > 1 else y)]

    x, up, down = part(TOKENS, WIDTH), part(layers, WIDTH, HIDDEN), part(layers, HIDDEN, WIDTH)
    _, y = graph.while_loop([graph.constant(0, np.int32), x], lambda i, _: i < layers, layer)
    module = graph.finish(cross(xla.ToGlobalOp, y))
    if chips > 1:
        pods.put(module, pods.CHIPS, chips)
    return api.compile(module, jobs=1, cache=False)


def seconds(executable: api.Executable, every_chip: bool = False) -> str:
    start = time.process_time()
    executable.estimate(every_chip=every_chip)
    return f"{time.process_time() - start:.2f} s"


def main() -> None:
    seconds(scan(2, 4))  # loads the engine
    print("| Chips | 10 trips | 100 trips | 10,000 trips |")
    for chips in (1, 16, 256):
        print(f"| {chips} | {' | '.join(seconds(scan(layers, chips)) for layers in (10, 100, 10_000))} |", flush=True)
    print("\n| Chips | One chip for all, 2 trips | Every chip |")
    for chips in (4, 16, 64):
        print(f"| {chips} | {seconds(executable := scan(2, chips))} | {seconds(executable, True)} |", flush=True)


if __name__ == "__main__":
    main()
