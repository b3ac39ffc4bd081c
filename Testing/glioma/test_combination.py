"""Several one-class Raidionics models in one glioma run."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.errors import ModelError
from oncoslice.core.progress import SILENT
from oncoslice.glioma import combination
from oncoslice.glioma.compartments import CAVITY, ENHANCING, FLAIR, SEGMENTS
from oncoslice.glioma.measurements import compute_volumes
from oncoslice.glioma.prediction import GliomaPrediction
from oncoslice.imaging.segmentation import Segmentation

EXTENTS = {FLAIR: slice(0, 8), ENHANCING: slice(2, 5), CAVITY: slice(4, 7)}


def create_model(meaning, method="raidionics"):
    preprocessing = SimpleNamespace(method=method)
    card = SimpleNamespace(name=meaning, meanings={meaning: 1}, preprocessing=preprocessing)
    card.get_provenance = lambda: {"name": meaning}
    return SimpleNamespace(card=card)


def combine_models(monkeypatch, *models):
    def predict_extent(model, *_):
        segment, labels = SEGMENTS[model.card.name], np.zeros((10, 10, 10), np.uint8)
        labels[EXTENTS[model.card.name]] = segment.value
        inputs = ["flair" if model.card.name == FLAIR else "t1ce"]
        return GliomaPrediction(
            Segmentation(sitk.GetImageFromArray(labels), (segment,)), inputs, {}, {}, None
        )

    monkeypatch.setattr(combination, "predict_compartments", predict_extent)
    return combination.predict_combined(models, None, "postop", None, SILENT, [])


@pytest.mark.parametrize("meanings", [(ENHANCING, FLAIR, CAVITY), (FLAIR, ENHANCING, CAVITY)])
def test_earlier_model_wins_except_for_flair(monkeypatch, meanings):
    prediction = combine_models(monkeypatch, *map(create_model, meanings))
    volumes = compute_volumes(prediction.segmentation)
    assert [volumes[key] for key in (ENHANCING, CAVITY, FLAIR)] == pytest.approx([0.3, 0.2, 0.3])
    assert prediction.has_flair
    assert prediction.settings["added_models"] == [{"name": name} for name in meanings[1:]]


@pytest.mark.parametrize(
    ("added", "message"), [((FLAIR, "nnunet"), "Only Raidionics"), ((ENHANCING,), "Several .* 'enhancing'")]
)
def test_incompatible_models_are_rejected(monkeypatch, added, message):
    with pytest.raises(ModelError, match=message):
        combine_models(monkeypatch, create_model(ENHANCING), create_model(*added))
