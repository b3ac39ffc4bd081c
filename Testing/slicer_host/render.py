"""Slicer's own slice view pipeline, drawn without a display."""

import slicer
import vtk

from slicer_host import application
from slicer_host.application import APPLICATION_LOGIC


def render_slice(view="Red", size=400, zoom=1.0):
    """The view as an RGB array, with its volume layers and segmentations."""
    logic = application.APP.layouts.logics[view]
    node = logic.GetSliceNode()
    width, height, depth = node.GetFieldOfView()
    node.SetDimensions(size, size, 1)
    node.SetFieldOfView(width / zoom, height / zoom, depth)
    renderer, window = vtk.vtkRenderer(), vtk.vtkRenderWindow()
    window.SetOffScreenRendering(True)
    window.SetSize(size, size)
    window.AddRenderer(renderer)
    interactor = vtk.vtkGenericRenderWindowInteractor()
    interactor.SetRenderWindow(window)
    mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    mapper.SetInputConnection(logic.GetImageDataConnection())
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    renderer.AddViewProp(actor)
    group, manager = (
        slicer.vtkMRMLDisplayableManagerGroup(),
        slicer.vtkMRMLSegmentationsDisplayableManager2D(),
    )
    manager.SetMRMLApplicationLogic(APPLICATION_LOGIC)
    group.SetRenderer(renderer)
    group.AddDisplayableManager(manager)
    group.SetMRMLDisplayableNode(node)
    window.Render()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(window)
    grab.Update()
    pixels = vtk.util.numpy_support.vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars())
    group.SetMRMLDisplayableNode(None)
    node.SetFieldOfView(width, height, depth)
    return pixels.reshape(size, size, -1)[::-1].copy()
