"""The roles of lesions: primary tumor, lymph node or other."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from oncoslice.headneck.structures import normalize_name
from oncoslice.imaging.segment import Segment

MAX_NODE_DISTANCE_MM = 150.0
"""By default, a lesion whose centroid is farther from that of every primary tumor is not a regional node."""
_ROLE_PATTERNS = {
    "node": re.compile(r"\b(gtv ?(n|nd|ln)|(lymph ?)?(nodes?|nodal)|lymphknoten|ln|lk)\b"),
    "primary": re.compile(r"primar|\bgtv ?[pt]\b"),
    "other": re.compile(r"metasta|\b(mets?|gtv ?m)\b"),
}


def infer_roles(centroids: Mapping[Segment, Any]) -> dict[Segment, str]:
    """Determine each lesion's role: by its codes, else by its name, else by its order and position.

    Args:
        centroids: The centroid in mm of each lesion, in the order of the segmentation.

    Returns:
        The role of each lesion. If none is a primary tumor, the first one without a role becomes that.
    """
    roles = {segment: segment.role or _parse_role(segment.name) for segment in centroids}
    unassigned = [segment for segment, role in roles.items() if not role]
    if unassigned and "primary" not in roles.values():
        roles[unassigned.pop(0)] = "primary"
    primaries = np.array([centroids[segment] for segment, role in roles.items() if role == "primary"])
    for segment in unassigned:
        distance_mm = np.linalg.norm(primaries - centroids[segment], axis=1).min()
        roles[segment] = "node" if distance_mm <= MAX_NODE_DISTANCE_MM else "other"
    return roles


def _parse_role(name: str) -> str:
    return next(
        (role for role, pattern in _ROLE_PATTERNS.items() if pattern.search(normalize_name(name))), ""
    )
