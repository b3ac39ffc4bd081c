"""Both translators and both discriminators as one module, which the shared trainer can train."""

import copy
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from oncoslice.networks.translator import STACK_SIZE, CurveTranslator, SliceDiscriminator, SliceTranslator

R1_INTERVAL = 12
REPLAY_SIZE = 16
"""Number of earlier translations in each discriminator's replay buffer."""


@dataclass(frozen=True)
class GanConfig:
    """The GAN's settings, with the paper's as defaults. The field names are stored keys.

    `side` is the slice size, and `axis` the slice axis. `steadiness` weighs a flicker penalty that is not in
    the paper, without which the translator of a short run ignores the adjacent slices. A `knot_count` above
    0 selects `CurveTranslator`, whose input is first remapped by `fit_intensity_curve`.
    """

    side: tuple[int, ...] = (256, 256)
    width: int = 32
    layers: int = 4
    heads: int = 8
    discriminator_width: int = 64
    discriminator_layers: int = 4
    r1_gamma: float = 10.0
    learning_rate: float = 5e-5
    attention: bool = True
    axis: int = 0
    steadiness: float = 0.0
    knot_count: int = 0
    cycle_weight: float = 3.0
    identity_weight: float = 1.0

    def get_settings(self) -> dict[str, Any]:
        """Return the fields that a run's record stores. Those that release 1 lacks are omitted if default."""
        optional_keys = "knot_count", "cycle_weight", "identity_weight"
        return {k: v for k, v in asdict(self).items() if k not in optional_keys or v != getattr(GanConfig, k)}

    def build_translator(self) -> nn.Module:
        """Return an untrained translator."""
        if self.knot_count:
            return CurveTranslator(self.width, self.layers, self.heads, self.attention, self.knot_count)
        return SliceTranslator(self.width, self.layers, self.heads, self.attention)


class CycleGan(nn.Module):
    """Index 0 is the source and 1 the target: `critics[1]` scores the output of `translators[1]`.

    One backward pass trains all four networks: the translators' loss detaches the discriminators' weights,
    and the discriminators' loss detaches the translations.
    """

    steps: Tensor
    replay: Tensor

    def __init__(self, config: GanConfig) -> None:
        super().__init__()
        self.config = config
        self.translators = nn.ModuleList(config.build_translator() for _ in range(2))
        self.critics = nn.ModuleList(
            SliceDiscriminator(config.discriminator_width, config.discriminator_layers) for _ in range(2)
        )
        self.averaged = copy.deepcopy(self.translators[1]).requires_grad_(False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.register_buffer("replay", torch.zeros(2, REPLAY_SIZE, STACK_SIZE, *config.side))
        self.cycle_error = 0.0

    def forward(self, stacks: Tensor) -> Tensor:
        """Compute the losses of one training step, and update `steps` and `cycle_error`.

        Args:
            stacks: Slice stacks of shape (sample, domain, slice, y, x).

        Returns:
            The scalar sum of all translator and critic losses.
        """
        step, config = int(self.steps), self.config
        self._update_average(step)
        losses, cycle_errors = [], []
        for domain in 0, 1:
            real, other = stacks[:, domain].contiguous(), stacks[:, 1 - domain].contiguous()
            critic = self.critics[domain]
            fake = self.translators[domain](other)
            cycle_errors.append(functional.l1_loss(self.translators[1 - domain](fake), other))
            if config.identity_weight:
                identity_error = functional.l1_loss(self.translators[domain](real), real)
                losses.append(config.identity_weight * identity_error)
            constants = {name: weight.detach() for name, weight in critic.named_parameters()}
            losses += [
                functional.softplus(-functional_call(critic, constants, fake)).mean(),
                config.cycle_weight * cycle_errors[-1],
                config.steadiness * (_compute_flicker(fake) - _compute_flicker(other)).relu().mean(),
                self._compute_critic_loss(
                    critic, real, self._sample_replay(domain, fake.detach(), step), step
                ),
            ]
        self.cycle_error = torch.stack(cycle_errors).mean().item()
        self.steps += 1
        return torch.stack(losses).sum()

    def _compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor, step: int) -> Tensor:
        real_logits, fake_logits = critic(torch.cat([real, fake])).chunk(2)
        loss = functional.softplus(-real_logits).mean() + functional.softplus(fake_logits).mean()
        if step % R1_INTERVAL == 0:
            real = real.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(critic(real).mean((1, 2, 3)).sum(), real, create_graph=True)
            loss = loss + self.config.r1_gamma / 2 * R1_INTERVAL * gradient.square().sum((2, 3)).mean()
        return loss

    def _sample_replay(self, domain: int, fake: Tensor, step: int) -> Tensor:
        """Replace the first of `fake` by an earlier translation, with probability 0.5."""
        batch = fake.clone()
        if step >= REPLAY_SIZE and torch.rand(()) < 0.5:
            batch[0] = self.replay[domain, int(torch.randint(REPLAY_SIZE, ()))]
        self.replay[domain, step % REPLAY_SIZE] = fake[0]
        return batch

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        """Update the moving average of the weights, over a tenth of the steps and at most 1,000."""
        for mean, weight in zip(self.averaged.parameters(), self.translators[1].parameters(), strict=True):
            mean.lerp_(weight, max(10 / (step + 10), 1e-3))


def _compute_flicker(stacks: Tensor) -> Tensor:
    """Return the second difference of the local brightness across the slices."""
    return functional.avg_pool2d(stacks, 3, 1).diff(n=2, dim=1).abs()
