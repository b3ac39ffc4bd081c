"""Assignment of scans to GlioSeg's inputs by name. Nothing is suggested for an ambiguous name."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from oncoslice.datasets.sequence_classifier import ParsedScanName, parse_node_name
from oncoslice.models.selection import get_model_stage

COMPANION_SEQUENCES = ("t1", "flair", "t2")


@dataclass(frozen=True)
class InputCandidate:
    """A candidate scan or mask. `group` identifies its container, such as a folder or a DICOM study."""

    name: str
    group: Hashable = None
    is_mask: bool = False


def suggest_inputs(scans: Sequence[InputCandidate], stage: str, t1ce: int | None = None) -> dict[str, int]:
    """Assign scans to inputs.

    Args:
        scans: The candidates.
        stage: The stage of the study.
        t1ce: The index of the T1ce in `scans`, if it is known.

    Returns:
        For each input that can be identified, its index in `scans`.
    """
    stage = get_model_stage(stage)
    time_points = any(parse_node_name(scan.name).has_time_point for scan in scans)
    parsed_names = dict(enumerate(parse_node_name(scan.name, scan.is_mask, time_points) for scan in scans))

    def find_by_kind(kind: str, stages: tuple[str | None, ...]) -> list[int]:
        return [
            index
            for index, parsed in parsed_names.items()
            if parsed.kind == kind and parsed.stage in stages and parsed.is_brain is not False
        ]

    t1ce_indices = find_by_kind("t1ce", (stage, None))
    if t1ce is None:
        if len(t1ce_indices) != 1:
            return {}
        t1ce = t1ce_indices[0]
    group, t1ce_stage = scans[t1ce].group, parsed_names[t1ce].stage or stage
    is_only_t1ce = all(scans[n].group != group for n in t1ce_indices if n != t1ce)
    assignment: dict[str, int | None] = {"t1ce": t1ce}
    for kind in COMPANION_SEQUENCES:
        candidates = [
            n for n in find_by_kind(kind, (t1ce_stage, None)) if scans[n].group == group and n != t1ce
        ]
        assignment[kind] = _select_companion(candidates, parsed_names, t1ce, is_only_t1ce)
    if t1ce_stage == "postop":
        for key, kind in {"preop_t1ce": "t1ce", "preop_mask": "mask"}.items():
            candidates = [n for n in find_by_kind(kind, ("preop",)) if scans[n].group == group]
            assignment[key] = _select_companion(candidates, parsed_names, t1ce, is_only_t1ce)
    return {key: index for key, index in assignment.items() if index is not None}


def suggest_prior_inputs(scans: Sequence[InputCandidate], prior_t1ce: int) -> dict[str, int]:
    """Assign the other scans of a follow-up's prior study, so that both studies are segmented alike.

    Args:
        scans: The candidates.
        prior_t1ce: The index of the prior T1ce in `scans`.

    Returns:
        For each further `prior_` input that can be identified, its index in `scans`.
    """
    indices = suggest_inputs(scans, "followup", prior_t1ce)
    return {f"prior_{name}": indices[name] for name in COMPANION_SEQUENCES if name in indices}


def _select_companion(
    candidates: list[int], parsed_names: Mapping[int, ParsedScanName], t1ce: int, is_only_t1ce: bool
) -> int | None:
    """Return the candidate named like the T1ce or, if the group has only one T1ce, the only candidate."""
    matches = [n for n in candidates if parsed_names[n].remainder == parsed_names[t1ce].remainder]
    choices = matches or (candidates if is_only_t1ce else [])
    return choices[0] if len(choices) == 1 else None
