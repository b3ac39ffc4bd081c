"""Backend selection, and a cache that keeps loaded networks between the runs of a worker."""

from contextlib import suppress

import torch

from oncoslice.inference.backends import Backend, BackendOptions, Runner, cpu, onnx, pytorch
from oncoslice.models.model import Model

BACKENDS: tuple[Backend, ...] = (onnx, cpu, pytorch)
"""In order of preference."""
MAX_CACHED_MODELS = 3

_cache: dict[tuple[object, ...], tuple[Runner, ...]] = {}


def load_runners(
    model: Model, fold_count: int, device: torch.device, precision: str, detach_head: bool = False
) -> tuple[Runner, ...]:
    """Load folds of a model with the first backend that supports it.

    Args:
        model: The model.
        fold_count: The number of folds, starting from the first.
        device: The device that runs the network.
        precision: "auto" or "fp32".
        detach_head: Whether a U-Net with many classes returns its last features instead of logits.

    Returns:
        One runner for each fold. They are cached until a weight file changes.

    Raises:
        ModelError: If the weights are corrupt or do not match the network.
    """
    options = BackendOptions(device, precision, fold_count, detach_head)
    files = [(p.resolve(), p.stat().st_ino, p.stat().st_mtime_ns) for p in model.weights[:fold_count]]
    key = (*files, repr(model.card.network), options)
    runners = _cache.pop(key, None)
    while len(_cache) >= MAX_CACHED_MODELS:
        del _cache[next(iter(_cache))]
    backend = next(backend for backend in BACKENDS if backend.supports_model(model, options))
    _cache[key] = runners or tuple(backend.load_runner(model, fold, options) for fold in range(fold_count))
    return _cache[key]


def clear_network_cache() -> None:
    """Release all cached networks and their GPU memory."""
    _cache.clear()
    with suppress(RuntimeError):  # After a device error, every CUDA call repeats it.
        torch.cuda.empty_cache()
