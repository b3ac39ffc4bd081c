import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from blur.files import write_dicom, write_image_file
from oncoslice.blur import synthetic
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.request import BUNDLED_MODEL, BlurRequest
from oncoslice.cli.main import main
from oncoslice.core.errors import CancelledError, ModelError
from oncoslice.core.progress import Progress
from oncoslice.imaging.geometry import Grid, is_same_grid
from oncoslice.models.store import open_model


def run_blur_command(*arguments):
    return main(["blur", *map(str, arguments)])


def read_rows(directory, name="blur.csv"):
    with (directory / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_directory_with_mixed_and_invalid_files(tmp_path, sharp, moved):
    directory, rng = tmp_path / "exam", np.random.default_rng(0)
    write_dicom(directory / "a/IM1", sharp, ImageLaterality="L", ViewPosition="CC")
    dicom_bytes = write_dicom(directory / "b/IM1", moved, "MONOCHROME1").read_bytes()
    png_bytes = write_image_file(directory / "=sum & \u00e9.png", sharp).read_bytes()
    (directory / "cut.dcm").write_bytes(dicom_bytes[:100_000])
    (directory / "cut.png").write_bytes(png_bytes[:100_000])
    (directory / "notes.txt").write_text("hello")
    (directory / "empty.dcm").touch()
    (directory / ".DS_Store").touch()
    write_dicom(directory / "ct.dcm", sharp, Modality="CT")
    write_dicom(directory / "chest.dcm", sharp, Modality="DX", BodyPartExamined="CHEST")
    write_dicom(directory / "tomo.dcm", np.stack([sharp] * 2))
    write_image_file(directory / "color.png", rng.integers(0, 255, (900, 900, 3), np.uint8))
    write_image_file(directory / "noise.png", rng.integers(0, 4096, (900, 900), np.uint16))
    write_image_file(directory / "mask.png", (sharp > 0).astype(np.uint8))
    write_image_file(directory / "thumbnail.png", sharp[::6, ::6])
    write_image_file(directory / "pixel.png", sharp[:1, :1])
    reasons = {
        "cut.dcm": "truncated",
        "cut.png": "truncated",
        "notes.txt": "not an image",
        "empty.dcm": "not an image",
        "ct.dcm": "modality is CT",
        "chest.dcm": "CHEST",
        "tomo.dcm": "2 slices or frames",
        "color.png": "in color",
        "noise.png": "Not a mammogram",
        "mask.png": "No breast",
        "thumbnail.png": "breast was found",
        "pixel.png": "No breast",
    }
    for _ in range(2):  # The second run must not take the first one's files for images.
        assert run_blur_command(directory, "--pixel-size", 0.1, "--identifiers", "-o", directory / "out") == 0
        table = read_rows(directory / "out")
        assert len(table) == 3 + len(reasons)
    assert table[0]["file"] == "b/IM1"
    assert {r["file"]: r["blurred"] for r in table[:3]} == {
        "b/IM1": "true",
        "a/IM1": "false",
        "'=sum & \u00e9.png": "false",
    }
    assert "LCC" in [row["view"] for row in table]
    for row in table[3:]:
        assert reasons[row["file"]] in row["error"], row
        assert (row["status"], row["blurred"], row["score"], row["blurred_area_percent"]) == (
            "failed",
            "",
            "",
            "",
        )
    assert all("no real blur" in row["validated_on"] for row in table)
    texts = [
        (directory / "out" / name).read_text("utf-8") for name in ("report.html", "report.json", "blur.csv")
    ]
    assert "sum &amp; " in texts[0]
    assert not any("secret" in text.lower() for text in texts)


def test_one_image_gets_a_segmentation_and_an_explanation(tmp_path, moved):
    path = write_dicom(tmp_path / "a.dcm", moved)
    assert run_blur_command(path, "--pixel", "300,1000", "-o", tmp_path / "out") == 0
    image, labels, heat = map(
        sitk.ReadImage, (path, *sorted((tmp_path / "out").glob("*.nrrd"), reverse=True))
    )
    assert is_same_grid(image, labels)
    for pixel, blurred in (((300, 1000, 0), 1), ((300, 300, 0), 0)):
        cell = Grid.from_image(heat).to_indices(Grid.from_image(image).to_points(pixel)).round().astype(int)
        assert labels[pixel] == round(heat[cell.tolist()]) == blurred
    assert heat[heat.GetWidth() - 1, 0, 0] == -1

    window = json.loads((tmp_path / "out/report.json").read_bytes())["window"]
    assert abs(window["column"] - 300) < 50 and abs(window["row"] - 1000) < 50
    spectrum = read_rows(tmp_path / "out", "spectrum.csv")
    at_null = next(row for row in spectrum if row["cycles_per_mm"] == "1.5")
    assert float(at_null["along_motion_db"]) < float(at_null["sharp_tissue_db"]) - 5
    assert sum(float(row["shap"]) for row in spectrum) == pytest.approx(window["probability"] - 0.5, abs=0.06)


def test_a_run_that_assesses_nothing_fails_and_keeps_the_earlier_result(tmp_path, sharp, capsys):
    path, out = write_image_file(tmp_path / "in/a.png", sharp), tmp_path / "out"
    assert run_blur_command(path.parent, "-o", out) == 1
    assert "pixel size" in read_rows(out)[0]["error"]
    assert run_blur_command(path, "--pixel-size", 0.1, "-o", out) == 0
    for arguments, cause in (
        ([path], "pixel size"),
        ([path.parent], "pixel size"),
        ([path, "--pixel-size", 70], "outside the range"),
        ([path, "--pixel-size", "nan"], "outside the range"),
        ([path, "--pixel-size", 0.1, "--threshold", 50], "between 0 and 1"),
        ([path, "--pixel-size", 0.1, "--pixel", "960,5"], "No window lies"),
        ([tmp_path / "missing"], "does not exist"),
    ):
        capsys.readouterr()
        assert run_blur_command(*arguments, "-o", out) == 1
        assert cause in capsys.readouterr().err
        assert read_rows(out)[0]["blurred"] == "false"


def test_a_model_of_another_task_is_refused():
    model = open_model(BUNDLED_MODEL)
    with pytest.raises(ModelError, match="glioma model"):
        BlurClassifier.load(replace(model, card=replace(model.card, task="glioma")))


def test_cancel_stops_a_directory(tmp_path, sharp):
    def cancel(update):
        if update.fraction:
            raise CancelledError

    with pytest.raises(CancelledError):
        BlurRequest([write_dicom(tmp_path / f"{n}.dcm", sharp) for n in range(3)]).run(Progress(cancel))


def test_demo_finds_blurred_views(tmp_path):
    result = synthetic.create_demo_request(tmp_path).run()
    assert [(row["file"], row["blurred"]) for row in result.measurements["images"][:2]] == [
        ("synthetic-L-MLO.png", True),
        ("synthetic-R-MLO.png", True),
    ]
    assert result.measurements["images_blurred"] == 2
