import importlib
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from evaluation.masks import make_image
from hypothesis import given
from hypothesis import strategies as st

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT
from oncoslice.datasets.cases import Case
from oncoslice.training import network_planning
from oncoslice.training.plan import make_plan
from oncoslice.training.request import TrainRequest
from oncoslice.training.splits import assign_validation_folds, group_by_patient
from training.phantoms import write_case, write_cases


def plan_training(data, **arguments):
    warnings = []
    return make_plan(
        TrainRequest(data, data / "model", **arguments), torch.device("cpu"), warnings, SILENT
    ), warnings


@pytest.fixture
def copied_cases(cases, tmp_path):
    return shutil.copytree(cases, tmp_path / "cases")


def test_error_names_every_invalid_case(copied_cases):
    (copied_cases / "case0/case0_flair.nii.gz").unlink()
    (copied_cases / "case1/case1_t1ce.nii.gz").write_bytes(b"broken")
    mask = sitk.ReadImage(copied_cases / "case2/case2_seg.nii.gz")
    mask.SetOrigin((900, 0, 0))
    sitk.WriteImage(mask, copied_cases / "case2/case2_seg.nii.gz")
    with pytest.raises(
        InputError, match=r"3 of 5.*case0 \(it has no flair\).*case1.*case2 \(most of its mask lies"
    ):
        plan_training(copied_cases)
    plan, warnings = plan_training(copied_cases, skip_faulty=True)
    assert [statistics.case.name for statistics in plan.cases] == ["case3", "case4"]
    assert [warning.code for warning in warnings] == ["cases_skipped"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": {"enhancing": (3,)}}, "No mask has the label 3"),
        ({"inputs": ("t2",)}, "No case has a scan named t2"),
        ({"folds": 6}, "at least 6 patients"),
        ({"validate_on": ("case9",)}, "case9"),
        ({"patch": (30, 32, 32)}, "multiples of 16"),
        ({"minutes": float("nan")}, "must be above zero"),
    ],
)
def test_invalid_settings_are_rejected(cases, arguments, message):
    with pytest.raises(InputError, match=message):
        plan_training(cases, **arguments)


def test_unused_labels_cause_a_warning(cases):
    plan, warnings = plan_training(cases, labels={"core": (4,)})
    assert plan.card.outputs.values == (4,)
    assert "Label 2 of the mask in every case" in warnings[0]


def test_outer_structure_targets_include_inner_structures(cases):
    structures = plan_training(cases, labels={"core": (4,), "whole": (2, 4)})[0].structures
    assert structures.predicted_labels == {"whole": (2, 4), "core": (4,)}
    targets = structures.to_targets(torch.tensor([0, 1, 2]).view(1, 1, 1, 3))
    assert targets.flatten(2).tolist() == [[[False, True, True], [False, False, True]]]


def test_unilateral_structure_is_not_mirrored_or_transplanted(tmp_path):
    labels = np.zeros((28, 36, 32), np.uint8)
    labels[12:16, 16:20, 4:8] = 1
    for case in write_cases(tmp_path, 6, spacing=(2.0, 2.0, 2.0)).iterdir():
        sitk.WriteImage(make_image(labels, (2.0, 2.0, 2.0)), case / f"{case.name}_seg.nii.gz")
    sampling = plan_training(tmp_path)[0].sampling
    assert (sampling.mirror_axes, sampling.augmentation) == ((), "standard")


def test_thick_slices_and_ct_follow_nnunet_rules(tmp_path):
    for index, thickness in enumerate([3.0, 5.0, 5.0, 5.0, 6.0]):
        write_case(tmp_path / f"case{index}", index, (12, 72, 72), (0.5, 0.5, thickness), ("ct", "t2"))
    (tmp_path / "case0/case0_t2.json").write_text(json.dumps({"Manufacturer": "GE"}))
    plan, _ = plan_training(tmp_path, network="unet")
    assert plan.card.preprocessing.spacing == pytest.approx((3.8, 0.5, 0.5))
    assert plan.card.network.options["kernels"][0] == [1, 3, 3]
    assert plan.card.network.options["strides"][1] == [1, 2, 2]
    ct, t2 = (item.normalization for item in plan.card.inputs)
    assert (ct.scheme, t2.scheme) == ("fixed", "masked_zscore")
    assert ct.clip[0] < 100 < ct.mean < 190 < ct.clip[1]
    assert plan.cases[0].scans["t2"].scanner["manufacturer"] == "GE"


@given(st.tuples(*[st.integers(8, 300)] * 3), st.tuples(*[st.sampled_from([0.4, 0.8, 1.0, 2.5, 6.0])] * 3))
def test_topology_matches_nnunet_planner(patch, spacing):
    peer = importlib.import_module("nnunetv2.experiment_planning.experiment_planners.network_topology")
    _, strides, kernels, _, _ = peer.get_pool_and_conv_props(spacing, patch, 4, 999)
    actual = network_planning.plan_topology(patch, spacing, 99)
    assert actual == ([list(s) for s in strides], [list(k) for k in kernels])


def test_full_unet_for_brats_matches_nnunet():
    options, patch = network_planning.plan_network(
        "unet", network_planning.BUDGETS["unet", "full"], np.array([139, 171, 137]), (1, 1, 1), None
    )
    assert (patch, options["widths"]) == ((128, 128, 128), [32, 64, 128, 256, 320, 320])


@given(
    st.lists(st.integers(0, 11), min_size=12, max_size=40).filter(lambda p: len(set(p)) >= 4),
    st.integers(2, 4),
)
def test_folds_partition_cases_by_patient(patients, count):
    cases = [Case(f"c{index}", fields={"patient": f"p{patient}"}) for index, patient in enumerate(patients)]
    names = [case.name for case in cases]
    groups = group_by_patient(cases, {name: index for index, name in enumerate(names)}, [])
    folds = assign_validation_folds(cases, groups, set(names), TrainRequest("", "", folds=count))
    assert sorted(name for fold in folds for name in fold) == sorted(names)
    assert sum(len({patients[int(name[1:])] for name in fold}) for fold in folds) == len(set(patients))


def test_duplicate_scan_cannot_be_in_training_and_validation(copied_cases):
    shutil.copytree(copied_cases / "case0", copied_cases / "duplicate")
    with pytest.raises(InputError, match="case0, duplicate are one patient"):
        plan_training(copied_cases, validate_on=("duplicate",))
