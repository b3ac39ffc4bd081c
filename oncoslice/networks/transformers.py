"""UNETR and Swin UNETR (Hatamizadeh et al. 2022), from MONAI. Defaults are those of Li et al. 2022."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import nn

from oncoslice.networks.unet import InstanceNorm


class UNETR(nn.Sequential):
    """MONAI's UNETR. Its position embedding fixes the size of its input to `patch_size`."""

    divisor = 16

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        patch_size: Sequence[int] = (96, 96, 96),
        feature_size: int = 32,
        hidden_size: int = 768,
        heads: int = 12,
    ) -> None:
        super().__init__()
        sizes = tuple(patch_size), feature_size, hidden_size, 4 * hidden_size, heads
        self.net = _with_fast_norms(import_monai().networks.nets.UNETR(in_channels, out_channels, *sizes))


class SwinUNETR(nn.Sequential):
    """MONAI's Swin UNETR."""

    divisor = 32

    def __init__(self, in_channels: int, out_channels: int, feature_size: int = 48) -> None:
        super().__init__()
        with torch.device("cpu"):  # MONAI reads numbers from tensors here, which the meta device cannot do.
            net = import_monai().networks.nets.SwinUNETR(in_channels, out_channels, feature_size=feature_size)
        self.net = _with_fast_norms(net)


def _with_fast_norms(network: nn.Module) -> nn.Module:
    """Replace instance normalization by an equivalent that keeps the channels-last layout."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.InstanceNorm3d) and not child.affine:
                norm = InstanceNorm(child.num_features, child.eps)
                norm.weight = norm.bias = None  # type: ignore[assignment]
                setattr(parent, name, norm)
    return network


def import_monai() -> ModuleType:
    """Import and return MONAI, which takes seconds."""
    # MONAI 1.6 marks two classes with this TorchScript decorator as it loads, and torch 2.16 lacks it.
    vars(torch.jit).setdefault("interface", lambda marked: marked)
    import monai

    return monai
