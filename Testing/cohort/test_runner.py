import errno
import json
import os
import shutil

import pytest
import SimpleITK as sitk

from cohort.cohorts import (
    SECRETS,
    generate_scan,
    get_report_times,
    read_output_files,
    read_table,
    run_cohort,
    write_model,
    write_study,
)
from oncoslice.cli.main import main
from oncoslice.cohort.request import CohortRequest
from oncoslice.core.deidentification import deidentify
from oncoslice.core.errors import CancelledError
from oncoslice.core.progress import Progress
from oncoslice.datasets.cohort_directory import acquire_cohort_lock
from oncoslice.datasets.discovery import find_masks
from oncoslice.jobs import pool


def list_recomputed(run, out, *options):
    before = get_report_times(out)
    assert run(*options) == 0
    return [name for name, time in sorted(get_report_times(out).items()) if time != before.get(name)]


def test_case_equals_single_run_and_corrupt_case_fails_alone(run, model, cases, out, tmp_path, capsys):
    bad = cases / "p001/p001_t1ce.nii.gz"
    bad.write_bytes(bad.read_bytes()[:500])
    assert run() == 0
    console = capsys.readouterr()
    assert console.out.index("t1ce   p002_t1ce.nii.gz") < console.out.index("s left")
    assert "Failed: p001" in console.err
    rows = read_table(out)
    assert [row["status"] for row in rows.values()] == ["ok", "failed", "ok"]
    assert "truncated" in rows["p001"]["error"] and rows["p001"]["volumes_ml.Rim"] == ""
    assert not (out / "p001").exists()

    inputs = [f"{name}={cases}/p002/p002_{name}.nii.gz" for name in ("t1ce", "flair")]
    assert main(["segment", "--model", str(model), "--input", *inputs, "-o", str(tmp_path / "one")]) == 0
    name = "segmentation.seg.nrrd"
    assert (tmp_path / "one" / name).read_bytes() == (out / "p002" / name).read_bytes()
    volume = json.loads((tmp_path / "one/report.json").read_bytes())["volumes_ml"]["Rim"]
    assert float(rows["p002"]["volumes_ml.Rim"]) == volume > 0
    assert [rows["p002"][key] for key in ("reviewed", "model", "validated_on")] == [
        "false",
        "tiny",
        "Nothing either",
    ]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.index("p001") < page.index("p000") and page.count("image/jpeg") == 2


def test_only_changed_cases_are_recomputed(run, cases, out, tmp_path):
    assert list_recomputed(run, out) == ["p000", "p001", "p002"]
    assert list_recomputed(run, out) == []
    os.utime(cases / "p000/p000_t1ce.nii.gz")
    sitk.WriteImage(generate_scan(99), cases / "p001/p001_flair.nii.gz")
    assert list_recomputed(run, out) == ["p001"]
    (out / "p000/volumes.csv").unlink()
    (out / "p002/segmentation.seg.nrrd").write_text("NRRD0004")
    assert list_recomputed(run, out) == ["p000", "p002"]
    moved = shutil.copytree(cases, tmp_path / "moved")
    assert list_recomputed(lambda: run(source=moved), out) == []
    assert len(list_recomputed(run, out, "--precision", "fp32")) == 3
    assert list_recomputed(run, out, "--precision", "fp32", "--model", write_model(tmp_path / "same")) == []
    assert (
        len(list_recomputed(run, out, "--precision", "fp32", "--model", write_model(tmp_path / "same", 1)))
        == 3
    )


def test_failed_rerun_keeps_earlier_result_and_reports_failure(run, cases, out):
    run()
    before = (out / "p001/report.json").read_bytes()
    (cases / "p001/p001_t1ce.nii.gz").write_text("gone")
    run()
    assert (out / "p001/report.json").read_bytes() == before
    assert (
        read_table(out)["p001"]["status"] == "failed" and "earlier result" in read_table(out)["p001"]["error"]
    )
    assert [case.name for case in find_masks(out).cases] == ["p000", "p002"]
    summary = (out / "cohort.csv").read_bytes()
    assert run("--model", "mistyped") == 1
    assert (out / "cohort.csv").read_bytes() == summary


def test_case_names_are_escaped_in_paths_and_tables(run, cases, out):
    names = ["=1+1", "../<b>up", "A", "a", "cohort.csv", ".hid"]
    (cases / "list.csv").write_text("case,t1ce\n" + "".join(f"{n},p000/p000_t1ce.nii.gz\n" for n in names))
    assert run(source=cases / "list.csv") == 0
    assert list(read_table(out)) == ["'=1+1", *names[1:]]
    assert len({name.lower() for name in get_report_times(out) if name[0] != "."}) == 6
    assert {path.name for path in out.parent.iterdir()} == {"cases", "out"}
    assert "<b>up" not in (out / "report.html").read_text(encoding="utf-8")


def test_conflicting_output_is_rejected(run, cases, out, capsys):
    assert run(output=cases) == 1
    (out / "p001").mkdir(parents=True)
    (out / "p001/segmentation.seg.nrrd").write_text("mine")
    assert run() == 0
    assert (out / "p001/segmentation.seg.nrrd").read_text() == "mine"
    assert run_cohort("glioma", cases, "-o", out) == 1
    with acquire_cohort_lock(out):
        assert run() == 1
    errors = capsys.readouterr().err
    assert all(
        text in errors for text in ("of their own", "no cohort wrote", "a segment cohort", "Another run")
    )
    assert run(output=cases / "results") == run(output=cases / "results") == 0
    assert list(read_table(cases / "results")) == ["p000", "p001", "p002"]


def test_run_interrupted_at_any_rename_resumes_to_same_output(run, out, tmp_path, monkeypatch):
    run(output=tmp_path / "unbroken")
    original_function = os.replace
    for allowed in range(1, 100):
        calls = iter(range(allowed))

        def replace(*paths, calls=calls):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            original_function(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace)
            status = run()
        for report in out.glob("*/report.json"):
            assert all((report.parent / name).is_file() for name in json.loads(report.read_bytes())["files"])
        if status == 0:
            break
    assert allowed > 7 and read_output_files(out) == read_output_files(tmp_path / "unbroken")


def test_cancelled_run_lists_remaining_cases(model, cases, out):
    def cancel(event):
        if event.message.startswith("1 of 3"):
            raise CancelledError

    with pytest.raises(CancelledError):
        CohortRequest("segment", cases, out, {"model": model}).run(Progress(cancel))
    assert ["not been run" in row["error"] for row in read_table(out).values()] == [False, True, True]


def test_worker_crash_fails_one_case(model, cases, out, monkeypatch):
    original_function = pool.Worker.send_command

    def send_command(worker, **arguments):
        if (out / "p001").exists():
            worker.process.kill()
        original_function(worker, **arguments)

    monkeypatch.setattr(pool.Worker, "send_command", send_command)
    assert CohortRequest("segment", cases, out, {"model": model}).run().measurements["cases_ok"] == 2
    assert "memory runs out" in read_table(out)["p002"]["error"]


def test_outputs_contain_no_identifiers(run, out, tmp_path, capsys):
    export = tmp_path / "export"
    for number in (1, 2):
        directory = export / f"LINDQVIST_ASTRID_7730412{number}"
        write_study(directory, ["T1 +C", "FLAIR"], size=16, PatientID=f"7730412{number}")
        for path in list(directory.glob("*/*")):  # A series may be spread over directories.
            (directory / path.name[-1]).mkdir(exist_ok=True)
            path.rename(directory / path.name[-1] / f"LINDQVIST.MR.{path.parent.name}.{path.name}.IMA")
    truncated = next(directory.glob("3/*SE1*"))
    truncated.write_bytes(truncated.read_bytes()[:-100])
    assert run(source=export) == 0
    assert sorted(row["status"] for row in read_table(out).values()) == ["failed", "ok"]
    assert "truncated" in (out / "cohort.csv").read_text()
    texts = [*capsys.readouterr(), *(f"{p} {p.is_file() and p.read_bytes()}" for p in out.rglob("*"))]
    assert not [secret for secret in SECRETS for text in texts if secret in text]

    (case,) = find_masks(out).cases
    assert sitk.ReadImage(case.mask).GetSize() == (16, 16, 16)
    assert run("--identifiers", source=export) == 0
    assert "LINDQVIST_ASTRID_77304121" in read_table(out)


def test_exports_reference_series_and_can_be_added_later(run, model, out, tmp_path, monkeypatch):
    import pydicom

    export = write_study(tmp_path / "export/p1", ["FLAIR", "T1 +C"], size=16)
    run("--identifiers", source=export.parent)
    created = json.loads((out / "p1/report.json").read_bytes())["created"]
    assert run("--identifiers", "--export", "seg,nifti", source=export.parent) == 0
    report = json.loads((out / "p1/report.json").read_bytes())
    assert report["created"] == created and {"segmentation.seg.dcm", "segmentation.nii.gz"} < {
        *report["files"]
    }

    inputs = [f"flair={export}/SE1", f"t1ce={export}/SE2"]
    single_output = tmp_path / "single/p1"
    assert (
        main(
            [
                "segment",
                "--model",
                str(model),
                "--input",
                *inputs,
                "--export",
                "seg",
                "-o",
                str(single_output),
            ]
        )
        == 0
    )
    for directory in (single_output, out / "p1"):
        referenced = pydicom.dcmread(directory / "segmentation.seg.dcm").ReferencedSeriesSequence[0]
        assert referenced.SeriesInstanceUID == pydicom.dcmread(export / "SE2/IM0").SeriesInstanceUID

    (export / "RS").mkdir()
    for target in (export / "RS/x", tmp_path / "single/p1.dcm"):
        shutil.copyfile(single_output / "segmentation.seg.dcm", target)
    shutil.rmtree(single_output)
    with deidentify({}, identifiers=True):
        (nested,), (flat,) = (
            find_masks(directory).cases for directory in (export.parent, single_output.parent)
        )
    assert (nested.mask, sorted(nested.images)) == (export / "RS/x", ["se1", "se2"])
    assert (flat.name, flat.mask.name) == ("p1", "p1.dcm")
