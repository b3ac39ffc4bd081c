"""Ownership of the files that are not part of a result: models, exports, single files and training runs."""

import json
import os
from contextlib import suppress

import pytest
from cohort.cohorts import write_model
from cohort.test_ownership import Killed, make_correction, read_kept, write_user_file
from headneck.test_suv import write_pet
from training.phantoms import write_cases

from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.core.output_directory import RECORD, OutputDirectory, reserve_directory
from oncoslice.reports.exports import write_exports
from oncoslice.reports.folder import write_result
from oncoslice.results import Result


def publish_text(directory, text):
    with OutputDirectory(directory, "test").write_files(last="a") as staging:
        for name in ("a", "b", "nested/c"):
            write_user_file(staging / name, text)


@pytest.mark.parametrize("replace_count", range(5))
def test_kill_at_any_step_keeps_ownership(tmp_path, monkeypatch, replace_count):
    publish_text(tmp_path, "first")
    write_user_file(tmp_path / "b", "edited")
    calls, replace = iter(range(replace_count)), os.replace

    def replace_or_kill(*paths):
        if next(calls, None) is None:
            raise Killed
        replace(*paths)

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(os, "replace", replace_or_kill)
        publish_text(tmp_path, "second")
    if (tmp_path / "a").exists():
        assert (tmp_path / "a").read_text() == (tmp_path / "nested/c").read_text()
    publish_text(tmp_path, "third")
    assert read_kept(tmp_path) == {"b": b"edited"}


def test_record_of_newer_format_is_rejected(tmp_path):
    write_user_file(tmp_path / RECORD, '{"format": 2}')
    with pytest.raises(InputError, match="Update OncoSlice"):
        publish_text(tmp_path, "first")


def test_listed_names_cannot_reach_outside_directory(tmp_path):
    outside, directory = write_user_file(tmp_path / "outside"), tmp_path / "out"
    write_result(Result("Title", "First"), directory)
    report = json.loads((directory / "report.json").read_text()) | {"files": ["../outside", "..", "."]}
    write_user_file(directory / "report.json", json.dumps(report))
    write_result(Result("Title", "Second"), directory)
    assert outside.exists() and "report.json" in read_kept(directory)


def test_failed_run_leaves_no_directory(tmp_path):
    with suppress(Killed), reserve_directory(tmp_path / "new/out"):
        raise Killed
    assert not list(tmp_path.iterdir())


def test_save_model_keeps_foreign_files_and_replaces_its_own(tmp_path):
    write_user_file(tmp_path / "weights.safetensors")
    write_model(tmp_path)
    write_model(tmp_path, seed=1)
    assert read_kept(tmp_path) == {"weights.safetensors": b"The user's own"}


def test_panel_export_keeps_edited_file_and_reports_it(tmp_path):
    arguments = (make_correction(), tmp_path, ["nifti"], None, None)
    assert write_exports(*arguments)[1] == []
    write_user_file(tmp_path / "segmentation.nii.gz")
    paths, (warning,) = write_exports(*arguments)
    assert all(path.is_file() for path in paths) and next(tmp_path.glob("kept-*")).name in warning


def test_suv_keeps_foreign_file_and_replaces_same_volume(tmp_path):
    command = ["suv", str(write_pet(tmp_path / "pet")), "-o", str(write_user_file(tmp_path / "suv.nrrd"))]
    assert main(command) == main(command) == 0
    assert read_kept(tmp_path) == {"suv.nrrd": b"The user's own"}


def test_training_keeps_user_files(tmp_path):
    data, directory = write_cases(tmp_path / "data", 3), tmp_path / "model"
    names = ["curves.png", "validation/references.csv", ".training/notes/a.txt", "other/.staging-notes/a.txt"]
    for name in names:
        write_user_file(directory / name, name)
    options = ["--steps", "1", "--batch", "1", "--patch", "32", "32", "32"]
    assert main(["train", str(data), "-o", str(directory), *options]) == 0
    contents = {path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    assert {name.encode() for name in names} <= contents
