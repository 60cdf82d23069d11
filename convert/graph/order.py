"""The topological orders in which ONNX Runtime and AMD's plugin visit a graph's nodes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from convert.graph.flow import Graph, Node


class _Indexed(Protocol):
    index: int


Unit = TypeVar("Unit", bound=_Indexed)
Item = TypeVar("Item")


def runtime_order(graph: Graph) -> list[Node]:
    """Do not change the list: it is shared until the graph changes."""
    if graph.sorted_nodes is None:
        graph.sorted_nodes = depth_first(list(graph.nodes), Node.predecessors)
    return graph.sorted_nodes


def depth_first(units: Sequence[Unit], predecessors: Callable[[Unit], Iterable[Unit]]) -> list[Unit]:
    """ONNX Runtime's order: walk back from the units that nothing reads, the newest first at each fork."""
    sources = {unit: list(predecessors(unit)) for unit in units}
    read = {source for found in sources.values() for source in found}
    stack = [(unit, False) for unit in units if unit not in read]
    seen, order = set(), []
    while stack:
        unit, finished = stack.pop()
        if finished:
            order.append(unit)
        elif unit not in seen:
            seen.add(unit)
            stack.append((unit, True))
            found = sources[unit]
            if len(found) > 1:
                found.sort(key=lambda source: source.index)
            stack += [(source, False) for source in found if source not in seen]
    return order


def breadth_first(items: Sequence[Item], predecessors: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Kahn's order, which the plugin uses. Items in or after a cycle are left out."""
    waiting = {}
    readers: dict[Item, list[Item]] = {item: [] for item in items}
    for item in items:
        sources = dict.fromkeys(predecessors(item))
        waiting[item] = len(sources)
        for source in sources:
            readers[source].append(item)
    ready = deque(item for item in items if not waiting[item])
    order = []
    while ready:
        order.append(ready.popleft())
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return order
