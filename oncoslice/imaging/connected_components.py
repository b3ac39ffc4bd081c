"""Connected components of binary masks."""

import numpy as np
import SimpleITK as sitk


def label_components(mask: np.ndarray, fully_connected: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Label the connected components of a mask.

    Args:
        mask: A boolean array.
        fully_connected: Use 26-connectivity if true, and 6-connectivity otherwise.

    Returns:
        The component number of each voxel, from 1, and the voxel count by number. The background is
        number 0, with a count of 0.
    """
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    components = sitk.GetArrayFromImage(sitk.ConnectedComponent(image, fully_connected))
    return components, np.bincount(components[components > 0], minlength=1)


def remove_small_components(mask: np.ndarray, min_voxels: float) -> np.ndarray:
    """Remove the small 26-connected components of a mask.

    Args:
        mask: A boolean array, which is not modified.
        min_voxels: The voxel count of the smallest component to keep.

    Returns:
        The remaining mask. It is `mask` itself if `min_voxels` is at most 1.
    """
    if min_voxels <= 1:
        return mask
    components, voxel_counts = label_components(mask)
    return np.asarray((voxel_counts >= min_voxels)[components])


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill the holes of a mask, ten times as fast as SciPy's `binary_fill_holes`.

    Args:
        mask: A 3D boolean array.

    Returns:
        The filled mask.
    """
    background = np.pad(~mask, 1, constant_values=True).view(np.uint8)
    components = sitk.ConnectedComponent(sitk.GetImageFromArray(background))
    array = sitk.GetArrayViewFromImage(components)
    return np.asarray(array[1:-1, 1:-1, 1:-1] != array[0, 0, 0])
