"""The application of clicks to a segmentation, through a task's `Corrector`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.corrections.change import OutlineState
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.masks import SegmentEdit, apply_edits
from oncoslice.imaging.geometry import convert_lps_ras


class Corrector(Protocol):
    """A task's scans, and its rules for the segments that a change belongs to. It is picklable."""

    def find_edits(self, state: OutlineState, click: Click) -> list[SegmentEdit]:
        """Find the edits of one click.

        Args:
            state: The segmentation and its history.
            click: The click, which is within `state.grid`.

        Returns:
            The edits, with removals first. There are none if the segmentation agrees with `click`.
        """


def find_click_edits(corrector: Corrector, state: OutlineState, click: Click) -> list[SegmentEdit]:
    """Check a click and find its edits.

    Args:
        corrector: The task's corrector.
        state: The segmentation and its history.
        click: The click.

    Returns:
        The result of `Corrector.find_edits`.

    Raises:
        InputError: `click` is outside the scan or `state.roi`.
    """
    point = np.array(click.point)
    if not state.grid.contains(point):
        hint = " It would fit as L,P,S: negate its first two numbers."
        raise InputError(
            f"{click} is outside the scan.{hint * bool(state.grid.contains(convert_lps_ras(point)))}"
        )
    if click.is_add and state.roi is not None and not state.roi.contains(point):
        raise InputError(f"{click} is outside the region, which bounds the outline. Move or remove either.")
    return corrector.find_edits(state, click)


def apply_clicks(
    corrector: Corrector, state: OutlineState, clicks: Iterable[Click], warnings: list[TaskWarning]
) -> OutlineState:
    """Apply clicks in order.

    Args:
        corrector: The task's corrector.
        state: The segmentation before the clicks.
        clicks: The clicks.
        warnings: Receives a warning for each click that changes nothing.

    Returns:
        The corrected segmentation.

    Raises:
        InputError: A click is outside the scan or `state.roi`.
    """
    for click in clicks:
        if not (edits := find_click_edits(corrector, state, click)):
            message = f"{click} changed nothing: it is {'inside' if click.is_add else 'outside'} the outline."
            warnings.append(TaskWarning("click_changed_nothing", message, "info"))
        state = replace(
            state, masks=apply_edits(state.masks, edits, state.grid), clicks=(*state.clicks, click)
        )
    return state
