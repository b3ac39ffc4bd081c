"""Images whose voxels are in another library's memory, and are copied in short steps or not at all."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.jobs.run import Steps
from oncoslice.jobs.threads import run_in_thread

STEP_BYTES = 2**22


@dataclass(frozen=True)
class ImageView:
    """An image that does not own its voxels. A worker receives it as a `SimpleITK.Image`.

    Attributes:
        voxels: A C-contiguous array indexed (z, y, x), with a last axis for multiple components.
        header: An image of one voxel, with the pixel type, geometry and metadata.
    """

    voxels: np.ndarray
    header: sitk.Image

    @classmethod
    def from_array(cls, voxels: np.ndarray, grid: Grid) -> "ImageView":
        """Return a view of `voxels` on `grid`."""
        return cls(voxels, from_array(voxels[:1, :1, :1], grid))

    @classmethod
    def from_image(cls, image: sitk.Image) -> "ImageView":
        """Return a view of `image`, which the caller must keep alive."""
        return cls(sitk.GetArrayViewFromImage(image), create_image_like(image, (1,) * image.GetDimension()))

    @property
    def size(self) -> tuple[int, ...]:
        """The voxel counts along (i, j, k)."""
        return self.voxels.shape[: self.header.GetDimension()][::-1]

    def copy_steps(self) -> Steps[sitk.Image]:
        """Return steps that copy the view to a new image."""
        image = yield from run_in_thread(create_image_like, self.header, self.size)
        yield from copy_array_steps(self.voxels, get_writable_bytes(image))
        return image


def create_image_like(template: sitk.Image, size: tuple[int, ...]) -> sitk.Image:
    """Create an image of zeros.

    Args:
        template: The source of the pixel type, geometry and metadata.
        size: The voxel counts along (i, j, k).

    Returns:
        The image.
    """
    image = sitk.Image(size, template.GetPixelID(), template.GetNumberOfComponentsPerPixel())
    image.SetOrigin(template.GetOrigin())
    image.SetSpacing(template.GetSpacing())
    image.SetDirection(template.GetDirection())
    for key in template.GetMetaDataKeys():
        image.SetMetaData(key, template.GetMetaData(key))
    return image


def get_writable_bytes(image: sitk.Image) -> np.ndarray:
    """Return the buffer of an image. SimpleITK's own setter holds the GIL for the whole copy.

    Args:
        image: A new image, which shares its buffer with no other. The caller must keep it alive.

    Returns:
        A flat uint8 array.
    """
    voxels = sitk.GetArrayViewFromImage(image)
    return np.frombuffer((ctypes.c_char * voxels.nbytes).from_address(voxels.ctypes.data), np.uint8)


def split_bytes(array: np.ndarray) -> Iterator[np.ndarray]:
    """Divide an array's memory into chunks that one step can copy.

    Args:
        array: A C-contiguous array.

    Returns:
        Flat uint8 views of at most `STEP_BYTES`.
    """
    flat = array.reshape(-1).view(np.uint8)
    return (flat[start : start + STEP_BYTES] for start in range(0, flat.size, STEP_BYTES))


def copy_array_steps(source: np.ndarray, target: np.ndarray) -> Steps[None]:
    """Copy an array's bytes.

    Args:
        source: A C-contiguous array.
        target: A C-contiguous array with as many bytes.

    Yields:
        `None` after each chunk.
    """
    for source_chunk, target_chunk in zip(split_bytes(source), split_bytes(target), strict=True):
        target_chunk[:] = source_chunk
        yield None
