"""A patient's map to the atlas. It is stored in the report, so that an edit is located without torch."""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import ndimage

from oncoslice.imaging.geometry import Grid

ATLAS_CENTER = np.array([0.0, 22.0, 9.0])
"""The centroid of the template's brain in LPS mm."""
ATLAS_BRAIN_ML = 1886.0


def _create_grid(subdivision: float) -> Grid:
    size, spacing = (np.array([48, 56, 48]) * subdivision).astype(int), 3.8 / subdivision
    return Grid.from_axes(size.tolist(), spacing * np.eye(3), ATLAS_CENTER - spacing * (size - 1) / 2)


ATLAS_GRID, DISPLACEMENT_GRID, VENTRICLE_GRID = _create_grid(1), _create_grid(1 / 4), _create_grid(2)
"""The grids of the network's input and of the stored arrays. Stored reports depend on the last two."""


@dataclass(frozen=True)
class AtlasMap:
    """An affine map to the ICBM 2009c symmetric template, followed by a displacement."""

    affine: np.ndarray
    """From the patient's LPS points to the space of the grids."""
    displacement_mm: np.ndarray
    """The (x, y, z) components on `DISPLACEMENT_GRID`, as int8."""
    ventricles: np.ndarray
    """The patient's own ventricles, as a boolean array on `VENTRICLE_GRID`."""

    def to_atlas(self, points: np.ndarray) -> np.ndarray:
        """Map points of the patient to the atlas.

        Args:
            points: LPS points in mm, of shape (N, 3).

        Returns:
            Their LPS atlas coordinates in mm. The midline is at x = 0.
        """
        aligned = points @ self.affine[:3, :3].T + self.affine[:3, 3]
        indices = DISPLACEMENT_GRID.to_indices(aligned).T[::-1]
        offsets = [ndimage.map_coordinates(c, indices, float, 1, "nearest") for c in self.displacement_mm]
        return np.asarray(aligned + np.column_stack(offsets))

    def get_ventricle_points(self) -> np.ndarray:
        """Return the patient's LPS points that lie in the ventricles."""
        grid = Grid(VENTRICLE_GRID.size, np.linalg.solve(self.affine, VENTRICLE_GRID.affine))
        return grid.to_points(np.argwhere(self.ventricles)[:, ::-1])

    def to_json(self) -> dict[str, Any]:
        """Return the affine map, and the compressed arrays in hexadecimal."""
        arrays = {"displacement": self.displacement_mm, "ventricles": np.packbits(self.ventricles)}
        encoded = {key: zlib.compress(array.tobytes(), 9).hex() for key, array in arrays.items()}
        return {"affine": self.affine.round(5).tolist(), **encoded}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Restore a map.

        Args:
            stored: Result of `to_json`.

        Returns:
            The map.
        """

        def decode_array(key: str) -> np.ndarray:
            data = zlib.decompressobj().decompress(
                bytes.fromhex(stored[key]), int(np.prod(VENTRICLE_GRID.size))
            )
            return np.frombuffer(data, np.uint8)

        return cls(
            np.array(stored["affine"]),
            decode_array("displacement").view(np.int8).reshape(3, *DISPLACEMENT_GRID.size[::-1]),
            np.unpackbits(decode_array("ventricles")).view(bool).reshape(VENTRICLE_GRID.size[::-1]),
        )
