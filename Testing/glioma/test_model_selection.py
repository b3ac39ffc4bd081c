"""Published models in GlioSeg."""

import numpy as np
import pytest
import SimpleITK as sitk
from models.foreign_models import write_nnunet, write_raidionics

from oncoslice.core.errors import InputError, ModelError
from oncoslice.glioma.model_selection import convert_model_labels, select_glioma_model, suggest_catalog_model
from oncoslice.glioma.request import GliomaRequest
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import open_model


@pytest.fixture(autouse=True)
def empty_model_store(tmp_path, monkeypatch):
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))


def test_best_installed_model_is_default_and_catalog_model_is_suggested(tmp_path):
    assert select_glioma_model("postop", ["t1ce", "t1"]).card.starter
    assert suggest_catalog_model("postop", ["t1ce", "t1", "flair", "t2"]).name == "raidionics-gbm-postop-3p"
    InstallRequest(str(write_raidionics(tmp_path / "one", sequences=("T1-CE",)))).run()
    InstallRequest(
        str(write_raidionics(tmp_path / "four", sequences=("T1-CE", "T1-w", "preop", "mask")))
    ).run()
    assert select_glioma_model("postop", ["t1ce", "t1"]).card.name == "one"
    assert select_glioma_model("postop", ["t1ce", "t1", "preop_t1ce", "preop_mask"]).card.name == "four"
    assert select_glioma_model("preop", ["t1ce", "t1"]).card.starter
    assert suggest_catalog_model("postop", ["t1ce"]) is None
    with pytest.raises(InputError, match="also needs t1"):
        select_glioma_model("postop", ["t1ce"], "four")


def test_labels_are_mapped_by_meaning(tmp_path):
    names = {"background": 0, "Oedema": 1, "non-enhancing tumour": 2, "Enhancing tumour": 3, "vessel": 4}
    card, warnings = open_model(write_nnunet(tmp_path, labels=names)).card, []
    prediction = Segmentation(sitk.GetImageFromArray(np.arange(5, dtype=np.uint8)[None, None]), card.segments)
    converted, _ = convert_model_labels(prediction, card, "preop", warnings)
    assert sitk.GetArrayFromImage(converted.labels).ravel().tolist() == [0, 2, 1, 3, 0]
    assert [s.value for s in converted.segments] == [1, 2, 3] and "'vessel'" in warnings[0]


def test_model_without_glioma_labels_is_rejected(tmp_path):
    with pytest.raises(ModelError, match="glioma compartment"):
        select_glioma_model(
            "preop", ["t1ce", "flair"], str(write_nnunet(tmp_path, labels={"background": 0, "eye": 1}))
        )


def test_raidionics_model_reports_only_predicted_compartments(tmp_path, patient):
    directory = write_raidionics(tmp_path / "four", sequences=("T1-CE", "T1-w", "preop", "mask"))
    InstallRequest(str(directory)).run()
    result = GliomaRequest(**{name: patient[name] for name in ("t1ce", "t1", "preop_t1ce")}).run()
    volumes = result.measurements["volumes_ml"]
    assert result.model["name"] == "four"
    assert volumes["enhancing"] > 0 and volumes["cavity"] is None and volumes["flair_hyperintensity"] is None


def test_nnunet_model_runs_at_preop_stage(tmp_path, patient):
    directory = write_nnunet(tmp_path, spacing=(3, 3, 3), patch=(48, 64, 48))
    result = GliomaRequest(patient["t1ce"], flair=patient["flair"], stage="preop", model=str(directory)).run()
    assert result.measurements["volumes_ml"]["enhancing"] > 0
    assert not sitk.GetArrayFromImage(result.segmentation.labels)[0].any()
