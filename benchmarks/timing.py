"""Timing, and the machine's arithmetic limit."""

import statistics
import time
from functools import partial

import numpy as np


def measure_median_seconds(call, duration=1.0):
    """The median over `budget` seconds of calls, and over at least one. Warm up beforehand."""
    times = []
    while sum(times) < duration:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check_agreement(label, answer, expected, tolerance=1e-3):
    for actual, reference in zip(answer, expected, strict=True):
        if not np.linalg.norm(actual - reference) <= tolerance * np.linalg.norm(reference):
            raise AssertionError(f"{label} disagrees: {actual} != {reference}")


def check_and_measure(label, step, data, expected=None):
    answer = step(*data)
    check_agreement(label, answer, expected or answer)
    return measure_median_seconds(lambda: step(*data)), answer


def measure_sgemm_flops(size=2048):
    """The fastest float32 matrix product of NumPy, PyTorch and its oneDNN, on all cores."""
    import torch

    matrix = torch.ones(size, size)
    forms = [(np.matmul, matrix.numpy()), (torch.matmul, matrix)]
    if torch.backends.mkldnn.is_available():
        forms.append((torch.nn.functional.linear, matrix.to_mkldnn()))
    return 2 * size**3 / min(measure_median_seconds(partial(product, m, m)) for product, m in forms)
