"""Reuse of simulated samples, which cost more to generate than to train on."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from oncoslice.training.trainer import Batches


class ReplayBuffer:
    """Draws randomly mirrored batches from the most recent samples of `source`.

    Args:
        source: Generates new samples.
        batch_size: The number of samples that each call returns.
        refill_interval: The number of steps between calls of `source`.
        capacity: The number of samples that are kept.
        flip_probabilities: The probability of mirroring along z, y and x.
    """

    def __init__(
        self,
        source: Batches,
        batch_size: int,
        refill_interval: int,
        capacity: int,
        flip_probabilities: Sequence[float],
    ) -> None:
        self._source, self._batch_size, self._refill_interval = source, batch_size, refill_interval
        self._flip_probabilities = torch.tensor(flip_probabilities)
        self._samples: deque[tuple[Tensor, Tensor]] = deque(maxlen=capacity)

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets for `step`."""
        if step % self._refill_interval == 0 or not self._samples:
            inputs, targets = self._source(step)
            self._samples.extend(zip(inputs.half(), targets.half(), strict=True))
        batch = []
        for index in torch.randint(len(self._samples), (self._batch_size,)).tolist():
            axes = (1 + (torch.rand(3) < self._flip_probabilities).nonzero().flatten()).tolist()
            batch.append([tensor.flip(axes) for tensor in self._samples[index]])
        inputs, targets = (torch.stack(tensors).float() for tensors in zip(*batch, strict=True))
        return inputs, targets
