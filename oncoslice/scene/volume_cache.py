"""A cache of converted volumes, so that consecutive clicks and edits need not copy them again."""

import zlib
from collections import UserDict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Grid
from oncoslice.jobs.run import Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.scene.application import Node, get_scene, observe
from oncoslice.scene.images import get_vtk_voxels
from oncoslice.scene.volumes import get_untransformed_grid, read_volume_steps

MAX_CHECKSUM_BYTES = 2**24
Downsampler = Callable[[sitk.Image], sitk.Image]


def get_cached_volume_steps(
    node: Node, downsample: Downsampler | None = None
) -> Steps[tuple[sitk.Image, Grid]]:
    """Read a volume as `read_volume_steps` does, unless it is unchanged since the last call.

    Args:
        node: The volume.
        downsample: Applied to the image before caching. The cache has one entry for each such function.

    Returns:
        The downsampled image, and the grid before downsampling.
    """
    state, entries = compute_volume_state(node), _get_cache()
    if downsample not in entries or entries[downsample][0] != state:
        entries.pop(downsample, None)
        image = yield from read_volume_steps(node)
        grid = Grid.from_image(image)
        if downsample and image.GetNumberOfComponentsPerPixel() == 1:
            image = yield from run_in_thread(downsample, image)
        entries[downsample] = state, image, grid
    return entries[downsample][1:]


@cache
def _get_cache() -> dict[Downsampler | None, tuple[object, sitk.Image, Grid]]:
    entries: dict[Downsampler | None, tuple[object, sitk.Image, Grid]] = {}
    observe(get_scene(), get_scene().EndCloseEvent, entries.clear)
    return entries


def compute_volume_state(node: Node) -> object:
    """Compute a value that changes with a volume. VTK's modification times also distinguish nodes.

    Args:
        node: The volume.

    Returns:
        A value to compare for equality.
    """
    if (data := node.GetImageData()) is None or data.GetPointData().GetScalars() is None:
        return object()
    transforms, parent = [], node.GetParentTransformNode()
    while parent is not None:
        transforms.append((parent.GetID(), parent.GetTransformToWorldMTime()))
        parent = parent.GetParentTransformNode()
    units = node.GetVoxelValueUnits()
    provenance = node.GetAttribute("DICOM.instanceUIDs"), units and units.GetCodeValue()
    # Scripts often modify a volume's array without calling `Modified`.
    voxels = get_vtk_voxels(data)
    checksum = zlib.crc32(np.ascontiguousarray(voxels[:, :: voxels.nbytes // MAX_CHECKSUM_BYTES + 1]).data)
    affine = get_untransformed_grid(node).affine.tolist()
    return node.GetID(), data.GetMTime(), checksum, affine, transforms, provenance


def run_on_volumes[T](function: Callable[[Mapping[str, Any]], T], nodes: Mapping[str, Node]) -> Steps[T]:
    """Call a function in a thread, reading only the volumes that it accesses.

    Args:
        function: Takes the images by name. A thread must not access a node, so its first access to an image
            aborts it, and it is called again when that image has been read.
        nodes: The volume nodes by name.

    Returns:
        Steps that return the function's value.
    """
    images = _LazyImages(dict.fromkeys(nodes))
    while True:
        try:
            return (yield from run_in_thread(function, images))
        except _ImageNotReadError as error:
            (name,) = error.args
        images[name], _ = yield from get_cached_volume_steps(nodes[name])


class _ImageNotReadError(Exception):
    pass


class _LazyImages(UserDict[str, Any]):
    def __getitem__(self, name: str) -> sitk.Image:
        if self.data[name] is None:
            raise _ImageNotReadError(name)
        return self.data[name]
