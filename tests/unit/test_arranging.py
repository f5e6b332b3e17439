"""`xla-arrange`: any choice of arrangements keeps the values, and the chosen ones are quick."""

import random
from itertools import combinations

import pytest
from random_programs import RandomProgram
from test_properties import assert_same, seeds
from tpu_opt import api
from tpu_opt.api.compiler import retarget
from tpu_opt.dialects import tpu
from tpu_opt.dialects.modules import entry_function, new_context
from tpu_opt.dialects.verifier import verify
from tpu_opt.passes.layout.arranging.arrange import rearrange
from tpu_opt.passes.layout.arranging.arrangements import Digit, joined, plain
from tpu_opt.passes.layout.arranging.graph import Graph
from tpu_opt.passes.layout.arranging.search import Search
from tpu_opt.passes.pipeline.options import Options
from tpu_opt.support.graphs import best_subset


def any_arrangement(rng, dims):
    """Cuts some dimensions in two, shuffles the digits, and joins some neighbours."""
    digits = []
    for ((d, _, n),) in plain(dims):
        low = rng.choice([1, rng.choice([k for k in range(1, n + 1) if n % k == 0])])
        digits += [digit for digit in (Digit(d, low, n // low), Digit(d, 1, low)) if digit.size > 1]
    rng.shuffle(digits)
    axes = []
    for digit in digits:
        axes.append(joined((*axes.pop(), digit)) if axes and rng.random() < 0.3 else (digit,))
    return tuple(axes)


def arranged_at_random(module, rng):
    retarget(module, options := Options.of())
    for step in options.passes_for("optimized"):
        if step.name == "xla-arrange":
            break
        step.apply(new_context(), module)
    graph = Graph(function := entry_function(module), tpu.target_of(module))
    search = Search(graph)
    for node in rng.sample(graph.nodes, len(graph.nodes) // 2):
        if (wish := any_arrangement(rng, node.dims)) and (found := node.fitted(wish)):
            search.choice.update(item for item in search.spread(node, found).items() if rng.random() < 0.8)
    rearrange(function, graph, search.choice)
    verify(module)


@pytest.mark.parametrize("seed", seeds(40))
def test_any_choice_keeps_the_values(seed):
    program = RandomProgram(seed)
    expected = api.interpret(program.module, *program.inputs)
    arranged_at_random(program.module, random.Random(seed))
    assert_same(api.interpret(program.module, *program.inputs), expected)


@pytest.mark.parametrize("seed", seeds(6))
def test_any_choice_compiles(seed):
    program, rng = RandomProgram(seed), random.Random(seed)
    expected = api.interpret(program.module, *program.inputs)
    arranged_at_random(program.module, rng)
    executable = api.compile(program.module, jobs=1)
    assert_same(executable.run(*program.inputs).outputs, expected)


def test_the_best_subset_is_the_best_of_all():
    rng = random.Random(0)
    for _ in range(50):
        gains = {n: rng.randint(-9, 9) for n in range(6)}
        links = {tuple(rng.sample(range(6), 2)): rng.randint(0, 9) for _ in range(10)}

        def worth(chosen, gains=gains, links=links):
            return sum(map(gains.get, chosen)) - sum(
                n for (a, b), n in links.items() if a in chosen and b not in chosen
            )

        assert worth(best_subset(gains, links)) == max(worth(x) for n in range(7) for x in combinations(range(6), n))
