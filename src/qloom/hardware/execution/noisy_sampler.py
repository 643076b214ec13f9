"""An Aer sampler with a device's noise model. Needs the `aer` extra."""

from collections.abc import Iterable
from typing import Any

from qiskit.primitives import BaseSamplerV2
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors
from qiskit_aer.primitives import SamplerV2

from qloom.hardware.execution.calibration import read_readout_errors
from qloom.hardware.execution.layout import restrict_target
from qloom.hardware.execution.transpile import list_active_qubits


class NoisySampler(BaseSamplerV2):  # type: ignore[misc]
    """Samples as `AerSimulator.from_backend` does, but with asymmetric readout error.

    Its noise model covers only the qubits in use. That of a whole large device takes seconds to
    build, and seconds more for each job. Delays are not supported.
    """

    def __init__(self, backend: Any, seed: int) -> None:
        self._device, self._seed = backend, seed

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Any:
        pubs = [SamplerPub.coerce(pub, shots) for pub in pubs]
        used = {qubit for pub in pubs for qubit in list_active_qubits(pub.circuit)}
        options = {"backend_options": {"noise_model": build_noise_model(self._device, used)}}
        return SamplerV2(seed=self._seed, options=options).run(pubs, shots=shots)


def build_noise_model(backend: Any, used: set[int]) -> NoiseModel:
    """Return Aer's noise model of the qubits in `used`."""
    unused = (qubits for qubits in backend.target.qargs if qubits and not used.issuperset(qubits))
    target = restrict_target(backend.target, unused)
    model = NoiseModel(basis_gates=list(target.operation_names))
    for qubit in used:
        p10, p01 = read_readout_errors(backend, qubit)
        model.add_readout_error([[1 - p10, p10], [p01, 1 - p01]], [qubit])
    for name, qubits, error in basic_device_gate_errors(target=target):
        model.add_quantum_error(error, name, qubits)
    return model
