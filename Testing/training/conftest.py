import pytest

from training.phantoms import write_cases


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("cases"))
