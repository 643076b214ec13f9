"""Conversion between qloom circuits and Qiskit circuits."""
