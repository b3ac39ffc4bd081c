"""Conversion between volume nodes and SimpleITK images."""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from oncoslice.core.errors import InputError
from oncoslice.imaging.checks import DICOM_FILE_KEY, MODALITY_KEY
from oncoslice.imaging.geometry import LPS_TO_RAS, Grid
from oncoslice.imaging.limits import check_size
from oncoslice.imaging.suv.conversion import SuvConversion
from oncoslice.jobs.image_view import ImageView
from oncoslice.jobs.run import Run, Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.scene.application import Node
from oncoslice.scene.folders import get_hierarchy
from oncoslice.scene.images import copy_to_vtk_steps, get_ijk_to_ras, to_view
from oncoslice.scene.transforms import move_to_world


def read_volume_node(node: Node) -> sitk.Image:
    """Run `read_volume_steps` to completion.

    Args:
        node: The volume node.

    Returns:
        The image in LPS coordinates.
    """
    return Run(read_volume_steps(node)).wait()


def read_volume_steps(node: Node) -> Steps[sitk.Image]:
    """Copy the image that `view_volume_steps` returns.

    Args:
        node: The volume.

    Returns:
        The image in LPS coordinates.
    """
    view = yield from view_volume_steps(node)
    return (yield from view.copy_steps())


def view_volume_steps(node: Node) -> Steps[ImageView]:
    """Read a volume in world coordinates, with its parent transforms applied.

    Args:
        node: The volume.

    Returns:
        A view of the node's voxels, unless a nonlinear transform resamples them, or they are those of a PET
        that was loaded from DICOM, which is converted to SUVbw.

    Raises:
        InputError: The node is empty or too large, or its PET values cannot be converted.
    """
    data = node.GetImageData()
    if data is None or data.GetPointData().GetScalars() is None or not data.GetNumberOfPoints():
        raise InputError(f"The volume '{node.GetName()}' contains no image.")
    check_size(data.GetDimensions(), node.GetName())
    oriented, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    oriented.SetExtent(data.GetExtent())
    oriented.GetPointData().SetScalars(data.GetPointData().GetScalars())
    node.GetIJKToRASMatrix(matrix)
    oriented.SetImageToWorldMatrix(matrix)
    is_label_map, conversion = node.IsA("vtkMRMLLabelMapVolumeNode"), None
    files = [] if is_label_map else get_source_files(node)
    modality, units = read_dicom_modality(files), node.GetVoxelValueUnits()
    unit_code = (units and units.GetCodeValue()) or ""
    if modality == "PT":
        from oncoslice.imaging.suv.loaded import convert_loaded_pet

        pet = yield from to_view(oriented).copy_steps()
        pet = yield from run_in_thread(convert_loaded_pet, pet, files, f"'{node.GetName()}'", unit_code)
        oriented = yield from copy_to_vtk_steps(sitk.GetArrayViewFromImage(pet), Grid.from_image(pet))
        conversion = SuvConversion.from_image(pet)
    elif "SUVBW" in unit_code.upper():
        conversion = SuvConversion("the volume's units are SUVbw")
    background = node.GetImageBackgroundScalarComponentAsDouble(0)
    yield from move_to_world(oriented, node, is_label_map=is_label_map, background=background)
    view = to_view(oriented)
    if patient_id := _get_patient_id(node):
        view.header.SetMetaData("0010|0020", patient_id)
    if modality:
        view.header.SetMetaData(MODALITY_KEY, modality)
        view.header.SetMetaData(DICOM_FILE_KEY, json.dumps(str(files[0])))
    if conversion:
        conversion.mark(view.header)
    return view


def _get_patient_id(node: Node) -> str:
    """Read the patient ID from the subject hierarchy, which saved scenes preserve."""
    if node.GetScene() is None:
        return ""
    hierarchy = get_hierarchy()
    item = hierarchy.GetItemByDataNode(node)
    return str(hierarchy.GetAttributeFromItemAncestor(item, "DICOM.PatientID")) if item else ""


def read_dicom_modality(files: list[Path]) -> str:
    """Read the DICOM modality of a volume's files.

    Args:
        files: The files, of which only the first is read.

    Returns:
        The modality, or an empty string if there are no files or they are not DICOM.
    """
    from oncoslice.imaging.dicom.series import read_header_summary

    return read_header_summary(files[0]).modality if files else ""


def get_untransformed_grid(node: Node) -> Grid:
    """Return the grid of a volume, ignoring its parent transforms.

    Args:
        node: A volume node that has image data.

    Returns:
        The grid in LPS coordinates.
    """
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return Grid(node.GetImageData().GetDimensions(), LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(matrix))


def create_volume_node(image: sitk.Image) -> Node:
    """Run `create_volume_steps` to completion.

    Args:
        image: The image in LPS coordinates.

    Returns:
        The node.
    """
    return Run(create_volume_steps(image)).wait()


def create_volume_steps(image: sitk.Image) -> Steps[Node]:
    """Create a volume node from an image.

    Args:
        image: The image in LPS coordinates. A 2D image becomes one slice, and 64-bit integers become
            float64.

    Returns:
        A scalar or vector volume node that is not yet in the scene.
    """
    if image.GetDimension() == 2:
        image = yield from run_in_thread(sitk.JoinSeries, [image])
    voxels, grid = sitk.GetArrayViewFromImage(image), Grid.from_image(image)
    if voxels.dtype in (np.int64, np.uint64):  # Slicer cannot display these.
        voxels = yield from run_in_thread(voxels.astype, np.float64)
    oriented, data = (yield from copy_to_vtk_steps(voxels, grid)), vtk.vtkImageData()
    data.SetDimensions(grid.size)
    data.GetPointData().SetScalars(oriented.GetPointData().GetScalars())
    node = slicer.vtkMRMLVectorVolumeNode() if voxels.ndim == 4 else slicer.vtkMRMLScalarVolumeNode()
    node.SetIJKToRASMatrix(get_ijk_to_ras(grid))
    node.SetAndObserveImageData(data)
    return node


def get_source_files(node: Node) -> list[Path]:
    """Return the files that a volume was read from.

    Args:
        node: The volume node.

    Returns:
        The paths, or an empty list if there are none or any no longer exists.
    """
    if uids := node.GetAttribute("DICOM.instanceUIDs"):
        database = getattr(slicer, "dicomDatabase", None)
        names = [database.fileForInstance(uid) for uid in uids.split()] if database else []
    elif (storage := node.GetStorageNode()) is not None:
        other_names = [storage.GetFullNameFromNthFileName(n) for n in range(storage.GetNumberOfFileNames())]
        names = list(dict.fromkeys([storage.GetFullNameFromFileName(), *other_names]))
    else:
        names = []
    return [Path(name) for name in names] if all(name and Path(name).is_file() for name in names) else []


def set_suv_units(pet: Node) -> None:
    """Mark the voxel values of a volume as SUVbw, in g/ml.

    Args:
        pet: The volume node. Its voxel values are not changed.
    """
    units = slicer.vtkCodedEntry()
    units.SetValueSchemeMeaning("{SUVbw}g/ml", "UCUM", "Standardized Uptake Value body weight")
    pet.SetVoxelValueUnits(units)


def get_minimum_value(volume: Node) -> float:
    """Return the minimum voxel value, by which a CT is recognized.

    Args:
        volume: The volume node.

    Returns:
        The minimum, or 0 if `volume` cannot be a CT: it has no image data, or a maximum of 35000 or more.
    """
    low, high = (0.0, 0.0) if volume.GetImageData() is None else volume.GetImageData().GetScalarRange()
    return float(low if high < 35_000 else 0)  # A PET in Bq/mL can be negative, but exceeds a CT's range.
