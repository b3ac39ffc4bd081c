"""One frame of a classic or enhanced multi-frame DICOM file, and its attributes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom

from oncoslice.core.errors import InputError
from oncoslice.imaging.limits import check_slices

COMPONENTS = ("MAGNITUDE", "PHASE", "REAL", "IMAGINARY")
"""The values of ComplexImageComponent, in the order of GE's image type (0043,102F)."""
VOLUME_KEYWORDS = (
    *("EffectiveEchoTime", "EchoNumbers", "EchoTime", "TemporalPositionIndex", "TemporalPositionIdentifier"),
    *("DiffusionBValue", "NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase"),
    "SeriesNumber",
)
"""The attributes that distinguish the volumes of a series."""
_KEYWORDS_BY_GROUP = {
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept"),
    "FrameContentSequence": ("TemporalPositionIndex",),
    "MRImageFrameTypeSequence": ("ComplexImageComponent", "FrameType"),
    "MREchoSequence": ("EffectiveEchoTime",),
    "MRDiffusionSequence": ("DiffusionBValue",),
    "CardiacSynchronizationSequence": ("NominalPercentageOfCardiacPhase",),
    "RespiratorySynchronizationSequence": ("NominalPercentageOfRespiratoryPhase",),
    "SegmentIdentificationSequence": ("ReferencedSegmentNumber",),
    "DerivationImageSequence": ("SourceImageSequence",),
}
_GROUP_BY_KEYWORD = {keyword: group for group, keywords in _KEYWORDS_BY_GROUP.items() for keyword in keywords}


@dataclass(frozen=True)
class Frame:
    """One frame: its file's header and its zero-based index in that file."""

    header: pydicom.FileDataset
    index: int

    def iterate_functional_groups(self, group: str | None = None) -> Iterator[pydicom.Dataset]:
        """Yield the item of each functional group, or only of `group`. Per-frame items come first.

        Args:
            group: A sequence keyword, or `None` for all groups.

        Yields:
            The first item of each sequence.
        """
        per_frame = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        for groups in (*per_frame, *self.header.get("SharedFunctionalGroupsSequence", [])):
            sequences = [groups.get(group)] if group else [item.value for item in groups if item.VR == "SQ"]
            yield from (sequence[0] for sequence in sequences if sequence)

    def get(self, keyword: str) -> Any:
        """Return an attribute from its functional group or else from the header, or `None` if absent.

        Args:
            keyword: The DICOM keyword.

        Returns:
            The value.
        """
        group = _GROUP_BY_KEYWORD.get(keyword)
        values = (item.get(keyword) for item in self.iterate_functional_groups(group)) if group else ()
        return next((value for value in values if value not in (None, "")), self.header.get(keyword))

    def get_position(self, name: str) -> np.ndarray:
        """Return the center of the first pixel in LPS mm.

        Args:
            name: The input's name in errors.

        Returns:
            The (x, y, z) position.

        Raises:
            InputError: ImagePositionPatient is missing or invalid.
        """
        return self._get_numbers("ImagePositionPatient", 3, name)

    def get_orientation(self, name: str) -> np.ndarray:
        """Return the six direction cosines.

        Args:
            name: The input's name in errors.

        Returns:
            The row direction, then the column direction, in LPS.

        Raises:
            InputError: ImageOrientationPatient is missing or invalid.
        """
        return self._get_numbers("ImageOrientationPatient", 6, name)

    def get_pixel_axes(self, name: str) -> np.ndarray:
        """Return the column and row step vectors.

        Args:
            name: The input's name in errors.

        Returns:
            A 3 x 2 matrix in LPS mm.

        Raises:
            InputError: PixelSpacing or ImageOrientationPatient is missing or invalid.
        """
        spacing = self._get_numbers("PixelSpacing", 2, name)
        if spacing.min() <= 0:
            raise InputError(
                f"{name}: the DICOM series has a PixelSpacing of {spacing.min():g}, expected > 0."
            )
        return np.asarray(self.get_orientation(name).reshape(2, 3).T * spacing[::-1])

    @property
    def normal(self) -> np.ndarray:
        """The unit vector perpendicular to the image plane."""
        return np.cross(*self.get_orientation("The scan").reshape(2, 3))

    @property
    def component(self) -> str:
        """One of `COMPONENTS`. Frames that are not MR, or do not declare one, are "MAGNITUDE"."""
        if self.header.get("Modality") != "MR":
            return "MAGNITUDE"
        if (declared := self.get("ComplexImageComponent")) in COMPONENTS:
            return str(declared)
        is_ge = str(self.header.get("Manufacturer")).startswith("GE")
        if is_ge and (ge_type := self.header.get((0x0043, 0x102F))) is not None:
            # With implicit VR and no private creator, the value is two little-endian bytes.
            code = ge_type.value[0] if isinstance(ge_type.value, bytes) else ge_type.value
            if code in (1, 2, 3):
                return COMPONENTS[code]
        image_type = self.get("FrameType") or self.header.get("ImageType") or ()
        values = {str(value).upper().removesuffix(" MAP") for value in image_type[2:]}
        # Siemens writes the initial, and Philips also "R_FFE" or "PHASE MAP".
        values |= {value[0] for value in values if value[1:2] == "_"}
        return next((key for key in COMPONENTS if values & {key, key[0]}), "MAGNITUDE")

    @property
    def volume_key(self) -> tuple[str, ...]:
        """The values of `VOLUME_KEYWORDS`, which the frames of one volume share."""
        return tuple(str(self.get(keyword)) for keyword in VOLUME_KEYWORDS)

    @property
    def rescale(self) -> tuple[float, float]:
        """The rescale slope and intercept."""
        return float(self.get("RescaleSlope") or 1), float(self.get("RescaleIntercept") or 0)

    def _get_numbers(self, keyword: str, count: int, name: str) -> np.ndarray:
        try:
            numbers = np.array(self.get(keyword), float).reshape(count)
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            raise InputError(f"{name}: the DICOM series has no {keyword}, so its geometry is unknown.")
        return numbers


def get_frame_count(header: pydicom.Dataset) -> int:
    """Return NumberOfFrames, which is 1 if absent.

    Args:
        header: The DICOM header.

    Returns:
        The frame count.
    """
    return int(header.get("NumberOfFrames") or 1)


def get_frames(headers: list[pydicom.FileDataset], name: str) -> list[Frame]:
    """List the frames of DICOM files.

    Args:
        headers: The files.
        name: The name of the input in messages.

    Returns:
        The frames, in file order.

    Raises:
        InputError: The frame count exceeds `MAX_SLICES`.
    """
    counts = list(map(get_frame_count, headers))
    check_slices(sum(counts), name)
    return [Frame(header, i) for header, count in zip(headers, counts, strict=True) for i in range(count)]
