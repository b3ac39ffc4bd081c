"""The inference path on OncoSlice's own models, and `oncoslice segment`."""

import itertools
import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from models.foreign_models import create_phantom, save_scans

from oncoslice.cli.main import main
from oncoslice.core.errors import CancelledError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.inference import plan, predictor
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.postprocessing import decode_slabs
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.preprocessing import normalize_intensities
from oncoslice.inference.resampling import create_resize_matrix
from oncoslice.inference.sliding_window import TileScores, Tiling, run_sliding_window
from oncoslice.inference.tile_pruning import prune_tiles
from oncoslice.models.card import Normalization, Outputs

SHAPES = st.tuples(*[st.integers(1, 30)] * 3)


def predict_labels(model, image, **options):
    return segment_images(model, {"t1ce": image}, InferenceOptions(**options)).segmentation.labels


def merge_tiles(scores, tiling):
    return torch.cat([slab.clone() for slab in run_sliding_window(scores, tiling, SILENT)], 1)


def test_labels_are_equal_in_all_48_orientations(model):
    image = create_phantom((20, 26, 24), (2.0, 1.0, 1.2))
    expected = sitk.GetArrayFromImage(predict_labels(model, image))
    assert set(np.unique(expected)) == {0, 1, 300}
    for axes in itertools.permutations(("LR", "PA", "SI")):
        for code in map("".join, itertools.product(*axes)):
            actual = predict_labels(model, reoriented := sitk.DICOMOrient(image, code))
            assert (actual.GetDirection(), actual.GetOrigin()) == (
                reoriented.GetDirection(),
                reoriented.GetOrigin(),
            )
            assert np.array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(actual, "LPS")), expected)


def test_mask_on_another_grid_bounds_labels(model):
    image = create_phantom()
    actual = segment_images(model, {"t1ce": image, "brain": (image > 0)[:20]}).segmentation.labels
    assert sitk.GetArrayViewFromImage(actual)[..., :20].any()
    assert not sitk.GetArrayViewFromImage(actual)[..., 20:].any()


def test_normalization_schemes_match_definitions():
    values = np.random.default_rng(0).lognormal(size=(9, 9, 9)).astype(np.float32)
    mask = values > 0.3
    normalize_intensities(robust := values.copy(), Normalization("robust"), mask)
    low, median, high = np.percentile(values[mask], (16, 50, 84))
    np.testing.assert_allclose(robust, ((values - median) / (high - low)).clip(-4, 8) * mask, atol=1e-5)
    normalize_intensities(unit := values.copy(), Normalization("unit"))
    top = np.percentile(values[values > values.mean()], 99)
    np.testing.assert_allclose(unit, ((values - values.min()) / (top - values.min())).clip(0, 1.5), atol=1e-5)


@given(SHAPES, st.tuples(*[st.integers(8, 20)] * 3), st.sampled_from([0, 0.25, 0.5]))
def test_blending_preserves_identity(shape, patch, overlap):
    channels = torch.from_numpy(np.random.default_rng(0).random((2, *shape), "f"))
    tiling = Tiling.from_overlap(shape, patch, overlap)
    torch.testing.assert_close(merge_tiles(TileScores(lambda tile: tile, channels, tiling), tiling), channels)


@given(SHAPES, SHAPES, st.integers(1, 9))
def test_decode_slabs_matches_whole_volume_resampling(shape, new_shape, thickness):
    logits = torch.from_numpy(np.random.default_rng(0).standard_normal((3, *shape), "f"))
    expected = torch.nn.functional.interpolate(logits[None], new_shape, mode="trilinear")[0]
    actual = np.full(new_shape, 9, np.uint8)
    matrices = [create_resize_matrix(old, new, 1) for old, new in zip(shape, new_shape, strict=True)]
    decode_slabs(logits.split(thickness, 1), matrices, Outputs("softmax", (0, 1, 2)), actual, {})
    assert (actual == expected.argmax(0).numpy()).mean() > 0.999


def test_region_probabilities_account_for_later_regions():
    logits = torch.tensor([0.8, 0.5, 0.25]).logit().view(3, 1, 1, 1)
    probabilities = {value: np.zeros((1, 1, 1), np.float32) for value in (1, 2, 3)}
    outputs = Outputs("regions", (2, 1, 3), (0.5, 0.5, 0.25))
    decode_slabs([logits], [np.eye(1)] * 3, outputs, np.zeros((1, 1, 1), np.uint8), probabilities)
    assert [array.item() for array in probabilities.values()] == pytest.approx([0.25, 0.2, 0.5])


def test_probabilities_agree_with_labels_on_reoriented_scan(model):
    images = {"t1ce": sitk.DICOMOrient(create_phantom(), "PIR")}
    prediction = segment_images(model, images, keep_probabilities=True)
    first, second = prediction.probabilities[1], prediction.probabilities[300]
    expected = np.array([0, 1, 300])[np.argmax([1 - first - second, first, second], axis=0)]
    assert (sitk.GetArrayFromImage(prediction.segmentation.labels) == expected).mean() > 0.9999
    assert expected.any() and sitk.Hash(prediction.segmentation.labels) == sitk.Hash(
        predict_labels(model, images["t1ce"])
    )


def test_prune_tiles_keeps_tiles_with_detections():
    channels, predicted_tiles = torch.zeros(1, 120, 96, 96), []
    channels[:, 40:, 10:90, 10:90] = -5
    channels[:, 70:76, 40:46, 40:46] = 5

    def predict(tile):
        predicted_tiles.append(tile)
        return tile - 2 + tile.mean() / 5  # Like instance norm, it depends on the whole tile.

    tiling = Tiling.from_overlap(channels.shape[1:], (32, 32, 32), 0.5)
    scores = TileScores(predict, channels, tiling)
    draft = merge_tiles(scores, prune_tiles(scores, Outputs("regions", (1,)), SILENT))
    assert len(predicted_tiles) < len(tiling.indices) / 3
    exact = merge_tiles(scores, tiling)
    assert torch.equal(draft > 0, exact > 0) and (draft[channels == 0] < 0).all()
    torch.testing.assert_close(draft[channels > 0], exact[channels > 0], atol=0.01, rtol=0)


def test_gpu_out_of_memory_falls_back_to_cpu(model, monkeypatch):
    load_runners, expected = plan.load_runners, sitk.Hash(predict_labels(model, create_phantom()))

    def load_or_fail(model, fold_count, device, *settings):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return load_runners(model, fold_count, device, *settings)

    monkeypatch.setattr(plan, "load_runners", load_or_fail)
    monkeypatch.setattr(predictor, "choose_device", lambda name: torch.device("cuda"))
    prediction = segment_images(model, {"t1ce": create_phantom()})
    assert sitk.Hash(prediction.segmentation.labels) == expected
    assert prediction.settings["device"] == "cpu" and "ran out of memory" in prediction.warnings[0]


def test_run_is_cancelled_between_tiles(model):
    def cancel(event):
        if event.message == "Running the network":
            raise CancelledError

    with pytest.raises(CancelledError):
        segment_images(model, {"t1ce": create_phantom()}, progress=Progress(cancel))


def test_command_reports_draft_quality(model, tmp_path):
    first, second = save_scans([create_phantom(), create_phantom(seed=1)], tmp_path, "{}.nrrd")
    inputs = ["--input", f"T2-FLAIR={second}", "--input", f"T1Gd={first}"]
    assert (
        main(["segment", "--model", str(model.directory), *inputs, "--quality", "draft", "-o", str(tmp_path)])
        == 0
    )
    report = json.loads((tmp_path / "report.json").read_text())
    actual = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "segmentation.seg.nrrd"))
    assert report["volumes_ml"]["Other"] == pytest.approx((actual == 300).sum() / 1000)
    assert report["finding"].startswith("Draft") and report["model"]["validated_on"] == "Nothing either"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("flair=mri", "also needs t1ce"),
        ("t1ce=mri adc=mri", "has no input 'adc'"),
        ("t1ce=mri t1c=mri", "t1ce was given twice"),
        ("t1ce=mri flair=mri", "same scan"),
        ("t1ce=ct", "looks like a CT"),
        ("t1ce=mask", "is a mask"),
        ("t1ce=mri flair=elsewhere", "do not overlap"),
        ("t1ce=mri brain=empty", "brain: every voxel is zero"),
    ],
)
def test_command_rejects_invalid_inputs(model, tmp_path, capsys, inputs, message):
    scans = {
        "mri": create_phantom(),
        "ct": create_phantom(ct=True),
        "mask": create_phantom() > 0,
        "empty": create_phantom() < 0,
        "elsewhere": create_phantom(seed=1),
    }
    scans["elsewhere"].SetOrigin((500, 0, 0))
    for name, image in scans.items():
        sitk.WriteImage(image, tmp_path / f"{name}.nrrd")
    arguments = [pair.replace("=", f"={tmp_path}/") + ".nrrd" for pair in inputs.split()]
    assert (
        main(["segment", "--model", str(model.directory), "--input", *arguments, "-o", str(tmp_path / "out")])
        == 1
    )
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
