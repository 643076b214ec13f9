"""The PyTorch operators `qloom::simulate` and `qloom::simulate_vjp`, and their derivatives.

Compiled and exported graphs hold the operators, which take their circuit as JSON text. Eager code
calls the same implementations through `torch.autograd.Function`, which has less overhead and
supports every transform of `torch.func`. The outputs and first reverse-mode derivatives come from
the engine's kernels. Every other derivative comes from the simulation in plain PyTorch operations.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from qloom.circuits import Circuit, Noise, from_dict, to_dict
from qloom.engine import check_device
from qloom.engine.evaluators import BackendOptions, CircuitEvaluator, ExpectationEvaluator
from qloom.engine.validation import check_circuit_and_noise

type Evaluator = CircuitEvaluator | ExpectationEvaluator

_live_functions: WeakValueDictionary[str, CircuitFunction] = WeakValueDictionary()


class CircuitFunction:
    """A circuit's probabilities, or the expectation values of `strings`, on tensors.

    Attributes:
        description: The JSON text that identifies the function to the operators.
        n_outputs: The number of outputs per sample.
    """

    def __init__(self, circuit: Circuit, strings: Sequence[str] | None, noise: Noise | None):
        check_circuit_and_noise(circuit, noise)
        self._arguments = (circuit, strings, noise)
        self._evaluators: dict[Any, tuple[CircuitEvaluator, Evaluator]] = {}
        # Planning now reports an invalid or oversized circuit where it is passed.
        self._get_evaluators(torch.float32, torch.device("cpu"))
        self.n_outputs = circuit.n_outcomes if strings is None else len(strings)
        self.description = json.dumps([to_dict(circuit), strings, noise and vars(noise)])
        _live_functions[self.description] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return CircuitFunction, self._arguments

    def compute_outputs(self, X: Tensor, w: Tensor) -> Tensor:
        parent, evaluator = self._get_evaluators(w.dtype, w.device)
        if X.is_complex():
            parent.check_complex_inputs(X.detach())
        if not evaluator.runs_on_tensors:
            outputs = evaluator.compute_outputs(*_to_arrays(X, w), torch.get_num_threads())
            return torch.from_numpy(outputs).to(w.device)
        with torch.no_grad(), torch.autocast(w.device.type, enabled=False):
            return evaluator.compute_tensors(X, w, fused=True).contiguous()

    def compute_vjp(
        self, X: Tensor, w: Tensor, cotangent: Tensor, input_grad: bool
    ) -> tuple[Tensor, Tensor]:
        """Return (dX, dw). Without `input_grad`, dX is zero."""
        _, evaluator = self._get_evaluators(w.dtype, w.device)
        if not evaluator.runs_on_tensors:
            arguments = (*_to_arrays(X, w), cotangent.numpy(force=True), input_grad)
            # The overflow that `GradScaler` provokes is expected.
            with np.errstate(over="ignore", invalid="ignore"):
                _, dw, dX = evaluator.compute_gradients(*arguments, torch.get_num_threads())
            input_grads = X.new_zeros(X.shape) if dX is None else torch.from_numpy(dX).to(w.device)
            return input_grads, torch.from_numpy(dw).to(w)
        # PyTorch runs the body of an operator with autograd's dispatch key excluded.
        key = torch._C.DispatchKey.AutogradFunctionality
        with (
            torch._C._SetExcludeDispatchKeyGuard(key, False),
            torch.autocast(w.device.type, enabled=False),
            torch.enable_grad(),
        ):
            X, w = X.detach().requires_grad_(input_grad), w.detach().requires_grad_()
            X.grad, w.grad = X.new_zeros(X.shape), w.new_zeros(w.shape)
            if (outputs := evaluator.compute_tensors(X, w, fused=True)).requires_grad:
                outputs.backward(cotangent)
        return X.grad, w.grad

    def compute_reference(self, X: Tensor, w: Tensor) -> tuple[Tensor]:
        """Return the outputs from plain PyTorch operations, which have every derivative."""
        with torch.autocast(w.device.type, enabled=False):
            return (self._get_evaluators(w.dtype, w.device)[1].compute_tensors(X, w, fused=False),)

    def compute_reference_vjp(self, X: Tensor, w: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
        return _apply_vjp(self.compute_reference, (X, w), (cotangent,))

    def _get_evaluators(
        self, dtype: torch.dtype, device: torch.device
    ) -> tuple[CircuitEvaluator, Evaluator]:
        if (dtype, device) not in self._evaluators:
            circuit, strings, noise = self._arguments
            names = str(dtype).removeprefix("torch."), check_device(str(device))
            parent = CircuitEvaluator(circuit, BackendOptions("auto", *names, noise))
            evaluator = parent if strings is None else ExpectationEvaluator(parent, strings)
            self._evaluators[dtype, device] = parent, evaluator
        return self._evaluators[dtype, device]


def simulate(X: Tensor, w: Tensor, function: CircuitFunction) -> Tensor:
    """Apply `function` to inputs of shape (n_samples, n_inputs) and to the weights."""
    if torch.compiler.is_compiling():
        outputs: Tensor = torch.ops.qloom.simulate(X, w, function.description)
    else:
        outputs = _Simulate.apply(X, w, function)
    return outputs


def _is_differentiating() -> bool:
    """Return whether reverse mode, forward mode or a `torch.func` transform is recording."""
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return torch.is_grad_enabled() or is_forward_mode or torch._C._are_functorch_transforms_active()


def _to_arrays(X: Tensor, w: Tensor) -> tuple[Any, Any]:
    return X.numpy(force=True), w.numpy(force=True).astype(np.float64)


def _apply_vjp(
    function: Callable[..., Any], primals: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    return tuple(torch.func.vjp(function, *primals)[1](tuple(cotangents)))


def _apply_jvp(
    function: Callable[..., Any], primals: Sequence[Tensor], tangents: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """Transpose the vector-Jacobian product, since forward-mode levels cannot be nested."""
    outputs, vjp = torch.func.vjp(function, *primals)[:2]
    pairs = zip(primals, tangents, strict=False)
    filled = [torch.zeros_like(primal) if tangent is None else tangent for primal, tangent in pairs]
    return _apply_vjp(lambda *cotangents: vjp(cotangents), outputs, filled)


def _map_batch(apply: Callable[..., Any], size: int, in_dims: Any, *arguments: Any) -> list[Any]:
    """Call `apply` on each element of a `vmap` batch."""
    pairs = list(zip(arguments, in_dims, strict=False))
    return [apply(*(a if d is None else a.select(d, i) for a, d in pairs)) for i in range(size)]


def _vmap_simulate(apply: Any, size: int, in_dims: Any, X: Tensor, *rest: Any) -> Any:
    if in_dims[1] is not None:
        return torch.stack(_map_batch(apply, size, in_dims, X, *rest)), 0
    X = X.movedim(in_dims[0], 0)
    return apply(X.flatten(0, 1), *rest).unflatten(0, X.shape[:2]), 0


def _vmap_vjp(apply: Any, size: int, in_dims: Any, *arguments: Any) -> tuple[Any, tuple[int, int]]:
    # The weight gradient is a sum over the samples, so the batch cannot join them.
    results = _map_batch(apply, size, in_dims, *arguments)
    return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0)


class _Simulate(torch.autograd.Function):
    @staticmethod
    def forward(X: Tensor, w: Tensor, function: CircuitFunction) -> Tensor:
        return function.compute_outputs(X, w)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *tensors, ctx.function = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        input_grad = ctx.needs_input_grad[0]
        if torch._C._functorch.is_legacy_batchedtensor(cotangent):
            # `is_grads_batched=True` hides the batch, so the cotangent has no NumPy view.
            return *ctx.function.compute_reference_vjp(*ctx.saved_tensors, cotangent), None
        # A plain backward pass needs no second node in the graph.
        apply: Any = _SimulateVjp.apply if _is_differentiating() else _SimulateVjp.forward
        dX, dw = apply(*ctx.saved_tensors, cotangent, input_grad, ctx.function)
        return dX if input_grad else None, dw, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return _apply_jvp(ctx.function.compute_reference, ctx.saved_tensors, tangents)[0]

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        return _vmap_simulate(_Simulate.apply, info.batch_size, in_dims, *arguments)


class _SimulateVjp(torch.autograd.Function):
    @staticmethod
    def forward(X: Tensor, w: Tensor, cotangent: Tensor, input_grad: bool, function: Any) -> Any:
        return function.compute_vjp(X, w, cotangent, input_grad)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *tensors, _, ctx.function = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        function = ctx.function.compute_reference_vjp
        return *_apply_vjp(function, ctx.saved_tensors, cotangents), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        return _apply_jvp(ctx.function.compute_reference_vjp, ctx.saved_tensors, tangents)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        return _vmap_vjp(_SimulateVjp.apply, info.batch_size, in_dims, *arguments)


# `Function.apply` would otherwise compute this on every call, at a sixth of a small layer's step.
vars(_Simulate.forward)["__signature__"] = inspect.signature(_Simulate.forward)


def _find_function(description: str) -> CircuitFunction:
    return _live_functions.get(description) or _parse_function(description)


@lru_cache(maxsize=256)
def _parse_function(description: str) -> CircuitFunction:
    """Rebuild the function of a graph that has outlived its layer, as a loaded export has."""
    circuit, strings, noise = json.loads(description)
    return CircuitFunction(from_dict(circuit), strings, noise and Noise(**noise))


@torch.library.custom_op("qloom::simulate", mutates_args=())
def _simulate_operator(X: Tensor, w: Tensor, description: str) -> Tensor:
    return _find_function(description).compute_outputs(X, w)


@torch.library.custom_op("qloom::simulate_vjp", mutates_args=())
def _vjp_operator(
    X: Tensor, w: Tensor, cotangent: Tensor, input_grad: bool, description: str
) -> tuple[Tensor, Tensor]:
    return _find_function(description).compute_vjp(X, w, cotangent, input_grad)


def _set_up_operator(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.function = _find_function(inputs[-1])


def _differentiate_operator(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
    input_grad = ctx.needs_input_grad[0]
    dX, dw = _vjp_operator(*ctx.saved_tensors, cotangent, input_grad, ctx.function.description)
    return dX if input_grad else None, dw, None


_simulate_operator.register_fake(
    lambda X, w, description: w.new_empty(X.shape[0], _find_function(description).n_outputs)
)
_simulate_operator.register_autograd(_differentiate_operator, setup_context=_set_up_operator)
_simulate_operator.register_vmap(
    lambda info, *arguments: _vmap_simulate(_simulate_operator, info.batch_size, *arguments)
)
_vjp_operator.register_fake(lambda X, w, *_: (X.new_empty(X.shape), w.new_empty(w.shape)))
_vjp_operator.register_autograd(_SimulateVjp.backward, setup_context=_set_up_operator)
_vjp_operator.register_vmap(
    lambda info, *arguments: _vmap_vjp(_vjp_operator, info.batch_size, *arguments)
)
