"""Checks, from the voxels, that each brain MRI is the sequence that it was given as. Imports no torch."""

from collections.abc import Mapping

from oncoslice.core.errors import InputError
from oncoslice.datasets.sequence_classifier import PREOP_PREFIX

type Scores = Mapping[str, Mapping[str, float]]
"""The result of `score_sequences`: the logit of each class, by a key of `SEQUENCE_TITLES`."""

SEQUENCE_TITLES = {"t1ce": "T1ce", "t1": "T1", "flair": "FLAIR", "t2": "T2", "preop_t1ce": "Pre-op T1ce"}
MIN_SCORE_MARGIN = 0.25
"""A scan is rejected if another class outscores the declared one by this many logits."""
DESCRIPTIONS = {
    "t1ce": "a T1 with contrast: its vessels, sinuses and choroid plexus enhance",
    "t1": "a T1 without contrast: its vessels, sinuses and choroid plexus do not enhance",
    "flair": "a FLAIR: fluid is dark and gray matter is brighter than white matter",
    "t2": "a T2: fluid is bright",
}


def check_sequences(scores: Scores) -> None:
    """Check that each scan is the sequence that it was given as.

    Args:
        scores: The scores of the scans.

    Raises:
        InputError: If scans are swapped, or one is another sequence or not a brain MRI.
    """
    if message := describe_swap(scores) or describe_mismatch(scores):
        raise InputError(message)


def describe_swap(scores: Scores) -> str | None:
    """Return a message if two or more scans were each given as another one's sequence, or else `None`."""
    matches = _find_best_classes(scores)
    for first in matches:
        cycle = [first]
        while (following := matches[cycle[-1]][0]) in matches and following not in cycle:
            cycle.append(following)
        if following == first and sum(matches[name][1] for name in cycle) > MIN_SCORE_MARGIN:
            titles = [SEQUENCE_TITLES[name] for name in cycle]
            return (
                f"{', '.join(titles[:-1])} and {titles[-1]} are swapped: judging by the voxels, the scan "
                f"given as {titles[0]} is {DESCRIPTIONS[cycle[1]]}."
            )
    return None


def describe_mismatch(scores: Scores) -> str | None:
    """Return a message for the first scan that is not the sequence that it was given as, or else `None`."""
    for name, (best, margin) in _find_best_classes(scores).items():
        if margin <= MIN_SCORE_MARGIN:
            continue
        title = SEQUENCE_TITLES[name]
        if best == "other":
            return f"{title} is not a structural MRI of the brain: its voxels look like noise or a PET."
        return f"Judging by the voxels, the scan given as {title} is {DESCRIPTIONS[best]}."
    return None


def _find_best_classes(scores: Scores) -> dict[str, tuple[str, float]]:
    """Return each scan's best class, and the margin by which it outscores the declared one."""
    return {
        name: (max(row, key=row.__getitem__), max(row.values()) - row[name.removeprefix(PREOP_PREFIX)])
        for name, row in scores.items()
    }
