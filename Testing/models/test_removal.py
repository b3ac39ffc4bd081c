"""Removing a model deletes its card and weights, and nothing else."""

import shutil
from dataclasses import replace

import pytest

from oncoslice.cli.main import main
from oncoslice.core.errors import ModelError
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import list_models, open_model, remove_model


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


@pytest.fixture
def variants(model, tmp_path):
    for name in "ab":
        shutil.copytree(model.directory, tmp_path / "pair" / name)
        (tmp_path / "pair" / name / "card.json").write_text(replace(model.card, name=name).to_json())
    InstallRequest(str(tmp_path / "pair")).run()


def test_user_files_survive_removal_and_reinstallation(model, store, capsys):
    InstallRequest(str(model.directory)).run()
    write_files(store / "tiny", names := {"notes.txt", ".hidden", "runs/a.nrrd", "weights-1.safetensors"})
    assert main(["models", "remove", "tiny"]) == 0
    assert f"kept in {store / 'tiny'}" in capsys.readouterr().err
    assert list_files(store / "tiny") - {".oncoslice.json"} == names
    with pytest.raises(ModelError, match="no model named 'tiny'"):
        open_model("tiny")
    with pytest.raises(ModelError, match="not installed"):
        remove_model("tiny")

    InstallRequest(str(model.directory)).run()
    assert open_model("tiny").card.title == "Tiny"
    assert all((store / "tiny" / name).read_text() == name for name in names)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_directory_without_user_files_is_removed(model, store, is_corrupt):
    InstallRequest(str(model.directory)).run()
    if is_corrupt:
        (store / "tiny/card.json").write_text("{")
    assert remove_model("tiny") == []
    assert list(store.iterdir()) == []


def test_variants_are_removed_singly_or_together(variants, store):
    remove_model("pair/a")
    assert [item.card.name for item in list_models() if item.directory.is_relative_to(store)] == ["pair/b"]
    remove_model("pair")
    assert list(store.iterdir()) == []


def test_user_files_and_copies_beside_variants_are_kept(variants, store):
    shutil.copytree(store / "pair/a", store / "pair/backup")
    write_files(store / "pair", ["notes.txt", "b/notes.txt"])
    expected = {"notes.txt", "b/notes.txt", "backup/card.json", "backup/weights.safetensors"}
    remove_model("pair")
    assert {name for name in list_files(store / "pair") if ".oncoslice" not in name} == expected


def test_foreign_model_copied_by_hand_is_kept(store):
    write_files(store / "mine", names := {"plans.json", "fold_0/checkpoint_final.pth"})
    with pytest.raises(ModelError, match="by hand, so it was not removed"):
        remove_model("mine")
    assert list_files(store / "mine") == names


@pytest.mark.parametrize("link", ["linked", "linked/variant"])
def test_link_is_removed_without_its_target(model, store, link):
    (store / link).parent.mkdir(parents=True)
    (store / link).symlink_to(model.directory)
    expected = list_files(model.directory)
    remove_model(link)
    assert (list_files(model.directory), list(store.iterdir())) == (expected, [])
