"""Searches in any graph."""

from collections.abc import Callable, Hashable, Iterable, Iterator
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
