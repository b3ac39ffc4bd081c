import pytest

from oncoslice.headneck.synthetic import generate_patient
from oncoslice.imaging.io.write import write_image


@pytest.fixture(scope="session")
def whole_body_scans():
    return generate_patient(ct_spacing=(3.0, 3.0, 3.0))


@pytest.fixture(scope="session")
def neck_scans():
    return generate_patient(extent=(-280, -90))


@pytest.fixture(scope="session")
def neck_directory(neck_scans, tmp_path_factory):
    directory = tmp_path_factory.mktemp("neck")
    for name, image in neck_scans.items():
        write_image(image, directory / f"{name}.nii.gz")
    return directory


@pytest.fixture(autouse=True)
def empty_model_store(tmp_path, monkeypatch):
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))
