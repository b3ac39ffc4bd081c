"""Application of a node's parent transforms to images. Nonlinear ones run in short, cancellable steps."""

import itertools
from typing import Any

import numpy as np
import slicer
import vtk

from oncoslice.core.progress import ProgressEvent
from oncoslice.imaging.limits import check_size
from oncoslice.jobs.run import Steps
from oncoslice.scene.application import Node
from oncoslice.scene.images import get_vtk_voxels

BLOCK_SIZE = (96, 96, 4)
"""The size (i, j, k) of the block that one step resamples."""


def move_to_world(oriented: Any, node: Node, *, is_label_map: bool, background: float = 0.0) -> Steps[None]:
    """Apply a node's parent transforms in place. Linear ones change only the geometry.

    Args:
        oriented: The node's `vtkOrientedImageData`.
        node: The node.
        is_label_map: Whether to use nearest-neighbor instead of linear interpolation.
        background: The value of voxels outside the image.

    Returns:
        The steps that do so.
    """
    return _transform_steps(oriented, node.GetParentTransformNode(), None, is_label_map, background)


def move_to_scanner(oriented: Any, volume: Node) -> Steps[None]:
    """Undo a volume's parent transforms on a label map, except that of Slicer's DICOM importer.

    Args:
        oriented: The label map, a `vtkOrientedImageData` in world RAS coordinates.
        volume: The volume node whose transforms are inverted.

    Returns:
        Steps that modify `oriented` in place.
    """
    parent = volume.GetParentTransformNode()
    if parent is not None and _is_acquisition_transform(parent, volume):
        parent = parent.GetParentTransformNode()
    return _transform_steps(oriented, None, parent, True, 0.0)


def _is_acquisition_transform(parent: Node, volume: Node) -> bool:
    """The importer's grid transform has one displacement for each corner of each slice."""
    grid = parent.GetTransformToParentAs("vtkOrientedGridTransform", False)
    size = grid.GetDisplacementGrid().GetDimensions() if grid and grid.GetDisplacementGrid() else None
    return bool(size == (2, 2, volume.GetImageData().GetDimensions()[2]))


def _transform_steps(
    oriented: Any, source: Node, target: Node, is_label_map: bool, background: float
) -> Steps[None]:
    if source is target:
        return
    transform_class = slicer.vtkMRMLTransformNode
    to_source = vtk.vtkMatrix4x4()
    oriented.GetImageToWorldMatrix(to_source)
    if (source or target).IsTransformToWorldLinear():
        matrix = vtk.vtkMatrix4x4()
        transform_class.GetMatrixTransformBetweenNodes(source, target, matrix)
        vtk.vtkMatrix4x4.Multiply4x4(matrix, to_source, matrix)
        oriented.SetImageToWorldMatrix(matrix)
        return
    scene_transform, transform_copy, warp = (vtk.vtkGeneralTransform() for _ in range(3))
    transform_class.GetTransformBetweenNodes(source, target, scene_transform)
    transform_class.DeepCopyTransform(
        transform_copy, scene_transform
    )  # The user may change it between two steps.
    to_index = vtk.vtkMatrix4x4()
    oriented.GetWorldToImageMatrix(to_index)
    for step in (to_index, transform_copy, to_source):
        warp.Concatenate(step)
    yield from _warp_steps(oriented, warp, is_label_map, background)


def _warp_steps(oriented: Any, warp: Any, is_label_map: bool, background: float) -> Steps[None]:
    """Resample by the index-to-index `warp`. Slicer's `TransformOrientedImage` clips oblique images."""
    extent = oriented.GetExtent()
    lattice = itertools.product(*np.linspace(extent[::2], extent[1::2], 9).T)
    warped_indices = np.array([warp.TransformPoint(index) for index in lattice])
    low, high = (
        np.round(warped_indices.min(axis=0)).astype(int),
        np.round(warped_indices.max(axis=0)).astype(int),
    )
    check_size((high - low + 1).tolist(), "The transformed image")
    index_image, scalars = vtk.vtkImageData(), oriented.GetPointData().GetScalars()
    index_image.SetExtent(extent)
    index_image.GetPointData().SetScalars(scalars)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(index_image)
    reslice.SetResliceTransform(warp.GetInverse())
    reslice.SetInterpolationMode(vtk.VTK_RESLICE_NEAREST if is_label_map else vtk.VTK_RESLICE_LINEAR)
    reslice.SetBackgroundLevel(background)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    warped = vtk.vtkImageData()
    warped.SetExtent(_to_extent(low, high))
    warped.AllocateScalars(scalars.GetDataType(), scalars.GetNumberOfComponents())
    voxels = get_vtk_voxels(warped)
    starts = list(itertools.product(*map(range, low, high + 1, BLOCK_SIZE)))
    for block_index, first in enumerate(map(np.array, starts)):
        last = np.minimum(first + BLOCK_SIZE - 1, high)
        reslice.SetOutputExtent(_to_extent(first, last))
        reslice.Update()
        voxels[tuple(map(slice, first - low, last - low + 1))[::-1]] = get_vtk_voxels(reslice.GetOutput())
        yield ProgressEvent(0.0, f"Applying a transform: {block_index / len(starts):.0%}")
    oriented.SetExtent(warped.GetExtent())
    oriented.GetPointData().SetScalars(warped.GetPointData().GetScalars())


def _to_extent(first: np.ndarray, last: np.ndarray) -> list[int]:
    return list(np.column_stack([first, last]).ravel().tolist())
