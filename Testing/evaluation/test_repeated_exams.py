"""Several exams of one patient are not independent evidence."""

import pytest

from evaluation.masks import make_mask, run_command, save_masks
from oncoslice.evaluation.statistics import estimate_mean

PATIENT_COUNT = 10


def test_repeated_values_do_not_narrow_the_interval():
    values, patients = [n**2 / 100 for n in range(PATIENT_COUNT)], [f"p{n}" for n in range(PATIENT_COUNT)]
    expected, actual = estimate_mean(values), estimate_mean(values * 4, patients * 4)
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high))
    assert estimate_mean(values * 4).low > expected.low
    assert estimate_mean(values, ["p0", "p1"] * 5).low is None


def test_duplicated_sessions_change_no_test_result(tmp_path):
    reports = []
    for session_count in 1, 2:
        directory = tmp_path / str(session_count)
        cases = [(f"sub-{n}_ses-{s}", n) for n in range(PATIENT_COUNT) for s in range(session_count)]
        reference = save_masks(directory / "reference", {name: make_mask(500) for name, _ in cases})
        runs = [
            save_masks(directory / run, {name: make_mask(count + slope * n) for name, n in cases})
            for run, count, slope in (("first", 300, 9), ("second", 280, 17))
        ]
        reports.append(run_command("compare", *runs, "--reference", reference, output=directory / "study"))
    single, repeated = reports
    for table in "paired", "tukey", "mann_whitney":
        assert repeated[table][0] == pytest.approx(single[table][0])
    for key in "low", "high":
        assert repeated["summary"][0][key] == pytest.approx(single["summary"][0][key])
