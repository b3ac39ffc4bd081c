"""Reading of ONNX files, which must be complete, self-contained and use only standard operators."""

import importlib.util
import runpy
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from oncoslice.core.errors import ModelError

DATA_TYPES = {1: ("<f4", "float_data"), 6: ("<i4", "int32_data"), 7: ("<i8", "int64_data")}
_ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints"}


@cache
def _load_model_class() -> Any:
    """Load `ModelProto` from its definition alone, because importing onnx takes half a second."""
    package = importlib.util.find_spec("onnx")
    if package is None or importlib.util.find_spec("onnxruntime") is None:
        raise ModelError(
            "Raidionics models need two more packages: pip install onnx onnxruntime. "
            "If pip finds no onnxruntime for this Python, use Python 3.14."
        )
    return runpy.run_path(str(Path(str(package.origin)).with_name("onnx_ml_pb2.py")))["ModelProto"]


def read_onnx(path: Path) -> Any:
    """Parse an ONNX file.

    Args:
        path: The file.

    Returns:
        The `ModelProto`.

    Raises:
        ModelError: If the file is corrupt, refers to other files or has custom operators, or if the ONNX
            packages are not installed.
    """
    model = _load_model_class()()
    from google.protobuf.message import DecodeError

    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise ModelError(f"{path} is truncated, damaged or not an ONNX file.") from error
    if not (model.graph.node and model.graph.input and model.graph.output and model.opset_import):
        raise ModelError(f"{path} is truncated or contains no network.")
    for part in _walk_messages(model):
        if part.DESCRIPTOR.name == "TensorProto" and part.external_data:
            raise ModelError(f"{path} refers to data in other files, so it was rejected.")
        if part.DESCRIPTOR.name == "NodeProto" and part.domain not in ("", "ai.onnx"):
            raise ModelError(f"{path} uses the unsupported operator {part.domain} {part.op_type}.")
    return model


def check_onnx(path: Path) -> None:
    """Run the onnx checker, which is slower and stricter than reading.

    Args:
        path: The ONNX file.

    Raises:
        ModelError: If the file fails the check.
    """
    model = read_onnx(path)
    from onnx import checker

    try:
        checker.check_model(model.SerializeToString())
    except checker.ValidationError as error:
        raise ModelError(f"{path} is not a valid ONNX network: {str(error).splitlines()[0]}") from error


def to_array(tensor: Any) -> np.ndarray:
    """Convert an ONNX tensor to an array.

    Args:
        tensor: A `TensorProto`.

    Returns:
        The array, with the shape `tensor.dims`.

    Raises:
        KeyError: If the tensor's type is not in `DATA_TYPES`.
    """
    dtype, field = DATA_TYPES[tensor.data_type]
    array = np.frombuffer(raw, dtype) if (raw := tensor.raw_data) else np.array(getattr(tensor, field), dtype)
    return array.reshape(tensor.dims)


def get_attributes(node: Any) -> dict[str, Any]:
    """Return the attributes of an ONNX node.

    Args:
        node: A `NodeProto`.

    Returns:
        The values by name, with tensors as arrays and repeated fields as lists.

    Raises:
        KeyError: If an attribute's type is unsupported.
    """
    attributes = {}
    for attribute in node.attribute:
        field = _ATTRIBUTE_FIELDS[attribute.type]
        value = getattr(attribute, field)
        attributes[attribute.name] = to_array(value) if field == "t" else list(value) if field[1:] else value
    return attributes


def _walk_messages(message: Any) -> Iterator[Any]:
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            is_single = hasattr(value, "DESCRIPTOR")
            for child in ([value] if message.HasField(field.name) else []) if is_single else value:
                yield from _walk_messages(child)
