"""Selection of the PET/CT model, and of its tumor labels."""

import re
from collections.abc import Sequence

from oncoslice.core.errors import InputError, ModelError
from oncoslice.imaging.segment import Segment
from oncoslice.models import catalog, store
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.selection import ModelCriteria, select_model

TASK, MODALITIES = "headneck", (("pet",), ("pet", "ct"))
POINT_MODEL = "petct-point"
_TUMOR = re.compile(r"tumou?r|lesion|gtv|primary|\bnod(e|es|al)\b|cancer|carcinoma|sarcoma|lymphoma|metasta")
_UNNAMED = re.compile(r"(label|class|segment)?[ _]?\d+|foreground")


def select_petct_model(name: str | None, has_points: bool) -> Model:
    """Select the model for a run.

    Args:
        name: The name, directory or zip file that the user specified, if any.
        has_points: Whether the request has points.

    Returns:
        The specified model, else the point-guided model if there are points, else an installed model.

    Raises:
        InputError: There are no points, and no model is available that runs without them.
        ModelError: The specified model cannot be opened or is not for PET/CT.
    """

    def check_card(card: ModelCard) -> None:
        if not card.supports_task(TASK, MODALITIES):
            input_names = ", ".join(item.name for item in card.inputs)
            raise ModelError(
                f"'{card.name}' is not a PET/CT model: it takes {input_names}. If its channels are only "
                "named differently, bind them: oncoslice models install MODEL --input 0=ct --input 1=pet."
            )
        if card.needs_point and not has_points:
            raise InputError(f"'{card.name}' needs a point in each lesion (--point R,A,S).")
        if not name:
            get_tumor_segments(card, ())

    if has_points and not name:
        return store.open_model(str(store.BUNDLED_DIRECTORY / POINT_MODEL))
    if model := select_model(
        name, ModelCriteria(TASK, ("pet", "ct"), modalities=MODALITIES, check=check_card)
    ):
        return model
    installed = [model for model in store.list_models(TASK, MODALITIES) if not model.card.needs_point]
    names = ", ".join(model.card.name for model in installed)
    remedy = (
        f"choose an installed model (--model): {names}"
        if installed
        else "install a model that needs none (oncoslice models install lion-fdg), or train your own"
    )
    raise InputError(
        f"Give a point in each lesion (--point R,A,S), or {remedy}. "
        "Uptake alone cannot tell tumor from the brain or the bladder."
    )


def get_tumor_segments(card: ModelCard, labels: Sequence[int]) -> list[Segment]:
    """Select a model's tumor segments. Whole-body models also label organs with normal uptake.

    Args:
        card: The model's card.
        labels: The tumor labels that the user specified. By default, the catalog or the names determine
            them.

    Returns:
        The segments of `card` that are tumor.

    Raises:
        ModelError: A label is not in `card`, or the tumor labels cannot be determined.
    """
    label_list = ", ".join(f"{segment.value} {segment.name}" for segment in card.segments)
    values = {segment.value for segment in card.segments}
    if not values.issuperset(labels):
        raise ModelError(f"'{card.name}' has no label {min(set(labels) - values)}. It has: {label_list}.")
    entry = catalog.find_entry(card.name.split("/")[0])
    if tumor_labels := set(labels) or values.intersection(entry.tumor_labels if entry else ()):
        return [segment for segment in card.segments if segment.value in tumor_labels]
    if tumor_segments := [s for s in card.segments if _TUMOR.search(s.name.lower().replace("_", " "))]:
        return tumor_segments
    if 0 < len(values) <= 2 and all(is_unnamed(segment) for segment in card.segments):
        return list(card.segments)
    raise ModelError(
        f"It is not clear which labels of '{card.name}' are tumor: {label_list}. Specify them with --label."
    )


def is_unnamed(segment: Segment) -> bool:
    """Return whether a segment has a generic name, such as "Label 1".

    Args:
        segment: Segment to test.

    Returns:
        True if the entire name is generic, ignoring case.
    """
    return bool(_UNNAMED.fullmatch(segment.name.lower()))
