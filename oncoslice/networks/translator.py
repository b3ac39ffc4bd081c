"""SDC-UDA's translator and discriminator (Shin et al. 2023). Slices are scaled from -1 to 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STACK_SIZE = 3
"""Number of adjacent slices that are translated together."""


class _Norm(nn.Module):
    """Instance normalization, one slice at a time, with the much faster kernels of batch normalization."""

    def forward(self, x: Tensor) -> Tensor:
        slices = [functional.batch_norm(sample, None, None, training=True) for sample in x.split(1)]
        return functional.leaky_relu_(torch.cat(slices), 0.2)


def _build_layer(in_width: int, width: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_width, width, kernel, stride, kernel // 2, bias=False), _Norm())


def _build_upsampling(in_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.ConvTranspose2d(in_width, width, 4, 2, 1, bias=False), _Norm())


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        """Both are (group, token, channel). A token attends to the context of its own group."""
        parts = self.query(tokens), *self.key_value(context).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if context.shape[1] == STACK_SIZE:  # The fused kernels are optimized for few, long sequences.
            scores = (query[..., None, :] * key[..., None, :, :]).sum(-1) * query.shape[-1] ** -0.5
            mixed = (scores.softmax(-1)[..., None] * value[..., None, :, :]).sum(-2)
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        return self.out(mixed.transpose(1, 2).flatten(2))


class _SliceAttention(nn.Module):
    """Attention over one slice's patches, plus attention over the stack's patches at one position."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.reduce = nn.LayerNorm(width), nn.Conv2d(width, width, 2, 2)
        self.within, self.across = _Attention(width, heads), _Attention(width, heads)

    def forward(self, patches: Tensor) -> Tensor:
        patches = self.norm(patches)
        reduced = self.reduce(patches.movedim(-1, 1)).flatten(2).mT
        within = self.within(patches.flatten(1, 2), reduced).view(patches.shape)
        columns = patches.unflatten(0, (-1, STACK_SIZE)).movedim(1, 3)
        across = self.across(columns.flatten(0, 2), columns.flatten(0, 2)).view(columns.shape)
        return within + across.movedim(3, 1).flatten(0, 1)


class _Block(nn.Module):
    """A pre-norm transformer layer on (slice, y, x, channel)."""

    def __init__(self, width: int, heads: int, attention: bool) -> None:
        super().__init__()
        self.attention = _SliceAttention(width, heads) if attention else None
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.local = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.shrink = nn.Linear(4 * width, width)

    def forward(self, patches: Tensor) -> Tensor:
        if self.attention is not None:
            patches = patches + self.attention(patches)
        hidden = self.local(self.expand(patches).movedim(-1, 1)).movedim(1, -1)
        return patches + self.shrink(functional.gelu(hidden))


class SliceTranslator(nn.Module):
    """Maps (sample, 3, y, x) to the same shape. Without `attention`, each slice is translated separately."""

    divisor = 8

    def __init__(self, width: int = 32, layers: int = 4, heads: int = 8, attention: bool = True) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _build_layer(1, width, 7), _build_layer(width, width), _build_layer(width, width)
        )
        self.down = nn.Sequential(
            _build_layer(width, 2 * width, stride=2), nn.Conv2d(2 * width, 4 * width, 3, 2, 1)
        )
        self.blocks = nn.Sequential(*(_Block(4 * width, heads, attention) for _ in range(layers)))
        self.up = nn.Sequential(_build_upsampling(4 * width, 2 * width), _build_upsampling(2 * width, width))
        self.head = nn.Conv2d(2 * width, 1, 3, padding=1)

    def forward(self, stacks: Tensor) -> Tensor:
        """Return the translation of `stacks`.

        Args:
            stacks: A (batch, slice, height, width) tensor.

        Returns:
            Values from -1 to 1, in the shape of `stacks`.
        """
        fine = self.stem(stacks.flatten(0, 1)[:, None].to(memory_format=torch.channels_last))
        patches = self.blocks(self.down(fine).movedim(1, -1))
        joined = torch.cat([self.up(patches.movedim(-1, 1)), fine], 1)
        return self.head(joined).float().tanh().reshape(stacks.shape)


class CurveTranslator(nn.Module):
    """A translator for short runs, with the interface and the attention layers of `SliceTranslator`.

    It predicts a piecewise linear intensity curve for each region, and applies it to the input's pixels.
    Convolutions therefore run at a quarter of the resolution and attention at an eighth, and edges stay in
    position. It has no instance normalization, which makes a tissue's intensity depend on its whole slice.
    """

    knots: Tensor

    def __init__(self, width: int, layers: int, heads: int, attention: bool, knot_count: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.linspace(0, 1, knot_count), persistent=False)
        self.stem = nn.Sequential(nn.Conv2d(knot_count, 2 * width, 3, padding=1), nn.LeakyReLU(0.2))
        self.down = nn.Conv2d(2 * width, 4 * width, 3, 2, 1)
        self.blocks = nn.Sequential(*(_Block(4 * width, heads, attention) for _ in range(layers)))
        self.up = nn.Linear(4 * width, 2 * width)
        self.head = nn.Sequential(nn.LeakyReLU(0.2), nn.Conv2d(2 * width, knot_count, 3, padding=1))
        self.curve = nn.Parameter(torch.zeros(knot_count, 1, 1))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, stacks: Tensor) -> Tensor:
        """Return the translation of `stacks`.

        Args:
            stacks: A (batch, slice, height, width) tensor.

        Returns:
            Values in the shape of `stacks`. The background of -1 is unchanged.
        """
        slices = stacks.flatten(0, 1)[:, None]
        positions = ((slices + 1) / 1.5).clamp(0, 1)
        weights = (1 - (positions - self.knots[:, None, None]).abs() * (len(self.knots) - 1)).relu()
        features = self.stem(
            functional.avg_pool2d(4 * weights, 4).contiguous(memory_format=torch.channels_last)
        )
        context = self.up(self.blocks(self.down(features).movedim(1, -1))).movedim(-1, 1)
        offsets = self.head(features + functional.interpolate(context, scale_factor=2.0)).float()
        offsets = functional.interpolate(
            offsets.contiguous() + 4 * self.curve, scale_factor=4.0, mode="bilinear"
        )
        change = (weights * offsets).sum(1, keepdim=True) * (20 * (slices + 1)).clamp(0, 1)
        return (slices + change).reshape(stacks.shape)


class SliceDiscriminator(nn.Module):
    """A logit for each region of each slice: positive for real, negative for translated."""

    def __init__(self, width: int = 64, layers: int = 4) -> None:
        super().__init__()
        widths = [1, *(width * 2**level for level in range(layers))]
        self.layers = nn.Sequential()
        for level in range(layers):
            self.layers.extend([nn.Conv2d(widths[level], widths[level + 1], 4, 2, 1), nn.LeakyReLU(0.2)])
        self.layers.append(nn.Conv2d(widths[-1], 1, 3, padding=1))

    def forward(self, stacks: Tensor) -> Tensor:
        """Return the logits of all slices in `stacks`.

        Args:
            stacks: A (batch, slice, height, width) tensor.

        Returns:
            Float32 logits, with the batch and slice axes merged.
        """
        return self.layers(stacks.flatten(0, 1)[:, None].to(memory_format=torch.channels_last)).float()
