"""Export from the scene overlays the files that the scan came from."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from imaging.dicom_files import write_series
from imaging.shapes import MODEL, SEGMENTS, compute_dice, make_labels, make_oblique_grid, make_scan, to_array
from slicer_side.nodes import (
    convert_node,
    create_acquisition_transform,
    create_linear_transform,
    create_warp_transform,
    set_parent_transform,
)

from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import from_array, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.results import Result
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.results import add_result
from oncoslice.scene.volumes import create_volume_node, get_untransformed_grid


def add_dicom_result(host, directory, grid, transform=None):
    """A scan loaded from DICOM, and a result on it as it is displayed."""
    scan = host.load_series(write_series(directory, make_scan(grid), grid=grid))
    labels = create_volume_node(from_array(to_array(make_labels(grid)), get_untransformed_grid(scan)))
    label_map = slicer.vtkMRMLLabelMapVolumeNode()
    label_map.CopyContent(labels)
    add_nodes({"drawn": label_map}, "drawn")
    if transform is not None:
        set_parent_transform(host, scan, transform(scan))
        label_map.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
    segmentation = Segmentation(read_mask(convert_node(label_map), "mask", []).labels, SEGMENTS)
    result = Result("Toy", "Found.", segmentation=segmentation, model=MODEL)
    return Run(add_result(result, "glioma", "toy", {"t1ce": scan})).wait()


@pytest.fixture
def panel(host):
    return host.open_panel("GlioSeg")


def test_export_button_writes_selected_format_and_confirms_overwrite(host, panel, tmp_path):
    view, grid = panel.results, make_oblique_grid(20, -15, 35)
    view.select(add_dicom_result(host, tmp_path / "scan", grid))
    for export_format in ("seg", "rtstruct"):
        view.format_box.currentIndex = view.format_box.findData(export_format)
        host.user.answers = [tmp_path]
        host.click(view.export_button)
        host.finish(panel.controls)
        path = tmp_path / f"segmentation.{export_format}.dcm"
        assert panel.controls.status.text.startswith(f"Saved {path}")
        exported = resample(read_mask(path, "mask", []).labels, grid, labels=True)
        assert np.array_equal(to_array(exported) * 2, to_array(make_labels(grid)))
    before, host.user.answers = path.read_bytes(), [tmp_path, False]
    host.click(view.export_button)
    assert panel.controls.run is None and path.read_bytes() == before
    assert pydicom.dcmread(path).StructureSetROISequence[0].ROIGenerationAlgorithm == "AUTOMATIC"


@pytest.mark.parametrize("kind", ["linear", "warp", "gantry tilt"])
def test_export_undoes_user_transform_and_keeps_acquisition_transform(host, panel, tmp_path, kind):
    grid = make_oblique_grid(10, 5, 0)
    grid.affine[:3, 2] += (kind == "gantry tilt") * grid.affine[:3, 1]
    transforms = {"linear": lambda _: create_linear_transform(), "warp": lambda _: create_warp_transform()}
    transform = transforms.get(kind, lambda scan: create_acquisition_transform(scan, grid))
    (path,) = panel.logic.export(add_dicom_result(host, tmp_path / "scan", grid, transform), tmp_path, "seg")
    exported = to_array(resample(read_mask(path, "mask", []).labels, grid, labels=True))
    assert compute_dice(exported > 0, to_array(make_labels(grid)) > 0) > (0.95 if kind == "warp" else 0.999)


def test_moved_or_non_dicom_scan_exports_only_nifti(host, panel, tmp_path):
    result = add_dicom_result(host, tmp_path / "scan", make_oblique_grid(0, 0, 0))
    result.background.SetOrigin(np.add(result.background.GetOrigin(), 3))
    with pytest.raises(InputError, match="moved or cropped"):
        panel.logic.export(result, tmp_path, "rtstruct")
    result.background.SetAndObserveStorageNodeID(None)
    with pytest.raises(InputError, match="is not DICOM"):
        panel.logic.export(result, tmp_path, "seg")
    assert np.array_equal(
        to_array(sitk.ReadImage(panel.logic.export(result, tmp_path)[-1])),
        to_array(make_labels(make_oblique_grid(0, 0, 0))),
    )
