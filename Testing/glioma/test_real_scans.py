"""Regression checks on real scans. The bundled model was trained on these patients, except for `ch2`."""

import numpy as np
import pytest
import SimpleITK as sitk
from recipes.glioma.validate import TEMPLATES, Validation
from recipes.mri.cases import SEQUENCES, get_case_path, list_case_directories

from oncoslice.core.errors import InputError
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.glioma.request import GliomaRequest


@pytest.fixture(scope="module")
def directories(shared):
    return list_case_directories(shared / "data" / "glioma", validation=True)


def test_whole_tumor_dice(directories):
    scores = []
    for directory in directories[:3]:
        result = GliomaRequest(**{n: get_case_path(directory, n) for n in SEQUENCES}, stage="preop").run()
        truth = sitk.GetArrayFromImage(sitk.ReadImage(get_case_path(directory, "seg")))
        scores.append(compute_dice(truth > 0, sitk.GetArrayFromImage(result.segmentation.labels) > 0))
    assert np.mean(scores) >= 0.85


def test_unprepared_heads_give_the_clean_result(directories):
    scores = Validation(directories[:1], [None, None]).measure_messy()
    assert scores["stripped"]["whole"] > 0.88 and scores["phantom_head"]["whole"] > 0.85


@pytest.mark.parametrize("name", ["flair", "preop_t1ce"])
def test_two_people_in_one_atlas_space_are_refused(directories, name):
    stranger = get_case_path(directories[1], name.removeprefix("preop_"))
    with pytest.raises(InputError, match="two different people"):
        GliomaRequest(get_case_path(directories[0], "t1ce"), **{name: stranger}).run()


@pytest.mark.skipif(not TEMPLATES.is_dir(), reason="needs Debian's mricron-data")
def test_a_healthy_whole_head():
    figures = Validation([], [None]).measure_healthy()
    assert figures["brain_dice"] >= 0.93
    assert figures["postop_ml"]["whole_tumor"] == figures["postop_ml"]["cavity"] == 0
    assert figures["preop_ml"]["enhancing"] == 0
