"""No command loses a file that it did not write, that was edited since, or that is an input."""

import json
import os
import random
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import SimpleITK as sitk

from cohort.cohorts import generate_scan, get_report_times, read_table, write_cases, write_study
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import acquire_file_lock
from oncoslice.core.output_directory import LOCK, RECORD
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.io.write import write_image, write_segmentation
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation

SEGMENTATION = "segmentation.seg.nrrd"


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def skip_worker_and_charts(computed_cases, monkeypatch):
    monkeypatch.setattr("oncoslice.cohort.groups.Grouping.draw_figure", lambda _: None)


@pytest.fixture
def segment(model, cases, out):
    def run_segment(*options, t1ce=cases / "p000/p000_t1ce.nii.gz"):
        return main(["segment", "--model", str(model), "--input", f"t1ce={t1ce}", "-o", str(out), *options])

    return run_segment


def make_correction(seed=0):
    """Return 125 voxels of Core, which is 1 mL, at a position that depends on `seed`."""
    labels = np.zeros((16, 16, 16), np.uint8)
    labels[tuple(slice(start, start + 5) for start in np.unravel_index(seed, (11, 11, 11)))] = 2
    return Segmentation(from_array(labels, generate_scan(0)), (Segment.from_value(2, "Core"),))


def write_user_file(path, text="The user's own"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_kept(directory):
    return {path.name: path.read_bytes() for path in directory.glob("kept-*/*")}


def remove_records(directory):
    """Leave what format 1 stored before it had ownership records."""
    for path in list(directory.rglob(".oncoslice*")):
        path.unlink()


def test_rerun_replaces_unchanged_result_quietly(segment, cases, out, capsys):
    assert segment("--export", "nifti") == segment(t1ce=cases / "p001/p001_t1ce.nii.gz") == 0
    assert list_names(out) == [
        RECORD,
        "figure-1.png",
        "report.html",
        "report.json",
        SEGMENTATION,
        "volumes.csv",
    ]
    assert "kept" not in capsys.readouterr().err


def test_foreign_files_with_result_names_are_kept(segment, out, capsys):
    names = ("report.json", "report.html", "volumes.csv", SEGMENTATION, "segmentation.nii.gz")
    for name in (*names, "notes.txt"):
        write_user_file(out / name, name)
    assert segment("--export", "nifti") == 0
    assert read_kept(out) == {name: name.encode() for name in names}
    assert (out / "notes.txt").exists() and next(out.glob("kept-*")).name in capsys.readouterr().err


@pytest.mark.parametrize("name", [SEGMENTATION, "segmentation.nii.gz"])
@pytest.mark.parametrize("deleted", ["report.html", "report.json", RECORD])
def test_edited_result_is_kept(segment, out, name, deleted):
    segment("--export", "nifti")
    write_image(make_correction().labels, out / name)
    edited = (out / name).read_bytes()
    (out / deleted).unlink()
    assert segment() == 0
    assert read_kept(out)[name] == edited


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_input_with_result_name_is_rejected_before_run(segment, out, tmp_path, link, capsys):
    write_image(generate_scan(1), source := out / "segmentation.nii.gz")
    if link:
        link(source, source := tmp_path / "alias.nii.gz")
    before = read_files(out)
    assert segment("--export", "nifti", t1ce=source) == 1
    assert read_files(out) == before and "is an input" in capsys.readouterr().err
    assert segment(t1ce=source) == 0
    assert before.items() <= read_files(out).items()


def test_link_with_result_name_is_not_written_through(segment, out, tmp_path):
    out.mkdir()
    (out / "volumes.csv").symlink_to(target := write_user_file(tmp_path / "table.csv"))
    assert segment() == 0
    assert target.read_bytes() == read_kept(out)["volumes.csv"] == b"The user's own"


def test_evaluate_rejects_result_directory_and_spares_its_list(segment, out, tmp_path):
    segment()
    before = read_files(out)
    text = f"case,seg\np0,{out / SEGMENTATION}\n"
    case_list = write_user_file(tmp_path / "scores/summary.csv", text)
    command = ["evaluate", "--reference", str(case_list), "--prediction", str(case_list), "-o"]
    assert main([*command, str(out)]) == 1 and read_files(out) == before
    assert main([*command, str(case_list.parent)]) == 0
    assert case_list.read_text() == text and (case_list.parent / "oncoslice-summary.csv").exists()


def test_second_run_at_once_is_rejected(segment, run, out, capsys):
    with acquire_file_lock(out / LOCK, ""):
        assert segment() == run() == 1
    assert capsys.readouterr().err.count("Another run is writing") == 2


def test_failed_export_leaves_result_and_other_exports(segment, run, out, tmp_path, monkeypatch, capsys):
    from oncoslice.imaging.io.export import WRITERS

    study = write_study(tmp_path / "export/p1", ["T1 +C"], size=16)
    with monkeypatch.context() as patch:
        patch.setitem(WRITERS, "seg", lambda *_: int("the cause"))
        assert segment("--export", "seg,nifti", t1ce=study / "SE1") == 1
        assert "the cause" in capsys.readouterr().err
        assert {SEGMENTATION, "segmentation.nii.gz"} < {
            *json.loads((out / "report.json").read_text())["files"]
        }
        assert run("--export", "seg", source=study.parent, output=tmp_path / "cohort") == 0
    (row,) = read_table(tmp_path / "cohort").values()
    assert row["status"] == "ok" and "the cause" in row["warnings"] and "the cause" in capsys.readouterr().err
    assert run("--export", "seg", source=study.parent, output=tmp_path / "cohort") == 0
    assert (tmp_path / "cohort" / row["case"] / "segmentation.seg.dcm").exists()


def test_user_directories_named_original_and_review_are_untouched(run, out):
    write_image(generate_scan(1), out / "p1/original/t1ce.nii.gz")
    write_segmentation(make_correction(5), out / "p1/review" / SEGMENTATION)
    case_list = write_user_file(out / "cases.csv", "case,t1ce\np1,p1/original/t1ce.nii.gz\n")
    before = read_files(out)
    assert run(source=case_list) == 0 and read_table(out)["p1"]["reviewed"] == "false"
    review.accept_case(out, "p1", make_correction())
    assert run(source=case_list) == 0
    assert [read_table(out)["p1"][key] for key in ("reviewed", "volumes_ml.Core")] == ["true", "1.0"]
    review.withdraw_review(out, "p1")
    assert read_table(out)["p1"]["reviewed"] == "false" and before.items() <= read_files(out).items()


def test_cohort_keeps_user_tables_and_rejects_list_with_table_name(run, cases, out, capsys):
    text = f"case,t1ce\np1,{cases}/p000/p000_t1ce.nii.gz\n"
    for name in ("cohort.csv", "inputs.csv"):
        write_user_file(out / name, text)
    assert run(source=out / "cohort.csv") == 1 and list_names(out) == ["cohort.csv", "inputs.csv"]
    assert run() == 0 and read_kept(out) == dict.fromkeys(("cohort.csv", "inputs.csv"), text.encode())
    assert next(out.glob("kept-*")).name in capsys.readouterr().err
    assert run(output=cases / "p000") == 1


def test_edit_is_adopted_without_report(run, out):
    run()
    write_segmentation(make_correction(), out / "p000" / SEGMENTATION)
    (out / "p000/report.json").unlink()
    run()
    assert [read_table(out)["p000"][key] for key in ("corrected", "volumes_ml.Core")] == ["true", "1.0"]
    assert not list(out.rglob("kept-*"))


def test_second_batch_adds_rows_and_replaces_no_other_case(run, out, tmp_path, capsys):
    run()
    write_image(generate_scan(50), tmp_path / "second/q1/t1ce.nii.gz")
    assert run(source=tmp_path / "second") == 0
    assert {name: row["status"] for name, row in read_table(out).items()} == dict.fromkeys(
        ("p000", "p001", "p002", "q1"), "ok"
    )
    write_image(generate_scan(51), tmp_path / "third/p000/t1ce.nii.gz")
    before = read_files(out)
    assert run(source=tmp_path / "third") == 1 and read_files(out) == before
    assert "another batch" in capsys.readouterr().err


def test_reviewed_cohort_without_records_resumes(run, out):
    run()
    first = (out / "p001" / SEGMENTATION).read_bytes()
    review.accept_case(out, "p001", make_correction())
    remove_records(out)
    write_user_file(out / "p002/review/notes.txt")
    before, rows = get_report_times(out), read_table(out)
    write_user_file(out / "summary.csv")
    assert run() == 0
    assert read_table(out) == rows and before.items() <= get_report_times(out).items()
    assert read_kept(out)["summary.csv"] == b"The user's own" and "inputs.csv" not in read_kept(out)
    review.withdraw_review(out, "p001")
    assert (out / "p001" / SEGMENTATION).read_bytes() == first


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("is_cohort", [False, True])
def test_random_sequence_loses_no_user_content(segment, run, out, tmp_path, monkeypatch, is_cohort, seed):
    rng, numbers, expected = random.Random(seed), count(1), {}
    source = write_cases(tmp_path / "batch", 1)
    result = out / "p000" if is_cohort else out
    names = [
        "report.html",
        "volumes.csv",
        "segmentation.nii.gz",
        "segmentation.json",
        "cohort.csv",
        "notes.txt",
    ]
    names += [f"{role}/{name}" for role in ("original", "review") for name in (SEGMENTATION, "volumes.csv")]

    def edit_file(path, write):
        if path.is_file():  # The user may overwrite their own content.
            expected.pop(path.read_bytes(), None)
        write(path)
        expected[path.read_bytes()] = path

    def run_command():
        options = rng.choice([(), ("--export", "nifti")])
        sitk.WriteImage(generate_scan(rng.randrange(1, 4)), source / "p000/p000_flair.nii.gz")
        return run(*options, source=source) if is_cohort else segment(*options)

    def run_killed():
        calls, action = iter(range(rng.randrange(16))), rng.choice(commands)

        def make_fatal(function):
            def call(*arguments, **options):
                if next(calls, None) is None:
                    raise Killed
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("replace", "rename"):
                patch.setattr(os, name, make_fatal(getattr(os, name)))
            action()

    def accept_correction():
        review.accept_case(out, "p000", rng.choice([None, make_correction(next(numbers))]))

    def write_foreign_file():
        path = rng.choice([out, result, result]) / rng.choice(names)
        edit_file(path, lambda path: write_user_file(path, f"User content {next(numbers)}"))

    def edit_segmentation():
        edit_file(
            result / SEGMENTATION, lambda path: write_segmentation(make_correction(next(numbers)), path)
        )

    def delete_file():
        (result / rng.choice(["report.json", RECORD])).unlink(missing_ok=True)

    commands = [
        run_command,
        *[run_command, accept_correction, lambda: review.withdraw_review(out, "p000")] * is_cohort,
    ]
    actions = [*commands, run_command, run_killed, write_foreign_file, edit_segmentation, delete_file]
    assert run_command() == 0
    for step in range(30):
        with suppress(InputError):
            rng.choice([*actions, write_foreign_file])()
        present = set(read_files(out).values())
        assert not [path for content, path in expected.items() if content not in present], step
    assert expected
