"""A mutated card or nnU-Net plan must either run or raise an `OncoSliceError`."""

import json
import os
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.foreign_models import create_phantom, write_nnunet

from fuzz.mutations import draw_mutations, list_single_mutations
from oncoslice.core.errors import ModelError, OncoSliceError
from oncoslice.inference.predictor import segment_images
from oncoslice.models import formats
from oncoslice.models.card import ModelCard, Network
from oncoslice.models.store import open_model
from oncoslice.models.weights import load_network, load_state, save_model

SCAN = create_phantom((8, 8, 8))
NAMES = ("card.json", "plans.json", "dataset.json")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    directory = write_nnunet(root, channels=["CT"], widths=(4, 4), patch=(8, 8, 8), scheme="CTNormalization")
    nnunet_model = open_model(directory)
    native_directory = save_model(root / "own", nnunet_model.card, load_state(nnunet_model)).directory
    return {name: (native_directory if name == "card.json" else directory) / name for name in NAMES}


def try_model(path, document):
    """Return whether the model runs with `document` as the content of `path`."""
    original = path.read_bytes()
    path.write_text(json.dumps(document))
    try:
        with pytest.MonkeyPatch.context() as patch, suppress(OncoSliceError):
            patch.setenv("ONCOSLICE_KERNELS", "off")  # Compiling each network would take most of the time.
            model = open_model(path.parent)
            labels = segment_images(model, {model.card.inputs[0].name: SCAN}).segmentation.labels
            return labels.GetSize() == SCAN.GetSize()
        return False
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("name", NAMES)
def test_single_field_mutations(files, name):
    """Test every seventh mutation, which reaches each field twice. FUZZ_STEP=1 tries them all."""
    document = json.loads(files[name].read_bytes())
    assert try_model(files[name], document)
    mutations = list_single_mutations(document)[:: int(os.environ.get("FUZZ_STEP", 7))]
    assert {try_model(files[name], mutation) for mutation in mutations} == {True, False}


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(data=st.data())
def test_multiple_field_mutations(files, name, data):
    try_model(files[name], data.draw(draw_mutations(json.loads(files[name].read_bytes()))))


@given(st.binary(max_size=40) | st.sampled_from([b"[" * 100_000, b"1" * 5000, b"<html>Not found</html>"]))
def test_from_json_rejects_invalid_bytes(content):
    with pytest.raises(ModelError, match="model card"):
        ModelCard.from_json(content, "card.json")


def test_oversized_network_is_rejected_before_allocation(files, monkeypatch):
    model = open_model(files["card.json"].parent)
    channels = {"in_channels": 1, "out_channels": 4}
    for network, message in (
        (Network("compact", {**channels, "widths": [10**5, 10**5]}), "too small"),
        (Network("unet", {**channels, "widths": [4, 4], "depths": [10**9, 1]}), "from 1 to 64"),
    ):
        with pytest.raises(ModelError, match=message):
            load_network(replace(model, card=replace(model.card, network=network)))
    monkeypatch.setattr(formats, "MAX_TEXT_BYTES", 100)
    with pytest.raises(ModelError, match=r"plans\.json is over the limit"):
        open_model(files["plans.json"].parent)
