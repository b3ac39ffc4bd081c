import pytest

from oncoslice.imaging.segment import Segment
from oncoslice.models.card import Input, ModelCard, Network, Normalization, Outputs, Preprocessing


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """An empty store for each test."""
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "models"


@pytest.fixture
def card():
    return ModelCard(
        name="tiny",
        title="Tiny",
        inputs=(
            Input("t1ce", normalization=Normalization("robust")),
            Input("flair", required=False, normalization=Normalization("robust")),
            Input("brain", "mask", required=False),
        ),
        segments=(Segment.from_value(1, "One"), Segment.from_value(300, "Other")),
        network=Network("unet", {"in_channels": 3, "out_channels": 3, "widths": [8, 16]}, mirror_axes=(2,)),
        preprocessing=Preprocessing(spacing=(1.5, 1.5, 1.5), crop="mask", mask_input="brain"),
        outputs=Outputs("softmax", (0, 1, 300), masked=True),
        trained_on="Nothing",
        validated_on="Nothing either",
        license="Apache-2.0",
    )


@pytest.fixture
def model(tmp_path, card):
    import torch

    from oncoslice.models.weights import save_model
    from oncoslice.networks.registry import build_network

    torch.manual_seed(0)
    return save_model(
        tmp_path / "tiny", card, build_network("unet", card.network.options).state_dict(), half=True
    )
