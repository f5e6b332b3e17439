"""Programs that stress the memory planner: many arrays of one shape, updated, carried, donated and returned."""

import random

import numpy as np
from tpu_opt import api
from tpu_opt.dialects.modules import DONATED, entry_function
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, UnitAttr

SHAPES = [(16, 128), (40, 256), (21, 130), (3, 10, 128), (300,), (2, 16, 200)]


def donate(module, places):
    function = entry_function(module)
    marks = [DictionaryAttr({DONATED: UnitAttr()} if arg.index in places else {}) for arg in function.args]
    function.properties["arg_attrs"] = ArrayAttr(marks)
    return module


class MemoryProgram:
    """Its arithmetic is exact, so that any misplaced byte shows."""

    def __init__(self, seed):
        self.rng, self.graph = random.Random(seed), api.Graph()
        self.dims, dtype = self.rng.choice(SHAPES), self.rng.choice(["i32", "i32", "i16", "i8"])
        arguments = [self.graph.argument(self.dims, dtype) for _ in range(self.rng.randint(1, 3))]
        self.index = self.graph.argument((), "i32")
        values = self.grow(arguments, self.rng.randint(3, 9), depth=0)
        results = [values[-1], *self.rng.choices(values, k=self.rng.randint(0, 3))]
        self.rng.shuffle(results)
        donated = [place for place in range(len(arguments)) if self.rng.random() < 0.6]
        self.module = donate(self.graph.finish(*results), donated)
        data = np.random.default_rng(seed)
        self.inputs = [data.integers(-99, 99, self.dims).astype(x.dtype) for x in arguments]
        self.inputs.append(np.int32(self.rng.randint(0, 2)))

    def grow(self, values, count, depth):
        values = list(values)
        steps = [self.mix, self.mix, self.mix, self.shift, self.update, self.flip, self.reshape]
        for _ in range(count):
            x, y = self.rng.choice(values[-2:]), self.rng.choice(values)
            if depth < 2 and self.rng.random() < 0.2:
                values += self.rng.choice([self.loop, self.branch])(x, y, values, depth + 1)
            else:
                values.append(self.rng.choice(steps)(x, y))
        return values

    def mix(self, x, y):
        return x * 3 + y

    def flip(self, x, y):
        return x.reverse([self.rng.randrange(x.rank)]) - y

    def reshape(self, x, y):
        return (x.reshape([-(-x.shape.size // self.dims[0]), self.dims[0]]) + 1).reshape(self.dims) ^ y

    def shift(self, x, y):
        """A window that hangs over the edge."""
        dim, by = self.rng.randrange(x.rank), self.rng.choice([-1, 1])
        low = [by * (d == dim) for d in range(x.rank)]
        return x.pad(0, low, [-n for n in low]) + y

    def update(self, x, y):
        """Writes a part of `y`, which may be `x` itself, a little further on."""
        dim = self.rng.randrange(x.rank)
        part = y.slice_in(dim, 0, self.rng.randint(1, self.dims[dim] - 1))
        start = self.rng.choice([1, self.index])
        return x.dynamic_update_slice(part, [start if d == dim else 0 for d in range(x.rank)])

    def loop(self, x, y, outside, depth):
        def body(_, a, b):
            values = self.grow([self.rng.choice(outside), a, b], self.rng.randint(0, 3), depth)
            return self.rng.choice([[b, a], [values[-1], a], [b, values[-1]], [values[-1], b], values[-2:], [a, a]])

        return self.graph.for_loop(3, [x, y], body)

    def branch(self, x, y, _, depth):
        count = self.rng.randint(1, 2)

        def one():
            values = self.grow([x, y], self.rng.randint(0, 2), depth)
            return [values[-1], self.rng.choice(values)][:count]

        return self.graph.case(self.index, one, one)


def training_step(layers=4, rows=256, width=128):
    """A tanh network's forward and backward passes, and an update of its donated weights."""
    graph = api.Graph()
    x = graph.argument([rows, width])
    weights = [graph.argument([width, width]) for _ in range(layers)]
    # The first row is masked in place, which cannot be done again.
    activations = [(x + x).dynamic_update_slice(graph.constant(np.zeros((1, width), np.float32)), [0, 0])]
    for weight in weights:
        activations.append((activations[-1] @ weight).tanh())
    gradient, updated = activations[-1], []
    for weight, before, after in reversed(list(zip(weights, activations, activations[1:]))):
        gradient = gradient * (1 - after * after)
        updated.append(weight - before.transpose([1, 0]) @ gradient * 0.01)
        gradient = gradient @ weight.transpose([1, 0])
    data = np.random.default_rng(0)
    inputs = [data.normal(size=t.dims).astype(np.float32) / 8 for t in (x, *weights)]
    return donate(graph.finish(*reversed(updated)), range(1, layers + 1)), inputs
