"""Gate angles: numbers, input columns, weights, and arithmetic on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from qloom._utils.constraints import one_of
from qloom.errors import InputError, InvalidParameterError


class FunctionSpec(NamedTuple):
    """An angle function's SymPy class name, and its partial derivative in each argument."""

    sympy_name: str
    derivatives: tuple[Callable[..., Any], ...]


# NumPy and PyTorch both have a function of each name.
ANGLE_FUNCTIONS = {
    "add": FunctionSpec("Add", (lambda a, b: 1.0, lambda a, b: 1.0)),
    "multiply": FunctionSpec("Mul", (lambda a, b: b, lambda a, b: a)),
    "pow": FunctionSpec(
        "Pow", (lambda a, b: b * np.pow(a, b - 1), lambda a, b: np.pow(a, b) * np.log(a))
    ),
    "sin": FunctionSpec("sin", (np.cos,)),
    "cos": FunctionSpec("cos", (lambda a: -np.sin(a),)),
    "tan": FunctionSpec("tan", (lambda a: np.cos(a) ** -2,)),
    "asin": FunctionSpec("asin", (lambda a: 1 / np.sqrt(1 - a * a),)),
    "acos": FunctionSpec("acos", (lambda a: -1 / np.sqrt(1 - a * a),)),
    "atan": FunctionSpec("atan", (lambda a: 1 / (1 + a * a),)),
    "exp": FunctionSpec("exp", (np.exp,)),
    "log": FunctionSpec("log", (np.reciprocal,)),
    "abs": FunctionSpec("Abs", (np.sign,)),
    "sign": FunctionSpec("sign", (np.zeros_like,)),
}
_FUNCTION_NAMES = one_of(*ANGLE_FUNCTIONS)


class Expression:
    """An angle that is not known until the circuit runs. Supports + - * / ** and abs."""

    # Makes `numpy_scalar * expression` defer to the methods below.
    __array_ufunc__ = None

    def __add__(self, other: Angle) -> Function:
        return Function("add", (self, other))

    def __mul__(self, other: Angle) -> Function:
        return Function("multiply", (self, other))

    def __pow__(self, other: Angle) -> Function:
        return Function("pow", (self, other))

    def __rpow__(self, other: Angle) -> Function:
        return Function("pow", (other, self))

    def __abs__(self) -> Function:
        return Function("abs", (self,))

    def __neg__(self) -> Function:
        return self * -1.0

    def __sub__(self, other: Angle) -> Function:
        return self + -other

    def __rsub__(self, other: Angle) -> Function:
        return -self + other

    def __truediv__(self, other: Angle) -> Function:
        return self * other**-1.0

    def __rtruediv__(self, other: Angle) -> Function:
        return self**-1.0 * other

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(frozen=True)
class Variable(Expression):
    """An input or a weight."""

    index: int

    def __post_init__(self) -> None:
        if not isinstance(self.index, int | np.integer) or self.index < 0:
            raise InvalidParameterError("index", "an integer >= 0", self.index)
        object.__setattr__(self, "index", int(self.index))


class Input(Variable):
    """Column `index` of the sample."""

    def __str__(self) -> str:
        return f"x{self.index}"


class Weight(Variable):
    """Entry `index` of the trainable weights. Use it in several gates to share it."""

    def __str__(self) -> str:
        return f"w{self.index}"


@dataclass(frozen=True)
class Function(Expression):
    """A function applied to angles, such as `Function("acos", (Input(0),))`.

    Attributes:
        name: add, multiply, pow, sin, cos, tan, asin, acos, atan, exp, log, abs or sign.
        arguments: Two angles for add, multiply and pow, and one for the others.
    """

    name: str
    arguments: tuple[Angle, ...]

    def __post_init__(self) -> None:
        _FUNCTION_NAMES.check("name", self.name)
        if len(self.arguments) != (arity := len(ANGLE_FUNCTIONS[self.name].derivatives)):
            raise InputError(f"{self.name} takes {arity} argument(s); got {len(self.arguments)}.")
        object.__setattr__(self, "arguments", tuple(map(to_angle, self.arguments)))

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


type Angle = float | Expression


def to_angle(value: object) -> Angle:
    """Return `value` as a float or an expression, or raise InputError."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InputError(f"An angle must be a finite number, an Input or a Weight; got {value!r}.")


def iter_variables(angle: Angle) -> Iterator[Variable]:
    """Yield every input and weight in `angle`, repeats included."""
    if isinstance(angle, Variable):
        yield angle
    elif isinstance(angle, Function):
        for argument in angle.arguments:
            yield from iter_variables(argument)


def evaluate(
    angle: Angle,
    inputs: Any,
    weights: Any,
    function: Callable[[str], Callable[..., Any]] = np.__dict__.__getitem__,
) -> Any:
    """Compute the value of `angle`. `inputs` and `weights` can be any indexable objects.

    `function` maps a name in `ANGLE_FUNCTIONS` to its implementation; the default is NumPy's.
    """
    if isinstance(angle, Variable):
        return (inputs if isinstance(angle, Input) else weights)[angle.index]
    if isinstance(angle, Function):
        arguments = (evaluate(part, inputs, weights, function) for part in angle.arguments)
        return function(angle.name)(*arguments)
    return angle


def substitute_variables(
    angle: Angle, inputs: Sequence[Angle] | None, weights: Sequence[Angle] | None
) -> Angle:
    """Replace `Input(i)` by `inputs[i]` and `Weight(i)` by `weights[i]`. None keeps that kind."""
    if isinstance(angle, Function):
        arguments = (substitute_variables(part, inputs, weights) for part in angle.arguments)
        return Function(angle.name, tuple(arguments))
    values = inputs if isinstance(angle, Input) else weights
    return values[angle.index] if isinstance(angle, Variable) and values is not None else angle
