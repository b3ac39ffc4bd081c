"""Li et al.'s three networks at their published size, against MONAI's `sliding_window_inference`.

    python Testing/benchmarks/headneck_networks.py unet|unetr|swinunetr [--shape 96 96 124] [--fp32]

Both sides have the same random weights, 96-voxel tiles, an overlap of 0.7 and Gaussian blending. MONAI gets
the prepared tensor and stock networks, and OncoSlice starts from the images. Each has run a tile before.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.core.allocator import tune_allocator
from oncoslice.headneck.synthetic import PRIMARY, generate_patient
from oncoslice.imaging.geometry import Grid, resample
from oncoslice.imaging.segment import Segment
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.preprocessing import preprocess
from oncoslice.models.card import Input, ModelCard, Network, Outputs
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network
from oncoslice.networks.transformers import import_monai
from oncoslice.networks.unet import InstanceNorm
from oncoslice.training.network_planning import BUDGETS, plan_network
from oncoslice.training.presets import OVERLAP, apply_preset_to_card

monai = import_monai()
nets, sliding_window_inference = monai.networks.nets, monai.inferers.sliding_window_inference

PATCH = (96, 96, 96)


def build_reference_network(architecture, network):
    """The network as its own library builds it, with our weights."""
    if architecture == "unet":
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, InstanceNorm):
                    norm = torch.nn.InstanceNorm3d(len(child.weight), child.eps, affine=True)
                    norm.load_state_dict(child.state_dict())
                    setattr(parent, name, norm)
        return network.eval()
    peer = nets.UNETR(2, 2, PATCH, 32) if architecture == "unetr" else nets.SwinUNETR(2, 2, feature_size=48)
    peer.load_state_dict(network.net.state_dict())
    return peer.eval()


def generate_scans(shape):
    half = (np.array(shape[::-1]) - 1) / 2
    grid = Grid.from_points(PRIMARY.center + np.array([-half, half]), (1.0, 1.0, 1.0))
    return {name: resample(image, grid) for name, image in generate_patient(extent=(-300, -50)).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("architecture", choices=("unet", "unetr", "swinunetr"))
    parser.add_argument("--shape", type=int, nargs=3, default=(96, 96, 124))
    parser.add_argument("--fp32", action="store_true", help="also time --precision fp32")
    args = parser.parse_args()
    tune_allocator()  # MONAI gains from this too.
    torch.manual_seed(0)
    options, _ = plan_network(args.architecture, BUDGETS[args.architecture, "full"], PATCH, (1, 1, 1), PATCH)
    card = ModelCard(
        name="random",
        title="Random weights",
        inputs=(Input("ct", "ct"), Input("pet", "pet")),
        segments=(Segment.from_value(1, "Tumor"),),
        network=Network(args.architecture, {"in_channels": 2, "out_channels": 2, **options}),
        outputs=Outputs("softmax", (0, 1)),
        trained_on="Nothing",
        validated_on="Nothing",
        license="None",
    )
    card, images = apply_preset_to_card(card, PATCH), generate_scans(args.shape)
    network = build_network(args.architecture, card.network.options)
    print(f"{args.architecture}: {sum(p.numel() for p in network.parameters()) / 1e6:.1f} M parameters")
    with tempfile.TemporaryDirectory() as directory:
        model = save_model(Path(directory), card, network.state_dict())
        peer, channels = (
            build_reference_network(args.architecture, network),
            preprocess(card, images).channels[None],
        )
        with torch.inference_mode():
            peer(channels[..., :96, :96, :96])
            start_time = time.perf_counter()
            expected = sliding_window_inference(channels, PATCH, 1, peer, OVERLAP, "gaussian").argmax(1)[0]
            peer_seconds = time.perf_counter() - start_time
        print(f"MONAI {peer_seconds:.2f} s on {torch.get_num_threads()} threads", flush=True)
        for precision in ("auto", "fp32")[: 1 + args.fp32]:
            choices = InferenceOptions("fast", precision, "cpu")
            segment_images(model, {name: image[:96, :96, :96] for name, image in images.items()}, choices)
            start_time = time.perf_counter()
            labels = segment_images(model, images, choices).segmentation.labels
            seconds = time.perf_counter() - start_time
            agreement = (sitk.GetArrayViewFromImage(labels) == expected.numpy()).mean()
            print(
                f"OncoSlice {precision} {seconds:.2f} s, {peer_seconds / seconds:.1f}x, "
                f"{agreement:.2%} equal",
                flush=True,
            )


if __name__ == "__main__":
    main()
