"""Composable constraints on parameter values."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from qloom.errors import InvalidParameterError


class Constraint(NamedTuple):
    """A predicate, and the phrase that describes its valid values. `|` accepts either."""

    description: str
    is_satisfied_by: Callable[[Any], bool]

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            " or ".join(filter(None, (self.description, other.description))),
            lambda value: self.is_satisfied_by(value) or other.is_satisfied_by(value),
        )

    def check(self, parameter: str, value: object) -> None:
        if not self.is_satisfied_by(value):
            raise InvalidParameterError(parameter, self.description, value)


def one_of(*names: str) -> Constraint:
    return Constraint(
        f"one of {', '.join(map(repr, names))}" if len(names) > 1 else repr(names[0]),
        lambda value: isinstance(value, str) and value in names,
    )


def integer_range(low: int, high: float = math.inf) -> Constraint:
    return Constraint(
        f"an integer >= {low}" if high == math.inf else f"an integer in [{low}, {high}]",
        lambda v: isinstance(v, Integral) and not isinstance(v, bool) and low <= int(v) <= high,
    )


def real_range(low: float, below: float = math.inf) -> Constraint:
    return Constraint(
        f"a number >= {low}" if below == math.inf else f"a number in [{low}, {below})",
        lambda value: isinstance(value, Real) and low <= float(value) < below,
    )


def instance_of(description: str, *types: type) -> Constraint:
    return Constraint(description, lambda value: isinstance(value, types))


# None selects the default and cannot be typed on a command line, so messages omit it.
NONE = instance_of("", type(None))
BOOLEAN = instance_of("True, False", bool, np.bool_)
