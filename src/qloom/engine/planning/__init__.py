"""Passes that lower a circuit to a simulation plan, from shapes alone."""
