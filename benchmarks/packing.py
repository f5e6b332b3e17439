"""The packer's height above the lower bound, and its CPU time, on generated instances."""

import random
import time

import numpy as np
from tpu_opt import api
from tpu_opt.passes.memory.packing import Interval, height, lower_bound, pack
from tpu_opt.passes.memory.packing.packer import first_fit
from tpu_opt.passes.memory.packing.problem import groups

TIME_LIMIT = 3.0


def tiling(rng: random.Random, count: int) -> list[Interval]:
    """A rectangle cut into pieces, so that a packing without any gap exists."""
    pieces = [(0, 1 << 20, 1 << 20)]
    while len(pieces) < count:
        (place,) = rng.choices(range(len(pieces)), [(end - start) * size for start, end, size in pieces])
        (start, end, size), share = pieces.pop(place), rng.uniform(0.2, 0.8)
        if rng.random() < 0.5:
            pieces += [(start, cut := start + int((end - start) * share), size), (cut, end, size)]
        else:
            pieces += [(start, end, cut := int(size * share)), (start, end, size - cut)]
    return pieces


def training(rng: random.Random, count: int) -> list[Interval]:
    """Temporaries of a few kernels, and a third of the forward pass saved for the backward one."""
    saved = [2 * i < count and rng.random() < 0.33 for i in range(count)]
    return [(i, count - i if saved[i] else i + rng.randint(2, 9), 512 << rng.randrange(12)) for i in range(count)]


def scattered(rng: random.Random, count: int) -> list[Interval]:
    """Unrelated lifetimes and sizes, with about 40 buffers live."""
    return [(i, i + 1 + int(rng.expovariate(1 / 40)), rng.randint(1, 1000)) for i in range(count)]


def largest_first(buffers: list[Interval]) -> int:
    return max(group.height(first_fit(group, np.argsort(-group.sizes, kind="stable"))) for group in groups(buffers))


def main() -> None:
    print(f"| Instance | Buffers | Largest first | One heuristic | In the compiler | {TIME_LIMIT:g} s |\n{'|---' * 6}|")
    cases = [(tiling, 100), (tiling, 400), (training, 400), (training, 100_000), (scattered, 400), (scattered, 100_000)]
    for make, count in cases:
        buffers = make(random.Random(0), count)
        bound = lower_bound(buffers)
        cells = [f"{largest_first(buffers) / bound:.3f}" if count < 10_000 else ""]
        for limit in (0, None, TIME_LIMIT) if count < 10_000 else (0,):
            start = time.process_time()
            offsets = pack(buffers) if limit is None else api.pack_buffers(buffers, time_limit=limit)
            cells.append(f"{height(buffers, offsets) / bound:.3f} ({time.process_time() - start:.2f} s)")
        print("|", " | ".join([make.__name__, f"{count:,}", *cells, "", ""][:6]), "|")


if __name__ == "__main__":
    main()
