"""Searches in any graph."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yields the starts and all that follows from them, each once, and before asking what follows it."""
    pending, seen = list(starts), set[Node]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += following(node)


def post_order(starts: Iterable[Node], needed: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yields the starts and all that they need, depth first, each once and after what it needs."""
    seen, path, rests = set[Node](), list[Node](), [iter(starts)]
    while rests:
        if (node := next((node for node in rests[-1] if node not in seen), None)) is not None:
            seen.add(node)
            path.append(node)
            rests.append(iter(needed(node)))
        elif rests.pop() and path:
            yield path.pop()


def best_subset(gains: Mapping[Node, int], links: Mapping[tuple[Node, Node], int]) -> set[Node]:
    """Finds the smallest set with the most gain, if a link costs its price when only its first node is in the set.

    This is a minimum cut. Each gain flows along the links to the nearest losses, and what it then still reaches is in.
    """
    left, chosen = dict(gains), set[Node]()
    room: dict[Node, dict[Node, int]] = defaultdict(lambda: defaultdict(int))
    for (first, second), price in links.items():
        room[first][second] += price
    for source in gains:
        while left[source] > 0 and source not in chosen:
            came_from, queue = {source: source}, [source]
            for node in queue:
                if left[node] < 0:
                    break
                new = [x for x, price in room[node].items() if price > 0 and x not in came_from and x not in chosen]
                came_from.update(dict.fromkeys(new, node))
                queue += new
            else:
                chosen.update(queue)
                break
            path = [node]
            while path[-1] is not source:
                path.append(came_from[path[-1]])
            amount = min(left[source], -left[node], *(room[a][b] for b, a in pairwise(path)))
            left[source], left[node] = left[source] - amount, left[node] + amount
            for b, a in pairwise(path):
                room[a][b], room[b][a] = room[a][b] - amount, room[b][a] + amount
    return chosen
