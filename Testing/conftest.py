import os
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from oncoslice.core.allocator import tune_allocator

tune_allocator()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, which depends on the tests before.
providers._get_local_constants = providers.Constants

SHARED = Path(os.environ.get("ONCOSLICE_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans and reference lists. Tests that use it skip without it."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data folder (ONCOSLICE_SHARED)")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's own model store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONCOSLICE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def patient():
    """The synthetic post-operative patient. Copy an image before changing it."""
    from oncoslice.glioma.synthetic import generate_patient

    return generate_patient()
