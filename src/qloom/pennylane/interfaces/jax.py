"""A plan as a JAX function that supports `grad`, `jacrev`, `jit` and `vmap`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qloom._utils.typing import Array
from qloom.pennylane.interfaces.base import Differentiable


def evaluate_plan(plan: Differentiable, params: Sequence[Any]) -> Any:
    """Return the plan's outputs as JAX arrays, in JAX's default precision."""
    if not any(map(is_traced, params)):
        return [*map(jnp.asarray, plan.bind_params([*map(np.asarray, params)]).compute_outputs())]
    return _build_function(plan)([p if is_traced(p) else np.asarray(p) for p in params])


def is_traced(value: Any) -> bool:
    """Return True if a JAX transformation is tracing `value`."""
    return isinstance(value, jax.core.Tracer)


@lru_cache(maxsize=64)
def _build_function(plan: Differentiable) -> Any:
    def compute_outputs(params: list[Any]) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(complex if plan.is_state else float)
        batch_shape = _get_batch_shape(plan, params)

        def callback(arrays: list[Any]) -> list[Array]:
            outputs = plan.bind_params([*map(np.asarray, arrays)]).compute_outputs()
            return [output.astype(dtype) for output in outputs]

        results = [jax.ShapeDtypeStruct(batch_shape + s, dtype) for s in plan.output_shapes]
        return jax.pure_callback(callback, results, params, vmap_method="expand_dims")

    def compute_vjp(params: list[Any], cotangents: list[Any]) -> tuple[Any]:
        results = [jax.ShapeDtypeStruct(param.shape, param.dtype) for param in params]
        # Each mapped sample has its own gradient, so shared parameters are broadcast too.
        return (
            jax.pure_callback(run_vjp, results, params, cotangents, vmap_method="broadcast_all"),
        )

    def run_vjp(params: list[Any], cotangents: list[Any]) -> list[Array]:
        evaluation = plan.bind_params([*map(np.asarray, params)])
        # JAX's complex gradients are the conjugates of the engine's.
        conjugates = [np.asarray(cotangent).conj() for cotangent in cotangents]
        grads = evaluation.compute_vjp(conjugates, [True] * len(params))
        return [np.asarray(g.conj(), p.dtype) for g, p in zip(grads, params, strict=True)]

    differentiable = jax.custom_vjp(compute_outputs)
    differentiable.defvjp(lambda params: (compute_outputs(params), params), compute_vjp)

    def evaluate(params: list[Any]) -> Any:
        # `vmap` prepends its axes, which align only if all parameters have as many batch axes.
        n_batch_axes = len(_get_batch_shape(plan, params))
        padded = [
            jnp.expand_dims(param, range(n_batch_axes + len(shape) - param.ndim))
            for param, shape in zip(params, plan.shapes, strict=True)
        ]
        return differentiable([p.astype(jnp.result_type(p, jnp.float32)) for p in padded])

    return jax.jit(evaluate)


def _get_batch_shape(plan: Differentiable, params: list[Any]) -> tuple[int, ...]:
    pairs = zip(params, plan.shapes, strict=True)
    return np.broadcast_shapes(*{param.shape[: param.ndim - len(shape)] for param, shape in pairs})
