"""Parent transforms for nodes, and blocking node conversion."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import slicer
import vtk

from oncoslice.jobs import serialization
from oncoslice.jobs.run import Run
from oncoslice.scene.images import get_vtk_voxels
from oncoslice.scene.inputs import convert_nodes_steps
from oncoslice.scene.volumes import get_untransformed_grid


def set_parent_transform(host, node, transform):
    parent = host.scene.AddNewNodeByClass("vtkMRMLTransformNode")
    parent.SetAndObserveTransformToParent(transform)
    node.SetAndObserveTransformNodeID(parent.GetID())


def create_linear_transform():
    transform = vtk.vtkTransform()
    transform.Translate(5, -7, 11)
    transform.RotateWXYZ(25, 1, 2, 3)
    return transform


def create_warp_transform():
    corners = np.array([*itertools.product((-80, 80), repeat=3), (0, 0, 0)], float)
    moved = np.add(corners, (9, -6, 7))
    moved[-1] += (4, 3, -3)
    transform = vtk.vtkThinPlateSplineTransform()
    for set_landmarks, points in (
        (transform.SetSourceLandmarks, corners),
        (transform.SetTargetLandmarks, moved),
    ):
        set_landmarks(landmarks := vtk.vtkPoints())
        for point in points:
            landmarks.InsertNextPoint(point)
    transform.SetBasisToR()
    return transform


def create_acquisition_transform(node, true_grid):
    """Mimic the DICOM importer: displace each corner of each slice to its position in `true_grid`."""
    grid, flip = get_untransformed_grid(node), np.array([-1, -1, 1])
    columns, rows, slices = grid.size
    corners = np.moveaxis(np.indices((slices, 2, 2))[::-1], 0, -1) * (columns, rows, 1)
    vectors = vtk.vtkImageData()
    vectors.SetOrigin(node.GetOrigin())
    vectors.SetDimensions(2, 2, slices)
    vectors.SetSpacing(grid.spacing * (columns, rows, 1))
    vectors.AllocateScalars(vtk.VTK_DOUBLE, 3)
    get_vtk_voxels(vectors)[:] = (true_grid.to_points(corners) - grid.to_points(corners)) * flip
    transform, directions = slicer.vtkOrientedGridTransform(), vtk.vtkMatrix4x4()
    node.GetIJKToRASDirectionMatrix(directions)
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(vectors)
    return transform


def convert_node(value):
    """Return `value`, which may contain nodes, as a worker receives it."""
    converted = Run(convert_nodes_steps(value, [])).wait()
    with tempfile.TemporaryDirectory() as directory:
        Run(serialization.save(converted, Path(directory, "task"))).wait()
        return Run(serialization.load(Path(directory, "task"))).wait()
