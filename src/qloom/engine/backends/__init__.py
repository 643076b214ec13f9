"""Backends that execute a plan."""
