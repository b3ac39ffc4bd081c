"""The user's corrections and clicks, matched to the target cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from oncoslice.adaptation.clicks import merge_clicks, resolve_click_key
from oncoslice.adaptation.corrections import find_corrections, hash_corrections
from oncoslice.adaptation.labeled_cases import check_held_out
from oncoslice.adaptation.plan import AdaptationPlan
from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import convert_lps_ras
from oncoslice.training.inputs import get_name_on_disk


@dataclass(frozen=True)
class UserHints:
    """The user's input on target scans.

    Attributes:
        corrections: The result of `find_corrections`.
        clicks: RAS points by the indices of their case and structure.
    """

    corrections: Mapping[str, Path]
    clicks: Mapping[tuple[int, int], tuple[float, ...]]

    @cached_property
    def digest(self) -> str:
        """The result of `hash_corrections`."""
        return hash_corrections(self.corrections, self.clicks)


def read_hints(plan: AdaptationPlan, directory: Path, new_clicks: Mapping[str, Sequence[float]]) -> UserHints:
    """Find the corrections and the clicks, and check them against the cases.

    Args:
        plan: Provides the cases and the structures.
        directory: The model's directory.
        new_clicks: The request's clicks, which replace stored ones.

    Returns:
        The hints. A corrected case has no clicks.

    Raises:
        InputError: A hint matches no case or structure, is outside its scan, or is on a test case.
    """
    cases, clicks = plan.target.cases, {}
    corrections = find_corrections(directory, [c.case for c in cases])
    indices = {name: i for i, c in enumerate(cases) for name in (get_name_on_disk(c.case), c.case.name)}
    for key, point in merge_clicks(directory, new_clicks).items():
        index, structure = resolve_click_key(key, indices, plan.structures.names)
        if not cases[index].body.contains(convert_lps_ras(point)):
            raise InputError(f"The click '{key}' is outside its scan: expected R,A,S in mm, got {point}.")
        if get_name_on_disk(cases[index].case) not in corrections:
            clicks[index, structure] = tuple(map(float, point))
    guided_indices = {*(indices[name] for name in corrections), *(index for index, _ in clicks)}
    check_held_out(plan.test_cases, [cases[i] for i in guided_indices], "corrected or clicked target cases")
    return UserHints(corrections, clicks)
