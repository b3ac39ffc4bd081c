"""Conversion between VTK images (RAS, any extent) and SimpleITK images (LPS)."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from oncoslice.imaging.geometry import LPS_TO_RAS, Grid
from oncoslice.jobs.image_view import ImageView, copy_array_steps
from oncoslice.jobs.run import Run, Steps


def get_vtk_grid(oriented: Any) -> Grid:
    """Return the grid of a VTK image.

    Args:
        oriented: A `vtkOrientedImageData` in RAS coordinates, which need not have scalars.

    Returns:
        The grid in LPS coordinates, with its origin at the first voxel of the extent.
    """
    matrix = vtk.vtkMatrix4x4()
    oriented.GetImageToWorldMatrix(matrix)
    affine = LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(matrix)
    affine[:, 3] = affine @ (*oriented.GetExtent()[::2], 1)
    return Grid(oriented.GetDimensions(), affine)


def get_vtk_voxels(oriented: Any) -> np.ndarray:
    """Return the scalars of a VTK image without copying them.

    Args:
        oriented: A `vtkOrientedImageData`.

    Returns:
        A view indexed (z, y, x), with a last axis for multiple components.
    """
    scalars = numpy_support.vtk_to_numpy(oriented.GetPointData().GetScalars())
    return np.reshape(scalars, (*oriented.GetDimensions()[::-1], *scalars.shape[1:]))


def to_view(oriented: Any) -> ImageView:
    """Return a VTK image without copying it.

    Args:
        oriented: A `vtkOrientedImageData` in RAS coordinates.

    Returns:
        A view in LPS coordinates, which keeps the scalars alive.
    """
    return ImageView.from_array(get_vtk_voxels(oriented), get_vtk_grid(oriented))


def get_ijk_to_ras(grid: Grid) -> Any:
    """Return the index-to-RAS matrix of a grid.

    Args:
        grid: The grid in LPS coordinates.

    Returns:
        The `vtkMatrix4x4` from (i, j, k) indices to RAS coordinates in mm.
    """
    return slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ grid.affine)


def to_vtk(voxels: np.ndarray, grid: Grid, start: tuple[int, ...] = (0, 0, 0)) -> Any:
    """Run `copy_to_vtk_steps` to completion.

    Args:
        voxels: The array, indexed (z, y, x).
        grid: The geometry.
        start: The index (i, j, k) in `grid` of the array's first voxel.

    Returns:
        A `vtkOrientedImageData`.
    """
    return Run(copy_to_vtk_steps(voxels, grid, start)).wait()


def copy_to_vtk_steps(voxels: np.ndarray, grid: Grid, start: tuple[int, ...] = (0, 0, 0)) -> Steps[Any]:
    """Copy an array to a VTK image.

    Args:
        voxels: The array, indexed (z, y, x).
        grid: The geometry.
        start: The index (i, j, k) in `grid` of the array's first voxel.

    Returns:
        A `vtkOrientedImageData`.
    """
    oriented = slicer.vtkOrientedImageData()
    last_index = np.add(start, voxels.shape[2::-1]) - 1
    oriented.SetExtent(np.column_stack([start, last_index]).ravel().tolist())
    oriented.SetImageToWorldMatrix(get_ijk_to_ras(grid))
    oriented.AllocateScalars(numpy_support.get_vtk_array_type(voxels.dtype), int(np.prod(voxels.shape[3:])))
    yield from copy_array_steps(np.ascontiguousarray(voxels), get_vtk_voxels(oriented))
    return oriented
