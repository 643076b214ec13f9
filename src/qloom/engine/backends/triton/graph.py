"""A computation as a graph of scalars, each a short sum of products, and its derivative.

A *reference* is twice a node's number, plus one to negate it. Copies, signs and zeros therefore
cost nothing, and neither do the permutations and the empty entries of gate matrices.
"""

from enum import IntEnum, IntFlag
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

type References = NDArray[np.int64]

ZERO, ONE = 0, 2
# A longer sum is reduced as a tree, so that its parts run in parallel.
_MAX_SUM_LENGTH = 16
_ZERO_TOLERANCE = 1e-15


class Stage(IntEnum):
    """The depth at which a stage's inputs lie. Every other node is deeper than its operands."""

    SHARED = 0
    ROWS = 1 << 32
    BACKWARD = 2 << 32


class Reads(IntFlag):
    WEIGHTS = 1
    ROWS = 2


class Kind(IntEnum):
    """The function that a node applies to its sum. A cosine's sine is the next node."""

    SUM = 0
    COSINE = 1
    SINE = 2


class Terms(NamedTuple):
    """Each adds `left` x `right` to `node`. Only `left` is ever negated."""

    node: NDArray[np.int64]
    left: References
    right: References

    def select(self, mask: Any) -> Terms:
        return Terms(self.node[mask], self.left[mask], self.right[mask])


class Graph:
    def __init__(self) -> None:
        self.size = self.n_terms = 0
        self.depth, self.reads, self.kind = (np.zeros(0, np.int64) for _ in range(3))
        self.constants = {0.0: ZERO, 1.0: ONE}
        self._terms = [Terms(*np.zeros((3, 0), np.int64))]
        self._add_nodes(2, Stage.SHARED, 0)

    def add_inputs(self, count: int, stage: Stage, reads: int = 0) -> References:
        return 2 * self._add_nodes(count, stage, reads)

    def add_constants(self, values: ArrayLike) -> References:
        signed = np.ravel(values)
        sizes = np.where(np.abs(signed) < _ZERO_TOLERANCE, 0.0, np.abs(signed)).tolist()
        new = [size for size in dict.fromkeys(sizes) if size not in self.constants]
        self.constants.update(
            zip(new, self.add_inputs(len(new), Stage.SHARED).tolist(), strict=True)
        )
        return np.array([self.constants[size] for size in sizes], np.int64) + (signed < 0)

    def dot(self, left: References, right: References | int) -> References:
        """Return the sum of products along the last axis, after broadcasting."""
        a, b = np.broadcast_arrays(left, right)
        count = a.size // a.shape[-1]
        targets = np.arange(count).repeat(a.shape[-1])
        return self._add_sums(targets, a.ravel(), b.ravel(), count).reshape(a.shape[:-1])

    def add_cos_sin(self, angle: int) -> References:
        nodes = self._add_nodes(2, self.depth[angle >> 1] + 1, self.reads[angle >> 1])
        self.kind[nodes] = Kind.COSINE, Kind.SINE
        self._add_terms(Terms(nodes, np.full(2, angle), np.full(2, ONE)))
        return 2 * nodes

    def find_required_terms(self, outputs: References, stage: Stage) -> Terms:
        """Return the terms within `stage` that `outputs` depend on, by depth and then by node."""
        self._terms = [Terms(*map(np.concatenate, zip(*self._terms, strict=True)))]
        terms = self._terms[0].select(self.depth[self._terms[0].node] > stage)
        terms = terms.select(np.argsort(self.depth[terms.node], kind="stable"))
        live = np.zeros(self.size, bool)
        live[outputs >> 1] = True
        for level in reversed(find_runs(self.depth[terms.node])):
            _, left, right = terms.select(level).select(live[terms.node[level]])
            live[left >> 1] = live[right >> 1] = True
        # The sine and the cosine of an angle are each other's derivative.
        cosines = np.flatnonzero(self.kind[: self.size] == Kind.COSINE)
        live[cosines] = live[cosines + 1] = live[cosines] | live[cosines + 1]
        return terms.select(live[terms.node])

    def add_gradients(
        self, terms: Terms, outputs: References, seeds: References, reads_mask: int
    ) -> References:
        """Return the gradient of sum(seeds x outputs) in each node that matches `reads_mask`."""
        node, left, right = terms
        choices = (right, 2 * node + 3, 2 * node - 2)
        partials = [np.choose(self.kind[node], choices) ^ left & 1, left, ONE ^ outputs & 1]
        sources = np.concatenate([left, right, outputs]) >> 1
        edges = np.flatnonzero(self.reads[sources] & reads_mask)
        edges = edges[np.lexsort((sources[edges], -self.depth[sources[edges]]))]
        users = np.concatenate([node, node, seeds >> 1])[edges]
        sources, factors = sources[edges], np.concatenate(partials)[edges]
        grads = np.zeros(self.size, np.int64)
        grads[seeds >> 1] = seeds
        for level in find_runs(self.depth[sources]):
            nodes, targets = np.unique(sources[level], return_inverse=True)
            grads[nodes] = self._add_sums(targets, grads[users[level]], factors[level], len(nodes))
        return grads

    def _add_sums(
        self, targets: References, a: References, b: References, count: int
    ) -> References:
        """Add `a[i]` x `b[i]` to sum number `targets[i]`. `targets` is sorted."""
        nonzero = (a >= ONE) & (b >= ONE)
        targets, a, b = targets[nonzero], a[nonzero], b[nonzero]
        lengths = np.bincount(targets, minlength=count)
        if lengths.max(initial=0) > _MAX_SUM_LENGTH:
            starts = rank_within_runs(targets) % _MAX_SUM_LENGTH == 0
            parts = self._add_sums(starts.cumsum() - 1, a, b, int(starts.sum()))
            return self._add_sums(targets[starts], parts, np.full_like(parts, ONE), count)
        left, right = np.maximum(a, b), np.minimum(a, b)
        left, right = left ^ right & 1, right & ~1
        sums = np.zeros(count, np.int64)
        copies = (right == ONE) & (lengths[targets] == 1)
        sums[targets[copies]], lengths[targets[copies]] = left[copies], 0
        if len(created := np.flatnonzero(lengths)):
            targets, left, right = targets[~copies], left[~copies], right[~copies]
            firsts, i, j = np.searchsorted(targets, created), left >> 1, right >> 1
            depth = np.maximum.reduceat(np.maximum(self.depth[i], self.depth[j]), firsts)
            reads = np.bitwise_or.reduceat(self.reads[i] | self.reads[j], firsts)
            sums[created] = 2 * self._add_nodes(len(created), depth + 1, reads)
            self._add_terms(Terms(sums[targets] >> 1, left, right))
        return sums

    def _add_terms(self, terms: Terms) -> None:
        self._terms.append(terms)
        self.n_terms += len(terms.node)

    def _add_nodes(self, count: int, depth: ArrayLike, reads: ArrayLike) -> NDArray[np.int64]:
        start, self.size = self.size, self.size + count
        if self.size > len(self.depth):
            columns = (self.depth, self.reads, self.kind)
            self.depth, self.reads, self.kind = (
                np.pad(column, (0, self.size)) for column in columns
            )
        self.depth[start : self.size], self.reads[start : self.size] = depth, reads
        return np.arange(start, self.size)


def find_runs(values: NDArray[np.int64]) -> list[slice]:
    """Return the slice of each run of equal values, which must be >= 0."""
    edges = np.flatnonzero(np.diff(values, prepend=-1, append=-1))
    return [slice(*ends) for ends in pairwise(edges.tolist())]


def rank_within_runs(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each value's position within its run."""
    positions = np.arange(len(values))
    return positions - np.maximum.accumulate(positions * (np.diff(values, prepend=-1) != 0))
