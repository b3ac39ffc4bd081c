"""MONAI bundles and Auto3DSeg checkpoints with random weights, and the results of MONAI's own classes."""

import json
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from oncoslice.networks.transformers import import_monai

BRATS_RULE = (
    "$lambda x: torch.where(x[[2]] > 0, 4, torch.where(x[[0]] > 0, 1, torch.where(x[[1]] > 0, 2, 0)))"
)
SEGRESNET = {"_target_": "SegResNet", "blocks_down": [1, 1, 2], "blocks_up": [1, 1], "init_filters": 16}


def create_step(name, keys="image", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def create_network(settings):
    torch.manual_seed(0)
    network = import_monai().bundle.ConfigParser(settings).get_parsed_content()
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            tensor.copy_(0.1 * torch.randn(len(tensor)) + name.endswith(("weight", "running_var")))
    return network.eval()


def create_config(network, preprocessing, postprocessing, **inferer):
    load = create_step("LoadImaged", "@image_key", ensure_channel_first=True)
    return {
        "image_key": "image",
        "device": "$torch.device('cpu')",
        "imports": ["$import torch"],
        "network_def": network,
        "network": "$@network_def.to(@device)",
        "preprocessing": {"_target_": "Compose", "transforms": [load, *preprocessing]},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [24, 16, 16], **inferer},
        "postprocessing": {"_target_": "Compose", "transforms": postprocessing},
    }


def create_inversion(**arguments):
    return create_step("Invertd", "pred", transform="@preprocessing", orig_keys="image", **arguments)


def write_bundle(directory, config, inputs=("image",), outputs=("background", "a", "b"), name="Organs"):
    formats = {
        "inputs": {
            "image": {"modality": "CT" if len(inputs) == 1 else "MR", "channel_def": dict(enumerate(inputs))}
        },
        "outputs": {"pred": {"channel_def": dict(enumerate(outputs))}},
    }
    for subdirectory in ("configs", "models"):
        (directory / subdirectory).mkdir(parents=True)
    (directory / "configs/metadata.json").write_text(
        json.dumps({"name": name, "network_data_format": formats})
    )
    (directory / "configs/inference.json").write_text(json.dumps(config))
    torch.save(create_network(config["network_def"]).state_dict(), directory / "models/model.pt")
    return directory


def write_brats_bundle(directory):
    postprocessing = [
        create_step("Activationsd", "pred", sigmoid=True),
        create_inversion(nearest_interp=False),
        create_step("AsDiscreted", "pred", threshold=0.5),
        create_step("Lambdad", "pred", func=BRATS_RULE),
    ]
    preprocessing = [create_step("NormalizeIntensityd", nonzero=True, channel_wise=True)]
    network = SEGRESNET | {"in_channels": 4, "out_channels": 3, "dropout_prob": 0.2}
    config = create_config(network, preprocessing, postprocessing, roi_size=[48, 40, 40], overlap=0.5)
    regions = ("Tumor core", "Whole tumor", "Enhancing tumor")
    return write_bundle(directory, config, ("T1c", "T1", "T2", "FLAIR"), regions, "BraTS MRI segmentation")


def predict_with_monai(config, state, paths):
    """Run a configuration with MONAI's parser, and return the labels as (z, y, x)."""
    parser = import_monai().bundle.ConfigParser(config)

    def skip_inverse(transform, image):
        transform.pop_transform(image, check=False)
        return image

    # MONAI 1.6 inverts the z-score on the prediction too, which the bundles were not written for.
    patch = mock.patch.object(import_monai().transforms.NormalizeIntensity, "inverse", skip_inverse)
    with patch, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network = parser.get_parsed_content("network").eval()
        network.load_state_dict(state)
        data = parser.get_parsed_content("preprocessing")({"image": list(map(str, paths))})
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
        return np.asarray(parser.get_parsed_content("postprocessing")(data)["pred"])[0].T.astype(np.uint8)


def predict_bundle_with_monai(directory, paths):
    config = json.loads(Path(directory, "configs/inference.json").read_text())
    return predict_with_monai(config, torch.load(Path(directory, "models/model.pt")), paths)
