"""Selection of the model for a run. Each task supplies its `ModelCriteria`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oncoslice.core.errors import InputError, ModelError
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.store import list_models, open_model


@dataclass(frozen=True)
class ModelCriteria:
    """The requirements of one run on its model.

    Attributes:
        task: The task whose installed models are candidates.
        input_names: The names of the available inputs.
        stage: The stage that a default model must support, if its card lists stages.
        modalities: The sets of input modalities with which a model of another task is also a candidate.
        check: Raises `InputError` or `ModelError` for a model that the run cannot use.
        is_default: An additional condition for a model that the user did not name.
        rank: The sort key of default models. The highest wins, and the first among equals.
    """

    task: str
    input_names: Collection[str] = ()
    stage: str | None = None
    modalities: Collection[Collection[str]] = ()
    check: Callable[[ModelCard], object] = lambda _: None
    is_default: Callable[[ModelCard], bool] = lambda _: True
    rank: Callable[[ModelCard], tuple[int, ...]] = lambda _: ()

    def is_candidate(self, card: ModelCard) -> bool:
        """Return whether the model of `card` may run without being named.

        Args:
            card: The model card.

        Returns:
            Whether it passes `check` and `is_default`, is automatic, and supports the stage.
        """
        try:
            self.check(card)
        except (InputError, ModelError):
            return False
        stage = get_model_stage(self.stage)
        return card.automatic and stage in (card.stages or (stage,)) and self.is_default(card)


def get_model_stage[T: str | None](stage: T) -> T | Literal["postop"]:
    """Return the stage of the models that serve `stage`. A follow-up scan can show a resection cavity."""
    return "postop" if stage == "followup" else stage


def list_candidates(criteria: ModelCriteria) -> list[Model]:
    """List the installed models that `criteria` accepts as a default.

    Args:
        criteria: The task's model requirements.

    Returns:
        The models, in the order of the store.
    """
    return [m for m in list_models(criteria.task, criteria.modalities) if criteria.is_candidate(m.card)]


def select_model(source: str | Path | None, criteria: ModelCriteria) -> Model | None:
    """Select the model for a run.

    Args:
        source: The name, directory or zip file that the user specified, if any.
        criteria: The requirements of the run.

    Returns:
        The specified model, else the highest-ranked candidate, else `None`.

    Raises:
        ModelError: If `source` cannot be opened. The errors of `criteria.check` also propagate.
    """
    if not source:
        return max(list_candidates(criteria), key=lambda model: criteria.rank(model.card), default=None)
    model = select_variant(source, criteria.input_names)
    criteria.check(model.card)
    return model


def select_variant(source: str | Path | Model, input_names: Collection[str]) -> Model:
    """Open a model that may have one variant for each set of sequences.

    Args:
        source: A model's name, directory or zip file.
        input_names: The names of the available inputs, or their synonyms.

    Returns:
        The only model in `source`, or the variant that requires the most of the available inputs.

    Raises:
        ModelError: If `source` cannot be opened, or the inputs do not determine one variant.
    """
    available = {get_input_name(name) or name for name in input_names}

    def count_inputs(card: ModelCard) -> int:
        required = {get_input_name(item.name) or item.name for item in card.inputs if item.required}
        return len(required) if required <= available else 0

    return open_model(source, score=count_inputs if available else None)
