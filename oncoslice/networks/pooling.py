"""Separable 3D pooling. On a CPU, torch's pooling is several times slower and rejects 16-bit types."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor


def apply_max_pool(x: Tensor, kernel: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Return the maximum of `x` over windows of size `kernel` at `strides`.

    Args:
        x: A (batch, channel, depth, height, width) tensor.
        kernel: The window size per spatial axis.
        strides: The step per spatial axis.

    Returns:
        The pooled tensor.
    """
    return _pool(torch.maximum, x, kernel, strides)


def apply_mean_pool(x: Tensor, kernel: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Return the mean of `x` over windows of size `kernel` at `strides`.

    Args:
        x: A (batch, channel, depth, height, width) tensor.
        kernel: The window size per spatial axis.
        strides: The step per spatial axis.

    Returns:
        The pooled tensor.
    """
    return _pool(torch.add, x, kernel, strides) / math.prod(kernel)


def _pool(combine: Callable[..., Tensor], x: Tensor, kernel: Sequence[int], strides: Sequence[int]) -> Tensor:
    for axis, (size, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        x = reduce(combine, x.unfold(axis, size, stride).unbind(-1))
    return x
