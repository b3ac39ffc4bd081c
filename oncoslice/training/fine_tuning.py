"""Initialization from a trained model whose labels may differ from the new ones.

Each new output starts as the linear combination of the old outputs that best fits the new labels. This
assumes nothing about label values, and unlike a new head it preserves what the model has learned.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.weights import load_network
from oncoslice.networks.registry import build_network
from oncoslice.training.sampling import Sample
from oncoslice.training.trainer import Loss, to_channels_last

VOXEL_STRIDE = 11
RIDGE_PENALTY = 1e-3


def initialize_from_model(
    base_model: Model, card: ModelCard, batches: Sequence[Sample], loss: Loss, device: torch.device
) -> nn.Module:
    """Build a network from the weights of a model with other outputs.

    Args:
        base_model: The model to fine-tune.
        card: The card of the new model.
        batches: Images and new targets, to which the output layers are fitted.
        loss: The loss of that fit.
        device: Where the base model runs.

    Returns:
        The network of `card`, on the CPU.
    """
    base_network = _load_base_network(base_model, card).to(device)
    with torch.no_grad():
        outputs = (base_network(to_channels_last(images.to(device))).cpu() for images, _ in batches)
        logits = torch.cat([*map(_subsample_voxels, outputs)], dim=2)
    targets = torch.cat([_subsample_voxels(targets) for _, targets in batches], dim=2)
    weights, bias = _fit_logistic_regression(logits, targets, loss)
    state = base_network.cpu().state_dict()
    for key in _find_dependent_keys(card, "out_channels"):
        mixed = torch.tensordot(weights, state[key].unflatten(0, (weights.shape[1], -1)), dims=1)
        state[key] = (mixed + bias[:, None] if mixed.ndim == 2 else mixed).flatten(0, 1)
    network = build_network(card.network.architecture, card.network.options)
    network.load_state_dict(state)
    return network


def _load_base_network(base_model: Model, card: ModelCard) -> nn.Module:
    """Load the network without the optional channels that `card` lacks, which would be zero."""
    network, names = load_network(base_model), [item.name for item in base_model.card.channels]
    indices = [names.index(item.name) for item in card.channels]
    if len(indices) < len(names):
        for weight in map(network.get_parameter, _find_dependent_keys(card, "in_channels")):
            weight.data = weight.data[:, indices]
    return network


def _subsample_voxels(batch: Tensor) -> Tensor:
    return batch.transpose(0, 1).flatten(1)[None, :, ::VOXEL_STRIDE].float()


def _fit_logistic_regression(logits: Tensor, targets: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    weights = torch.zeros(targets.shape[1], logits.shape[1], requires_grad=True)
    bias = torch.zeros(targets.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=60, line_search_fn="strong_wolfe")

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        value = loss(weights @ logits + bias[:, None], targets)
        value = value + RIDGE_PENALTY * (weights.square().sum() + 0.01 * bias.square().sum())
        value.backward()
        return value

    optimizer.step(evaluate_objective)
    return weights.detach(), bias.detach()


def _find_dependent_keys(card: ModelCard, option: str) -> list[str]:
    """Return the keys of the parameters whose shape depends on the network option `option`."""
    architecture, options = card.network.architecture, card.network.options
    with torch.device("meta"):
        first, second = (build_network(architecture, {**options, option: n}).state_dict() for n in (1, 2))
    return [key for key in first if first[key].shape != second[key].shape]
