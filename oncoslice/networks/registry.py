"""The architectures that a model card may name. A card never names code to import."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from torch import nn

from oncoslice.core.errors import ModelError

ARCHITECTURES = {
    "agunet": "oncoslice.networks.agunet:AGUNet",
    "coefficients": "oncoslice.networks.compact:CoefficientUNet",
    "compact": "oncoslice.networks.compact:CompactUNet",
    "monai_unet": "oncoslice.networks.monai_unet:MonaiUNet",
    "segresnet": "oncoslice.networks.segresnet:SegResNet",
    "spectral": "oncoslice.networks.spectral:SpectralCNN",
    "swinunetr": "oncoslice.networks.transformers:SwinUNETR",
    "unet": "oncoslice.networks.unet:UNet",
    "unetr": "oncoslice.networks.transformers:UNETR",
}


def build_network(architecture: str, options: Mapping[str, Any]) -> nn.Module:
    """Build an untrained network.

    A segmentation network maps (batch, channel, z, y, x) to logits of the same size. In training mode with
    deep supervision it returns a list, finest first. Input sizes are multiples of its `divisor`, which is a
    number or one number per axis.

    Args:
        architecture: A key of `ARCHITECTURES`.
        options: The keyword arguments of its class.

    Returns:
        The network.

    Raises:
        ModelError: The architecture is unknown, or the options are invalid.
    """
    if architecture not in ARCHITECTURES:
        raise ModelError(f"The architecture '{architecture}' is unknown. Known: {', '.join(ARCHITECTURES)}.")
    try:
        return pkgutil.resolve_name(ARCHITECTURES[architecture])(**options)
    except (TypeError, ValueError, IndexError, KeyError, RuntimeError) as error:
        raise ModelError(f"The settings of the '{architecture}' network are invalid: {error}") from error
