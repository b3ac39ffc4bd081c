"""The files and DICOM series that could be a case's inputs, and the rules that rank them."""

import datetime
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from oncoslice.core.deidentification import mask_identifiers
from oncoslice.datasets.dicom_index import IndexedSeries
from oncoslice.datasets.files import get_stem
from oncoslice.datasets.sequence_classifier import MR_SEQUENCES, get_input_name, parse_scan_name
from oncoslice.datasets.series_classifier import (
    MODALITIES,
    classify_series,
    describe_conflict,
    is_brain_series,
)

MINIMUM_COVERAGE_MM = 100
"""An MR slab thinner than this is preferred only if there is no thicker one."""


@dataclass(frozen=True)
class InputSource:
    """The file, directory or DICOM series of one input, with its label in the plan."""

    label: str
    files: list[Path]
    """Every file that will be read."""
    paths: list[Path] = field(default_factory=list)
    """The paths for the request. Empty for a DICOM series, which is passed as a list of its files."""

    @classmethod
    def from_file(cls, path: Path, label: str) -> "InputSource":
        """Create the source for an image file.

        Args:
            path: The image or its detached header.
            label: The source's display name.

        Returns:
            The source, whose files include the data file of a detached header.
        """
        siblings = sorted(path.parent.iterdir()) if path.suffix.lower() in (".mhd", ".nhdr", ".hdr") else []
        data_files = [other for other in siblings if other.name.startswith(f"{path.stem}.") and other != path]
        return cls(label, [path, *data_files], [path])


@dataclass(frozen=True)
class ImagingStudy:
    """A DICOM study, or a directory of image files that were acquired together."""

    key: Hashable
    date: datetime.date | None = None
    stage: str | None = field(default=None, compare=False)
    """"preop" or "postop", if its description says so."""
    directory: Path | None = field(default=None, compare=False)
    """The directory of its image files. None for DICOM."""


@dataclass(frozen=True, eq=False)
class InputCandidate:
    """A file or DICOM series, classified by its name or its header."""

    source: InputSource
    study: ImagingStudy
    kind: str | None
    """Such as t1ce, flair, ct or mask."""
    text: str
    """The series description or the relative path, which the series filter searches."""
    series_number: str = ""
    modality: str | None = None
    frame: str = ""
    """The frame of reference UID."""
    exclusion: str | None = None
    """Why no task takes it by default, as a noun phrase such as "a subtraction"."""
    is_brain: bool | None = None
    """False for another body part or a part of the head only."""
    has_contrast: bool | None = None
    """Whether its name states that a contrast agent was given. None if the name does not say."""
    is_inferred: bool = False
    """Whether `kind` comes from the timing."""
    is_3d: bool = False
    is_axial: bool = False
    series: IndexedSeries | None = None
    """None for a file that is not DICOM."""
    has_time_point: bool = False
    """Whether its name shows that "pre" and "post" are time points in this case."""
    as_time_point: "InputCandidate | None" = None
    """The same file, with "pre" and "post" read as time points."""

    @property
    def key(self) -> Path:
        """The first file, which identifies the scan among copies of this candidate."""
        return (self.source.files or self.source.paths)[0]

    def with_label(self, label: str) -> "InputCandidate":
        """Copy the candidate with another source label.

        Args:
            label: The new display name.

        Returns:
            The copy.
        """
        return replace(self, source=replace(self.source, label=label))


def create_file_candidate(
    path: Path, directory: Path, case: str, time_points: bool = False
) -> InputCandidate:
    """Classify an image file by its path.

    Args:
        path: The file.
        directory: The part of `path` below this directory is classified.
        case: The case's name, which is ignored as a prefix of the file name.
        time_points: Whether "pre" and "post" always denote time points.

    Returns:
        The candidate.
    """
    label = path.relative_to(directory).as_posix()
    name = re.sub(rf"^{re.escape(case)}(?![^\W_])", "", get_stem(path))
    text = (path.parent.relative_to(directory) / name).as_posix()
    parsed = parse_scan_name(text, is_path=True, is_mask=".seg." in path.name, time_points=time_points)
    parent = parse_scan_name(path.parent.name, is_path=True)
    # "post_contrast" is an input. "post", "post2" and "2024_contrast" are studies.
    names_contrast = parent.has_contrast and not (parent.stage or parent.remainder)
    names_contrast = names_contrast and not re.fullmatch(r"(?i)post?\d?", path.parent.name)
    is_input_directory = path.parent != directory and (parent.kind or names_contrast)
    study_directory = path.parent.parent if is_input_directory else path.parent
    return InputCandidate(
        InputSource.from_file(path, label),
        ImagingStudy(
            (study_directory, parsed.stage == "preop"), stage=parsed.stage, directory=study_directory
        ),
        parsed.kind,
        label,
        exclusion=parsed.exclusion,
        is_brain=parsed.is_brain,
        has_contrast=parsed.has_contrast,
        is_3d=parsed.is_3d,
        is_axial=parsed.is_axial,
        has_time_point=parsed.has_time_point,
        as_time_point=None if time_points else create_file_candidate(path, directory, case, time_points=True),
    )


def create_series_candidate(series: IndexedSeries, root: Path) -> InputCandidate:
    """Classify `series` by its header, and by its directories below `root`, such as `pre/t1ce/`.

    Args:
        series: The indexed series.
        root: The case's directory.

    Returns:
        The candidate.
    """
    text = series["SeriesDescription"] or series["ProtocolName"]
    classification = classify_series(series)
    name, kind, is_inferred = classification.name, classification.kind, classification.is_inferred
    exclusion = classification.exclusion or ("a single image" if series.image_count < 2 else None)
    directory = series.files[0].parent
    directories = directory.relative_to(root).parts if directory.is_relative_to(root) else ()
    input_name = get_input_name(directories[-1]) if directories and series["Modality"] == "MR" else None
    is_named_by_user = input_name != get_input_name(text)  # Exports name a directory after the description.
    if input_name in MR_SEQUENCES and is_named_by_user and not describe_conflict(series, input_name):
        kind, is_inferred = input_name, False
    directory_stage = _get_directory_stage(directories)
    stage = directory_stage or parse_scan_name(series["StudyDescription"]).stage or name.stage
    description, number = mask_identifiers(text, series.tags), series["SeriesNumber"]
    label = f"{series['Modality']} series {number or '?'} '{description}', {series.image_count} images"
    return InputCandidate(
        InputSource(label + ", identified by its timing" * is_inferred, series.files),
        ImagingStudy((series["StudyInstanceUID"], directory_stage), series.date, stage),
        None if exclusion else kind,
        text,
        series["SeriesNumber"],
        MODALITIES.get(series["Modality"], "other"),
        series["FrameOfReferenceUID"],
        exclusion=exclusion,
        is_brain=is_brain_series(series),
        has_contrast=name.has_contrast,
        is_inferred=is_inferred,
        is_3d=series["MRAcquisitionType"] == "3D" if series["MRAcquisitionType"] else name.is_3d,
        is_axial=name.is_axial,
        series=series,
    )


def _get_directory_stage(directories: Sequence[str]) -> str | None:
    """Return the stage that the innermost of a series' `directories` with one states."""
    for depth, name in enumerate(reversed(directories)):
        # The series' own directory may be its description, in which "pre" and "post" are about contrast.
        parsed = parse_scan_name(name, time_points=depth > 0 and name.casefold() in ("pre", "post"))
        if parsed.stage and (depth > 0 or not (parsed.kind or parsed.remainder)):
            return parsed.stage
    return None


Rule = tuple[str, Callable[[InputCandidate], float]]
"""The text for the plan, and a score of which the highest wins."""


def select_preferred(
    candidates: list[InputCandidate], pet_frames: Collection[str]
) -> tuple[list[InputCandidate], dict[InputCandidate, str]]:
    """Apply the rules in order, each to the candidates that the earlier ones left.

    Args:
        candidates: The acceptable scans for one input.
        pet_frames: The frame of reference UIDs of the PET that was chosen for the case.

    Returns:
        The remaining candidates, and the rule that eliminated each of the others. Several remain if they are
        of different studies or stages, or of no common known kind, or if no rule separates them.
    """
    rules: list[Rule] = [
        ("recognized by name", lambda c: not c.is_inferred),
        ("original, not derived", lambda c: "DERIVED" not in _get_image_types(c)),
        ("magnitude image", lambda c: not _get_image_types(c) & {"P", "PHASE"}),
        ("in the PET's frame of reference", lambda c: c.frame in pet_frames),
    ]
    kind = candidates[0].kind
    stages = {c.study.stage for c in candidates} - {None}
    if kind and len(stages) < 2 and len({(c.kind, c.study) for c in candidates}) == 1:
        rules += _CT_PET_RULES if kind in ("ct", "pet") else [] if kind == "mask" else _MR_RULES
    eliminated: dict[InputCandidate, str] = {}
    for text, get_score in rules:
        best_score = max(map(get_score, candidates))
        eliminated |= {c: text for c in candidates if get_score(c) < best_score}
        candidates = [c for c in candidates if c not in eliminated]
    return candidates, eliminated


def _get_image_types(candidate: InputCandidate) -> set[str]:
    return set(candidate.series["ImageType"].split("\\")) if candidate.series else set()


def _get_slice_spacing(candidate: InputCandidate) -> float:
    """Return the slice spacing or thickness in mm, whichever is larger: converters leave the spacing at 1."""
    if (series := candidate.series) is None:
        return 0
    return max(series.get_number("SpacingBetweenSlices"), series.get_number("SliceThickness"))


def _get_coverage(candidate: InputCandidate) -> float:
    return _get_slice_spacing(candidate) * candidate.series.image_count if candidate.series else 0


def _get_series_number(candidate: InputCandidate) -> float:
    return candidate.series.get_number("SeriesNumber") if candidate.series else 0


_THINNER_SLICES: Rule = ("thinner slices", lambda c: -round(_get_slice_spacing(c) or 1000, 1))
_MR_RULES: list[Rule] = [
    ("contrast stated in its name", lambda c: c.kind == "t1ce" and bool(c.has_contrast)),
    ("named as without contrast", lambda c: c.kind == "t1" and c.has_contrast is False),
    ("before contrast", lambda c: c.kind == "t1ce" or not c.has_contrast),
    (f"covers {MINIMUM_COVERAGE_MM} mm", lambda c: not 0 < _get_coverage(c) < MINIMUM_COVERAGE_MM),
    ("3D acquisition", lambda c: c.is_3d),
    _THINNER_SLICES,
    ("axial", lambda c: c.is_axial),
    ("later series", _get_series_number),
]
_CT_PET_RULES: list[Rule] = [
    ("longer range", lambda c: round(_get_coverage(c) / 50)),
    _THINNER_SLICES,
    ("earlier series", lambda c: -_get_series_number(c)),
]
