"""The PennyLane device `qloom.qubit`."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import (
    device_resolve_dynamic_wires,
    null_postprocessing,
    validate_device_wires,
)
from pennylane.exceptions import DeviceError
from pennylane.operation import StatePrepBase
from pennylane.ops import MidMeasure

from qloom._utils.constraints import one_of
from qloom.pennylane import measurements
from qloom.pennylane.compatibility import restore_jax_names
from qloom.pennylane.interfaces import evaluate_plan, is_traced, to_numpy
from qloom.pennylane.lowering import MATRIX_GATES, Wire, get_default_wire_order, split_operators
from qloom.pennylane.plan import Plan

_ADJOINT_METHODS = ("best", "adjoint", "backprop", "device")
_get_plan = lru_cache(maxsize=64)(Plan)


def _check_tape(tape: Any) -> Any:
    measurements.check_measurements(tape)
    for op in tape.operations:
        if isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
            raise DeviceError(
                f"Operator {op.name} is not supported by qloom.qubit: it is not unitary."
            )
    return (tape,), null_postprocessing


_validate_tape = qml.transform(_check_tape)


def _extract_initial_state(operators: list[Any]) -> tuple[Any, tuple[Wire, ...], list[Any]]:
    """Return the product of the `StatePrep`s on unused wires, its wires, and other operators."""
    state: Any = None
    wires: tuple[Wire, ...] = ()
    others, used_wires = [], set[Wire]()
    for op in operators:
        is_initial = isinstance(op, StatePrepBase) and used_wires.isdisjoint(op.wires)
        used_wires.update(op.wires.labels)
        if is_initial and isinstance(op, qml.StatePrep):
            factor = op.data[0].toarray().ravel() if op.is_sparse else op.data[0]
            if wires:
                if qml.math.get_interface(state, factor) == "torch":
                    state, factor = (qml.math.asarray(x, like="torch") for x in (state, factor))
                product = state[..., :, None] * factor[..., None, :]
                factor = qml.math.reshape(product, (*product.shape[:-2], -1))
            state, wires = factor, wires + op.wires.labels
        elif is_initial and isinstance(op, qml.BasisState):
            # As angles, the bits do not change the structure, so one plan serves every bit string.
            bits = op.data[0] if is_traced(op.data[0]) else to_numpy(op.data[0])
            with qml.QueuingManager.stop_recording():
                others.append(qml.AngleEmbedding(np.pi * bits, op.wires, "Y"))
        else:
            others.append(op)
    return state, wires, others


@simulator_tracking
@single_tape_support
class QloomDevice(Device):  # type: ignore[misc]
    """A PennyLane simulator on qloom's engine. Create it with `qml.device("qloom.qubit")`.

    Results, shapes and wire order are those of `default.qubit`. The differentiation methods
    "best", "adjoint" and "backprop" all use adjoint differentiation.

    Args:
        wires: The number of wires, or their labels. By default, those that each circuit uses.
        shots: The default number of shots. None gives exact results.
        seed: The seed or generator for sampling. "global" draws one from NumPy's global generator.
        dtype: The precision of the simulation, "float64" or "float32".

    Example:
        >>> @qml.qnode(QloomDevice(wires=2))
        ... def circuit(angles):
        ...     qml.RY(angles, wires=0)
        ...     return qml.expval(qml.Z(0))
        >>> circuit(np.array([0, np.pi]))
        array([ 1., -1.])
    """

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = "global", dtype: str = "float64"
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        one_of("float64", "float32").check("dtype", dtype)
        restore_jax_names()
        is_global = isinstance(seed, str) and seed == "global"
        self._rng = np.random.default_rng(np.random.randint(1 << 31) if is_global else seed)
        self._dtype, self._wire_set = dtype, set(self.wires or ())

    @property
    def name(self) -> str:
        """The name under which PennyLane registers the device."""
        return "qloom.qubit"

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Return True if adjoint differentiation applies, which needs exact results."""
        is_adjoint = not execution_config or execution_config.gradient_method in _ADJOINT_METHODS
        return is_adjoint and not (circuit is not None and circuit.shots)

    supports_vjp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        """Return `config` with the differentiation method resolved."""
        config = config or ExecutionConfig()
        if config.gradient_method not in _ADJOINT_METHODS:
            return config
        if config.derivative_order > 1:
            method = qml.gradients.param_shift
            return replace(config, gradient_method=method, use_device_jacobian_product=False)
        # Under "backprop", PennyLane passes its tensors through unchanged. The device then adds its
        # own node to the framework's graph, which avoids converting every tape twice per step.
        is_resolved = config.gradient_method == "backprop"
        return config if is_resolved else replace(config, gradient_method="backprop")

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Return a pipeline that rejects channels and unsupported measurements.

        `execute` rejects them too, so adjoint differentiation omits the pipeline's overhead.
        """
        is_adjoint = execution_config and execution_config.gradient_method == "backprop"
        return qml.CompilePipeline() if is_adjoint else qml.CompilePipeline(_validate_tape)

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        """Return the results of a tape, or of each of a batch of tapes."""
        is_adjoint = execution_config and execution_config.gradient_method == "backprop"
        like = execution_config.interface.get_like() if is_adjoint else None
        return tuple([self._execute_tape(self._preprocess_tape(tape), like) for tape in circuits])

    def _preprocess_tape(self, tape: Any) -> Any:
        """Resolve wires and defer measurements, calling only the transforms that `tape` needs."""
        kinds = set(map(type, tape.operations))
        if Allocate in kinds:
            (tape,), _ = device_resolve_dynamic_wires(tape, wires=self.wires, allow_resets=False)
        wires = [item.wires.labels for item in tape.circuit]
        is_valid = not self.wires or all(map(self._wire_set.issuperset, wires))
        if not is_valid or not all(wires[len(tape.operations) :]):
            # This raises for an unknown wire, and gives all wires to measurements that have none.
            order = self.wires or qml.wires.Wires(get_default_wire_order(tape))
            (tape,), _ = validate_device_wires(tape, order, name=self.name)
        if MidMeasure in kinds:
            (tape,), _ = qml.defer_measurements(tape, allow_postselect=False)
        return tape

    def _execute_tape(self, tape: Any, like: str | None) -> Any:
        if not tape.measurements:
            return ()
        if any(isinstance(op, MATRIX_GATES) and op.batch_size for op in tape.operations):
            # A matrix is a constant of the plan, so each one needs its own.
            tapes, combine_results = qml.transforms.broadcast_expand(tape)
            return combine_results([self._execute_tape(each, like) for each in tapes])
        state, prepared_wires, operators = _extract_initial_state(tape.operations)
        pieces, outputs = split_operators(operators), measurements.select_outputs(tape)
        fragments = tuple([fragment for fragment, _ in pieces])
        plan = _get_plan(fragments, prepared_wires, tuple(outputs), self._dtype)
        params = [param for _, data in pieces for param in data]
        values = evaluate_plan(plan, [state, *params] if prepared_wires else params, like)
        if plan.is_state:
            results = measurements.measure_state(tape, values[0], plan.wires, self._rng)
        else:
            results = measurements.collect_results(tape, values)
        if len(tape.measurements) > 1:
            return tuple(results)
        return tuple(r[0] for r in results) if tape.shots.has_partitioned_shots else results[0]
