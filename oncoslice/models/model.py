"""A model on disk, and OncoSlice's own format: a card and one safetensors file for each fold."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from oncoslice.core.errors import ModelError
from oncoslice.core.warnings import TaskWarning
from oncoslice.models import catalog
from oncoslice.models.card import ModelCard
from oncoslice.models.vocabulary import detect_pet_channel

CARD_FILE = "card.json"
WEIGHTS_PATTERN = re.compile(r"weights(-\d+)?\.(onnx|safetensors)")
"""Matches every name that `get_weight_files` can return."""


@dataclass(frozen=True, repr=False)
class Model:
    """A model's card and the paths of its files."""

    card: ModelCard
    directory: Path
    weights: tuple[Path, ...]
    """One file for each fold."""

    def __repr__(self) -> str:
        inputs = [item.name for item in self.card.inputs]
        return f"Model(name={self.card.name!r}, task={self.card.task!r}, inputs={inputs})"

    @property
    def size_bytes(self) -> int:
        """The total size of the weight files."""
        return sum(path.stat().st_size for path in self.weights)

    def collect_warnings(self) -> list[TaskWarning]:
        """Return a warning if only some nnU-Net folds have finished training."""
        unfinished = [path.parent.name for path in self.weights if path.stem == "checkpoint_best"]
        if not 0 < len(unfinished) < len(self.weights):
            return []
        message = f"No final checkpoint exists for {', '.join(unfinished)}, so checkpoint_best is used there."
        return [TaskWarning("unfinished_folds", message, "info")]


def get_weight_files(card: ModelCard, directory: Path) -> tuple[Path, ...]:
    """Return the paths of a model's weight files.

    Args:
        card: The model card.
        directory: The model directory.

    Returns:
        One path per fold. The files need not exist.
    """
    suffix = "onnx" if card.network.architecture == "onnx" else "safetensors"
    stems = ["weights", *(f"weights-{fold}" for fold in range(1, card.network.folds))]
    return tuple(directory / f"{stem}.{suffix}" for stem in stems)


@lru_cache(maxsize=256)  # Panels list the store at every change.
def _parse_card(content: bytes, source: str) -> ModelCard:
    """Parse a card, and add what the first release did not record when it installed an nnU-Net model."""
    card = ModelCard.from_json(content, source)
    if card.preprocessing.method != "nnunet" or not card.automatic:
        return card
    for entry in catalog.CATALOG:
        if card.credit == entry.credit and card.title.startswith(entry.title):
            card = catalog.apply_run_settings(card, entry)
    # The name "ct" may come from `models install --input`, which overrides the detection.
    return replace(card, inputs=tuple(i if i.name == "ct" else detect_pet_channel(i) for i in card.inputs))


def read_model(directory: Path) -> Model:
    """Read a model in OncoSlice's own format. `store.open_model` accepts any name, directory or zip file.

    Args:
        directory: The directory that contains `card.json`.

    Returns:
        The model.

    Raises:
        ModelError: If the card is invalid or a weight file is missing.
    """
    card = _parse_card((directory / CARD_FILE).read_bytes(), str(directory / CARD_FILE))
    weights = get_weight_files(card, directory)
    for path in weights:
        if not path.is_file():
            raise ModelError(f"The model in {directory} lacks {path.name}.")
    return Model(card, directory, weights)
