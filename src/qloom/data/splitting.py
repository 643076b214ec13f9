"""Stratified sampling for test sets, validation sets and folds.

Every function takes optional `groups`, one integer id per row, and keeps the rows of a group on
one side. Without them, or if every group has one row, the result depends on the labels alone.
"""

import numpy as np

from qloom._utils.typing import Array, Indices

TEST_FRACTION = 0.2
MAX_VALIDATION_SAMPLES = 5_000


def sample_stratified(
    labels: Indices, quotas: Array, order: Indices, groups: Array | None = None
) -> Indices:
    """Select the first `quotas[k]` rows of each class k.

    Args:
        labels: Class indices, shape (n_samples,).
        quotas: The row count to select from each class, shape (n_classes,).
        order: A permutation of the row indices: the order in which rows are selected.
        groups: Group ids. Whole groups are selected, so the quotas are met approximately, and
            every class keeps at least one row outside the selection.

    Returns:
        Row indices, sorted by class and then as in `order`.
    """
    order = order[_argsort_labels(labels[order])]
    counts = np.bincount(labels, minlength=len(quotas))
    if groups is None or (grouping := _Grouping(labels, order, groups)).is_trivial:
        ranks = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
        return order[ranks < quotas[labels[order]]]
    fractions = np.append(quotas / counts.clip(1), quotas.sum() / len(labels))
    selected = np.zeros(len(grouping.sizes), bool)
    for stratum, members in grouping.by_stratum.items():
        selected[_fill_quota(members, grouping.sizes, fractions[stratum])] = True
    remaining = np.bincount(labels[~selected[grouping.ids]], minlength=len(counts))
    for label in np.flatnonzero((remaining == 0) & (counts > 0)):
        selected[grouping.ids[order[labels[order] == label][-1]]] = False
    return order[selected[grouping.ids[order]]]


def split_train_test(y: Array, seed: int, groups: Array | None = None) -> tuple[Indices, Indices]:
    """Return the sorted indices of the training rows and of the test rows.

    The test set has a fifth of each class, and at least one row of a class that has two.
    """
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    quotas = np.maximum(np.round(counts * TEST_FRACTION), np.minimum(counts - 1, 1))
    test = np.sort(sample_stratified(labels, quotas, shuffle_each_class(labels, seed), groups))
    return np.delete(np.arange(len(y)), test), test


def sample_validation_mask(
    labels: Indices, fraction: float, rng: np.random.Generator, groups: Array | None = None
) -> Array:
    """Return a mask of about `fraction` of each class. Every class keeps a training row."""
    counts = np.bincount(labels)
    fraction = min(fraction, MAX_VALIDATION_SAMPLES / len(labels))
    quotas = np.minimum(np.round(counts * fraction), counts - 1)
    mask = np.zeros(len(labels), bool)
    mask[sample_stratified(labels, quotas, _draw_permutation(len(labels), rng), groups)] = True
    return mask


def assign_folds(
    labels: Indices, n_folds: int, rng: np.random.Generator, groups: Array | None = None
) -> Indices:
    """Return each row's fold index, in [0, n_folds). With too few groups, a fold is empty."""
    groups = np.arange(len(labels)) if groups is None else groups
    grouping = _Grouping(labels, _draw_permutation(len(labels), rng), groups)
    group_order = np.concatenate(
        # Round-robin assignment in order of size balances the folds.
        [m[np.argsort(-grouping.sizes[m], kind="stable")] for m in grouping.by_stratum.values()]
    )
    folds = np.empty(len(group_order), np.intp)
    folds[group_order] = np.arange(len(group_order)) % n_folds
    return folds[grouping.ids]


def shuffle_each_class(labels: Indices, seed: int) -> Indices:
    """Return the row indices sorted by class, and in random order within each class."""
    rng = np.random.default_rng(seed)
    classes = np.split(_argsort_labels(labels), np.cumsum(np.bincount(labels))[:-1])
    return np.concatenate([rng.permutation(rows) for rows in classes])


def _argsort_labels(labels: Indices) -> Indices:
    # NumPy's stable sort of integers of up to 16 bits is a radix sort.
    return np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")


def _draw_permutation(count: int, rng: np.random.Generator) -> Indices:
    return np.argsort(rng.random(count), kind="stable")


class _Grouping:
    """Groups by stratum: the class of all their rows, or -1 if they have several classes."""

    def __init__(self, labels: Indices, order: Indices, groups: Array) -> None:
        _, first_rows, self.ids, self.sizes = np.unique(groups, True, True, True)
        self.is_trivial = len(self.sizes) == len(labels)
        strata = labels[first_rows].astype(np.intp)
        strata[self.ids[labels != strata[self.ids]]] = -1
        # A group takes its first row's rank, so that large groups do not tend to come first.
        members = np.lexsort((np.argsort(order)[first_rows], strata))
        keys, starts = np.unique(strata[members], return_index=True)
        self.by_stratum = dict(zip(keys.tolist(), np.split(members, starts[1:]), strict=True))


def _fill_quota(members: Indices, sizes: Indices, fraction: float) -> Indices:
    """Return the leading `members` that hold about `fraction` of their rows."""
    quota = round(fraction * sizes[members].sum())
    candidates = members[sizes[members] < 2 * quota]
    if not len(candidates) and quota and len(members) > 1:
        return members[[sizes[members].argmin()]]
    return candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 < quota]
