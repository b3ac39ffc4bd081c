"""A convolution layer that uses a generated kernel where that is faster, and torch otherwise."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.inference.backends.cpu.kernel import Features, Kernel, OutputWithMoments
from oncoslice.inference.backends.cpu.variant import AVX2_LANES, get_fastest_products, get_lane_count
from oncoslice.inference.backends.cpu.winograd import (
    Algorithm,
    Products,
    create_interpolation_algorithm,
    list_algorithms,
)

MIN_TILE_COUNT = 200
"""With fewer tiles, transforming and reading the weights takes longer than the arithmetic that it saves."""
MAX_CACHED_WEIGHT_BYTES = 9e6
"""The maximum size of the transformed weights for tiles of size 6, which are faster only from the cache."""
MIN_WIDE_PAIRS, MIN_WIDE_TILE_COUNT = 64 * 64, 24
"""With AVX2, a layer with this many pairs of input and output channels needs fewer tiles."""
MIN_INT16_PAIRS, INT16_CHANNEL_STEP = 32 * 64, 2 * AVX2_LANES


class FastConvolution(nn.Module):
    """A replacement for `nn.Conv3d` or `nn.ConvTranspose3d` without groups or dilation.

    The output has the data type of the input. Arithmetic is in float32 unless `allow_16_bit` applies.

    Args:
        weight: The weights of the torch layer.
        bias: Its bias.
        strides: Its strides.
        padding: Its padding.
        weight_limit: The maximum size of the transformed weights, in bytes.
        transposed: Whether the convolution is transposed.
        allow_16_bit: Multiply float16 input in bfloat16 or int16, where that is faster and accurate.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        strides: Sequence[int],
        padding: Sequence[int],
        weight_limit: int,
        transposed: bool = False,
        allow_16_bit: bool = False,
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.weight_limit = weight.detach(), bias, weight_limit
        self.strides, self.padding, self.transposed = tuple(strides), tuple(padding), transposed
        self.axes = list(zip(weight.shape[2:], strides, padding, strict=True))
        self.half_products: Products = get_fastest_products() if allow_16_bit else "float32"
        self.kernels: dict[Algorithm, Kernel] = {}
        self.torch_weights: dict[torch.dtype, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        """Convolve a batch.

        Args:
            x: The input, as (batch, channel, z, y, x).

        Returns:
            The output, in the same axis order.
        """
        if len(x) == 1 and self.select_algorithm([x]):
            return self.convolve_with_moments([Features(x)])[0]
        return self._convolve_in_torch(x)

    def convolve_with_moments(
        self, sources: Sequence[Features], addend: Tensor | None = None
    ) -> OutputWithMoments:
        """Convolve `sources` and compute the statistics of the output.

        Args:
            sources: The inputs, which are concatenated along the channel axis.
            addend: A tensor that is added to the output, before the statistics. It may be overwritten.

        Returns:
            The output, and each channel's mean and variance.
        """
        if algorithm := self.select_algorithm([source.values for source in sources]):
            return self._get_kernel(algorithm, sources)(
                sources, self._get_output_shape(sources[0].values), addend
            )
        output = self._convolve_in_torch(torch.cat([source.evaluate() for source in sources], 1))
        return compute_moments(output if addend is None else output.add_(addend))

    def interpolate_with_moments(self, x: Tensor, addend: Tensor) -> OutputWithMoments:
        """Apply this pointwise convolution, upsample trilinearly by a factor of 2, and add a tensor.

        Args:
            x: The input, as (1, channel, z, y, x).
            addend: The tensor to add. It may be overwritten.

        Returns:
            The output, and each channel's mean and variance.
        """
        kernel = self._get_kernel(create_interpolation_algorithm(), sources := [Features(x)])
        return kernel(sources, [2 * size for size in x.shape[2:]], addend)

    def _get_kernel(self, algorithm: Algorithm, sources: Sequence[Features]) -> Kernel:
        if algorithm not in self.kernels:
            weight = self.weight.transpose(0, 1) if self.transposed else self.weight
            self.kernels[algorithm] = Kernel(
                weight, self.bias, algorithm, [s.values.shape[1] for s in sources]
            )
        return self.kernels[algorithm]

    def select_algorithm(self, inputs: Sequence[Tensor]) -> Algorithm | None:
        """Select the fastest algorithm.

        Args:
            inputs: The concatenated inputs, each as (batch, channel, z, y, x).

        Returns:
            The algorithm, or `None` if torch is faster.
        """
        shape, products, costs = self._get_output_shape(inputs[0]), self._get_products(inputs[0]), {}
        splits, pair_count = [x.shape[1] for x in inputs], self.weight.shape[:2].numel()
        if products == "int16" and (
            pair_count < MIN_INT16_PAIRS or any(n % INT16_CHANNEL_STEP for n in splits)
        ):
            products = "float32"
        is_avx2 = get_lane_count() == AVX2_LANES
        min_tile_count = MIN_WIDE_TILE_COUNT if is_avx2 and pair_count >= MIN_WIDE_PAIRS else MIN_TILE_COUNT
        for algorithm in list_algorithms(self.axes, self.transposed, products):
            size = getattr(torch, algorithm.products).itemsize * algorithm.point_count * pair_count
            limit = MAX_CACHED_WEIGHT_BYTES if algorithm.schemes[-1].output_count == 6 else self.weight_limit
            if size <= limit and (tile_count := algorithm.count_tiles(shape)) >= min_tile_count:
                cost = _estimate_avx2_cost(algorithm, tile_count, sum(splits), pair_count // sum(splits))
                costs[algorithm] = algorithm.point_count * (cost if is_avx2 else tile_count)
        return min(costs, key=costs.__getitem__, default=None)

    def _get_output_shape(self, x: Tensor) -> list[int]:
        axes = zip(x.shape[2:], self.axes, strict=True)
        return [n * step if self.transposed else (n + 2 * pad - k) // step + 1 for n, (k, step, pad) in axes]

    def _convolve_in_torch(self, x: Tensor) -> Tensor:
        dtype = torch.bfloat16 if self._get_products(x) == "bfloat16" else torch.float32
        if dtype not in self.torch_weights:
            self.torch_weights[dtype] = self.weight.to(dtype, memory_format=torch.channels_last_3d)
        convolve = functional.conv_transpose3d if self.transposed else functional.conv3d
        bias = None if self.bias is None else self.bias.to(dtype)
        return convolve(x.to(dtype), self.torch_weights[dtype], bias, self.strides, self.padding).to(x.dtype)

    def _get_products(self, x: Tensor) -> Products:
        return self.half_products if x.dtype == torch.float16 else "float32"


def _estimate_avx2_cost(algorithm: Algorithm, tile_count: int, in_channels: int, out_channels: int) -> float:
    """Return the time for one point, in float32 products. The constants were measured on an AMD Zen 3."""
    product, load, store = (0.7, 22, 10) if algorithm.products == "int16" else (1.0, 16, 10)
    weight_cost = 16  # Of transforming and reading one weight.
    transforms = tile_count * (load * in_channels + store * out_channels)
    return (product * tile_count + weight_cost) * in_channels * out_channels + transforms


def compute_moments(values: Tensor) -> OutputWithMoments:
    """Compute the statistics that a kernel would return with its output.

    Args:
        values: A (1, channel, z, y, x) tensor.

    Returns:
        `values`, and each channel's mean and variance.
    """
    sums, voxels = torch.zeros(2, values.shape[1], dtype=torch.float64), values[0].flatten(1).T
    for chunk in voxels.split(max(2**18 // values.shape[1], 1)):
        chunk = chunk.double()
        sums += torch.stack([chunk.sum(0), chunk.square_().sum(0)])
    mean, mean_square = (sums / len(voxels)).numpy()
    return values, mean, np.maximum(mean_square - mean**2, 0)


def replace_convolutions(network: nn.Module, weight_limit: int) -> None:
    """Replace each supported layer by a `FastConvolution`.

    Args:
        network: The network, modified in place.
        weight_limit: The maximum size of one layer's transformed weights, in bytes.
    """
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if not isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) or isinstance(layer.padding, str):
                continue
            is_standard = layer.groups == max(layer.dilation) == 1 and layer.padding_mode == "zeros"
            is_disjoint = layer.kernel_size == layer.stride and not any(layer.padding + layer.output_padding)
            if is_standard and (is_disjoint or not layer.transposed):
                settings = (layer.stride, layer.padding, weight_limit, layer.transposed)
                setattr(parent, name, FastConvolution(layer.weight, layer.bias, *settings, allow_16_bit=True))
