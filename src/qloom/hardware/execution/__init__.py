"""Transpilation, job submission and sampling on Qiskit backends."""
