"""Exact noisy simulation in the Pauli basis, where a density matrix is 4**n real numbers.

Component i is the expectation value of the Pauli string whose letter on qubit q is base-4 digit q
of i, in the order I, X, Y, Z. A gate or a channel is a real Pauli transfer matrix: a Clifford gate
is a signed permutation, depolarizing noise is diagonal, and any sequence of one-qubit gates and
channels is one 3 x 4 affine map of the Bloch vector.
"""
