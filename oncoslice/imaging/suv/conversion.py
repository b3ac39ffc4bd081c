"""Records an SUV conversion in an image's metadata, and validates PET images."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging import checks

SUV_KEY = "OncoSlice.SUVbw"


@dataclass(frozen=True)
class SuvConversion:
    """How an image was converted to SUVbw. The field names are keys in stored image headers."""

    method: str
    factor: float | None = 1.0
    """The multiplier of the rescaled values. `None` if it differs between slices."""
    notes: tuple[str, ...] = ()
    """The assumptions that were made."""
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: str | None = None
    """The patient's weight, height and sex ("M" or "F") in the DICOM header, for SUL."""

    def get_warnings(self, name: str) -> list[TaskWarning]:
        """Return a warning for each assumption, prefixed with the input's `name`.

        Args:
            name: The input's name.

        Returns:
            The warnings.
        """
        return [TaskWarning("suv_assumption", f"{name}: {note}") for note in self.notes]

    @property
    def fields(self) -> dict[str, str]:
        """The conversion as header fields, for `write_image`."""
        return {SUV_KEY: json.dumps(asdict(self))}

    def mark(self, image: sitk.Image) -> sitk.Image:
        """Record the conversion and the PET modality in the metadata of `image`, and return it.

        Args:
            image: The image, modified in place.

        Returns:
            `image`.
        """
        image.SetMetaData(SUV_KEY, self.fields[SUV_KEY])
        image.SetMetaData(checks.MODALITY_KEY, "PT")
        return image

    @classmethod
    def from_image(cls, image: sitk.Image) -> "SuvConversion | None":
        """Return the conversion in the metadata of `image`, or `None` if it is absent or invalid.

        Args:
            image: The PET image.

        Returns:
            The conversion, or `None`.
        """
        try:
            fields = json.loads(image.GetMetaData(SUV_KEY))
            body = {key: float(fields[key]) for key in ("weight_kg", "height_cm") if fields.get(key)}
            notes = tuple(map(str, fields["notes"]))
            return cls(str(fields["method"]), fields["factor"], notes, **body, sex=fields.get("sex"))
        except (RuntimeError, ValueError, KeyError, TypeError, AttributeError):
            return None


def estimate_tissue_level(image: sitk.Image) -> float:
    """Return the median of the voxels that are at least as bright as the mean.

    Args:
        image: The PET image.

    Returns:
        The median, in the image's units.
    """
    values = checks.sample_voxels(image)
    return float(np.median(values[values >= min(values.mean(), values.max())]))


def has_suv_values(image: sitk.Image) -> bool:
    """Return whether the values are plausible SUVs, unlike Bq/mL, counts, 8-bit or normalized values.

    Args:
        image: The PET image.

    Returns:
        True if plausible.
    """
    array, values = sitk.GetArrayViewFromImage(image), checks.sample_voxels(image)
    peak = float(array.max())
    is_integer = bool((values == np.round(values)).all())
    if peak <= 1.001 or peak > 2000 or (is_integer and peak > 100) or np.percentile(values, 25) < -0.1:
        return False
    return estimate_tissue_level(image) < 50


def check_pet(image: sitk.Image, name: str) -> None:
    """Verify that an image is a PET in SUV.

    Args:
        image: A 3D image.
        name: The name of the input in messages.

    Raises:
        InputError: It is a mask or another modality, or its values are not plausible SUVs.
    """
    values = checks.sample_voxels(image)
    if values.dtype.kind != "f" or values.min() == values.max():  # A phantom has few values too.
        checks.check_intensities(image, name)
    if (modality := checks.get_metadata(image, checks.MODALITY_KEY)) not in ("", "PT"):
        raise InputError(f"{name} is a {modality} scan, according to its DICOM header. A PET is needed.")
    if conversion := SuvConversion.from_image(image):
        if (level := estimate_tissue_level(image)) > 100:
            raise InputError(
                f"{name} has SUVs near {level:.0f}, so its dose, weight, times or units are wrong. "
                f"It was read as: {conversion.method}."
            )
    elif not has_suv_values(image):
        if checks.has_hounsfield_values(image) and values.min() < -100:
            raise InputError(f"{name} looks like a CT: its values are Hounsfield units. A PET is needed.")
        array = sitk.GetArrayViewFromImage(image)
        raise InputError(
            f"{name} is not in SUV: its values range from {array.min():.4g} to {array.max():.4g}. "
            "Use its DICOM series, which is converted, or a file from `oncoslice suv`."
        )
