"""Blending of a U-Net's last features instead of its logits, for models with many classes.

The head is linear and the blending weights sum to 1, so the head can run once per voxel, after blending.
"""

from collections.abc import Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from oncoslice.networks.unet import UNet

MIN_CLASSES_PER_FEATURE = 1.5
CHUNK_SIZE = 2**22


def detach_head(network: nn.Module) -> nn.Conv3d | None:
    """Replace a U-Net's head by an identity convolution, which every backend can fuse like a head.

    Args:
        network: Any network. Only a `UNet` whose features are faster to blend than its logits is modified.

    Returns:
        The original head, or None if `network` is unchanged.
    """
    if not isinstance(network, UNet):
        return None
    head = cast(nn.Conv3d, network.heads[-1])
    if head.out_channels < MIN_CLASSES_PER_FEATURE * head.in_channels:
        return None
    identity = nn.Conv3d(head.in_channels, head.in_channels, 1, bias=False).requires_grad_(False)
    nn.init.dirac_(identity.weight)
    network.heads[-1] = identity
    return head


def apply_head(head: nn.Conv3d, slabs: Iterable[Tensor]) -> Iterator[Tensor]:
    """Convert blended features to logits.

    Args:
        head: The result of `detach_head`.
        slabs: Consecutive (feature, z, y, x) slabs.

    Yields:
        Consecutive float32 (class, z, y, x) slabs of a few planes, on the same device.
    """
    assert head.bias is not None
    for slab in slabs:
        weight, bias = head.weight.flatten(1).to(slab.device), head.bias[:, None].to(slab.device)
        for chunk in slab.split(max(CHUNK_SIZE // (len(weight) * slab[0, 0].numel()), 1), 1):
            yield torch.addmm(bias, weight, chunk.flatten(1).float()).unflatten(1, chunk.shape[1:])
