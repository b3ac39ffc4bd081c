import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from oncoslice.networks.registry import build_network
from oncoslice.networks.transformers import import_monai
from oncoslice.training.augmentation import extract_patch
from oncoslice.training.cache import CachedCase
from oncoslice.training.losses import compute_softmax_loss
from oncoslice.training.optimizer import Muon
from oncoslice.training.sampling import BatchSampler, SamplingConfig, sample_augmented_patch
from oncoslice.training.trainer import Schedule, to_channels_last, train, use_float32_for_thin_inputs


@pytest.fixture(scope="module")
def cached_case(tmp_path_factory):
    """A case whose only channel is a mask that equals its labels plus 1."""
    case, labels = (
        CachedCase(tmp_path_factory.mktemp("cache") / "0"),
        torch.zeros(20, 30, 25, dtype=torch.uint8),
    )
    labels[5:12, 10:20, 3:9] = 1
    case.write(labels[None] + 1.0, labels)
    return case


@given(st.integers(1, 1000), st.sampled_from([(1.0, 1.0, 1.0), (5.0, 1.0, 1.0)]))
def test_labels_match_the_image_and_batches_are_deterministic(cached_case, step, spacing):
    sampling = SamplingConfig((16, 16, 24), 2, spacing, ("mask",), (0, 2), "standard")
    sample = partial(sample_augmented_patch, [cached_case], sampling)
    with (
        BatchSampler(sample, 2, (0, 0)) as plain,
        BatchSampler(sample, 2, (0, 0), prefetch_count=2) as prefetching,
    ):
        prefetching(step - 1)
        (images, labels), (prefetched_images, _) = plain(step), prefetching(step)
    assert torch.equal(images[:, 0] == 2, labels == 1)
    assert torch.equal(images, prefetched_images)


def test_identity_pose_crops_and_pads_with_zeros(cached_case):
    channels, labels, _ = cached_case.open()
    patch, _ = extract_patch(channels, labels, np.array([3, 16, 13]), np.eye(3), (16, 8, 8))
    assert np.array_equal(patch[0, 5:], channels[0, :11, 12:20, 9:17])
    assert not patch[0, :6].any()


def test_muon_matches_torch():
    torch.manual_seed(0)
    initial, gradients = torch.randn(12, 40), torch.randn(3, 12, 40)
    actual, expected = initial.clone(), initial.clone()
    optimizers = (
        Muon([actual], 0.1, 0.05, False),
        torch.optim.Muon([expected], 0.1, 0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        for matrix, optimizer in zip((actual, expected), optimizers, strict=True):
            matrix.grad = gradient.clone()
            optimizer.step()
    assert (actual - expected).norm() < 0.03 * (expected - initial).norm()


def test_softmax_loss_is_cross_entropy_plus_dice():
    classes = torch.arange(3).repeat(40_000).view(1, 30, 40, 100)
    targets = nn.functional.one_hot(classes).movedim(-1, 1)
    assert compute_softmax_loss(torch.zeros(targets.shape), targets) == pytest.approx(
        np.log(3) + 2 / 3, abs=1e-3
    )
    assert compute_softmax_loss(30.0 * targets, targets) == pytest.approx(0, abs=1e-4)


def test_swinunetr_matches_monai():
    nets = import_monai().networks.nets
    actual = build_network("swinunetr", {"in_channels": 2, "out_channels": 2, "feature_size": 12}).eval()
    expected = nets.SwinUNETR(2, 2, feature_size=12).eval()
    expected.load_state_dict(actual.net.state_dict())
    image = torch.randn(1, 2, 32, 64, 64)
    with torch.no_grad():
        assert torch.allclose(actual(image), expected(image), atol=1e-3)


def fit_line(samples):
    torch.manual_seed(0)
    network, inputs = nn.Linear(3, 1), torch.randn(5, 4, 3)
    train(
        network,
        lambda step: (inputs[step, samples], inputs[step, samples].sum(1, keepdim=True)),
        nn.functional.mse_loss,
        Schedule(steps=5, learning_rate=0.1),
        device=torch.device("cpu"),
        bfloat16=False,
    )
    return network.weight.detach()


def test_two_processes_equal_one_with_twice_the_batch_size(tmp_path):
    program = (
        "import sys, torch; from training.test_trainer import fit_line;"
        "rank, directory = int(sys.argv[1]), sys.argv[2];"
        "store = torch.distributed.FileStore(directory + '/store', 2);"
        "torch.distributed.init_process_group('gloo', store=store, rank=rank, world_size=2);"
        "torch.save(fit_line(slice(2 * rank, 2 * rank + 2)), f'{directory}/{rank}.pt')"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    processes = [
        subprocess.Popen([sys.executable, "-c", program, rank, tmp_path], env=environment) for rank in "01"
    ]
    assert [process.wait(120) for process in processes] == [0, 0]
    for rank in "01":
        assert torch.allclose(torch.load(tmp_path / f"{rank}.pt"), fit_line(slice(4)), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 6, 5), (1, 4, 4), (4, 4, 1), (3, 3, 3)])
@pytest.mark.parametrize(("kind", "stride"), [(nn.Conv3d, 1), (nn.Conv3d, 2), (nn.ConvTranspose3d, 2)])
def test_bfloat16_gradients_of_thin_feature_maps_match_float32(kind, stride, shape):
    torch.manual_seed(0)
    layer = kind(32, 32, 3, stride, 1).to(memory_format=torch.channels_last_3d)
    feature_maps, gradients = to_channels_last(torch.randn(2, 32, *shape)), []
    for bfloat16 in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16), use_float32_for_thin_inputs(layer):
            gradients += torch.autograd.grad(layer(feature_maps).float().square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()
