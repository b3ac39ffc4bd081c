import pytest

from oncoslice.adaptation.plan import SHORT_RUN_BUDGET
from oncoslice.adaptation.synthetic import write_study


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Three labeled FLAIRs and three unlabeled T2s. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("study")
    write_study(directory, patient_count=3)
    return directory


@pytest.fixture(autouse=True)
def small_network(monkeypatch):
    """No test here trains for long enough to need the real widths."""
    monkeypatch.setitem(SHORT_RUN_BUDGET.options, "widths", [4, 8])
