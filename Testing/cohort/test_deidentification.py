"""No name of a DICOM file or directory reaches a result or a message unless identifiers are requested."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk
from blur.files import write_dicom, write_image_file

from cohort.cohorts import generate_scan, read_table, write_study
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.deidentification import Redactor, decode_paths, deidentify, encode_paths, mask_identifiers
from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.progress import SILENT
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.read import read_mask
from oncoslice.jobs.call import Call

NAMES = ("MUELLER_JOERG", "LINDQVIS", "7730412", "AL_28.02.1961", "2024-01-05", "van der Berg, J.")


def find_leaks(directory, console=()):
    """Return the names that occur in the console output or in any path or byte under `directory`."""
    contents = [text.encode() for text in console]
    for path in directory.rglob("*"):
        contents += [str(path.relative_to(directory)).encode(), path.read_bytes() if path.is_file() else b""]
    words = [*NAMES[:-1], "van der", "Berg,"]
    return [word for word in words if any(word.lower().encode() in item.lower() for item in contents)]


def write_patient(directory, index=0, descriptions=("T1 +C", "FLAIR")):
    write_study(directory, descriptions, size=16, PatientName="Müller^Jörg", PatientID=f"000773041{index}")
    for path in list(directory.glob("*/*")):
        path.rename(path.with_name(f"LINDQVIS.{path.name}"))
    return directory


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def write_reference(directory, formats=("seg",)):
    mask = read_mask(generate_scan(1) > 300, "mask", [])
    export_segmentation(mask, directory, formats, directory / "SE1", None)[0].rename(
        directory / "LINDQVIS.dcm"
    )


def test_cohort_writes_and_prints_no_name(run, out, tmp_path, capsys, computed_cases):
    export = tmp_path / "LINDQVIS export"
    patients = [write_patient(export / name, index) for index, name in enumerate(NAMES)]
    truncate(patients[0] / "SE1/LINDQVIS.IM9")
    (patients[1] / "SE1").rename(patients[1] / "LINDQVIS_t1ce")
    (patients[2] / "2024-01-05").mkdir()
    sitk.WriteImage(generate_scan(0), patients[2] / "2024-01-05/other.nii.gz")
    for name in "MUELLER_JOERG 2/report.pdf", "7730412 2/1.dcm":
        (export / name).parent.mkdir()
        (export / name).touch()
    assert run(source=export) == 0
    rows, console = read_table(out), capsys.readouterr()
    assert sorted(row["status"] for row in rows.values()) == ["failed"] * 2 + ["ok"] * 5
    assert sum(bool(re.fullmatch(r"case-[0-9a-f]{8}", name)) for name in rows) == 6
    assert any("[t1ce: file 10]" in row["error"] for row in rows.values())
    assert "left out: other.nii.gz" in console.out
    assert find_leaks(out, console) == []
    for name in (name for name, row in rows.items() if row["status"] == "ok"):
        assert list(review.load_case(out, name)[0]) == ["t1ce", "flair"]


def test_case_list_keeps_its_case_names_and_hides_its_paths(run, out, tmp_path, capsys, computed_cases):
    write_patient(tmp_path / NAMES[0])
    rows = f"a,{NAMES[0]}/SE1\nb,{NAMES[0]}/SE1/LINDQVIS.IM3\nc,{NAMES[1]}/SE1\nd,{NAMES[0]}/missing.nii\n"
    (tmp_path / "list.csv").write_text(f"case,t1ce\n{rows}")
    assert run(source=tmp_path / "list.csv") == 0
    assert {name: row["error"] for name, row in read_table(out).items()} == {
        "a": "",
        "b": "",
        "c": "The case's t1ce, [t1ce: last 2 path components], does not exist.",
        "d": "The case's t1ce, missing.nii, does not exist.",
    }
    assert find_leaks(out, capsys.readouterr()) == []


def test_case_named_by_its_directory_is_renamed_with_its_review(run, out, tmp_path, capsys, computed_cases):
    export = tmp_path / "export"
    for index, name in enumerate(NAMES[:2]):
        write_patient(export / name, index)
    assert run("--identifiers", source=export) == 0
    review.accept_case(out, NAMES[0])
    capsys.readouterr()
    assert run(source=export) == 0
    assert [row["reviewed"] for row in read_table(out).values()] == ["false", "true"]
    assert find_leaks(out, capsys.readouterr()) == []
    assert run("--identifiers", source=export) == 0
    assert read_table(out)[NAMES[0]]["reviewed"] == "true"
    assert sorted(computed_cases) == sorted(NAMES[:2])


def test_directory_of_another_patient_with_the_same_name_is_not_renamed(run, out, tmp_path, computed_cases):
    write_patient(tmp_path / "first/p1")
    write_patient(tmp_path / "second/p1", 1)
    assert run("--identifiers", source=tmp_path / "first") == 0
    run(source=tmp_path / "second")
    assert (out / "p1/report.json").exists()


@pytest.mark.parametrize("defect", ["truncated", "two series", "missing", "empty"])
@pytest.mark.parametrize("command", ["glioma", "headneck", "segment", "suv"])
def test_single_command_names_no_path(command, defect, model, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patient = write_patient(Path(NAMES[-1]))
    truncate(patient / "SE1/LINDQVIS.IM9") if defect == "truncated" else (patient / NAMES[4]).mkdir()
    source = {"truncated": patient, "two series": patient, "missing": patient / "AL_28.02.1961 x"}
    source = str(source.get(defect, patient / NAMES[4]))
    arguments = {
        "glioma": ["--t1ce", source],
        "headneck": ["--pet", source, "--ct", source, "--point", "0,0,0", "--method", "max41"],
        "segment": ["--model", str(model), "--input", f"t1ce={source}"],
        "suv": [source],
    }[command]
    assert main([command, *arguments, "-o", "out/result.nii"]) == 1
    console = capsys.readouterr()
    assert find_leaks(tmp_path / "out", console) == []
    if defect == "truncated":
        assert re.search(r"\[(t1ce|pet|series): folder 1, file 10\]", console.err)
    assert main([command, *arguments, "-o", "out/result.nii", "--identifiers"]) == 1
    assert NAMES[-1] in capsys.readouterr().err


def test_evaluate_pairs_dicom_cases_under_pseudonyms(run, out, tmp_path, capsys, computed_cases):
    for index, name in enumerate(NAMES[:2]):
        write_reference(write_patient(tmp_path / "7730412" / name, index, ["T1 +C"]))
    shutil.copytree(tmp_path / "7730412", tmp_path / "2024-01-05")

    def evaluate(reference, prediction, *options):
        output = tmp_path / f"scores-{len(list(tmp_path.iterdir()))}"
        sides = ["--reference", str(tmp_path / reference), "--prediction", str(tmp_path / prediction)]
        assert main(["evaluate", *sides, "--label", "all=1", "-o", str(output), *options]) == 0
        return output, {
            row["case"]: row["dice"] for row in json.loads((output / "report.json").read_bytes())["scores"]
        }

    assert run(source=tmp_path / "7730412") == 0
    output, scores = evaluate("7730412", "2024-01-05")
    assert scores == dict.fromkeys(read_table(out), 1.0)
    assert find_leaks(output, capsys.readouterr()) == []
    assert evaluate("7730412", "out")[1].keys() == scores.keys()
    assert len(evaluate("7730412", "2024-01-05", "--cases", NAMES[0])[1]) == 1

    (tmp_path / "nifti").mkdir()
    for name in NAMES[:2]:
        sitk.WriteImage(generate_scan(1) > 300, tmp_path / f"nifti/{name}.nii.gz")
    assert evaluate("7730412", "nifti")[1] == dict.fromkeys(NAMES[:2], 1.0)
    assert evaluate("nifti", "out")[1].keys() == {*NAMES[:2]}


def test_train_names_no_dicom_case(out, tmp_path, capsys):
    for index, name in enumerate(NAMES[:4]):
        patient = write_patient(tmp_path / "7730412" / name, index, ["FLAIR"])
        sitk.WriteImage(generate_scan(1) > 300, patient / "seg.nii.gz")
        (patient / "SE1").rename(patient / name)
        write_study(tmp_path / "source" / name, ["T1 +C"] * (index + 1), size=16)
        (tmp_path / "source" / name / f"SE{index + 1}").rename(patient / "t1ce")
    truncate(patient / "t1ce/IM3")
    arguments = ["--steps", "1", "--skip-faulty", "--validate-on", NAMES[0]]
    assert main(["train", str(tmp_path / "7730412"), "-o", str(out), *arguments]) == 0
    console = capsys.readouterr()
    assert re.search(r"Left out of training and validation: case-\w{8} .*file 4\]", console.err)
    assert find_leaks(out, console) == []


def test_blur_gives_dicom_images_stable_pseudonyms(tmp_path, capfd):
    exam, pixels = tmp_path / NAMES[0], generate_mammogram(0, size_mm=90)
    tags = {"StudyInstanceUID": "1.2.3", "ImageLaterality": "L", "ViewPosition": "CC"}
    path = write_dicom(exam / NAMES[4] / "LINDQVIS.dcm", pixels, **tags)
    write_image_file(exam / NAMES[4] / "copy.png", pixels)
    (exam / "AL_28.02.1961").write_bytes(path.read_bytes()[:140])

    def run_blur(*arguments):
        output = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        assert main(["blur", *map(str, arguments), "--pixel-size", "0.1", "-o", str(output)]) == 0
        with (output / "blur.csv").open(encoding="utf-8") as file:
            return output, {row["file"]: row["error"] for row in csv.DictReader(file)}

    output, errors = run_blur(exam)
    (name,) = errors.keys() - {"copy.png", "unreadable"}
    assert re.fullmatch(r"case-\w{8}/L-CC-\w{6}", name) and "[images: file 1]" in errors["unreadable"]
    assert find_leaks(output, capfd.readouterr()) == []
    assert list(run_blur(path.rename(tmp_path / "moved"))[1]) == [name]
    assert list(run_blur(tmp_path / "moved", "--identifiers")[1]) == ["moved"]


def test_os_error_and_worker_call_are_redacted(tmp_path):
    series = write_patient(tmp_path / NAMES[-1]) / "SE1"
    with (
        pytest.raises(OncoSliceError, match=r"^Permission denied: \[ct: file 3\]$"),
        deidentify({"ct": [series]}),
    ):
        raise PermissionError(13, "Permission denied", str(series / "LINDQVIS.IM2"))
    truncate(series / "LINDQVIS.IM2")
    with pytest.raises(InputError, match=r"\[DICOM: file 3\]"):
        Call("oncoslice.imaging.io.read:read_image", (series, "CT", [])).run(SILENT)


def test_text_without_a_dicom_path_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_patient(tmp_path / "PET")
    (tmp_path / "nifti").mkdir()
    (tmp_path / "nifti/a.nii").touch()
    text = "PET/CT in 3 mL/min, 1 / 2, and/or https://example.org/a."
    assert Redactor({"pet": [tmp_path / "PET"]}).redact(text) == text
    text = f"{tmp_path}/nifti/a.nii is in {tmp_path}/nifti. {tmp_path}/nifti/b.nii does not exist."
    assert Redactor({"data": [tmp_path / "nifti"]}).redact(text) == text


def test_encoded_paths_decode_after_files_are_added(tmp_path):
    for name in NAMES:
        (path := tmp_path / name / ".." / name / name).parent.resolve().mkdir()
        path.touch()
        (encoded,) = encode_paths([path])
        assert name not in encoded and decode_paths([encoded]) == [path]


def test_series_description_is_masked():
    tags = {"PatientName": "Müller^Jörg", "PatientID": "0007730412"}
    assert mask_identifiers("T1 MUELLER 7730412 post", tags) == "T1 [hidden] [hidden] post"
    assert mask_identifiers("FDG PET AC", {"PatientName": "TRIAL-FDG-PET-042"}) == "FDG PET AC"
