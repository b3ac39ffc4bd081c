"""The rows of docs/reference/inputs.md in each task that takes volumes, from files and Slicer's nodes."""

from dataclasses import dataclass

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
import vtk
from imaging.dicom_files import write_series
from imaging.shapes import compute_dice, to_array
from pydicom import uid
from slicer_side.nodes import convert_node, create_acquisition_transform, set_parent_transform

from oncoslice.adaptation.request import ApplyRequest
from oncoslice.adaptation.synthetic import generate_head
from oncoslice.core.errors import InputError
from oncoslice.glioma.request import GliomaRequest
from oncoslice.headneck import synthetic
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.imaging import limits
from oncoslice.imaging.geometry import LPS_TO_RAS, Grid, from_array, is_same_grid, resample
from oncoslice.imaging.segment import Segment
from oncoslice.models.card import Input, ModelCard, Network, Normalization, Outputs
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network

TASKS = ("glioma", "headneck", "adaptation")
RIGID_MOTION = sitk.Euler3DTransform((0, 0, 0), 0.1, -0.08, 0.15, (4, -6, 9))


@dataclass
class Task:
    """`scan` is the reference input. `request` takes a source for it, and a motion for all else."""

    scan: sitk.Image
    modality: str
    request: object

    def __post_init__(self):
        self.clean = to_array(self.request(self.scan, None).run().segmentation.labels) > 0
        assert 0 < self.clean.mean() < 0.5

    def compute_dice(self, result, grid=None):
        return compute_dice(
            to_array(resample(result.segmentation.labels, grid or self.scan, labels=True)) > 0, self.clean
        )


def apply_motion(image, motion):
    return image if motion is None else sitk.TransformGeometry(image, motion.GetInverse())


def create_bright_spot_model(directory):
    """Weights set by hand, to mark what is bright and has something bright to its left."""
    options = {"in_channels": 1, "out_channels": 2, "widths": [2, 2], "norm": "batch"}
    network = build_network("unet", options).requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
            module.weight.zero_()
            module.bias.zero_() if module.bias is not None else None
            if module.kernel_size == (3, 3, 3):
                module.weight[0, :, 1, 1, 1] = 1
    next(network.encoder.parameters())[0, 0, 1, 1, 1:] = 0.5
    network.heads[0].weight[1, 0], network.heads[0].bias[0] = 1, 230
    card = ModelCard(
        **dict.fromkeys(("name", "title", "trained_on", "validated_on", "license"), "Nothing"),
        inputs=(Input("t2", normalization=Normalization("none")),),
        segments=(Segment.from_value(1, "Bright"),),
        network=Network("unet", options),
        outputs=Outputs("softmax", (0, 1)),
    )
    return str(save_model(directory, card, network.state_dict()).directory)


@pytest.fixture(scope="module", params=TASKS)
def task(request, patient, tmp_path_factory):
    if request.param == "glioma":
        return Task(patient["preop_t1ce"], "MR", lambda scan, _: GliomaRequest(scan, stage="preop"))
    if request.param == "adaptation":
        model = create_bright_spot_model(tmp_path_factory.mktemp("model"))
        scan = sitk.Cast(
            sitk.Expand(sitk.Cast(generate_head(0, "t2")[0], sitk.sitkFloat32), [2] * 3), sitk.sitkInt16
        )
        return Task(scan, "MR", lambda scan, _: ApplyRequest(model, scan))
    scans = synthetic.generate_patient(extent=(-240, -120))

    def create_headneck_request(ct, motion):
        point = (
            synthetic.PRIMARY.center if motion is None else motion.TransformPoint(synthetic.PRIMARY.center)
        )
        return HeadNeckRequest(apply_motion(scans["pet"], motion), ct, (point,), with_figures=False)

    return Task(scans["ct"], "CT", create_headneck_request)


@pytest.fixture(params=["file", "node"])
def run(request, host, task):
    """Runs the task on a file, or on the node that Slicer's own reader makes of it."""

    def run_on_source(path, motion=None):
        load = host.load_series if path.is_dir() else host.load_volume
        return run_request(task.request(path if request.param == "file" else load(path), motion))

    run_on_source.kind = request.param
    return run_on_source


def run_request(request):
    return convert_node(request).run()


def write_scan(image, path):
    sitk.WriteImage(image, path)
    return path


def test_permuted_flipped_oblique_axes_and_non_ascii_file_name(task, run, tmp_path):
    rotated = apply_motion(task.scan, RIGID_MOTION)
    stored = sitk.DICOMOrient(rotated, "IAR")
    affine = np.round(LPS_TO_RAS @ Grid.from_image(stored).affine, 5)
    file = nibabel.Nifti1Image(to_array(stored).T[..., None], affine)  # With a trailing axis of one.
    file.to_filename(path := tmp_path / "Jos\u00e9 \u60a3\u8005.nii")
    result = run(path, RIGID_MOTION)
    assert task.compute_dice(result, rotated) > 0.95
    assert run.kind == "node" or is_same_grid(result.segmentation.labels, stored)
    assert result.segmentation.labels.GetSize() == stored.GetSize()


def test_compressed_dicom_from_tilted_gantry(task, run, host, tmp_path):
    tilted = Grid(task.scan.GetSize(), Grid.from_image(task.scan).affine)
    tilted.affine[:3, 2:] += np.outer(tilted.affine[:3, 1], (0.1, -0.05 * tilted.size[2]))
    scan = resample(task.scan, tilted, fill=float(to_array(task.scan).min()))
    path = write_series(tmp_path, scan, uid.JPEGLosslessSV1, grid=tilted, Modality=task.modality)
    if run.kind == "file":
        result = run(path)
    else:  # Slicer stacks the slices squarely, and puts them under a transform that undoes that.
        node = host.load_series(path)
        set_parent_transform(host, node, create_acquisition_transform(node, tilted))
        result = run_request(task.request(node, None))
    assert task.compute_dice(result) > 0.75  # The scan has been interpolated twice.


def test_nan_is_replaced_and_counted(task, run, tmp_path):
    array = to_array(task.scan).astype(np.float32)
    array[0, 0, :3] = np.nan, np.inf, -np.inf
    result = run(write_scan(from_array(array, task.scan), tmp_path / "scan.nrrd"))
    assert task.compute_dice(result) > 0.999
    assert any("3 NaN or infinite" in warning for warning in result.warnings)


def test_node_under_linear_transform_is_segmented_where_it_is_displayed(task, host, tmp_path):
    node = host.load_volume(write_scan(apply_motion(task.scan, RIGID_MOTION), tmp_path / "scan.nrrd"))
    inverse_transform = vtk.vtkTransform()
    inverse_transform.SetMatrix(
        (
            LPS_TO_RAS
            @ Grid.from_image(task.scan).affine
            @ np.linalg.inv(Grid.from_image(apply_motion(task.scan, RIGID_MOTION)).affine)
            @ LPS_TO_RAS
        ).ravel()
    )
    set_parent_transform(host, node, inverse_transform)
    result = run_request(task.request(node, None))
    assert is_same_grid(result.segmentation.labels, task.scan) and task.compute_dice(result) > 0.999


@pytest.mark.parametrize(
    ("create_image", "reason"),
    [
        (lambda scan: scan * 0, "constant"),
        (lambda scan: scan > 100, "a mask"),
        (lambda scan: sitk.Compose(scan, scan + 1, scan), "3 volumes or color channels"),
    ],
)
def test_constant_binary_or_multichannel_image_is_rejected(task, run, tmp_path, create_image, reason):
    with pytest.raises(InputError, match=reason):
        run(write_scan(create_image(task.scan), tmp_path / "scan.nrrd"))


def test_wrong_dicom_modality_is_rejected(task, run, tmp_path):
    other = "MR" if task.modality == "CT" else "CT"
    middle = task.scan.GetDepth() // 2
    with pytest.raises(InputError, match=f"{other} "):
        run(write_series(tmp_path, task.scan[:, :, middle - 2 : middle + 2], Modality=other))


def test_oversized_scan_is_rejected(task, run, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VOXELS", task.scan.GetNumberOfPixels() - 1)
    with pytest.raises(InputError, match="over the limit"):
        run(write_scan(task.scan, tmp_path / "scan.nrrd"))


def test_truncated_file_is_rejected(task, tmp_path):
    path = write_scan(task.scan, tmp_path / "scan.nii")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="truncated"):
        task.request(path, None).run()
