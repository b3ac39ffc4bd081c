"""Saving and loading of network weights. This module imports torch."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from oncoslice.core.errors import ModelError
from oncoslice.core.output_directory import OutputDirectory
from oncoslice.models.card import ModelCard
from oncoslice.models.formats.monai_networks import convert_monai_state
from oncoslice.models.formats.nnunet import convert_unet_state
from oncoslice.models.model import CARD_FILE, Model, get_weight_files
from oncoslice.networks.registry import build_network

State = Mapping[str, torch.Tensor]


class _SkipMetaInitialization(TorchFunctionMode):
    """Skips the random initialization of meta tensors, which would take 0.3 s to import SymPy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_initializer = getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_")
        if is_initializer and (tensor := args[0] if args else kwargs["tensor"]).is_meta:
            return tensor
        return func(*args, **kwargs or {})


def save_model(directory: Path, card: ModelCard, *folds: State, half: bool = False) -> Model:
    """Write a model. Files of the same names that were edited, or are another kind of model's, are kept.

    Args:
        directory: The model's directory.
        card: Its description.
        *folds: The `state_dict()` of each fold.
        half: Store the weights in float16.

    Returns:
        The model in `directory`.
    """
    card = replace(card, network=replace(card.network, folds=len(folds)))
    with OutputDirectory(directory, f"{card.network.architecture} model").write_files(
        last=CARD_FILE
    ) as staging:
        for path, state in zip(get_weight_files(card, staging), folds, strict=True):
            tensors = {key: _to_stored_tensor(tensor, half) for key, tensor in state.items()}
            path.write_bytes(safetensors.torch.save(tensors))
        (staging / CARD_FILE).write_text(card.to_json(), encoding="utf-8")
    return Model(card, directory, get_weight_files(card, directory))


def _to_stored_tensor(tensor: torch.Tensor, half: bool) -> torch.Tensor:
    use_half = half and tensor.is_floating_point() and bool((tensor.abs() < 6e4).all())
    dtype = torch.float16 if use_half else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def load_state(model: Model, fold: int = 0) -> dict[str, torch.Tensor]:
    """Read the weights of one fold.

    Args:
        model: A model in any format except ONNX.
        fold: The index of the fold.

    Returns:
        The state dictionary of OncoSlice's network class.

    Raises:
        ModelError: If the file is corrupt.
    """
    path = model.weights[fold]
    if path.name.startswith("checkpoint_"):
        return convert_unet_state(path, len(model.card.network.options["widths"]))
    if path.suffix == ".pt":
        return convert_monai_state(path, model.card.network)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is damaged: {error}.") from error


def load_network(model: Model, fold: int = 0) -> nn.Module:
    """Build a model's network and load the weights of one fold.

    Args:
        model: A model in any format except ONNX.
        fold: The index of the fold.

    Returns:
        The network, in float32 and evaluation mode.

    Raises:
        ModelError: If the weights are corrupt or do not match the network.
    """
    architecture = model.card.network.architecture
    is_unet = architecture == "unet"  # The meta device avoids allocating 30 million weights twice.
    if architecture in ("agunet", "compact", "spectral", "segresnet", "monai_unet"):
        _check_network_size(model, fold)
    with torch.device("meta" if is_unet else "cpu"), _SkipMetaInitialization():
        network = build_network(architecture, model.card.network.options)
    try:
        # The network keeps assigned tensors, and Windows cannot delete a file that they still map.
        state = {key: tensor.clone() for key, tensor in load_state(model, fold).items()}
        network.load_state_dict(state, assign=is_unet)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise ModelError(f"{model.weights[fold]} does not fit the model's network: {detail}") from error
    return network.float().eval()


def _check_network_size(model: Model, fold: int) -> None:
    """Reject a network that is larger than its weight file, before allocating it."""
    with torch.device("meta"), _SkipMetaInitialization():
        network = build_network(model.card.network.architecture, model.card.network.options)
    if sum(parameter.numel() for parameter in network.parameters()) > model.weights[fold].stat().st_size:
        raise ModelError(f"{model.weights[fold]} does not fit the model's network: it is too small.")
