"""Small generated cohorts, and a model that is quick to run on them."""

import csv
import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from imaging.dicom_files import write_series

from oncoslice.cli.main import main
from oncoslice.imaging.segment import ALTERED_STRUCTURE, Segment
from oncoslice.models.card import Input, ModelCard, Network, Normalization, Outputs

MANUAL = (Path(__file__).parents[2] / "docs/how-to/cohorts.md").read_text(encoding="utf-8")
SECRETS = ("Lindqvist", "LINDQVIST", "Astrid", "ASTRID", "7730412", "19610228")
PATIENT = {"PatientName": "Lindqvist^Astrid", "PatientID": "7730412", "PatientBirthDate": "19610228"}


def generate_scan(seed, size=16):
    rng = np.random.default_rng(seed)
    z, y, x = np.indices((size,) * 3) / size - rng.uniform(0.4, 0.6, (3, 1, 1, 1))
    voxels = 100 + 300 * (x**2 + y**2 + z**2 < rng.uniform(0.02, 0.1)) + rng.uniform(0, 60, x.shape)
    image = sitk.GetImageFromArray(voxels.astype(np.int16))
    image.SetSpacing((2, 2, 2))
    return image


def write_model(directory, seed=0):
    """Write a model with random weights, whose output is arbitrary but differs between scans."""
    import torch

    from oncoslice.models.weights import save_model
    from oncoslice.networks.registry import build_network

    scaled = Normalization("zscore")
    card = ModelCard(
        name="tiny",
        title="Tiny",
        inputs=(Input("t1ce", normalization=scaled), Input("flair", required=False, normalization=scaled)),
        segments=(Segment(1, "Rim", (1, 0, 0), ALTERED_STRUCTURE), Segment.from_value(2, "Core")),
        network=Network("compact", {"in_channels": 2, "out_channels": 3, "widths": [4, 8]}),
        outputs=Outputs("softmax", (0, 1, 2)),
        trained_on="Nothing",
        validated_on="Nothing either",
        license="Apache-2.0",
    )
    torch.manual_seed(seed)
    state = build_network("compact", card.network.options).state_dict()
    state = {k: torch.randn_like(v) if v.ndim == 5 else v for k, v in state.items()}
    return save_model(directory, card, state).directory


def write_cases(directory, count, size=16):
    for number in range(count):
        case = directory / f"p{number:03}"
        case.mkdir(parents=True)
        for offset, name in enumerate(("t1ce", "flair")):
            sitk.WriteImage(generate_scan(2 * number + offset, size), case / f"{case.name}_{name}.nii.gz")
    return directory


def write_study(directory, series, date="20240105", size=8, **tags):
    """`series` are descriptions, or pairs of a description and further tags."""
    from pydicom.uid import generate_uid

    study = {"StudyInstanceUID": generate_uid(), "StudyID": "1", "StudyDate": date}
    for number, item in enumerate(series, start=1):
        text, series_tags = (item, {}) if isinstance(item, str) else item
        all_tags = PATIENT | study | {"SeriesDescription": text, "SeriesNumber": number} | tags | series_tags
        write_series(directory / f"SE{number}", generate_scan(number, size), **all_tags)
    return directory


def run_cohort(*arguments):
    return main(["cohort", *map(str, arguments)])


def read_table(output):
    with (output / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def read_output_files(output):
    """Return the content that must be equal for two runs of one cohort."""
    contents = {"cohort.csv": (output / "cohort.csv").read_bytes()}
    for path in sorted(output.rglob("*")):
        name = path.relative_to(output).as_posix()
        if path.name == "report.json":
            contents[name] = json.loads(path.read_bytes()) | {"created": None}
        elif not name.startswith(".cohort") and path.name != ".oncoslice.json":
            contents[name] = path.is_file() and path.suffix not in (".html", ".xlsx") and path.read_bytes()
    return contents


def get_report_times(output):
    """Return the modification time of each case's report."""
    return {path.parent.name: path.stat().st_mtime_ns for path in output.glob("*/report.json")}
