"""`segment` checks the sequences of a brain model's scans."""

import pytest
from models.foreign_models import write_nnunet

from oncoslice.core.errors import InputError
from oncoslice.inference import predictor
from oncoslice.inference.request import SegmentRequest


class PredictionStartedError(Exception):
    pass


@pytest.fixture
def nnunet(tmp_path):
    return str(write_nnunet(tmp_path, channels=("T1", "T1Gd", "FLAIR"), widths=(2, 2), spacing=(6, 6, 6)))


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        (("t1ce", "t1", "flair"), "T1 and T1ce are swapped"),
        (("t1ce", "flair", "t1"), "T1, T1ce and FLAIR are"),
    ],
)
def test_swapped_channels_are_rejected(patient, nnunet, sequences, message):
    with pytest.raises(InputError, match=message):
        SegmentRequest(nnunet, {str(index): patient[name] for index, name in enumerate(sequences)}).run()


@pytest.mark.parametrize(("flair", "expected"), [("flair", False), ("t2", True)])
def test_other_sequence_is_flagged_for_foreign_model(patient, nnunet, flair, expected):
    result = SegmentRequest(nnunet, {"0": patient["t1"], "1": patient["t1ce"], "2": patient[flair]}).run()
    assert ("sequence_mismatch" in [warning.code for warning in result.warnings]) == expected


def test_bundled_model_rejects_other_sequence_unless_checks_are_skipped(patient, monkeypatch):
    def start_prediction(*_):
        raise PredictionStartedError

    monkeypatch.setattr(predictor, "segment_images", start_prediction)
    with pytest.raises(InputError, match="given as T1ce is a T1 without contrast"):
        SegmentRequest("glioma-starter", {"t1ce": patient["t1"]}).run()
    with pytest.raises(PredictionStartedError):
        SegmentRequest("glioma-starter", {"t1ce": patient["t1"]}, check_scans=False).run()
