from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.adaptation import verdict
from oncoslice.adaptation.cache import CachedScan
from oncoslice.adaptation.click_estimation import get_network_grid
from oncoslice.adaptation.contrast_randomization import find_polarity
from oncoslice.adaptation.evidence import assess_scan
from oncoslice.adaptation.intensity_curve import apply_intensity_curve, fit_intensity_curve
from oncoslice.adaptation.preprocessing import AdaptationData
from oncoslice.adaptation.prior import compute_support, fit_priors
from oncoslice.adaptation.pseudo_labels import Guidance, PseudoLabeler
from oncoslice.adaptation.selection import MIN_SCORE, find_best_stage, get_evidence, select_stage
from oncoslice.adaptation.synthetic import generate_head
from oncoslice.core.progress import SILENT
from oncoslice.imaging.geometry import Grid
from oncoslice.inference.layout import Layout
from oncoslice.models.card import Preprocessing

SPACING, LABELER = (5.0,) * 3, PseudoLabeler(False, ["none"], [1])
PLAN = SimpleNamespace(
    method="contrast",
    labeling=LABELER,
    sampling=SimpleNamespace(spacing=SPACING, mirror_axes=(0, 1, 2)),
    structures=SimpleNamespace(members=[[0]], names=["lesion"]),
    target=SimpleNamespace(cases=[SimpleNamespace(case=SimpleNamespace(name=name)) for name in "abcd"]),
    selection_cases=[],
    test_cases=[],
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """In the target, tissue is at 0.35, the lesion at 0.7 and fluid at 1."""
    directory = tmp_path_factory.mktemp("heads")

    def write_head(seed, modality):
        scan, mask = map(sitk.GetArrayFromImage, generate_head(seed, modality))
        return CachedScan(directory / str(seed)).write(scan.clip(0).astype(np.float32) / 400, mask)

    source = [write_head(seed, "flair") for seed in range(4)]
    target = [write_head(100 + seed, "t2") for seed in range(4)]
    return AdaptationData(source, target, {}, {}, fit_priors(source, [[0]], SPACING), "")


def segment_lesion(image):
    return (image > 0.5) & (np.abs(np.arange(32) - 15.5) > 4)


def segment_fluid(image):
    return (image > 0.5) & (np.abs(np.arange(32) - 15.5) < 4)


def segment_head(image):
    return image > 0.1


def segment_nothing(image):
    return image < 0


def assess_stages(data, **segmenters):
    stages = []
    for name, segment in segmenters.items():
        scans = [assess_scan(PLAN, data, i, lambda x, f=segment: 1.0 * f(x)[None]) for i in range(4)]
        stages.append({"name": name, "evidence": {"priors": [*map(asdict, data.priors)], "scans": scans}})
    stages[-1]["selection"] = select_stage(PLAN, stages, None, SILENT)
    return stages


@pytest.mark.parametrize("segment_wrongly", [segment_fluid, segment_head, segment_nothing])
def test_the_accurate_stage_wins_even_if_it_is_unadapted(data, segment_wrongly):
    stages = assess_stages(data, baseline=segment_lesion, teacher=segment_wrongly)
    assert find_best_stage(stages)["name"] == "baseline"
    assert verdict.create_verdict(PLAN, stages).reason.startswith("Adapting did not help.")
    adapted = verdict.create_verdict(
        PLAN, assess_stages(data, baseline=segment_wrongly, teacher=segment_lesion)
    )
    assert (adapted.stage, adapted.outcome, verdict.collect_warnings(adapted)) == ("teacher", "adapted", [])


@pytest.mark.parametrize(("segment", "cause"), [(segment_head, "volumes"), (segment_nothing, "empty")])
def test_failure_is_stated_with_its_cause(data, segment, cause):
    failed = verdict.create_verdict(PLAN, assess_stages(data, baseline=segment, teacher=segment))
    assert failed.reason.startswith("Adaptation has failed") and cause in failed.reason
    assert [warning.code for warning in verdict.collect_warnings(failed)] == ["adaptation_failed"]


def segment_normal_tissue(image):
    """Return the tissue on the lesion's side, away from the lesion."""
    lesion = segment_lesion(image)
    is_near = ndimage.binary_dilation(lesion | lesion[..., ::-1], iterations=3)
    is_same_side = (np.arange(32) - 15.5) * (np.nonzero(lesion)[2].mean() - 15.5) > 0
    return ndimage.binary_erosion(image > 0.1, iterations=3) & is_same_side & ~is_near & (image < 0.5)


def test_stable_labels_in_normal_tissue_are_a_failure(data):
    stages = assess_stages(data, teacher=segment_normal_tissue)
    evidence = get_evidence(stages)["teacher"]
    assert evidence.agreement * evidence.size * evidence.position > MIN_SCORE
    assert "normal tissue" in verdict.create_verdict(PLAN, stages).reason
    assert get_evidence(assess_stages(data, teacher=segment_lesion))["teacher"].conspicuity == 1


def test_one_dark_lesion_outvotes_bright_normal_tissue(tmp_path):
    image = np.random.default_rng(0).normal(0.5, 0.02, (24, 24, 32)).astype(np.float32)
    labels = np.pad(np.ones((8, 8, 6), np.uint8), ((8, 8), (8, 8), (5, 21)))
    normal = CachedScan(tmp_path / "normal").write(image + 0.1 * (labels | labels[..., ::-1]), labels)
    lesion = CachedScan(tmp_path / "lesion").write(image - 0.1 * labels, labels)
    assert find_polarity([normal] * 4) == {1: 1}
    assert find_polarity([normal] * 4 + [lesion]) == {1: -1}


def test_the_scan_with_the_worst_prediction_is_reviewed_first(data):
    stages = assess_stages(data, teacher=segment_lesion)
    stages[0]["evidence"]["scans"][2] = assess_scan(PLAN, data, 2, lambda image: 0 * image[None])
    assert verdict.create_review_table(PLAN, stages).rows[0] == ("c", 0, 0)


def test_position_prior_rejects_confident_fluid_and_a_click_overrides_it(data, tmp_path):
    assert data.priors[0].center_mm is None
    labels, image = np.zeros((12, 12, 24), np.uint8), np.ones((12, 12, 24), np.float32)
    labels[5:7, 5:7, 18:20] = 1
    priors = fit_priors([CachedScan(tmp_path / "small").write(image, labels)], [[0]], SPACING)
    assert compute_support(priors, labels.shape, SPACING)[5, 5, [4, 11, 19]].tolist() == [True, False, True]
    expected, fluid = labels[..., ::-1], np.zeros_like(labels)
    fluid[3:9, 3:9, 10:14] = 1
    probabilities = (0.7 * expected + 0.99 * fluid)[None]
    for guidance, mask in (
        (Guidance(), fluid),
        (Guidance(priors, SPACING), expected),
        (Guidance(priors, SPACING, {0: ((5, 5, 11), 0.4 * fluid)}), fluid),
        (Guidance(priors, SPACING, {0: ((5, 5, 18), 0.9 * labels)}), labels),
    ):
        assert np.array_equal(LABELER.get_refined_labels(probabilities, image, guidance), mask)


def test_network_grid_locates_the_voxels_of_an_oblique_cropped_scan():
    image = sitk.Image((20, 16, 12), sitk.sitkUInt8)
    image.SetDirection((0, 0.6, -0.8, -1, 0, 0, 0, 0.8, 0.6))
    image.SetSpacing((1, 2, 3))
    layout = Layout.from_image(image, Preprocessing(), (slice(1, 9), slice(2, 12), slice(3, 11)))
    flat_index = layout.crop(np.arange(20 * 16 * 12).reshape(12, 16, 20))[1, 2, 3]
    expected = Grid.from_image(image).to_points(np.unravel_index(flat_index, (12, 16, 20))[::-1])
    assert get_network_grid(image, layout).to_points((3, 2, 1)) == pytest.approx(expected)


def test_intensity_curve_turns_fluid_bright_and_keeps_the_lesion(data):
    image, labels, body = data.source[0].read()
    remapped = apply_intensity_curve(image, fit_intensity_curve(data.source, data.target))
    tissue = np.median(remapped[body])
    assert image[16, 16, 13] < 0.2 and remapped[16, 16, 13] > 1.5 * tissue
    assert np.median(remapped[labels > 0]) > 1.3 * tissue and not remapped[image == 0].any()
