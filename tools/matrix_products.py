"""How fast this machine multiplies matrices."""

import time
from collections.abc import Callable

import torch


def best_rate(square: Callable[[], object], size: int) -> float:
    seconds: list[float] = []
    # A shared machine can be slow for a second or more, which would flatter every share of this rate.
    while sum(seconds) < 10:
        start = time.perf_counter()
        square()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def matrix_rate(device: str) -> float:
    """Return the best FLOP/s of a large float32 matrix product, on every core or one GPU."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    rate = best_rate(lambda: (matrix @ matrix)[0, 0].item(), size)
    if device != "cpu":
        return rate
    # On AMD's CPUs, PyTorch's library for these leaves AVX-512 unused, and NumPy's does not.
    array = matrix.numpy()
    return max(rate, best_rate(lambda: array @ array, size))
