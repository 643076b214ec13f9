"""Packs a graph's terms into steps of one shape, which a kernel runs in order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloom.engine.backends.triton.graph import Graph, References, Terms, rank_within_runs

TERMS_PER_STEP = 4
UNUSED = -1


class Schedule(NamedTuple):
    """Each step adds a few products to each of `width` running sums.

    `terms` is (step, term, sum), with the left reference in the high half and the right slot in
    the low. Where a sum ends, `ends` has 4 x its slot + its `Kind`. `has_trig` marks the steps
    that end in a sine or a cosine. The last step is empty, as the kernel reads one ahead.
    """

    terms: NDArray[np.int64]
    ends: NDArray[np.int32]
    has_trig: NDArray[np.int32]


class Slots:
    """The workspace slot of each of `nodes`."""

    def __init__(self, nodes: NDArray[np.int64]) -> None:
        self.nodes = nodes
        self._slots = np.full(nodes.max() + 2, UNUSED)
        self._slots[nodes] = np.arange(len(nodes))

    def get_slots(self, references: References) -> NDArray[np.int64]:
        return self._slots.take(references >> 1, mode="clip")

    def get_signed_slots(self, references: References) -> NDArray[np.int64]:
        return 2 * self.get_slots(references) + (references & 1)


def build_schedule(graph: Graph, terms: Terms, slots: Slots, width: int) -> Schedule:
    """Schedule the nodes of one depth together, grouped by their term count."""
    nodes, node_indices, lengths = np.unique(terms.node, return_inverse=True, return_counts=True)
    n_steps = -(-lengths // TERMS_PER_STEP)
    order = np.lexsort((graph.kind[nodes], -n_steps, graph.depth[nodes]))
    columns, firsts = np.empty((2, len(nodes)), np.int64)
    columns[order] = rank_within_runs(graph.depth[nodes[order]]) % width
    starts_step = columns[order] == 0
    durations = n_steps[order][starts_step]
    firsts[order] = (durations.cumsum() - durations)[starts_step.cumsum() - 1]
    lasts = firsts + n_steps - 1

    total = int(durations.sum()) + 1
    packed = np.zeros((total * TERMS_PER_STEP, width), np.int64)
    rows = firsts[node_indices] * TERMS_PER_STEP + rank_within_runs(terms.node)
    left, right = slots.get_signed_slots(terms.left), slots.get_slots(terms.right)
    packed[rows, columns[node_indices]] = left << 32 | right
    ends, has_trig = np.full((total, width), UNUSED, np.int32), np.zeros(total, np.int32)
    ends[lasts, columns] = 4 * slots.get_slots(2 * nodes) + graph.kind[nodes]
    has_trig[lasts[graph.kind[nodes] > 0]] = 1
    return Schedule(packed.reshape(total, TERMS_PER_STEP, width), ends, has_trig)
