"""A task as a cohort runs it: the inputs to find, and the settings, models and request of each case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from oncoslice.core.errors import InputError, ModelError
from oncoslice.core.task_spec import Parameter, TaskSpec
from oncoslice.datasets.cases import MASK, canonicalize_name, format_list, normalize_name
from oncoslice.datasets.sequence_classifier import PREOP_PREFIX, get_input_name
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.selection import ModelCriteria, list_candidates, select_variant
from oncoslice.models.store import open_model
from oncoslice.models.vocabulary import get_modality
from oncoslice.registry import TASKS
from oncoslice.results import Request

MULTIPLE_INPUT_HEADINGS = ("image", "images", "file", "files", "path", "folder")


def _get_canonical_name(name: str) -> str:
    return get_input_name(name) or canonicalize_name(name)


@dataclass(frozen=True)
class InputSpec:
    """An input to find for each case. `channel` is set if it is a channel of the selected model."""

    name: str
    required: bool
    modality: str
    channel: int | None = None
    is_multiple: bool = False
    """Whether it takes all of a case's images."""

    @property
    def canonical_name(self) -> str:
        """The standard spelling of `name`."""
        return _get_canonical_name(self.name)

    @property
    def is_preop_scan(self) -> bool:
        """Whether the input is a scan of a known sequence from the pre-operative study."""
        name = get_input_name(self.name) or ""
        return name.startswith(PREOP_PREFIX) and not name.endswith("mask")

    def matches(self, name: str) -> bool:
        """Return whether a name refers to this input. A `seg` is a reference, never an input.

        Args:
            name: The name of a file or a column.

        Returns:
            True for the input's name, a synonym or its channel index. A multiple input matches only
            `MULTIPLE_INPUT_HEADINGS`.
        """
        if self.is_multiple:
            return normalize_name(name) in MULTIPLE_INPUT_HEADINGS
        is_channel = self.channel is not None and name in (str(self.channel), f"{self.channel:04d}")
        is_synonym = MASK != _get_canonical_name(name) == self.canonical_name
        return is_channel or is_synonym or normalize_name(name) == normalize_name(self.name)


class CohortTask:
    """A task with the options of one cohort.

    Args:
        spec: The task.
        options: The values of its options by name.

    Raises:
        InputError: An option is unknown, or a required one is missing.
    """

    def __init__(self, spec: TaskSpec[Any], options: Mapping[str, Any]) -> None:
        self.name, self.spec = spec.name, spec
        if unknown := options.keys() - spec.options.keys():
            raise InputError(
                f"{spec.name} has no option {format_list(unknown)}. It has {format_list(spec.options, 20)}."
            )
        self.options = {name: item.default for name, item in spec.options.items()} | dict(options)
        for name, item in spec.options.items():
            if item.required and self.options[name] is None and not item.per_case:
                raise InputError(f"Choose the {name} for the cohort.")
        self._models: dict[Any, list[Model]] = {}

    @cached_property
    def inputs(self) -> list[InputSpec]:
        """The inputs to find for each case. The first one is required."""
        inputs = sorted(self.spec.inputs.values(), key=lambda item: not item.required)
        if inputs[0].named:
            return self._list_model_inputs()
        return [
            InputSpec(
                item.name,
                item.required,
                item.modality or ("mask" if item.kind == "mask" else get_modality(item.name)),
                is_multiple=item.multiple,
            )
            for item in inputs
        ]

    def _list_model_inputs(self) -> list[InputSpec]:
        try:
            card, has_variants = open_model(self.options["model"]).card, False
        except ModelError:  # It may have a variant for each set of sequences. If not, this fails as well.
            names = [name for spec in TASKS.values() for name in spec.inputs]
            card, has_variants = select_variant(self.options["model"], names).card, True
        return [
            InputSpec(item.name, item.required and not (has_variants and channel), item.modality, channel)
            for channel, item in enumerate(card.inputs)
        ]

    def get_case_settings(self, cells: Mapping[str, str]) -> dict[str, Any]:
        """Return the settings of one case.

        Args:
            cells: The case's row in the case list, by column name.

        Returns:
            The cohort's options, with the per-case ones overridden by `cells`.
        """
        return self.options | {
            name: _parse_cell(item, cells[name])
            for name, item in self.spec.options.items()
            if name in cells and item.per_case
        }

    def list_models(self, input_names: frozenset[str], settings: Mapping[str, Any]) -> list[Model]:
        """Return the model that `settings` names, or else those that the task may use for `input_names`.

        Args:
            input_names: The inputs that the case has.
            settings: The case's options.

        Returns:
            The models, whose content identifies the case's result.

        Raises:
            ModelError: The named model cannot be opened.
        """
        requested, stage = settings.get("model"), settings.get("stage")
        if (input_names, stage) not in self._models:
            absent = {
                item.canonical_name
                for item in self.inputs
                if item.name not in input_names and item.modality != "mask"
            }

            def has_inputs(card: ModelCard) -> bool:
                return absent.isdisjoint(_get_canonical_name(i.name) for i in card.inputs if i.required)

            criteria = ModelCriteria(
                self.name, stage=stage, modalities=self.spec.model_modalities, is_default=has_inputs
            )
            self._models[input_names, stage] = (
                [select_variant(requested, input_names)] if requested else list_candidates(criteria)
            )
        return self._models[input_names, stage]

    def build_request(self, inputs: Mapping[str, list[Path]], settings: Mapping[str, Any]) -> Request:
        """Build the request for a case's input paths and settings.

        Args:
            inputs: The paths of each input.
            settings: The case's options.

        Returns:
            The task's request.

        Raises:
            InputError: An option is invalid.
        """
        values = {**settings, **self.spec.cohort_arguments}
        for name, item in self.spec.inputs.items():
            if item.named:
                values[name] = {key: paths[0] for key, paths in inputs.items()}
            elif name in inputs:
                values[name] = inputs[name] if item.multiple else inputs[name][0]
        request: Request = self.spec.build_request(values)
        return request


def _parse_cell(parameter: Parameter, text: str) -> Any:
    """Parse an option's value from a case list, to what the command line would give."""

    def normalize_choice(choice: str) -> str:
        return re.sub(r"[_.]", "", normalize_name(normalize("NFKC", choice)))

    try:
        if parameter.choices:
            return {normalize_choice(choice): choice for choice in parameter.choices}[normalize_choice(text)]
        if parameter.multiple:
            return [parameter.parse(part.strip()) for part in text.split(";")]
        return parameter.parse(text.replace(",", ".") if parameter.kind == "number" else text)
    except (KeyError, ValueError) as error:
        expected = f"one of {format_list(parameter.choices)}" if parameter.choices else parameter.metavar
        raise InputError(
            f"The {parameter.name} is '{text}' in the case list: expected {expected}."
        ) from error
