import json
import subprocess
import sys

import pytest

from oncoslice.core.errors import ModelError
from oncoslice.models.card import ModelCard
from oncoslice.models.store import open_model
from oncoslice.models.weights import load_network
from oncoslice.networks.agunet import AGUNet


def test_saved_card_round_trips(model, card):
    assert open_model(model.directory).card == card
    assert repr(model) == "Model(name='tiny', task='segmentation', inputs=['t1ce', 'flair', 'brain'])"
    assert card.get_provenance()["validated_on"] == "Nothing either"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "later": 1}, "has format 2.*Update OncoSlice"),
        ({"colour": 1}, "unknown field 'colour'"),
        ({"starter": "yes"}, "card.starter must be of type bool"),
        ({"inputs": [{"name": "a", "modality": "x-ray"}]}, r"inputs\[0\].modality is 'x-ray'"),
        ({"inputs": [{}]}, "lacks the field 'name'"),
        ({"outputs": {"values": [0, 7]}}, "outputs.values must be among its segments"),
        ({"preprocessing": {"spacing": [1, 0, 1]}}, "spacing must be positive"),
        ({"preprocessing": {"spacing": [1, 1]}}, "must have 3 values"),
    ],
)
def test_from_json_names_invalid_field(card, change, message):
    with pytest.raises(ModelError, match=message):
        ModelCard.from_json(json.dumps(json.loads(card.to_json()) | change), "card.json")


def test_load_network_rejects_truncated_or_mismatched_weights(model):
    text = (model.directory / "card.json").read_text()
    (model.directory / "card.json").write_text(
        text.replace('"out_channels": 3', '"out_channels": 3000000000')
    )
    with pytest.raises(ModelError, match="does not fit"):
        load_network(open_model(model.directory))
    model.weights[0].write_bytes(model.weights[0].read_bytes()[:-9])
    with pytest.raises(ModelError, match="damaged"):
        load_network(model)


def test_agunet_parameter_count_matches_published_file():
    expected = 74_795_300 / 4  # The three-input model.onnx, in float32.
    assert sum(value.numel() for value in AGUNet(3, 2).state_dict().values()) == pytest.approx(expected, 2e-3)


def test_model_selection_does_not_import_torch():
    modules = "oncoslice.models.selection, oncoslice.models.request, oncoslice.inference.request"
    code = f"import sys, {modules}; oncoslice.models.store.list_models(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
