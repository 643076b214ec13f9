"""The optimal contraction path of a few tensors, by dynamic programming over subsets."""

from functools import lru_cache
from typing import NamedTuple

from qloom.engine.planning.cost_model import INSTRUCTION_COST, TILES_PER_CALL

# A tile of a tensor with more indices exceeds the L2 cache.
_MAX_CACHED_INDICES, _UNCACHED_SLOWDOWN = 12, 4


class Shape(NamedTuple):
    """A tensor whose indices, all of size two, are the set bits of `indices`."""

    indices: int
    per_sample: bool
    real: bool


class PairwiseContraction(NamedTuple):
    """Contract tensors `left` and `right`; the result is numbered after all the others."""

    left: int
    right: int
    result: Shape
    multiply_adds: int
    estimated_cost: int


@lru_cache(maxsize=4096)
def find_optimal_path(
    shapes: tuple[Shape, ...], output_indices: int
) -> tuple[PairwiseContraction, ...]:
    """Return the cheapest path. Circuits repeat a few patterns, so most calls hit the cache."""
    full_set = (1 << len(shapes)) - 1
    unions = [Shape(0, per_sample=False, real=True)]
    for indices, per_sample, real in shapes:
        unions += [Shape(i | indices, p | per_sample, r & real) for i, p, r in unions]
    results = [
        union._replace(indices=union.indices & (output_indices | complement.indices))
        for union, complement in zip(unions, reversed(unions), strict=True)
    ]

    def estimate_costs(part: int, subset: int) -> tuple[int, int]:
        a, b, out = results[part], results[subset ^ part], results[subset]
        n_terms = (2 - a.real) * (2 - b.real)
        multiply_adds = n_terms << (a.indices | b.indices).bit_count()
        traffic = n_terms * sum(2 << shape.indices.bit_count() for shape in (a, b, out))
        cost = multiply_adds + traffic + n_terms * INSTRUCTION_COST
        if max(shape.indices.bit_count() for shape in (a, b, out)) > _MAX_CACHED_INDICES:
            cost *= _UNCACHED_SLOWDOWN
        return (multiply_adds, cost) if out.per_sample else (0, cost // TILES_PER_CALL)

    best = {1 << i: (0, 0) for i in range(len(shapes))}
    for subset in range(3, full_set + 1):
        if subset not in best:
            best[subset] = min(
                (best[part][0] + best[subset ^ part][0] + estimate_costs(part, subset)[1], part)
                for part in range(1, subset)
                if part & subset == part and part < subset ^ part
            )

    path: list[PairwiseContraction] = []

    def append_subtree(subset: int) -> int:
        if subset.bit_count() == 1:
            return subset.bit_length() - 1
        part = best[subset][1]
        left, right = append_subtree(part), append_subtree(subset ^ part)
        path.append(
            PairwiseContraction(left, right, results[subset], *estimate_costs(part, subset))
        )
        return len(shapes) + len(path) - 1

    append_subtree(full_set)
    return tuple(path)
