"""The backend that interprets an ONNX graph with torch operators and the generated convolutions.

A graph that the interpreter does not support runs in ONNX Runtime, which is slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from oncoslice.core.errors import ModelError
from oncoslice.inference.backends import BackendOptions, Forward, Runner, cpu
from oncoslice.inference.backends.onnx.operators import Operation, translate_operator
from oncoslice.inference.device import is_out_of_memory
from oncoslice.models.formats.onnx_file import get_attributes, read_onnx, to_array
from oncoslice.models.model import Model

_UNSUPPORTED_ERRORS = (RuntimeError, ValueError, TypeError, LookupError)
"""Raised by an operator on a form that it does not support. ONNX Runtime then runs or rejects the graph."""


def supports_model(model: Model, options: BackendOptions) -> bool:
    """Return whether `model` is an ONNX graph.

    Args:
        model: The model.
        options: Unused.

    Returns:
        Whether the architecture is "onnx".
    """
    return model.card.network.architecture == "onnx"


def load_runner(model: Model, fold: int, options: BackendOptions) -> Runner:
    """Load the ONNX graph of one fold.

    Args:
        model: The model.
        fold: The fold index.
        options: The device and precision settings.

    Returns:
        The fold's runner.

    Raises:
        ModelError: If the weights are invalid.
    """
    forward = load_graph(model.weights[fold], model.card.network.options.get("output"), options)
    return Runner(forward, dtype=cpu.get_activation_dtype(options))


def load_graph(path: Path, output_name: str | None, options: BackendOptions) -> Forward:
    """Load an ONNX file.

    Args:
        path: The file.
        output_name: The output to compute. If the graph has no such output, its first is used.
        options: The device and precision. A tile that overflows float16 is run again in float32.

    Returns:
        The forward function, which raises `ModelError` for an input that the graph does not accept.

    Raises:
        ModelError: If the file is invalid.
    """
    model, interpreter = read_onnx(path), None
    output_names = [value.name for value in model.graph.output]
    output_name = str(output_name if output_name in output_names else output_names[0])
    constants = {tensor.name for tensor in model.graph.initializer}
    source = next((item for item in model.graph.input if item.name not in constants), model.graph.input[0])
    shape = [dim.dim_value for dim in source.type.tensor_type.shape.dim]
    with suppress(*_UNSUPPORTED_ERRORS):
        interpreter = _Interpreter(model, source.name, output_name, options)
    get_session = cache(partial(_create_session, path, source.name, output_name))

    def forward(tile: Tensor) -> Tensor:
        nonlocal interpreter
        if shape and (len(shape) != 5 or any(n not in (0, tile.shape[i]) for i, n in enumerate(shape))):
            raise ModelError(f"{path} takes an input of size {shape}, but its settings give {[*tile.shape]}.")
        try:
            scores = interpreter(tile) if interpreter else get_session()(tile.cpu())
        except _UNSUPPORTED_ERRORS as error:
            if interpreter is None or is_out_of_memory(error):
                raise
            scores, interpreter = None, None
        scores = get_session()(tile.cpu()) if scores is None else scores
        if cpu.get_activation_dtype(options) == torch.float16 and not scores.sum().isfinite():
            return load_graph(path, output_name, replace(options, precision="fp32"))(tile)
        return scores.to(tile.device)

    return forward


class _Interpreter:
    def __init__(self, model: Any, input_name: str, output_name: str, options: BackendOptions) -> None:
        self.input_name, self.output_name, self.device = input_name, output_name, options.device
        tensors = model.graph.initializer
        self.constants = {t.name: torch.tensor(to_array(t), device=self.device) for t in tensors}
        self.steps: list[tuple[Operation, list[str], str, set[str]]] = []
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        limit = cpu.get_weight_limit(options.fold_count * sum(map(torch.numel, self.constants.values())))
        live_names = {output_name}
        for node in reversed(model.graph.node):  # The reverse order omits unused deep-supervision heads.
            if live_names.intersection(node.output[1:]):
                raise NotImplementedError(node.op_type)
            if live_names.isdisjoint(node.output):
                continue
            attributes = get_attributes(node)
            if node.op_type == "Constant" and "value" in attributes:
                self.constants[node.output[0]] = torch.tensor(attributes["value"], device=self.device)
                continue
            operation = translate_operator(node.op_type, attributes, opset)
            if cpu.is_available(self.device):
                from oncoslice.inference.backends.onnx.fusion import fuse_operator

                dtype = cpu.get_activation_dtype(options)
                operation = fuse_operator(node.op_type, attributes, operation, limit, dtype)
            self.steps.insert(0, (operation, [*node.input], node.output[0], {*node.input} - live_names))
            live_names.update(node.input)

    def __call__(self, tile: Tensor) -> Tensor:
        values: dict[str, Any] = {"": None, **self.constants, self.input_name: tile.to(self.device)}
        for operation, input_names, output_name, dead_names in self.steps:
            values[output_name] = operation(*(values[name] for name in input_names))
            for name in filter(None, dead_names):
                del values[name]
        output = values[self.output_name]
        scores: Tensor = getattr(output, "tensor", output)  # This evaluates a `LazyTensor`.
        return scores.float()


def _create_session(path: Path, input_name: str, output_name: str) -> Forward:
    import onnxruntime

    @contextmanager
    def translate_errors() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise ModelError(f"The network in {path} cannot be run: {error}") from error

    onnxruntime.disable_telemetry_events()
    with translate_errors():
        session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return translate_errors()(
        lambda tile: torch.from_numpy(session.run([output_name], {input_name: tile.contiguous().numpy()})[0])
    )
