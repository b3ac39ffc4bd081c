"""The batched inference that GPUs use, run on the CPU."""

from dataclasses import replace

import pytest
import SimpleITK as sitk
import torch
from models.foreign_models import create_phantom

from oncoslice.core.progress import SILENT
from oncoslice.inference import plan
from oncoslice.inference.backends import pytorch
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.sliding_window import TileScores, Tiling, run_sliding_window
from oncoslice.models.weights import load_network

CPU = torch.device("cpu")


@pytest.mark.parametrize("quality", ["draft", "fast", "best"])
def test_batches_give_the_probabilities_of_single_tiles(model, monkeypatch, quality):
    card = model.card.with_preprocessing(patch_size=(12, 12, 12))
    model = replace(model, card=replace(card, network=replace(card.network, mirror_axes=(0, 2))))
    model, batch_sizes = replace(model, weights=model.weights * 2), set()
    images, options = {"t1ce": create_phantom()}, InferenceOptions(quality, "fp32", "cpu")
    expected = segment_images(model, images, options, keep_probabilities=True)
    network = pytorch.load_optimized_network(model, 0)
    network.register_forward_pre_hook(lambda _, inputs: batch_sizes.add(len(inputs[0])))
    monkeypatch.setattr(
        pytorch, "get_gpu_memory", lambda _: 2 * pytorch.ACTIVATION_BYTES_PER_VOXEL * 9 * 12**3
    )
    runner = pytorch.create_runner(network, pytorch.BackendOptions(CPU, "fp32"))
    monkeypatch.setattr(plan, "load_runners", lambda _, fold_count, *__: (runner,) * fold_count)
    actual = segment_images(model, images, options, keep_probabilities=True)
    assert 1 < max(batch_sizes) <= 9 and sitk.GetArrayViewFromImage(expected.segmentation.labels).any()
    torch.testing.assert_close(actual.probabilities, expected.probabilities, atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_constant_tiles_are_predicted_once(batch_size):
    channels, tile_counts = torch.ones(1, 40, 8, 8), []
    channels[:, 18] = 2
    tiling = Tiling.from_overlap((40, 8, 8), (4, 8, 8), 0)
    scores = TileScores(lambda tiles: tile_counts.append(len(tiles)) or tiles, channels, tiling, batch_size)
    actual = torch.cat([slab.clone() for slab in run_sliding_window(scores, tiling, SILENT)], 1)
    assert torch.equal(actual, channels) and sum(tile_counts) == 2


@pytest.mark.parametrize(("scale", "dtype"), [(1, torch.float16), (1e6, torch.float32)])
def test_autocast_is_disabled_after_float16_overflow(model, scale, dtype):
    tiles = scale * torch.randn(2, 3, 8, 8, 8)
    with torch.inference_mode():
        actual = pytorch.TorchForward(load_network(model), CPU, torch.float16)(tiles)
        expected = load_network(model)(tiles)
    assert actual.dtype == dtype and (actual - expected).std() < 0.01 * expected.std()


def test_batch_is_split_when_out_of_memory():
    def double_small_batch(_, inputs, output):
        if len(output) > 2:
            raise torch.OutOfMemoryError
        return 2 * output

    network, tiles = torch.nn.Identity(), torch.randn(7, 1, 2, 2, 2)
    network.register_forward_hook(double_small_batch)
    assert torch.equal(pytorch.TorchForward(network, CPU, torch.float32)(tiles), 2 * tiles)


def test_accumulator_is_on_the_gpu_only_if_it_fits(monkeypatch):
    monkeypatch.setattr(plan, "get_gpu_memory", lambda _: 10**9)
    tiling = Tiling.from_overlap((200, 200, 200), (96, 96, 96), 0.5)
    devices = [plan.assign_device(tiling, torch.device("cuda"), 1, count).device for count in (3, 30)]
    assert devices == ["cuda", "cpu"]
