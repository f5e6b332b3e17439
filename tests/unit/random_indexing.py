"""Random gathers and scatters whose indices are arguments, or known and more or less regular."""

import math
import random

import numpy as np
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.support.shapes import as_dtype

SIZES = [1, 2, 3, 5, 8, 9, 16, 17, 40, 128, 130, 256, 512, 1100]
MOST_ELEMENTS = 20_000


class RandomIndexing:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.arrays = api.Graph(), []
        self.dtype = as_dtype(self.rng.choice(["f32", "f32", "bf16", "bf16", "i8", "i32", "i1", "f16", "i64"]))
        result = self.rng.choice([self.gather, self.gather, self.scatter, self.chain, self.gradient])()
        self.module = self.graph.finish(self.followed(result))

    def dims(self, rank, most=MOST_ELEMENTS):
        dims = []
        for _ in range(rank):
            dims.append(self.rng.choice([n for n in SIZES if n * math.prod(dims) <= max(most, 1)]))
        return self.rng.sample(dims, rank)

    def argument(self, array):
        self.arrays.append(array)
        return self.graph.argument(array.shape, array.dtype)

    def values(self, dims, spread=100):
        array = np.asarray(self.numbers.integers(-spread, spread + 1, dims), np.float32)
        if self.dtype.name.startswith(("float", "bfloat")):
            array.flat[self.numbers.integers(0, array.size, 3)] = [np.nan, -np.inf, -0.0]
        return self.argument(array > 0 if self.dtype == bool else array.astype(self.dtype))

    def regular(self, length, size):
        """A row of indices: evenly spaced, repeated, cyclic, reflected, or at random."""
        i, k = np.arange(length), self.rng.choice([2, 3, 4])
        rows = [i, i, -i, i * k, i // k, i % k, i // k * (k + 1) + i % k, (i + k) % length, abs(i - k), i ^ 1, i * 0]
        return self.rng.choice([*rows, i * size // length, self.numbers.integers(0, size, length)])

    def indices(self, batch, sizes):
        columns = []
        for size in sizes:
            terms = [self.regular(n, size) * (self.rng.random() < 0.7) for n in batch]
            column = np.broadcast_to(sum(np.ix_(*terms), np.int64(0)), batch)
            columns.append(column - column.min() + self.rng.choice([0, 0, 1]))
        if self.rng.random() < 0.6:
            return self.graph.constant(np.stack(columns, -1), np.int32)
        return self.argument(self.numbers.integers(-2, np.add(sizes, 2), (*batch, len(sizes))).astype(np.int32))

    def indexed(self, x):
        """The dimensions that get an index, the size of a window, and the indices."""
        indexed = self.rng.sample(range(x.rank), self.rng.randint(1, min(x.rank, 2)))
        window = [min(n, self.rng.choice([1, 1, 1, 3])) if d in indexed else n for d, n in enumerate(x.dims)]
        batch = self.dims(self.rng.randint(1, 2), MOST_ELEMENTS // math.prod(window))
        return indexed, window, self.indices(batch, [x.dims[d] for d in indexed])

    def gather(self):
        x = self.values(self.dims(self.rng.randint(1, 3)))
        indexed, window, indices = self.indexed(x)
        offset_dims = sorted(self.rng.sample(range(x.rank + indices.rank - 1), x.rank))
        fields = {"start_index_map": indexed, "index_vector_dim": indices.rank - 1, "slice_sizes": window}
        return self.graph.op(xla.GatherOp, [x, indices], offset_dims=offset_dims, **fields)

    def scatter(self):
        x = self.values(self.dims(self.rng.randint(1, 3), 3000))
        indexed, window, indices = self.indexed(x)
        # Sums of narrow floats would round differently in another order.
        adds = [api.Tensor.__add__] * 2 * (self.dtype.name not in ("bfloat16", "float16"))
        combine = self.rng.choice([lambda old, new: new, api.Tensor.maximum, api.Tensor.minimum, *adds])
        return self.graph.op(
            xla.ScatterOp,
            [x if self.rng.random() < 0.7 else x.like(0), indices, self.values([*indices.dims[:-1], *window], 3)],
            regions=[self.graph.region([x.shape.with_dims(())] * 2, combine)],
            update_window_dims=range(indices.rank - 1, indices.rank - 1 + x.rank),
            scatter_dims_to_operand_dims=indexed,
            index_vector_dim=indices.rank - 1,
        )

    def gradient(self):
        """Adds overlapping windows into zeros, or the updates of a batch that shares its indices."""
        (rows, first, second), steps = self.dims(3, 6000), self.rng.choices([0, 1, 1, -1, 2, 3, -4], k=2)
        targets = sum(np.ix_(np.arange(first) * steps[0], np.arange(second) * steps[1]))
        indices, updates = self.graph.constant(targets - targets.min(), np.int32), self.values([rows, first, second], 1)
        fields = {"update_window_dims": [0], "index_vector_dim": 2}
        if self.rng.random() < 0.3:
            indices = indices.broadcast(updates.dims)
            fields = {"input_batching_dims": [0], "scatter_indices_batching_dims": [0], "index_vector_dim": 3}
        combine = api.Tensor.maximum if self.dtype.name in ("bfloat16", "float16") else api.Tensor.__add__
        return self.graph.op(
            xla.ScatterOp,
            [self.graph.full(0, updates.shape.with_dims([rows, int(np.ptp(targets)) + 2])), indices, updates],
            regions=[self.graph.region([updates.shape.with_dims(())] * 2, combine)],
            inserted_window_dims=[1],
            scatter_dims_to_operand_dims=[1],
            **fields,
        )

    def chain(self):
        """A repeat, a swap, a roll or an interleaving along the lanes, or the shift of relative positions."""
        (batch, rows), k = self.dims(2, 60), self.rng.choice([2, 3, 4])
        length = self.rng.choice([6, 64, 130, 256, 384])
        x = self.values([batch, rows, length])
        match self.rng.randrange(5):
            case 0:
                return x.broadcast([*x.dims, k], range(3)).reshape([batch, rows, length * k])
            case 1:
                return x.reshape([batch, rows, length // 2, 2]).reverse([3]).reshape(x.dims)
            case 2:
                return self.graph.concatenate([x.slice_in(2, k, length), x.slice_in(2, 0, k)], 2)
            case 3:
                parts = [self.values([*x.dims, 1]) for _ in range(k)]
                return self.graph.concatenate(parts, 3).reshape([batch, rows, length * k])
        shifted = x.reshape([batch, length, rows]).slice_in(1, 1, length).reshape([batch, rows, length - 1])
        return shifted.slice_in(2, 0, max(length - rows, 1))

    def followed(self, x):
        """Adds an op that moves or cuts the boxes of a kernel that it joins."""
        d = self.rng.randrange(x.rank)
        margins = [3 * (e == d) for e in range(x.rank)]
        order, fill = self.rng.sample(range(x.rank), x.rank), x.builder.full(1, x.shape.with_dims(()))
        followers = [
            lambda: x,
            lambda: x.transpose(order),
            lambda: x.reverse([d]),
            lambda: x.slice_in(d, x.dims[d] // 3, x.dims[d], 2),
            lambda: x.pad(fill, margins, margins),
            lambda: x.max(d),
        ]
        return self.rng.choice(followers)()
