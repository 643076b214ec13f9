"""The PyTorch backend: runs the same plans as the CPU backend, on tensors of any device."""
