"""Installing, opening and removing models, and rejecting invalid files."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import SimpleITK as sitk
import torch
from models.foreign_models import BRATS_REGIONS, create_phantom, write_nnunet, write_raidionics

from oncoslice.cli.main import main
from oncoslice.core.errors import InputError, ModelError
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import segment_images
from oncoslice.models.request import InstallRequest
from oncoslice.models.selection import ModelCriteria, list_candidates, select_model, select_variant
from oncoslice.models.store import open_model, remove_model


def create_zip(directory):
    return shutil.make_archive(directory.parent / "packed", "zip", directory.parent, directory.name)


def assert_rejected(source, message, store):
    with pytest.raises(ModelError, match=message):
        InstallRequest(str(source)).run()
    assert not list(store.iterdir())


def test_labels_are_equal_for_every_kind_of_source(tmp_path, store, capsys):
    directory = write_nnunet(tmp_path, labels=BRATS_REGIONS, folds=(0, 1), patch=(24, 24, 24))
    archive = create_zip(directory.parent)
    assert main(["models", "install", archive, "--name", "mine"]) == 0
    images = {"T1ce": create_phantom((20, 20, 20)), "FLAIR": create_phantom((20, 20, 20), seed=1)}
    options = InferenceOptions("best")
    sources = (directory, directory.parent, directory / "fold_0", archive, "mine")
    assert (
        len({sitk.Hash(segment_images(open_model(s), images, options).segmentation.labels) for s in sources})
        == 1
    )
    assert open_model("mine").card.meanings == {
        "flair_hyperintensity": 1,
        "non_enhancing_core": 2,
        "enhancing": 3,
    }
    assert main(["models", "list"]) == 0 and "mine: Dataset900_Random" in capsys.readouterr().out
    assert main(["models", "install", archive, "--name", "mine"]) == 1
    assert main(["models", "remove", "mine"]) == 0 and not list(store.iterdir())


def test_ambiguous_variants_are_rejected(tmp_path):
    write_nnunet(tmp_path, name="2d", patch=(24, 24), spacing=(1, 1))
    parent = write_nnunet(tmp_path).parent
    with pytest.raises(ModelError, match=r"several models.*__2d.*__3d_fullres"):
        select_variant(parent, ["t1ce", "flair"])
    names = InstallRequest(str(parent)).run().measurements["installed"]
    assert [open_model(name).card.preprocessing.patch_size[0] for name in names] == [1, 16]


def test_select_variant_prefers_most_inputs(tmp_path):
    write_raidionics(tmp_path / "Postop" / "t1c", sequences=("T1-CE",))
    write_raidionics(tmp_path / "Postop" / "t1c_t1w_t1d", diffloader_pairs="0,1")
    InstallRequest(create_zip(tmp_path / "Postop"), "postop").run()
    assert select_variant("postop", ["t1ce", "flair"]).card.name == "postop/t1c"
    assert select_variant("postop", ["T1-w", "t1ce"]).card.name == "postop/t1c_t1w_t1d"


def test_select_model_filters_and_ranks_only_default_models(model, store, card):
    changes = {"a": {}, "b": {"title": "Longer"}, "manual": {"automatic": False}, "late": {"stages": ("x",)}}
    for name, change in changes.items():
        directory = shutil.copytree(model.directory, store / name)
        (directory / "card.json").write_text(replace(card, name=name, task="own", **change).to_json())
    criteria = ModelCriteria("own", stage="y")
    assert [candidate.card.name for candidate in list_candidates(criteria)] == ["a", "b"]
    assert select_model(None, criteria).card.name == "a"
    assert select_model(None, replace(criteria, rank=lambda card: (len(card.title),))).card.name == "b"
    assert select_model("manual", criteria).card.name == "manual"
    assert select_model(None, replace(criteria, task="other")) is None
    assert (
        select_model(None, replace(criteria, task="other", modalities=[("mr", "mask", "mr")])).card.name
        == "a"
    )
    strict = replace(criteria, check=lambda card: card.check_inputs(["flair"]))
    assert select_model(None, strict) is None
    with pytest.raises(InputError, match="also needs t1ce"):
        select_model("a", strict)


@pytest.mark.parametrize("name", ["..", "", "glioma/..", "absent"])
def test_only_installed_models_are_removed(model, store, name):
    InstallRequest(str(model.directory)).run()
    with pytest.raises(ModelError, match="not removed"):
        remove_model(name)
    assert open_model("tiny").directory == store / "tiny"


class CodeExecutingPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_checkpoint_never_runs_code(tmp_path, store):
    directory = write_nnunet(tmp_path)
    torch.save(
        {"network_weights": {}, "log": CodeExecutingPayload(tmp_path / "ran")},
        directory / "fold_0/checkpoint_final.pth",
    )
    assert_rejected(directory, "refers to the Python object", store)
    assert not (tmp_path / "ran").exists()


def test_corrupt_second_fold_installs_nothing(tmp_path, store):
    checkpoint = write_nnunet(tmp_path, folds=(0, 1)) / "fold_1/checkpoint_final.pth"
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert_rejected(checkpoint.parents[1], "fold_1.*truncated", store)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"inherits_from"', '"previous_stage": "3d_lowres", "inherits_from"', "cascade"),
        ('"inherits_from": "base"', '"inherits_from": "3d_fullres"', "inherits from itself"),
        ("resample_data_or_seg_to_shape", "resample_custom", "resample_custom"),
        ('"order": 3', '"order": 2', "resampler's settings"),
        ("dynamic_network_architectures.architectures.unet.PlainConvUNet", "shutil.which", "shutil.which"),
        ("torch.nn.LeakyReLU", "torch.nn.GELU", "GELU"),
        ('"conv_bias"', '"nonlin_first": true, "conv_bias"', "nonlin_first"),
        ("ZScoreNormalization", "MyNormalization", "MyNormalization"),
        ("[8, 16, 16]", "[8, 16, 3200000]", "does not fit"),
        ('"patch_size"', '"size"', "'patch_size' is missing"),
        ("}}", "", "cannot be used"),
    ],
)
def test_install_names_unsupported_plan_setting(tmp_path, store, old, new, message):
    plans = write_nnunet(tmp_path) / "plans.json"
    plans.write_text(plans.read_text().replace(old, new))
    assert_rejected(plans.parent, message, store)


def test_install_rejects_invalid_zip(tmp_path, store, model):
    original = Path(create_zip(model.directory))
    (tmp_path / "cut.zip").write_bytes(original.read_bytes()[:-200])
    assert_rejected(tmp_path / "cut.zip", "truncated", store)
    for member, message in {
        "../out.json": "leads out",
        "C:\\out.json": "leads out",
        "a/plans.pkl": "v1",
    }.items():
        with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
            archive.writestr(member, json.dumps({}))
        assert_rejected(tmp_path / "bad.zip", message, store)
    assert not list(tmp_path.rglob("out.json"))


def test_install_rejects_invalid_onnx(tmp_path, store):
    import onnx

    directory = write_raidionics(tmp_path / "model")
    path = directory / "fold_0/model.onnx"
    original, network = path.read_bytes(), onnx.load(path)
    network.graph.node[0].domain = "someone.else"
    onnx.save(network, path)
    assert_rejected(directory, "someone.else", store)
    onnx.save(onnx.load_model_from_string(original), path, save_as_external_data=True, location="weights.bin")
    assert_rejected(directory, "data in other files", store)
    path.write_bytes(original[: len(original) // 2])
    assert_rejected(directory, "truncated", store)
