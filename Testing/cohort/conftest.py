import pytest

from cohort.cohorts import run_cohort, write_cases, write_model
from oncoslice.cohort import execution
from oncoslice.core.progress import SILENT
from oncoslice.jobs.pool import stop_idle_worker


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    yield write_model(tmp_path_factory.mktemp("model") / "tiny")
    stop_idle_worker()


@pytest.fixture
def cases(tmp_path):
    return write_cases(tmp_path / "cases", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(model, cases, out):
    return lambda *options, source=cases, output=out: run_cohort(
        "segment", source, "--model", model, "-o", output, *options
    )


@pytest.fixture
def computed_cases(monkeypatch):
    """Run a cohort's jobs without a worker process, and return the list of the cases that were computed."""
    computed = []

    def run_in_process(jobs, on_progress):
        for key, job in jobs.items():
            outcome = job.run(SILENT)
            computed.extend([key] * (outcome.staging is not None))
            yield key, outcome

    monkeypatch.setattr(execution, "run_locally", run_in_process)
    return computed
