"""Deterministic heuristics for the order in which to merge the nodes of a circuit's graph.

A graph maps each node to the number of wires that it shares with each neighbor. Merging two nodes
creates a new node, numbered after all the others.
"""

import heapq
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial

type Graph = list[dict[int, int]]
type Merge = tuple[int, int]


class MergeTree:
    """A sequence of merges, with node degrees and a cost estimate for the doubled network."""

    def __init__(self, graph: Graph) -> None:
        self.n_leaves = len(graph)
        self.neighbors = {node: dict(edges) for node, edges in enumerate(graph)}
        self.degrees = [sum(edges.values()) for edges in graph]
        self.merges: list[Merge] = []
        self.cost = 0

    def get_merged_degree(self, a: int, b: int) -> int:
        return self.degrees[a] + self.degrees[b] - 2 * self.neighbors[a].get(b, 0)

    def merge(self, a: int, b: int) -> int:
        node, degree = len(self.degrees), self.get_merged_degree(a, b)
        self.cost += 4 ** (degree + self.neighbors[a].get(b, 0))
        edges: dict[int, int] = {}
        for old in (a, b):
            for other, count in self.neighbors.pop(old).items():
                if other not in (a, b):
                    del self.neighbors[other][old]
                    self.neighbors[other][node] = edges[other] = edges.get(other, 0) + count
        self.neighbors[node] = edges
        self.degrees.append(degree)
        self.merges.append((a, b))
        return node

    def iter_post_order(self) -> Iterator[tuple[int, int, int]]:
        """Yield (node, left, right) for each merge, a whole subtree at a time."""
        pending, order = [len(self.degrees) - 1], []
        while pending:
            if (node := pending.pop()) >= self.n_leaves:
                order.append((node, *self.merges[node - self.n_leaves]))
                pending += order[-1][1:]
        return reversed(order)


def find_merge_trees(
    graph: Graph, tracing_nodes: Container[int], chains: Sequence[Sequence[int]], budget: int
) -> list[MergeTree]:
    """Return the heuristic orders that cost less than `budget` and than twice the cheapest.

    Args:
        graph: The graph, whose nodes are numbered in time order.
        tracing_nodes: The nodes after which some qubit is traced out.
        chains: Orders in which to try merging the nodes one by one.
        budget: The upper bound on `MergeTree.cost`.
    """
    orders: list[Callable[[MergeTree], Iterator[Merge]]] = [
        lambda tree: _merge_in_time_order(tree, tracing_nodes),
        _merge_greedily,
        *(partial(_merge_sequentially, nodes=nodes) for nodes in chains),
    ]
    trees = []
    for order in orders:
        tree = MergeTree(graph)
        for a, b in order(tree):
            tree.merge(a, b)
            if tree.cost >= budget:
                break
        else:
            trees.append(tree)
            # The tree of a single node costs 0, and must stay under the budget.
            budget = min(budget, max(2 * tree.cost, 1))
    return [tree for tree in trees if tree.cost < budget]


def _merge_in_time_order(tree: MergeTree, tracing_nodes: Container[int]) -> Iterator[Merge]:
    """Merge in time order. The last gate of a traced qubit absorbs all its predecessors.

    This finds the subtrees of a tree, whatever gates precede it, at a cost linear in its width.
    """
    for leaf in range(tree.n_leaves):
        node = leaf
        predecessors = [other for other in tree.neighbors[leaf] if not leaf < other < tree.n_leaves]
        for other in sorted(predecessors, key=tree.degrees.__getitem__):
            if leaf in tracing_nodes or tree.get_merged_degree(node, other) <= tree.degrees[node]:
                yield other, node
                node = len(tree.degrees) - 1
    yield from _merge_greedily(tree)


def _merge_sequentially(tree: MergeTree, nodes: Sequence[int]) -> Iterator[Merge]:
    merged = nodes[0]
    for node in nodes[1:]:
        yield merged, node
        merged = len(tree.degrees) - 1


def _merge_greedily(tree: MergeTree) -> Iterator[Merge]:
    """Merge the pair with the lowest resulting degree. Common neighbors break ties."""

    def iter_candidates(node: int) -> Iterator[tuple[int, int, int, int]]:
        adjacent = tree.neighbors[node]
        for other in adjacent:
            if other < node:
                common = adjacent.keys() & tree.neighbors[other].keys()
                yield tree.get_merged_degree(other, node), -len(common), other, node

    heap = sorted(entry for node in tree.neighbors for entry in iter_candidates(node))
    while heap:
        *_, a, b = heapq.heappop(heap)
        if a in tree.neighbors and b in tree.neighbors:
            yield a, b
            for entry in iter_candidates(len(tree.degrees) - 1):
                heapq.heappush(heap, entry)
    # Join the disconnected components.
    yield from _merge_sequentially(tree, list(tree.neighbors))
