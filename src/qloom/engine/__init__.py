"""Circuit simulation and differentiation: `compile(circuit)` returns a `Program`."""

from qloom.engine.backends.base import Cost
from qloom.engine.devices import check_device
from qloom.engine.finite_shots import ShotProgram, sample, sample_trajectories
from qloom.engine.loss import DISCARD
from qloom.engine.program import Program, compile

__all__ = [
    "DISCARD",
    "Cost",
    "Program",
    "ShotProgram",
    "check_device",
    "compile",
    "sample",
    "sample_trajectories",
]
