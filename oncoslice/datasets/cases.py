"""The cases of a data set, and the canonical names of their scans."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from oncoslice.core.deidentification import is_non_dicom_file
from oncoslice.core.errors import InputError
from oncoslice.datasets.sequence_classifier import (
    MASK_NAMES,
    MR_SEQUENCES,
    expand_minus_signs,
    get_input_name,
    parse_scan_name,
)


def parse_labels(items: Iterable[str]) -> dict[str, tuple[int | str, ...]]:
    """Parse structures such as `core=1,4` or `tumor=Enhancing tumor`.

    Args:
        items: One definition per structure. A name alone means the segment of that name.

    Returns:
        The label values and segment names of each structure.

    Raises:
        InputError: A definition is malformed, includes the value 0, or repeats a name.
    """
    labels: dict[str, tuple[int | str, ...]] = {}
    for item in items:
        name, equals, listed = (part.strip() for part in item.partition("="))
        members = [member.strip() for member in listed.split(",")] if equals else [name]
        if not (name and all(members)) or "0" in members or (not equals and "," in name):
            raise InputError(f"Invalid labels '{item}': expected NAME=1,4, with values above 0.")
        if canonicalize_name(name) in map(canonicalize_name, labels):
            raise InputError(f"The labels of '{name}' are given twice.")
        labels[name] = tuple(int(member) if member.isdecimal() else member for member in members)
    return labels


MASK = "seg"
_SESSION_NAME = re.compile(r"(BraTS-[A-Z]+-\d+)-\d{3}|(sub-[^_]+)_ses-.+")


def normalize_name(name: str) -> str:
    """Normalize a name for comparison.

    Args:
        name: The name of a scan or a column.

    Returns:
        `name` in lower case, with underscores between its words.
    """
    return re.sub(r"[\s_-]+", "_", expand_minus_signs(name).strip().casefold()).strip("_")


def canonicalize_name(name: str) -> str:
    """Return the standard spelling of a scan's name.

    Args:
        name: The name in any spelling.

    Returns:
        `t1ce` for `ceT1`, `MASK` for any mask name, and the normalized `name` if it is unknown.
    """
    if normalize_name(name) in MASK_NAMES:
        return MASK
    input_name = get_input_name(name)
    # "SUV" and "CTres" keep their names: autoPET has them beside "PET" and "CT".
    is_spelling = input_name in (*MR_SEQUENCES, "preop_t1ce") or normalize_name(name) == "pt"
    return input_name if input_name and is_spelling else normalize_name(name)


def classify_image_name(name: str) -> str | None:
    """Return the MR input that the words of a name describe.

    Args:
        name: The name of an image file or directory.

    Returns:
        The input's name, such as "t1ce" for "5_ax_t1_post_gd", or `None` if there is none.
    """
    parsed = parse_scan_name(name, is_path=True)
    if parsed.kind not in MR_SEQUENCES or parsed.is_brain is False:
        return None
    return parsed.kind if parsed.stage != "preop" else "preop_t1ce" if parsed.kind == "t1ce" else None


@dataclass(frozen=True)
class Case:
    """The images, mask and case-list fields of one case."""

    name: str
    images: dict[str, Path] = field(default_factory=dict)
    """Files or DICOM directories, by canonical name."""
    mask: Path | None = None
    fields: dict[str, str] = field(default_factory=dict)
    """A case list's other cells that are not empty, by canonical column name."""
    duplicates: dict[str, list[Path]] = field(default_factory=dict)
    """The additional files for each name that several files have. See `get_input_error`."""

    @classmethod
    def from_files(
        cls, name: str, files: Iterable[tuple[str, Path]], fields: dict[str, str] | None = None
    ) -> "Case":
        """Create a case from named files.

        Args:
            name: The case's name.
            files: Pairs of a name and a path, which may include the mask.
            fields: The case's metadata by name.

        Returns:
            The case. Further paths with the same canonical name are recorded as duplicates.
        """
        images: dict[str, Path] = {}
        duplicates: dict[str, list[Path]] = {}
        for role, path in files:
            if images.setdefault(canonicalize_name(role), path) != path:
                duplicates.setdefault(canonicalize_name(role), []).append(path)
        mask = images.pop(MASK, None)
        return cls(name, images, mask, fields or {}, duplicates)

    def get_image_path(self, name: str) -> Path | None:
        """Look up an image of the case.

        Args:
            name: The input's name in any spelling.

        Returns:
            The image called `name`, else the only one whose name describes that input, else `None`.
        """
        if (key := canonicalize_name(name)) in self.images:
            return self.images[key]
        matches = [path for other, path in self.images.items() if classify_image_name(other) == key]
        return matches[0] if len(matches) == 1 else None

    @property
    def ambiguous(self) -> dict[str, str]:
        """An error message for each name that several files have."""
        paths = self.images | ({MASK: self.mask} if self.mask else {})
        return {
            name: f"both {_format_file(paths[name])} and {_format_file(others[-1])} could be its '{name}'"
            for name, others in self.duplicates.items()
        }

    def get_input_error(self, *names: str) -> str | None:
        """Return an error message if one of the scans `names`, or `MASK`, is missing or ambiguous."""
        for name in map(canonicalize_name, names):
            if name in self.duplicates:
                return self.ambiguous[name]
            if (self.mask if name == MASK else self.get_image_path(name)) is None:
                return f"it has no {'mask' if name == MASK else name}"
        return None

    @property
    def patient(self) -> str:
        """The `patient` column, or else the case name without its BraTS or BIDS session number."""
        session = _SESSION_NAME.fullmatch(self.name)
        listed = self.fields.get("patient") or self.fields.get("patient_id")
        return listed or (session[1] or session[2] if session else self.name)


def get_first_cases(cases: Iterable[Case]) -> dict[str, str]:
    """Group cases by patient, without a patient ID in the result.

    Args:
        cases: The cases.

    Returns:
        For each case's name, the name of its patient's first case in alphabetical order.
    """
    first_cases: dict[str, str] = {}
    ordered = sorted(cases, key=lambda case: case.name)
    return {case.name: first_cases.setdefault(case.patient, case.name) for case in ordered}


def _format_file(path: Path) -> str:
    """Return a file's name or, for DICOM, its full path, which the redactor recognizes."""
    return path.name if is_non_dicom_file(path) else str(path)


@dataclass(frozen=True)
class CaseCollection:
    """The cases of a data set. `layout` names the directory structure that was recognized."""

    cases: list[Case]
    layout: str
    labels: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The label values of each structure, if the data set declares them."""

    @property
    def image_names(self) -> list[str]:
        """The names of the images of all cases, in order of first occurrence."""
        return list(dict.fromkeys(name for case in self.cases for name in case.images))


def format_list(names: Iterable[object], limit: int = 10) -> str:
    """Join names with commas.

    Args:
        names: The values to list.
        limit: The maximum number of names to show.

    Returns:
        The text, which ends with the number of omitted names if there are any.
    """
    texts = [str(name) for name in names]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")
