"""Blending of features instead of logits."""

from dataclasses import replace

import pytest
import torch
from models.foreign_models import create_phantom

from oncoslice.imaging.segment import Segment
from oncoslice.inference import feature_blending, plan, predictor
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.runner import clear_network_cache
from oncoslice.models.card import Outputs
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network


@pytest.mark.parametrize("kernels", ["on", "off"])
def test_blended_features_give_the_probabilities_of_blended_logits(tmp_path, monkeypatch, card, kernels):
    monkeypatch.setenv("ONCOSLICE_KERNELS", kernels)
    network = replace(card.network, options=card.network.options | {"out_channels": 13})
    segments = tuple(Segment.from_value(value, str(value)) for value in range(1, 13))
    card = replace(card, network=network, segments=segments, outputs=Outputs("softmax", tuple(range(13))))
    state = build_network("unet", network.options).state_dict()
    model = save_model(tmp_path, card.with_preprocessing(patch_size=(16, 16, 16)), state)
    arguments = model, {"t1ce": create_phantom()}, InferenceOptions("best", "fp32", "cpu")
    assert plan.InferencePlan.from_model(model, arguments[2], torch.device("cpu"), "best", True).head
    actual = predictor.segment_images(*arguments, keep_probabilities=True)
    monkeypatch.setattr(feature_blending, "MIN_CLASSES_PER_FEATURE", float("inf"))
    clear_network_cache()
    expected = predictor.segment_images(*arguments, keep_probabilities=True)
    torch.testing.assert_close(actual.probabilities, expected.probabilities, atol=1e-4, rtol=0)
