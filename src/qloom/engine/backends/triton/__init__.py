"""Triton kernels that the PyTorch backend uses on a GPU."""
