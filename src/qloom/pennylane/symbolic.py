"""Arrays of angle expressions, which record the arithmetic that NumPy or PyTorch does on them."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Never

import numpy as np

from qloom.circuits.expressions import Angle, Expression, Function, Variable, to_angle
from qloom.errors import InputError


def _bind_function(name: str) -> Callable[[Angle], Angle]:
    return lambda a: Function(name, (a,))


def _compute_tanh(a: Angle) -> Angle:
    # Unlike a quotient of exponentials, this is finite for any argument.
    return -Function("cos", (2 * Function("atan", (Function("exp", (a,)),)),))


_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: _bind_function(name) for name in ("sin", "cos", "tan", "exp", "log", "sign")},
    **{f"arc{name}": _bind_function(f"a{name}") for name in ("sin", "cos", "tan")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": abs,
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "reciprocal": lambda a: 1 / a,
    "square": lambda a: a * a,
    "sqrt": lambda a: a**0.5,
    "tanh": _compute_tanh,
    "maximum": lambda a, b: (a + b + abs(a - b)) / 2,
    "minimum": lambda a, b: (a + b - abs(a - b)) / 2,
}
# PyTorch's functions, by name. Only those with the same semantics in NumPy are listed.
_TORCH_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (*_UFUNCS, "abs", "asin", "acos", "atan", "pow", "matmul", "reshape", "stack")
} | {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "cat": np.concatenate,
    "sum": np.sum,
    "mean": np.mean,
    "relu": lambda a: np.maximum(a, 0),
    "sigmoid": lambda a: (1 + np.tanh(a / 2)) / 2,
}


class SymbolicArray(np.ndarray[Any, Any]):
    """An object array of angles. Any use of its numerical value raises InputError."""

    _is_norm = False

    def __getitem__(self, index: Any) -> Any:
        return _wrap(np.asarray(self)[index])

    def __bool__(self) -> Never:
        raise InputError("Control flow or a conversion depends on the value of an input or weight.")

    __float__ = __int__ = __complex__ = __index__ = __bool__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        arrays, out = [np.asarray(array).astype(object) for array in inputs], kwargs.pop("out", ())
        if ufunc is np.matmul:
            result = np.matmul(*arrays)
        elif ufunc.__name__ in _UFUNCS:
            result = getattr(_vectorize(ufunc), method)(*arrays, **kwargs)
        else:
            raise InputError(f"{ufunc.__name__} of an input or weight is not supported.")
        for array in out:
            array[...] = result
        return out[0] if out else _wrap(result)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is np.linalg.norm and len(args) == 1 and kwargs.keys() <= {"axis", "keepdims"}:
            norm = np.sqrt(np.sum(np.square(self), **kwargs))
            norm._is_norm = True
            return norm
        # AmplitudeEmbedding skips its normalization if this holds, and the engine does it instead.
        if func is np.allclose and self._is_norm and args[1] == 1:
            return True
        result = super().__array_function__(func, types, args, kwargs)
        return _wrap(result) if isinstance(result, np.ndarray | Expression) else result

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in _TORCH_FUNCTIONS:
            raise InputError(f"torch.{func.__name__} of an input or weight is not supported.")
        options = {{"dim": "axis"}.get(key, key): value for key, value in (kwargs or {}).items()}
        return _TORCH_FUNCTIONS[func.__name__](*args, **options)


def make_symbolic_arrays(
    kind: type[Variable], shapes: Iterable[Sequence[int]]
) -> list[SymbolicArray]:
    """Return an array of each shape, filled with consecutive variables in C order."""
    arrays, offset = [], 0
    for shape in shapes:
        indices = range(offset, offset := offset + math.prod(shape))
        arrays.append(_wrap(np.array([*map(kind, indices)], object).reshape(shape)))
    return arrays


def flatten_angles(values: Any) -> list[Angle]:
    """Return the entries of a numerical or symbolic array, in C order."""
    items = np.asarray(values).ravel().tolist()
    return [to_angle(item.item() if isinstance(item, np.ndarray) else item) for item in items]


def _wrap(values: Any) -> SymbolicArray:
    return np.asarray(values, object).view(SymbolicArray)


def _vectorize(ufunc: np.ufunc) -> Any:
    def apply(*arguments: Any) -> Any:
        is_symbolic = any(isinstance(argument, Expression) for argument in arguments)
        return (_UFUNCS[ufunc.__name__] if is_symbolic else ufunc)(*arguments)

    return np.frompyfunc(apply, ufunc.nin, 1, identity=ufunc.identity)
