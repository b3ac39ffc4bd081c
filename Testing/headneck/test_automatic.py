"""The default region and models without point prompts, on whole-body phantoms."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from oncoslice.core.errors import InputError, ModelError
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.roi import find_head
from oncoslice.headneck.synthetic import BLADDER, NODE, PRIMARY, Ellipsoid, generate_patient
from oncoslice.imaging.geometry import Box
from oncoslice.imaging.segment import Segment
from oncoslice.models.card import Input, ModelCard, Network, Outputs, Preprocessing
from oncoslice.models.store import get_models_directory
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network

EXPECTED_CENTER = (0, -30, -140 + 30 - 72)


def install_threshold_model(name="hot", segments=((1, "Tumor"), (2, "Bladder")), automatic=True):
    """Install a U-Net that predicts its first label above SUV 4.5, and its second above SUV 15."""
    options = {"in_channels": 1, "out_channels": 3, "widths": [2, 2], "norm": "batch"}
    network = build_network("unet", options).eval()
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
                layer.weight.zero_()
                if layer.bias is not None:
                    layer.bias.zero_()
                if layer.kernel_size == (3, 3, 3):
                    layer.weight[0, 2 * (layer.in_channels == 4), 1, 1, 1] = 1
        network.heads[-1].weight[:, 0, 0, 0, 0] = torch.tensor([0.0, 1, 2])
        network.heads[-1].bias[:] = torch.tensor([0, -4.5, -19.5])
    card = ModelCard(
        name=name,
        title=name,
        inputs=(Input("PET", "pet"),),
        segments=tuple(Segment.from_value(*segment) for segment in segments),
        network=Network("unet", options),
        preprocessing=Preprocessing(),
        outputs=Outputs("softmax", (0, *(value for value, _ in segments))),
        trained_on="Nothing",
        validated_on="Nothing",
        automatic=automatic,
        license="None",
    )
    return save_model(get_models_directory() / name, card, network.state_dict())


def run_request(scans, **fields):
    return HeadNeckRequest(scans["pet"], scans["ct"], **{"with_figures": False, **fields}).run()


def get_suv_max_points(result):
    return [np.multiply(lesion["suv_max_ras"], (-1, -1, 1)) for lesion in result.measurements["lesions"]]


@pytest.mark.parametrize("order", ["LPS", "IRA"])
@pytest.mark.parametrize("top", [None, -105])
def test_find_head_places_the_box_below_the_brain(whole_body_scans, order, top):
    """With `top`, the scan starts at the skull base."""
    pet = (
        whole_body_scans["pet"] if top is None else whole_body_scans["pet"][:, :, : round((top + 900) / 3.3)]
    )
    box = find_head(sitk.DICOMOrient(pet, order)).box
    assert box.size == (144, 144, 144) and box.center == pytest.approx(EXPECTED_CENTER, abs=5)


def test_a_tumor_that_touches_the_brain_does_not_move_the_box():
    scans = generate_patient((Ellipsoid((0, -10, -158), (18, 18, 20), 50, 12),), (-500, 15), (6.0, 6.0, 6.0))
    assert find_head(scans["pet"]).box.center == pytest.approx(EXPECTED_CENTER, abs=9)


def test_an_installed_model_finds_the_lesions_and_not_the_brain(whole_body_scans):
    install_threshold_model()
    result = run_request(whole_body_scans, with_figures=True)
    assert [lesion["name"] for lesion in result.measurements["lesions"]] == ["Tumor 1", "Tumor 2"]
    np.testing.assert_allclose(get_suv_max_points(result), [PRIMARY.center, NODE.center], atol=13)
    assert any("brain" in warning for warning in result.warnings)
    assert result.model["name"] == "hot" and "Searched region" in result.figures[1].legend


def test_default_region_expands_to_contain_a_lesion_at_its_edge():
    install_threshold_model()
    lesion = Ellipsoid((30, -4, EXPECTED_CENTER[2] - 72), (14, 14, 30), 50, 12)
    scans = generate_patient((lesion,), (-500, 15), (4.0, 4.0, 4.0))
    result, expected = run_request(scans), run_request(scans, whole_scan=True)
    assert result.settings["box_lps"]["size"][2] > 170 and result.measurements["lesion_count"] == 1
    assert result.measurements["total"]["mtv_ml"] == pytest.approx(
        expected.measurements["lesions"][0]["mtv_ml"], rel=0.02
    )
    assert "lesion_truncated" not in [warning.code for warning in result.warnings]


def test_a_region_limits_the_search_and_the_lesion_at_a_point(whole_body_scans):
    install_threshold_model()
    region = Box(NODE.center, (50, 50, 14))
    result = run_request(whole_body_scans, roi=region)
    np.testing.assert_allclose(get_suv_max_points(result), [NODE.center], atol=8)
    assert "edge of the searched region" in result.warnings[-1]
    prompted = run_request(whole_body_scans, roi=region, model="hot", points=(NODE.center,))
    assert prompted.measurements["total"] == result.measurements["total"]
    empty_result = run_request(whole_body_scans, roi=Box((0, 0, -700), (60, 60, 60)), with_figures=True)
    assert empty_result.measurements["total"]["mtv_ml"] == 0 and len(empty_result.segmentation.segments) == 1
    with pytest.raises(InputError, match="outside the scans"):
        run_request(whole_body_scans, roi=Box((0, 0, 700), (60, 60, 60)))


def test_only_tumor_labels_count(whole_body_scans):
    install_threshold_model("lion-fdg", ((11, "Other"), (3, "Label 3")))
    install_threshold_model("organs", ((1, "Liver"), (2, "Bladder")))
    core = Box(BLADDER.center, (24, 24, 24))
    assert run_request(whole_body_scans, model="lion-fdg", roi=core).measurements["lesion_count"] == 0
    assert run_request(whole_body_scans, model="lion-fdg").measurements["lesion_count"] == 2
    with pytest.raises(ModelError, match=r"1 Liver, 2 Bladder.*--label"):
        run_request(whole_body_scans, model="organs")
    assert (
        run_request(whole_body_scans, model="organs", labels=(2,), roi=core).measurements["lesion_count"] == 1
    )


def test_errors_name_the_missing_option(whole_body_scans):
    install_threshold_model("trial", automatic=False)
    with pytest.raises(InputError, match=r"--point.*--model.*trial"):
        run_request(whole_body_scans)
    with pytest.raises(InputError, match="No brain"):
        run_request(whole_body_scans | {"pet": whole_body_scans["pet"][:, :, :200]}, model="trial")
    with pytest.raises(InputError, match="needs a point"):
        run_request(whole_body_scans, model="petct-point")
