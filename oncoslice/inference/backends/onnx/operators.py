"""Torch implementations of the ONNX operators that exported U-Nets use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.networks.pooling import apply_max_pool, apply_mean_pool

Attributes = dict[str, Any]
Operation = Callable[..., Tensor]

_WITHOUT_ATTRIBUTES: dict[str, Operation] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Exp": torch.exp,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Identity": lambda x: x,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda x, counts: x.repeat(counts.tolist()),
}
_REDUCTIONS: Attributes = {"ReduceSum": torch.sum, "ReduceMax": torch.amax, "ReduceMean": torch.mean}
_DTYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64}


def translate_operator(op_type: str, attributes: Attributes, opset: int) -> Operation:
    """Return the torch implementation of an ONNX node.

    Args:
        op_type: The name of the operator.
        attributes: The attributes of the node.
        opset: The version of the graph's operator set.

    Returns:
        A function of the node's inputs.

    Raises:
        NotImplementedError: If the operator or one of its attributes is not supported.
    """
    get, epsilon = attributes.get, attributes.get("epsilon", 1e-5)
    match op_type:
        case _ if op_type in _WITHOUT_ATTRIBUTES:
            return _WITHOUT_ATTRIBUTES[op_type]
        case "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool":
            return _translate_window_operator(op_type, attributes)
        case "BatchNormalization" if not get("training_mode"):
            return lambda x, w, b, mean, variance: functional.batch_norm(x, mean, variance, w, b, eps=epsilon)
        case "InstanceNormalization":  # The batch size is always 1.
            return lambda x, w, b: functional.batch_norm(x, None, None, w, b, True, eps=epsilon)
        case "LeakyRelu":
            return partial(functional.leaky_relu, negative_slope=get("alpha", 0.01))
        case "Concat":
            return lambda *parts: torch.cat(parts, attributes["axis"])
        case "Transpose" if "perm" in attributes:
            return lambda x: x.permute(attributes["perm"])
        case "Reshape" if not get("allowzero"):
            return lambda x, shape: x.reshape([n or x.shape[axis] for axis, n in enumerate(shape.tolist())])
        case "Softmax" if opset >= 13:
            return lambda x: _apply_softmax(x, get("axis", -1))
        case "Softmax":
            return lambda x: _apply_softmax(x.flatten(get("axis", 1)), -1).reshape(x.shape)
        case _ if op_type in _REDUCTIONS and not get("noop_with_empty_axes"):
            return partial(_reduce_axes, _REDUCTIONS[op_type], attributes)
        case "Resize":
            return _translate_resize(attributes)
        case "Shape":
            return lambda x: torch.tensor(x.shape[get("start") : get("end")], device=x.device)
        case "Gather":
            return lambda x, indices: x[(*[slice(None)] * (get("axis", 0) % x.ndim), indices)]
        case "Unsqueeze":
            return partial(_insert_axes, attributes)
        case "Cast" if attributes["to"] in _DTYPES:
            return lambda x: x.to(_DTYPES[attributes["to"]])
        case "Slice" if "starts" not in attributes:
            return _slice_tensor
        case "ConstantOfShape":
            fill = attributes["value"].item() if "value" in attributes else 0.0
            return lambda shape: torch.full(shape.tolist(), fill, device=shape.device)
        case "Pad" if get("mode", b"constant") == b"constant" and "pads" not in attributes:
            return _pad_tensor
    raise NotImplementedError(op_type)


def _insert_axes(attributes: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    positions = attributes["axes"] if axes is None else axes.tolist()
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), positions).shape)


def _reduce_axes(reduce: Operation, attributes: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    positions = attributes.get("axes", range(x.ndim)) if axes is None else axes.tolist()
    return reduce(x, tuple(positions), bool(attributes.get("keepdims", 1)))


def _slice_tensor(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    for i, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        part = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[part], dtype=torch.int64, device=x.device))
    return x


def _pad_tensor(x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    margins = pads.view(2, -1).T.flip(0).flatten().tolist()
    return functional.pad(x, margins, value=0 if value is None else value.item()) if any(margins) else x


def _apply_softmax(x: Tensor, axis: int) -> Tensor:
    """Apply softmax with `axis` outermost, so that it is vectorized even for a few classes."""
    return x.movedim(axis, 0).contiguous().softmax(0).movedim(0, axis)


def _translate_resize(attributes: Attributes) -> Operation:
    mode, is_antialiased = attributes.get("mode", b"nearest"), attributes.get("antialias")
    origin = attributes.get("coordinate_transformation_mode", b"half_pixel")
    if (mode, origin, attributes.get("nearest_mode")) == (b"nearest", b"asymmetric", b"floor"):
        options: Attributes = {"mode": "nearest"}
    elif mode == b"linear" and origin in (b"half_pixel", b"align_corners") and not is_antialiased:
        options = {"mode": "trilinear", "align_corners": origin == b"align_corners"}
    else:
        raise NotImplementedError("Resize")

    def resize(x: Tensor, _: Tensor | None, scales: Any, sizes: Tensor | None = None) -> Tensor:
        shape = [int(n * float(scales[i])) if sizes is None else int(sizes[i]) for i, n in enumerate(x.shape)]
        if x.ndim != 5 or shape[:2] != [*x.shape[:2]]:
            raise NotImplementedError("Resize")
        return functional.interpolate(x, shape[2:], **options)

    return resize


def _translate_window_operator(op_type: str, attributes: Attributes) -> Operation:
    """Translate a 3D convolution or pooling."""
    get = attributes.get
    kernel, strides, pads = get("kernel_shape", ()), get("strides", [1] * 3), get("pads", [0] * 6)
    is_same, is_pooling = get("auto_pad") == b"SAME_UPPER", op_type.endswith("Pool")
    if len(kernel) != 3 or {*get("dilations", [1]), get("group", 1)} != {1} or get("ceil_mode"):
        raise NotImplementedError(op_type)
    if get("auto_pad") == b"SAME_LOWER" or get("output_shape") or (is_pooling and (is_same or any(pads))):
        raise NotImplementedError(op_type)
    if is_pooling:
        return lambda x: (apply_max_pool if op_type == "MaxPool" else apply_mean_pool)(x, kernel, strides)

    def split_padding(totals: Sequence[int]) -> tuple[list[int], list[int]]:
        return ([n // 2 for n in totals], [n - n // 2 for n in totals]) if is_same else (pads[:3], pads[3:])

    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        axes = zip(x.shape[2:], kernel, strides, strict=True)
        before, after = split_padding([max(k - (n % s or s), 0) for n, k, s in axes])
        if before != after:
            x, before = functional.pad(x, [n for i in (2, 1, 0) for n in (before[i], after[i])]), [0] * 3
        return functional.conv3d(_to_channels_last(x), weight, bias, strides, before)

    def convolve_transposed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        extra = get("output_padding", [0] * 3)
        before, after = split_padding([k + e - s for k, e, s in zip(kernel, extra, strides, strict=True)])
        full = functional.conv_transpose3d(_to_channels_last(x), weight, bias, strides, 0, extra)
        return full[:, :, *(slice(a, n - b) for a, b, n in zip(before, after, full.shape[2:], strict=True))]

    return convolve if op_type == "Conv" else convolve_transposed


def _to_channels_last(x: Tensor) -> Tensor:
    return x if x.is_mps else x.contiguous(memory_format=torch.channels_last_3d)
