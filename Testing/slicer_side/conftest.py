import pytest
import SimpleITK as sitk
from slicer_host.fixtures import headless, host  # noqa: F401

from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.synthetic import generate_patient
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.imaging.segmentation import Segmentation


@pytest.fixture(scope="session")
def patient():
    return generate_patient()


@pytest.fixture(scope="session")
def scans(patient, tmp_path_factory):
    """The synthetic patient's T1ce, T1 and true labels, as files."""
    directory = tmp_path_factory.mktemp("patient")
    paths = {name: directory / f"case_{name}.nrrd" for name in ("t1ce", "t1")}
    for name, path in paths.items():
        sitk.WriteImage(patient[name], path)
    write_segmentation(
        Segmentation(patient["truth"], tuple(COMPARTMENTS.values())), directory / "drawn.seg.nrrd"
    )
    return paths | {"mask": directory / "drawn.seg.nrrd"}
