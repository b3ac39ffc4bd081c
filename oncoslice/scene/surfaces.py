"""Closed surfaces for the 3D view. Slicer's own conversion holds the GIL, so no thread can run it."""

from typing import Any

import numpy as np
import vtk

from oncoslice.imaging.geometry import Grid, get_bounding_box
from oncoslice.scene.images import get_ijk_to_ras, to_vtk

CONVERSION_PARAMETERS = {"Conversion method": "1", "SurfaceNets smoothing": "1"}
"""Surface nets, for Slicer's conversion after each edit. They are ten times faster than its default."""
SMOOTHING_ITERATIONS = 8
"""What Slicer derives from its default smoothing factor of 0.5."""
MAX_SURFACE_VOXELS = 1_500_000
"""A segment with a larger bounding box is subsampled, because each change of display traverses its mesh."""


def compute_surface(labels: np.ndarray, value: int, grid: Grid) -> Any:
    """Compute the surface that Slicer would with `CONVERSION_PARAMETERS`, without accessing the scene.

    Args:
        labels: The label array, indexed (z, y, x).
        value: The segment's label value.
        grid: The array's grid.

    Returns:
        A `vtkPolyData` in RAS coordinates, which is empty if no voxel has the value.
    """
    mask = labels == value
    if (box := get_bounding_box(mask)) is None:
        return vtk.vtkPolyData()
    stride = int(np.ceil(np.cbrt(mask[box].size / MAX_SURFACE_VOXELS)))
    padded = np.pad(mask[box][::stride, ::stride, ::stride].view(np.uint8), 1)
    index_image, nets = vtk.vtkImageData(), vtk.vtkSurfaceNets3D()
    index_image.SetDimensions(padded.shape[::-1])
    index_image.SetOrigin([axis.start - stride for axis in reversed(box)])
    index_image.SetSpacing([stride] * 3)
    index_image.GetPointData().SetScalars(to_vtk(padded, grid).GetPointData().GetScalars())
    nets.SetInputData(index_image)
    nets.SetValue(0, 1)
    nets.SetNumberOfIterations(SMOOTHING_ITERATIONS)
    ijk_to_ras, transformer = vtk.vtkTransform(), vtk.vtkTransformPolyDataFilter()
    ijk_to_ras.SetMatrix(get_ijk_to_ras(grid))
    transformer.SetTransform(ijk_to_ras)
    transformer.SetInputConnection(nets.GetOutputPort())
    transformer.Update()
    surface = vtk.vtkPolyData()
    surface.ShallowCopy(transformer.GetOutput())
    return surface
