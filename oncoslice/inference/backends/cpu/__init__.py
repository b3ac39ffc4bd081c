"""The backend that runs convolutions with Winograd kernels, which LLVM generates for x86 on first use.

LLVM is imported only when `is_available` is called for the CPU, because it is slow to load.
"""

import os
from dataclasses import replace
from functools import cache, partial

import torch

from oncoslice.inference.backends import BackendOptions, Runner, pytorch
from oncoslice.inference.device import choose_dtype
from oncoslice.inference.feature_blending import detach_head
from oncoslice.models.card import Network
from oncoslice.models.model import Model

TRANSFORMERS = ("unetr", "swinunetr")


def supports_model(model: Model, options: BackendOptions) -> bool:
    """Return whether the kernels can run `model`, and are faster than torch.

    Args:
        model: The model.
        options: The device and precision settings.

    Returns:
        Whether to select this backend.
    """
    # The fused networks are faster than bfloat16, except on the matrix units of recent Xeons.
    return is_available(options.device) and (
        choose_dtype(options.device, options.precision) == torch.float32
        or (_is_fusible(model.card.network) and not torch.cpu._is_amx_tile_supported())
    )


def load_runner(model: Model, fold: int, options: BackendOptions) -> Runner:
    """Load one fold to run with the CPU kernels.

    Args:
        model: The model.
        fold: The fold index.
        options: The device and precision settings.

    Returns:
        The fold's runner.

    Raises:
        ModelError: If the weights are invalid.
    """
    from oncoslice.inference.backends.cpu.convolution import replace_convolutions
    from oncoslice.inference.backends.cpu.fused_networks import FusedTransformer, run_fused_unet
    from oncoslice.inference.backends.cpu.fused_segresnet import run_fused_segresnet

    network, dtype = pytorch.load_optimized_network(model, fold), get_activation_dtype(options)
    divisor, head = pytorch.get_divisor(network), detach_head(network) if options.detach_head else None
    weight_limit = get_weight_limit(options.fold_count * sum(map(torch.numel, network.parameters())))
    if model.card.network.architecture in TRANSFORMERS:
        transformer_dtype = choose_dtype(options.device, options.precision)
        return Runner(FusedTransformer(network, transformer_dtype, dtype, weight_limit), divisor, dtype)
    replace_convolutions(network, weight_limit)
    if _is_fusible(model.card.network):
        run = run_fused_unet if model.card.network.architecture == "unet" else run_fused_segresnet
        return Runner(partial(run, network, dtype), divisor, dtype, head=head)
    return replace(pytorch.create_runner(network, options), head=head)


def is_available(device: torch.device) -> bool:
    """Return whether the kernels can run on `device` and `ONCOSLICE_KERNELS` does not disable them.

    Args:
        device: The inference device.

    Returns:
        True only for a supported CPU, unless the variable is "off".
    """
    return device.type == "cpu" and os.environ.get("ONCOSLICE_KERNELS") != "off" and _is_host_supported()


def get_activation_dtype(options: BackendOptions) -> torch.dtype:
    """Return the data type in which the kernels store activations.

    Args:
        options: The device and precision settings.

    Returns:
        float16 if the precision is "auto" and the kernels are available, otherwise float32.
    """
    return torch.float16 if options.precision == "auto" and is_available(options.device) else torch.float32


def get_weight_limit(parameter_count: int) -> int:
    """Return the maximum size of one layer's transformed weights, which grow up to 15 times.

    Args:
        parameter_count: The number of parameters in all loaded folds.

    Returns:
        The limit in bytes.
    """
    return int(min(60e6, 3e15 / max(parameter_count, 1)))


def _is_fusible(network: Network) -> bool:
    is_unet = network.architecture == "unet" and 0 <= network.options.get("slope", 0) <= 1
    return is_unet or network.architecture in ("segresnet", *TRANSFORMERS)


@cache
def _is_host_supported() -> bool:
    try:
        from llvmlite import binding

        from oncoslice.inference.backends.cpu.jit import has_feature

        binding.check_jit_execution()
    except (ImportError, OSError):
        return False
    return all(map(has_feature, ("avx2", "fma", "f16c")))
