"""Nodes to and from engine values, compared with Slicer's own reader, writer and transforms."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from scipy.spatial.transform import Rotation
from slicer_side.nodes import (
    convert_node,
    create_linear_transform,
    create_warp_transform,
    set_parent_transform,
)

from oncoslice.core.errors import CancelledError, InputError
from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, is_same_grid
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.inputs import convert_nodes_steps
from oncoslice.scene.segmentations import create_segmentation_node, get_segment_center
from oncoslice.scene.volumes import create_volume_node, get_source_files

FLIP = np.array([-1, -1, 1])
OBLIQUE = Rotation.from_euler("xyz", (30, -20, 45), degrees=True).as_matrix()
SEGMENTS = (
    Segment.from_value(1, "Core"),
    Segment.from_value(2, "Empty"),
    Segment.from_value(4, "Cavity \u00e9"),
)


def create_grid(direction=OBLIQUE):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = direction * (1.0, 1.5, 2.0), (10, -20, 30)
    return Grid((24, 20, 16), affine)


def create_labels():
    array = np.zeros((16, 20, 24), np.uint8)
    array[1:5, 1:5, 1:6], array[8:12, 10:14, 15:20] = 1, 4
    return from_array(array, create_grid())


def add_to_scene(node):
    add_nodes({"node": node}, "folder")
    return node


def test_all_48_orientations_convert_correctly(host, tmp_path):
    voxels = np.random.default_rng(0).integers(0, 999, (16, 20, 24), np.int16)
    for axes, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        image = from_array(voxels, create_grid(OBLIQUE[:, axes] * signs))
        sitk.WriteImage(image, tmp_path / "scan.nrrd")
        actual = convert_node(host.load_volume(tmp_path / "scan.nrrd"))
        # Slicer reverses the slices of a left-handed volume, so compare in space.
        assert np.array_equal(sitk.GetArrayFromImage(sitk.Resample(actual, image, interpolator=1)), voxels)
        assert actual.GetSize() == image.GetSize()


def test_saved_volume_node_preserves_geometry(host, tmp_path):
    node = add_to_scene(create_volume_node(create_labels()))
    node.AddDefaultStorageNode(str(tmp_path / "saved.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    saved = sitk.ReadImage(tmp_path / "saved.nrrd")
    assert is_same_grid(saved, create_labels())
    assert np.array_equal(sitk.GetArrayFromImage(saved), sitk.GetArrayFromImage(create_labels()))
    assert get_source_files(host.load_volume(tmp_path / "saved.nrrd")) == [tmp_path / "saved.nrrd"]


@pytest.mark.parametrize("transform", [create_linear_transform, create_warp_transform])
@pytest.mark.parametrize("kind", ["volume", "segmentation"])
def test_parent_transforms_are_applied_to_inputs(host, transform, kind):
    node = add_to_scene(
        create_volume_node((create_labels() > 0) * 50)
        if kind == "volume"
        else create_segmentation_node(Segmentation(create_labels(), SEGMENTS))
    )
    set_parent_transform(host, node, transform())
    actual = read_image(convert_node(node), "input", []) > (25 if kind == "volume" else 0)
    reference = transform()
    expected = (
        np.array([reference.TransformPoint(point) for point in get_foreground_points(create_labels()) * FLIP])
        * FLIP
    )
    assert get_foreground_points(actual).mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=2)
    hits = [actual[actual.TransformPhysicalPointToIndex(point.tolist())] for point in expected]
    assert np.mean(hits) > (0.999 if transform is create_linear_transform else 0.9)
    assert node.GetParentTransformNode() is not None


def test_warp_preserves_oblique_corners_and_source_node(host):
    node = add_to_scene(create_volume_node(from_array(np.ones((16, 20, 24), np.float32), create_grid())))
    shift = create_warp_transform()
    shift.GetTargetLandmarks().SetPoint(8, 9, -6, 7)
    set_parent_transform(host, node, shift)
    assert sitk.GetArrayFromImage(convert_node(node)).sum() == pytest.approx(16 * 20 * 24, rel=0.02)
    assert slicer.util.arrayFromVolume(node).shape == (16, 20, 24)


def test_saved_segmentation_preserves_grid_and_label_values(host, tmp_path):
    node = add_to_scene(
        create_segmentation_node(Segmentation(create_labels(), SEGMENTS), {"OncoSlice.ValidatedOn": "a|b\nc"})
    )
    node.AddDefaultStorageNode(str(tmp_path / "saved.seg.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    for source in (tmp_path / "saved.seg.nrrd", convert_node(node)):
        actual = read_mask(source, "mask", [])
        assert is_same_grid(actual.labels, create_labels())
        assert np.array_equal(sitk.GetArrayFromImage(actual.labels), sitk.GetArrayFromImage(create_labels()))
        assert [(s.value, s.name) for s in actual.segments] == [(s.value, s.name) for s in SEGMENTS]
    assert "OncoSlice.ValidatedOn:a/b c|" in sitk.ReadImage(tmp_path / "saved.seg.nrrd").GetMetaData(
        "Segment0_Tags"
    )
    assert node.GetClosedSurfaceInternalRepresentation("Segment_4").GetNumberOfPoints() > 0
    assert (
        create_labels()[
            create_labels().TransformPhysicalPointToIndex(get_segment_center(node, "Cavity \u00e9").tolist())
        ]
        == 4
    )


def test_empty_segments_have_grid_and_can_be_painted(host):
    node = add_to_scene(create_segmentation_node(Segmentation(create_labels() * 0, SEGMENTS)))
    assert get_segment_center(node) is None
    assert is_same_grid(read_mask(convert_node(node), "mask", []).labels, create_labels())
    painted = (sitk.GetArrayFromImage(create_labels()) == 4).astype(np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        painted, node, "Segment_2", add_to_scene(create_volume_node(create_labels()))
    )
    actual = read_mask(convert_node(node), "mask", [])
    assert [actual.compute_volumes_ml()[s.value] for s in actual.segments] == pytest.approx([0, 0.24, 0])


def test_overlapping_layers_remain_separate_segments(host):
    volume, node = (
        add_to_scene(create_volume_node(create_labels())),
        host.scene.AddNewNodeByClass("vtkMRMLSegmentationNode"),
    )
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    array = sitk.GetArrayFromImage(create_labels())
    for name, voxels in {"Part": array == 4, "Whole": array > 0}.items():
        node.GetSegmentation().AddEmptySegment(name, name)
        slicer.util.updateSegmentBinaryLabelmapFromArray(voxels.astype(np.uint8), node, name, volume)
    warnings = []
    actual = read_mask(convert_node(node), "mask", warnings)
    assert {s.name: actual.compute_volumes_ml()[s.value] for s in actual.segments} == pytest.approx(
        {"Part": 0.24, "Whole": 0.24}
    )
    assert "overlap" in warnings[0]


def test_rotated_roi_contains_same_points_as_in_slicer(host):
    roi = host.scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    with pytest.raises(InputError, match="has not been drawn"):
        convert_node(roi)
    roi.SetCenter(4, -3, 8)
    roi.SetSize(30, 20, 40)
    set_parent_transform(host, roi, create_linear_transform())
    points = np.random.default_rng(0).uniform(-30, 30, (400, 3))
    expected = [roi.IsPointInROIWorld(point) for point in points]
    assert 10 < sum(expected) < 390
    assert convert_node(roi).contains(points * FLIP).tolist() == expected


def test_nested_nodes_are_converted(host):
    @dataclass(frozen=True)
    class Nested:
        images: dict
        points: object
        name: str = "kept"

    points = host.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    points.AddControlPoint(1, 2, 3)
    actual = []
    converted = Run(
        convert_nodes_steps(
            Nested({"a": [add_to_scene(create_volume_node(create_labels()))]}, points), actual
        )
    ).wait()
    assert is_same_grid(Run(converted.images["a"][0].copy_steps()).wait(), create_labels())
    assert (converted.points, converted.name, len(actual)) == (((-1, -2, 3),), "kept", 2)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ScalarVolume", "contains no image"),
        ("Segmentation", "has no segments"),
        ("Model", "is not a volume"),
    ],
)
def test_invalid_node_error_names_node(host, kind, message):
    with pytest.raises(InputError, match=f"'Odd one' {message}"):
        convert_node(host.scene.AddNewNodeByClass(f"vtkMRML{kind}Node", "Odd one"))


def test_warp_is_cancellable_between_steps(host):
    node = add_to_scene(create_volume_node(from_array(np.ones((16, 200, 24), np.float32), create_grid())))
    set_parent_transform(host, node, create_warp_transform())
    updates = []
    run = Run(convert_nodes_steps(node, [])).on_update(updates.append)
    run.on_update(lambda _: len(updates) == 3 and run.cancel())
    with pytest.raises(CancelledError):
        run.wait()
    assert len(updates) == 3 and "Applying a transform" in updates[0].message
