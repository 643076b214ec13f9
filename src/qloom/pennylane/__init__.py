"""PennyLane circuits on qloom's engine. Needs the `pennylane` extra."""

from qloom.pennylane.conversion import from_pennylane
lazy from qloom.pennylane.device import QloomDevice

__all__ = ["QloomDevice", "from_pennylane"]
