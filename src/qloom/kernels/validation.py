"""The checks that both kernels share."""

from typing import Any

from numpy.typing import ArrayLike

from qloom import engine
from qloom._utils.constraints import NONE, instance_of, integer_range
from qloom.circuits import Circuit
from qloom.engine.finite_shots import MAX_SHOTS
from qloom.errors import InputError, ParameterRef

FEATURE_MAP = instance_of("a qloom.Circuit (see qloom.from_qiskit)", Circuit)


def compile_feature_map(
    feature_map: Circuit, weights: ArrayLike | None, shots: int | None, **options: Any
) -> tuple[engine.Program, ArrayLike]:
    """Validate the arguments of a kernel, and return a float64 program and its weights."""
    FEATURE_MAP.check("feature_map", feature_map)
    (integer_range(1, MAX_SHOTS) | NONE).check("shots", shots)
    if weights is None and feature_map.n_weights:
        raise InputError(
            f"The feature map has {feature_map.n_weights} unbound weights. Set ",
            ParameterRef("weights"),
            ".",
        )
    return engine.compile(feature_map, "float64", **options), () if weights is None else weights
