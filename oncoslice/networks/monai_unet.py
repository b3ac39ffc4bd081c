"""MONAI's residual U-Net (Kerfoot et al. 2019), which many bundles use."""

import math
from collections.abc import Sequence

from torch import nn

from oncoslice.networks.transformers import import_monai

MAX_RESIDUAL_UNITS = 64


class MonaiUNet(nn.Sequential):
    """MONAI's `UNet` in 3D, with PReLU activations. `widths` has one more entry than `strides`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int],
        strides: Sequence[int],
        residual_units: int,
        norm: str,
    ) -> None:
        super().__init__()
        if residual_units > MAX_RESIDUAL_UNITS or norm not in ("instance", "batch"):
            raise ValueError(f"expected instance or batch norm, and at most {MAX_RESIDUAL_UNITS} units")
        sizes = in_channels, out_channels, widths, strides
        self.net = import_monai().networks.nets.UNet(3, *sizes, num_res_units=residual_units, norm=norm)
        self.divisor = math.prod(strides[: len(widths) - 1])
