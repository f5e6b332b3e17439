"""Small computations on a tensor of rank 3, each in several spellings that give the same values.

A spelling takes the tensor and one of its dimensions, whose size is a multiple of 4. The first one is the plainest.
"""

import math
import random
from functools import partial

from tpu_opt import api
from tpu_opt.dialects import xla


def replaced(dims, d, *sizes):
    return (*dims[:d], *sizes, *dims[d + 1 :])


def along(d, amount, rank=3):
    return [amount * (e == d) for e in range(rank)]


def halves(x, d):
    n = x.dims[d]
    return x.slice_in(d, 0, n // 2), x.slice_in(d, n // 2, n)


def spread(x, d, like):
    return x.broadcast(like.dims, [e for e in range(3) if e != d])


def taken(x, d, places, length=None):
    """Gathers along `d`, at the indices that `places` makes of an iota."""
    indices = places(x.builder.iota([length or x.dims[d]], 0))
    fields = {"offset_dims": [e for e in range(3) if e != d], "collapsed_slice_dims": [d], "start_index_map": [d]}
    return x.builder.op(xla.GatherOp, [x, indices], index_vector_dim=1, slice_sizes=replaced(x.dims, d, 1), **fields)


def transposed(spelling, order, x, d):
    return spelling(x.transpose(order), order.index(d)).transpose([order.index(e) for e in range(3)])


def with_the_others_merged(spelling, x, d):
    """Merges two neighbouring dimensions that the computation does not work along, if there are such."""
    a, b, c = x.dims
    if d == 1:
        return spelling(x, d)
    result = spelling(x.reshape((a, 1, b * c) if d == 0 else (1, a * b, c)), d)
    return result.reshape(replaced(x.dims, d, result.dims[d]))


def in_halves(spelling, x, d):
    other = (d + 1) % 3
    return x.builder.concatenate([spelling(half, d) for half in halves(x, other)], other)


def polynomial(x, d):
    return (x * x + 1) * x


def centred(x, d, total=lambda x, d: x.max(d)):
    return x - spread(total(x, d), d, x)


def weights(x, d):
    return x.builder.weights(x.dims[d], x.dtype)


def projected(x, d, w=None):
    w = weights(x, d) if w is None else w
    return x.dot(w, ([d], [0])).transpose([*range(d), 2, *range(d, 2)])


def projected_from_the_left(x, d):
    return weights(x, d).dot(x, ([0], [d])).transpose([*range(1, d + 1), 0, *range(d + 1, 3)])


def projected_by_convolution(x, d):
    w, rows = weights(x, d), x.transpose([*range(d), *range(d + 1, 3), d])
    plain = {"strides": [1], "low": [0], "high": [0], "lhs_dilation": [1], "rhs_dilation": [1]}
    result = x.builder.op(xla.ConvolutionOp, [rows, w.reshape((1, *w.dims))], **plain)
    return result.transpose([*range(d), 2, *range(d, 2)])


def pooled(x, d):
    init = x.builder.full(-math.inf, x.shape.with_dims(()))
    region, window = x.builder.region([init.shape] * 2, api.Tensor.maximum), [1 + n for n in along(d, 1)]
    plain = {"low": [0] * 3, "high": [0] * 3, "base_dilation": [1] * 3, "window_dilation": [1] * 3}
    return x.builder.op(xla.ReduceWindowOp, [x, init], regions=[region], window=window, strides=window, **plain)


def in_pairs(x, d):
    return x.reshape(replaced(x.dims, d, x.dims[d] // 2, 2))


def doubled(x, d, pairs):
    return pairs.reshape(replaced(x.dims, d, 2 * x.dims[d]))


def zeros(x, d, size):
    return x.builder.full(0, x.shape.with_dims(replaced(x.dims, d, size)))


COMPUTATIONS = {
    "polynomial": {
        "plain": polynomial,
        "re-associated": lambda x, d: x * (x * x) + x,
        "flattened": lambda x, d: polynomial(x.reshape([x.shape.size]), 0).reshape(x.dims),
        "in pairs": lambda x, d: polynomial(in_pairs(x, d), 0).reshape(x.dims),
        "gathered": lambda x, d: polynomial(taken(x, d, lambda i: i), d),
    },
    "centred": {
        "plain": centred,
        "re-associated": partial(centred, total=lambda x, d: api.Tensor.maximum(*(y.max(d) for y in halves(x, d)))),
        "in groups": partial(
            centred, total=lambda x, d: x.reshape(replaced(x.dims, d, 4, x.dims[d] // 4)).max(d + 1).max(d)
        ),
    },
    "projected": {
        "plain": projected,
        "from the left": projected_from_the_left,
        "a convolution": projected_by_convolution,
        "half the depth": lambda x, d: api.Tensor.__add__(
            *map(projected, halves(x, d), (d, d), halves(weights(x, d), 0))
        ),
        "half the width": lambda x, d: x.builder.concatenate([projected(x, d, w) for w in halves(weights(x, d), 1)], d),
    },
    "every other": {
        "plain": lambda x, d: x.slice_in(d, 1, x.dims[d], 2),
        "in pairs": lambda x, d: in_pairs(x, d).at(1, d + 1),
        "gathered": lambda x, d: taken(x, d, lambda i: 2 * i + 1, x.dims[d] // 2),
    },
    "pooled": {
        "plain": pooled,
        "in pairs": lambda x, d: in_pairs(x, d).max(d + 1),
        "sliced": lambda x, d: x.slice_in(d, 0, x.dims[d], 2).maximum(x.slice_in(d, 1, x.dims[d], 2)),
    },
    "repeated": {
        "plain": lambda x, d: doubled(
            x, d, x.broadcast(replaced(x.dims, d, x.dims[d], 2), [e + (e > d) for e in range(3)])
        ),
        "stacked": lambda x, d: doubled(
            x, d, x.builder.concatenate([x.reshape(replaced(x.dims, d, x.dims[d], 1))] * 2, d + 1)
        ),
        "gathered": lambda x, d: taken(x, d, lambda i: i / 2, 2 * x.dims[d]),
        "padded": lambda x, d: api.Tensor.__add__(
            *(x.pad(0, along(d, n), along(d, 1 - n), along(d, 1)) for n in (0, 1))
        ),
    },
    "rolled": {
        "plain": lambda x, d: x.builder.concatenate([x.slice_in(d, 3, x.dims[d]), x.slice_in(d, 0, 3)], d),
        "gathered": lambda x, d: taken(x, d, lambda i: (i + 3) % x.dims[d]),
        "padded": lambda x, d: api.Tensor.__add__(*(x.pad(0, along(d, n), along(d, -n)) for n in (-3, x.dims[d] - 3))),
        "twice and sliced": lambda x, d: x.builder.concatenate([x, x], d).slice_in(d, 3, 3 + x.dims[d]),
    },
    "reversed": {
        "plain": lambda x, d: x.reverse([d]),
        "gathered": lambda x, d: taken(x, d, lambda i: x.dims[d] - 1 - i),
        "swapped halves": lambda x, d: x.builder.concatenate([y.reverse([d]) for y in halves(x, d)[::-1]], d),
    },
    "padded": {
        "plain": lambda x, d: x.pad(0, along(d, 3), along(d, 1)),
        "concatenated": lambda x, d: x.builder.concatenate([zeros(x, d, 3), x, zeros(x, d, 1)], d),
        "updated": lambda x, d: zeros(x, d, x.dims[d] + 4).dynamic_update_slice(x, along(d, 3)),
    },
    "accumulated": {
        "plain": lambda x, d: x.cumulative(xla.MaximumOp, d),
        "backwards": lambda x, d: x.reverse([d]).cumulative(xla.MaximumOp, d, True).reverse([d]),
    },
}
for _spellings in COMPUTATIONS.values():
    _spellings["transposed"] = partial(transposed, _spellings["plain"], [0, 2, 1])
    _spellings["rotated"] = partial(transposed, _spellings["plain"], [2, 0, 1])
    _spellings["merged"] = partial(with_the_others_merged, _spellings["plain"])
    _spellings["in halves"] = partial(in_halves, _spellings["plain"])


class _Graph(api.Graph):
    """Gives every spelling of a projection the same argument for its weights."""

    def weights(self, size, dtype):
        if len(self.block.args) == 1:
            self.argument([size, size], dtype)
        return api.Tensor(self, self.block.args[1])


def program(computation, spelling, dims, dim, dtype):
    """The computation stands between two elementwise ops, as it would in a model."""
    graph = _Graph()
    return graph.finish(-COMPUTATIONS[computation][spelling](abs(graph.argument(dims, dtype)), dim))


def random_case(seed):
    """Draws a computation, sizes that are large enough to outweigh launches, a dimension and a type."""
    rng = random.Random(seed)
    rows, columns = rng.choice([64, 200, 512]), rng.choice([128, 384, 1000, 1024])
    dims = (max((1 << 22) // (rows * columns) // 4, 1) * 4, rows, columns)
    return sorted(COMPUTATIONS)[seed % len(COMPUTATIONS)], dims, rng.randrange(3), rng.choice(["f32", "bf16"])
