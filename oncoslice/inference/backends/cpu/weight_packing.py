"""The transformation of a convolution's weights into the points and memory order that its kernel reads."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.inference.backends.cpu.winograd import Algorithm

INT16_WEIGHT_NORM = 12000
"""The Euclidean norm of the int16 weights of one point and output channel."""
CHUNK_SIZE = 2**18


def get_point_limit(channel_count: int) -> float:
    """Return the largest magnitude of int16 points for which no int32 sum of products overflows.

    Args:
        channel_count: The number of input channels.

    Returns:
        The bound from the Cauchy-Schwarz inequality, with a margin for the rounding of each factor.
    """
    return math.floor(min(2**31 / (math.sqrt(channel_count) * INT16_WEIGHT_NORM + channel_count), 2**15)) - 1


def pad_input_channels(weight: Tensor, splits: list[int], lanes: int, step_size: int) -> Tensor:
    """Insert zero weights so that each input starts a channel group, and the last step is complete.

    Args:
        weight: The weights, indexed by (output channel, input channel, z, y, x).
        splits: The channel count of each of the concatenated inputs.
        lanes: The number of channels in a group.
        step_size: The number of channels in one step of the matrix product.

    Returns:
        The padded weights, or `weight` itself if it needs no padding.
    """
    paddings = [*(-count % lanes for count in splits[:-1]), -splits[-1] % step_size]
    parts = zip(weight.split(splits, 1), paddings, strict=True)
    return torch.cat([functional.pad(w, (0,) * 7 + (n,)) for w, n in parts], 1) if any(paddings) else weight


def pack_weights(weight: Tensor, algorithm: Algorithm, target: Tensor) -> Tensor:
    """Transform weights one panel at a time, so that intermediate results stay in the cache.

    Args:
        weight: The result of `pad_input_channels`.
        algorithm: The algorithm.
        target: Receives the weights, as (point, panel, step, output channel, input channel in the step).

    Returns:
        The factors that convert int16 products to float32, as (point, panel, output channel).
    """
    point_count, panel_count, step_count, width, step_size = target.shape
    z_matrix, y_matrix, x_matrix = (scheme.filter_matrix for scheme in algorithm.schemes)
    z_filter, plane_filter = (torch.tensor(m).float() for m in (z_matrix, np.kron(y_matrix, x_matrix)))
    norms = torch.ones(point_count, panel_count, width)
    for panel, taps in enumerate(weight.flatten(3).split(width)):
        taps = taps if len(taps) == width else functional.pad(taps, (0,) * 7 + (width - len(taps),))
        # The input channels of int16 products are in the order of `pack_int16`.
        channel_shape = (-1, 2, 2, 2, 2) if target.dtype == torch.int16 else (-1, 1, 1, 1, step_size)
        taps = taps.unflatten(1, channel_shape).permute(6, 7, 1, 3, 2, 4, 0, 5).contiguous().flatten(2)
        planes = plane_filter @ taps
        chunk_count = -(-point_count * taps.shape[2] // CHUNK_SIZE)
        panel_norms, panel_target = (t[:, panel].unflatten(0, (len(z_filter), -1)) for t in (norms, target))
        for part, part_norms, part_target in zip(
            *(t.chunk(chunk_count, 1) for t in (planes, panel_norms, panel_target)), strict=True
        ):
            values = (z_filter @ part.flatten(1)).view(len(z_filter), -1, step_count, width * step_size)
            if target.dtype == torch.int16:
                part_norms[:] = (
                    values.square().sum(2).unflatten(2, (width, 2)).sum(3).sqrt_().clamp_(min=1e-20)
                )
                values.mul_((INT16_WEIGHT_NORM / part_norms).repeat_interleave(2, 2)[:, :, None]).round_()
            part_target[:] = values.view(part_target.shape)
    return norms / (INT16_WEIGHT_NORM * get_point_limit(weight.shape[1]))
