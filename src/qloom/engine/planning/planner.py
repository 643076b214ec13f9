"""Selects state vector simulation or tensor network contraction, from shapes alone."""

from dataclasses import dataclass
from decimal import Decimal

from qloom._utils.resources import get_memory_limit
from qloom._utils.typing import Floats
from qloom.circuits import Circuit
from qloom.circuits.noise import Noise
from qloom.engine.planning.blocks import Channel, drop_commuting_factors, lower_circuit
from qloom.engine.planning.contraction import ContractionPlan, plan_contraction
from qloom.engine.planning.noise_channels import lower_with_noise
from qloom.engine.planning.spec import SimulationSpec
from qloom.engine.planning.statevector import StatevectorPlan, plan_statevector
from qloom.errors import InputError, InvalidParameterError, ParameterRef, TooCostlyError

METHODS = ("auto", "statevector", "contraction", "pauli", "trajectories")
# No machine holds a state of more qubits, so only a contraction is worth planning.
_MAX_STATE_QUBITS = 40
_MAX_COST = 10**13


@dataclass(frozen=True)
class Plan:
    """`steps` compute the outcomes, and `confusion` (as in `Noise`) applies readout error."""

    spec: SimulationSpec
    steps: StatevectorPlan | ContractionPlan
    confusion: Floats | None = None

    @property
    def method(self) -> str:
        return "statevector" if isinstance(self.steps, StatevectorPlan) else "contraction"

    @property
    def flops(self) -> tuple[int, int]:
        """The arithmetic for one sample, without and with the gradient."""
        return 2 * self.steps.multiply_adds, 2 * self.steps.gradient_multiply_adds

    @property
    def scalars_per_sample(self) -> int:
        """The working memory of a gradient computation."""
        n_tables = 1 + (0 if self.confusion is None else len(self.confusion))
        n_io_scalars = self.spec.n_inputs + n_tables * self.spec.n_outputs
        return self.steps.n_scalars + 2 * n_io_scalars


def build_plan(
    spec: SimulationSpec, method: str, noise: Noise | None = None, budget: int = _MAX_COST
) -> Plan:
    """Return the cheapest plan that `method` allows. `budget` bounds a contraction's cost."""
    if method not in METHODS:
        raise InvalidParameterError("method", f"one of {METHODS}", method)
    if method in ("pauli", "trajectories"):
        raise InputError(ParameterRef("method", method), " does not support complex inputs.")
    circuit, noise, n_bits = spec.circuit, noise or Noise(), len(spec.circuit.measure)
    confusion = noise.get_confusion_matrices(n_bits) if noise.has_readout_error else None
    if noise.has_gate_noise:
        factors = lower_with_noise(circuit, noise)
    elif spec.returns_state:
        factors = lower_circuit(circuit)
    else:
        factors = drop_commuting_factors(lower_circuit(circuit), circuit.measure)
    if any(isinstance(factor, Channel) for factor in factors):
        if method == "statevector":
            alternative = ParameterRef("method", "contraction")
            raise InputError("A state vector cannot hold gate noise; use ", alternative, ".")
        method = "contraction"
    active = {qubit for factor in factors for qubit in factor.all_qubits}
    n_active = len(active.union(circuit.measure, range(circuit.n_amplitude_qubits)))
    candidates: list[StatevectorPlan | ContractionPlan] = []
    if method != "contraction" and n_active <= _MAX_STATE_QUBITS:
        candidates.append(plan_statevector(spec, factors))
    if method != "statevector":
        budget = min([budget, *(steps.estimated_cost for steps in candidates)])
        candidates += filter(None, [plan_contraction(spec, factors, budget)])
    if not candidates:
        state = f"a state vector of {n_active} qubits needs about {_format_size(8 << n_active)}"
        network = f"a contraction needs over {budget:.0e} multiply-adds per sample"
        reasons = {"statevector": state, "contraction": network}
        reason = reasons.get(method, f"{state}, and {network}")
        raise _make_error(circuit, reason, get_memory_limit())
    return Plan(spec, min(candidates, key=lambda steps: steps.estimated_cost), confusion)


def check_memory(circuit: Circuit, n_bytes: int, limit: int) -> None:
    """Raise `TooCostlyError` if `n_bytes` exceeds `limit`."""
    if n_bytes > limit:
        raise _make_error(circuit, f"simulating it needs about {_format_size(n_bytes)}", limit)


def _make_error(circuit: Circuit, reason: str, limit: int) -> TooCostlyError:
    return TooCostlyError(
        f"This circuit of {circuit.n_qubits} qubits is too big for memory: {reason}, and "
        f"{_format_size(limit)} can be used. Use fewer qubits, less entanglement, or measure "
        f"fewer than {len(circuit.measure)} qubit(s)."
    )


def _format_size(n_bytes: int) -> str:
    # A float would overflow at 1,024 qubits.
    return f"{Decimal(n_bytes) / 10**9:.3g} GB"
