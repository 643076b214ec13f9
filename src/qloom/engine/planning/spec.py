"""What a simulation takes and returns."""

from typing import NamedTuple

from qloom.circuits import PADDING, Circuit
from qloom.engine.planning.cost_model import IMAGINARY


class SimulationSpec(NamedTuple):
    """A circuit as a function from real inputs to real outputs.

    Attributes:
        complex_input: A sample has the real parts of the circuit's inputs, then the imaginary ones.
        returns_state: The outputs are the amplitudes, each as its real and imaginary part, instead
            of the probabilities. The circuit must then measure every qubit.
    """

    circuit: Circuit
    complex_input: bool = False
    returns_state: bool = False

    @property
    def n_inputs(self) -> int:
        return self.circuit.n_inputs << self.complex_input

    @property
    def n_outputs(self) -> int:
        return self.circuit.n_outcomes << self.returns_state

    @property
    def initial_wires(self) -> tuple[int, ...]:
        """The wires of the amplitude-encoded state, from address bit 0 up."""
        return (*range(self.circuit.n_amplitude_qubits), *[IMAGINARY] * self.complex_input)

    @property
    def output_wires(self) -> tuple[int, ...]:
        """The wire of each bit of an output's index."""
        return (IMAGINARY,) * self.returns_state + self.circuit.measure

    @property
    def amplitude_columns(self) -> tuple[int, ...]:
        """The input column, or `PADDING`, of each basis state of `initial_wires`."""
        columns, n_real = self.circuit.amplitudes, self.circuit.n_inputs
        if not self.complex_input:
            return columns
        return (*columns, *(PADDING if c == PADDING else c + n_real for c in columns))
