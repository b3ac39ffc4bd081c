"""ONNX operators on the CPU that defer scaling, ReLU and concatenation to the next generated convolution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oncoslice.inference.backends.cpu.convolution import FastConvolution
from oncoslice.inference.backends.cpu.kernel import Features
from oncoslice.inference.backends.onnx.operators import Attributes, Operation

MAX_LOGIT_CHANNELS = 4
"""An output with at most this many channels is assumed to be logits, and is converted to float32."""
FLOAT16_OPERATORS = ("Add", "Mul", "Concat", "Relu", "MaxPool", "Transpose", "Identity", "Shape")
"""The inputs of all other operators are converted to float32."""


@dataclass
class LazyTensor:
    """The unevaluated concatenation of `parts` along the channel axis."""

    parts: list[Features]
    moments: tuple[np.ndarray, np.ndarray] | None = None
    """The mean and variance of each channel, if this is the unmodified output of a convolution."""

    @cached_property
    def tensor(self) -> Tensor:
        """The evaluated tensor."""
        parts = [part.evaluate() for part in self.parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def fuse_operator(
    op_type: str, attributes: Attributes, operation: Operation, weight_limit: int, dtype: torch.dtype
) -> Callable[..., Any]:
    """Extend an operation so that it accepts and may return a `LazyTensor`.

    Args:
        op_type: The name of the ONNX operator.
        attributes: The attributes of its node.
        operation: Its implementation on plain tensors.
        weight_limit: The maximum size of a convolution's transformed weights, in bytes.
        dtype: The data type of the activations between convolutions.

    Returns:
        The extended operation.
    """
    convolve = op_type in ("Conv", "ConvTranspose") and _fuse_conv(op_type, attributes, weight_limit, dtype)

    def run_fused(x: Any, *others: Any) -> Any:
        if convolve and (result := convolve(x, *map(_evaluate, others))) is not None:
            return result
        values = [x, *others]
        if op_type == "Concat" and attributes["axis"] == 1 and any(isinstance(v, LazyTensor) for v in values):
            return LazyTensor([part for value in values for part in _get_parts(value)])
        if isinstance(x, LazyTensor) and (result := _apply_lazily(op_type, attributes, operation, x, others)):
            return result
        values = list(map(_evaluate, values))
        floats = [value for value in values if value is not None and value.is_floating_point()]
        keeps_dtype = floats and op_type in FLOAT16_OPERATORS
        common = max(floats, key=torch.numel).dtype if keeps_dtype else torch.float32
        return operation(*(v.to(common) if v is not None and v.is_floating_point() else v for v in values))

    return run_fused


def _evaluate(value: Any) -> Any:
    return value.tensor if isinstance(value, LazyTensor) else value


def _get_parts(value: Tensor | LazyTensor) -> list[Features]:
    return value.parts if isinstance(value, LazyTensor) else [Features(value)]


def _apply_lazily(
    op_type: str, attributes: Attributes, operation: Operation, x: LazyTensor, others: tuple[Any, ...]
) -> LazyTensor | None:
    slope, first = {"Relu": 0.0, "LeakyRelu": attributes.get("alpha", 0.01)}.get(op_type, -1), x.parts[0]
    if 0 <= slope <= 1 and all(part.slope == 1 for part in x.parts):
        return LazyTensor([replace(part, slope=slope) for part in x.parts])
    if op_type == "MaxPool" and len(x.parts) == 1 and not isinstance(first.scale, np.ndarray):
        return LazyTensor([replace(first, values=operation(first.values))])  # It commutes with ReLU.
    if op_type in ("BatchNormalization", "InstanceNormalization") and x.moments:
        weight, bias, mean, variance, *_ = (*(other.numpy() for other in others), *x.moments)
        scale = weight / np.sqrt(variance + attributes.get("epsilon", 1e-5))
        return LazyTensor([Features(first.values, scale, bias - mean * scale)])
    return None


def _fuse_conv(op_type: str, attributes: Attributes, weight_limit: int, dtype: torch.dtype) -> Any:
    """Return a convolution or `None`. The convolution returns `None` if no kernel supports its input."""
    kernel, strides = attributes["kernel_shape"], attributes.get("strides", [1] * 3)
    pads, is_same = attributes.get("pads", [0] * 6), attributes.get("auto_pad") == b"SAME_UPPER"
    if transposed := op_type == "ConvTranspose":  # The output size must be the input size times the stride.
        excess = np.add(kernel, attributes.get("output_padding", 0)) - strides
        padding = (excess // 2).tolist() if is_same else pads[:3]
        is_supported = is_same or np.array_equal(excess, np.add(pads[:3], pads[3:]))
    else:
        padding = [size // 2 for size in kernel] if is_same else pads[:3]
        is_supported = {*strides} == {1} == {size % 2 for size in kernel} if is_same else pads[:3] == pads[3:]
    layers: dict[tuple[Any, ...], FastConvolution] = {}

    def convolve(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor | LazyTensor | None:
        if (weight, bias) not in layers:
            layers.clear()
            layers[weight, bias] = FastConvolution(weight, bias, strides, padding, weight_limit, transposed)
        sources = [replace(part, values=part.values.to(dtype)) for part in _get_parts(x)]
        if transposed and not layers[weight, bias].select_algorithm([s.values for s in sources]):
            return None
        values, mean, variance = layers[weight, bias].convolve_with_moments(sources)
        if values.shape[1] <= MAX_LOGIT_CHANNELS:
            return torch.stack([channel.float() for channel in values.unbind(1)], 1)
        return LazyTensor([Features(values)], (mean, variance))

    return convolve if is_supported else None
