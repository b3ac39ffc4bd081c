"""Suggestion of a PET and its CT among the volumes of a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

from oncoslice.datasets.sequence_classifier import ParsedScanName, parse_node_name

MAX_AIR_HU = -500


@dataclass(frozen=True)
class VolumeSummary:
    """A volume node's name, the ID of its subject hierarchy folder, and its minimum voxel value."""

    name: str
    directory: int
    min_value: float

    @property
    def parsed_name(self) -> ParsedScanName:
        """The modalities and other terms in `name`."""
        return parse_node_name(self.name)


def suggest_pair(volumes: Sequence[VolumeSummary], pet: int | None = None) -> tuple[int | None, int | None]:
    """Suggest a PET and its CT.

    Args:
        volumes: The scene's volumes, oldest first.
        pet: The index of the PET that the user selected. The default is the newest PET.

    Returns:
        The indices of the PET and the CT. An index is `None` if the volume is missing or ambiguous.
    """
    eligible = [index for index, volume in enumerate(volumes) if not volume.parsed_name.exclusion]
    ct_indices = [index for index in eligible if volumes[index].min_value < MAX_AIR_HU]
    pet_indices = [i for i in eligible if i not in ct_indices and "pet" in volumes[i].parsed_name.modalities]
    pet = max(pet_indices, default=None) if pet is None else pet
    if pet is None:
        return None, None
    directory = volumes[pet].directory
    siblings = [i for i in (*ct_indices, *pet_indices) if i != pet and volumes[i].directory == directory]
    if len(siblings) > 1:  # The folder may contain several patients, which only the names distinguish.
        subject = set(volumes[pet].parsed_name.remainder)
        siblings = [i for i in siblings if set(volumes[i].parsed_name.remainder) == subject]
    matches = [index for index in siblings if index in ct_indices]
    return pet, matches[0] if len(matches) == 1 else None
