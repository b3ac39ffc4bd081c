"""The paper's preset and comparison, and the transformers' fast path against MONAI."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from oncoslice.cli.main import main
from oncoslice.core.progress import SILENT
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.synthetic import Ellipsoid, render_ellipsoids
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segment import Segment
from oncoslice.inference.runner import load_runners
from oncoslice.inference.sliding_window import TileScores, Tiling, run_sliding_window
from oncoslice.models.card import Input, ModelCard, Network, Outputs
from oncoslice.models.store import open_model
from oncoslice.models.weights import save_model
from oncoslice.networks.transformers import import_monai
from oncoslice.training.trainer import Schedule

monai = import_monai()
nets, sliding_window_inference = monai.networks.nets, monai.inferers.sliding_window_inference

MONAI_NETWORKS = {
    "unetr": (
        lambda: nets.UNETR(2, 2, (32, 32, 64), 8, 48, 192, 4),
        {"patch_size": [32, 32, 64], "feature_size": 8, "hidden_size": 48, "heads": 4},
    ),
    "swinunetr": (lambda: nets.SwinUNETR(2, 2, feature_size=12), {"feature_size": 12}),
}


@pytest.mark.parametrize("architecture", MONAI_NETWORKS)
def test_the_fast_transformers_agree_with_monai(tmp_path, architecture):
    torch.manual_seed(0)
    reference, options = MONAI_NETWORKS[architecture][0]().eval(), MONAI_NETWORKS[architecture][1]
    for name, parameter in reference.named_parameters():
        if "bias_table" in name:
            parameter.data.normal_()
    card = ModelCard(
        name="peer",
        title="Peer",
        inputs=(Input("ct", "ct"), Input("pet", "pet")),
        segments=(Segment.from_value(1, "Tumor"),),
        network=Network(architecture, {"in_channels": 2, "out_channels": 2, **options}),
        outputs=Outputs("softmax", (0, 1)),
        trained_on="",
        validated_on="",
        license="",
    )
    model = save_model(tmp_path, card, {f"net.{key}": value for key, value in reference.state_dict().items()})
    volume, patch = torch.rand(2, 32, 32, 80), (32, 32, 64)
    # MONAI's Gaussian weights have a minimum of 0.001. OncoSlice uses nnU-Net's, which have none.
    z, y, x = (torch.exp(-0.5 * ((torch.arange(size) - size // 2) / (size / 8)) ** 2) for size in patch)
    with torch.inference_mode():
        gaussian = (z[:, None, None] * y[:, None] * x)[None, None]
        expected = sliding_window_inference(volume[None], patch, 1, reference, 0.7, roi_weight_map=gaussian)[
            0
        ]
        for precision, tolerance in ("fp32", 1e-3), ("auto", 0.1):
            (runner,) = load_runners(model, 1, torch.device("cpu"), precision)
            tiling = Tiling.from_overlap(volume.shape[1:], patch, 0.7)
            scores = TileScores(runner.forward, volume, tiling)
            actual = torch.cat([slab.clone() for slab in run_sliding_window(scores, tiling, SILENT)], dim=1)
            assert (actual - expected).abs().max() < tolerance


def test_schedule_has_warm_up_and_cosine_decay():
    get_learning_rate = Schedule(100, learning_rate=1e-4, cosine=True).get_learning_rate
    assert get_learning_rate(0) < get_learning_rate(0.01) < get_learning_rate(0.02)
    assert [get_learning_rate(fraction) for fraction in (1 / 3, 0.5, 1)] == pytest.approx(
        [0.75e-4, 0.5e-4, 0]
    )


def test_one_command_trains_and_compares_on_one_split(tmp_path):
    grid, rng = Grid((32, 32, 32), np.diag([4.0, 4, 4, 1])), np.random.default_rng(0)
    for index in range(8):
        lesion = (Ellipsoid(tuple(rng.uniform(45, 80, 3)), (14.0 + 2 * index,) * 3, 60, 6),)
        noise = rng.random(grid.size, np.float32)
        volumes = {
            "pet": render_ellipsoids(lesion, grid, "suv", 0.5) + noise,
            "ct": render_ellipsoids(lesion, grid, "hounsfield", -80) + 40 * noise,
            "seg": render_ellipsoids(lesion, grid, "suv", 0) > 0,
        }
        (directory := tmp_path / "data" / f"case{index}").mkdir(parents=True)
        for name, volume in volumes.items():
            sitk.WriteImage(from_array(volume, grid), directory / f"case{index}_{name}.nii.gz")
    options = "--epochs 1 --patch 32 32 32 --spacing 4 --size small --networks unet unetr --device cpu"
    assert (
        main(["compare-networks", str(tmp_path / "data"), "-o", str(tmp_path / "out"), *options.split()]) == 0
    )
    report = json.loads((tmp_path / "out/report.json").read_bytes())
    runs = [json.loads((tmp_path / "out" / name / "report.json").read_bytes()) for name in ("unet", "unetr")]
    assert runs[0]["settings"]["split"] == runs[1]["settings"]["split"]
    assert all(run["settings"]["augmentation"] == "li2022" for run in runs)
    assert [row["parameters"] for row in report["networks"]] == [run["cost"]["parameters"] for run in runs]
    assert [row["steps"] for row in report["networks"]] == [4, 4] and report["settings"][
        "learning_rate"
    ] == 1e-4
    assert sum(row["cases"] for row in report["dice_by_size"]) == report["networks"][0]["cases"]
    card = open_model(tmp_path / "out/unetr").card
    assert card.preprocessing.overlap == 0.7 and card.inputs[1].normalization.scheme == "minmax"
    scans = (directory / f"{directory.name}_{name}.nii.gz" for name in ("pet", "ct"))
    assert HeadNeckRequest(*scans, model=str(tmp_path / "out/unetr")).run().model["name"] == "out-unetr"
