"""Third-party models with random weights, phantoms to run them on, and the reference libraries' results."""

import contextlib
import io
import json
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from oncoslice.networks.agunet import AGUNet

BRATS_LABELS = {"background": 0, "necrosis": 1, "edema": 2, "enhancing": 3}
BRATS_REGIONS = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}


def create_phantom(shape=(36, 44, 40), spacing=(1.0, 1.0, 1.0), seed=0, ct=False):
    """Create a textured ellipsoid with a hole, off center in an empty field."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    radius = np.sqrt((z - 0.1) ** 2 + (y / 1.1) ** 2 + (x + 0.05) ** 2)
    inside = (radius < 0.8) & (radius > 0.15)
    texture = 80 * noise / noise.std()
    array = np.where(inside, texture, -1000) if ct else np.where(inside, np.abs(texture + 400) + 1, 0)
    image = sitk.GetImageFromArray(array.astype(np.float32))
    image.SetSpacing(spacing[::-1])
    return image


def write_nnunet(
    root,
    *,
    channels=("T1ce", "FLAIR"),
    labels=BRATS_LABELS,
    widths=(8, 16, 16),
    patch=(16, 24, 24),
    spacing=(1.0, 1.0, 1.0),
    strides=None,
    kernels=None,
    blocks=None,
    old_plans=False,
    transpose=(0, 1, 2),
    scheme="ZScoreNormalization",
    masked=True,
    reader="SimpleITKIO",
    norm="InstanceNorm",
    folds=(0,),
    name="3d_fullres",
    resampler=("resample_data_or_seg_to_shape", {"force_separate_z": None}),
):
    """Write a results directory with nnU-Net's network classes. `blocks` makes the encoder residual."""
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    levels, dims = len(widths), len(patch)
    strides = strides or [[1] * dims] + [[2] * dims] * (levels - 1)
    kernels = kernels or [[3] * dims] * levels
    network_class = "ResidualEncoderUNet" if blocks else "PlainConvUNet"
    decoder = [1 if blocks else 2] * (levels - 1)
    architecture = {
        "network_class_name": f"dynamic_network_architectures.architectures.unet.{network_class}",
        "arch_kwargs": {
            "n_stages": levels,
            "features_per_stage": widths,
            "conv_op": f"torch.nn.modules.conv.Conv{dims}d",
            "kernel_sizes": kernels,
            "strides": strides,
            "n_blocks_per_stage" if blocks else "n_conv_per_stage": blocks or [2] * levels,
            "n_conv_per_stage_decoder": decoder,
            "conv_bias": True,
            "norm_op": f"torch.nn.{norm}{dims}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }
    old = {
        "UNet_class_name": network_class,
        "UNet_base_num_features": widths[0],
        "unet_max_num_features": widths[-1],
        "n_conv_per_stage_encoder": [2] * levels,
        "n_conv_per_stage_decoder": decoder,
        "num_pool_per_axis": [levels - 1] * dims,
        "pool_op_kernel_sizes": strides,
        "conv_kernel_sizes": kernels,
    }
    base = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": patch,
        "spacing": spacing,
        "normalization_schemes": [scheme] * len(channels),
        "use_mask_for_norm": [masked] * len(channels),
        **(old if old_plans else {"architecture": architecture}),
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        base[f"resampling_fn_{kind}"] = resampler[0]
        settings = {"is_seg": kind == "seg", **resampler[1]}
        settings |= {} if "torch" in resampler[0] else {"order": order, "order_z": 0}
        base[f"resampling_fn_{kind}_kwargs"] = settings
    intensity_properties = {"mean": 20.0, "std": 90.0, "percentile_00_5": -200.0, "percentile_99_5": 180.0}
    statistics = "foreground_intensity_properties_" + ("by_modality" if old_plans else "per_channel")
    plans = {
        "dataset_name": "Dataset900_Random",
        "plans_name": "nnUNetPlans",
        "transpose_forward": transpose,
        "transpose_backward": np.argsort(transpose).tolist(),
        "image_reader_writer": reader,
        "label_manager": "LabelManager",
        statistics: {str(channel): intensity_properties for channel in range(len(channels))},
        "configurations": {"base": base, name: {"inherits_from": "base"}},
    }
    dataset = {"channel_names": dict(enumerate(channels)), "labels": labels, "file_ending": ".nii.gz"}
    regions = any(isinstance(value, list) for value in labels.values())
    dataset |= {"regions_class_order": list(range(1, len(labels)))} if regions else {}
    directory = Path(root) / "Dataset900_Random" / f"nnUNetTrainer__nnUNetPlans__{name}"
    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        network = get_network_from_plans(
            *architecture.values(), len(channels), len(labels) - regions, True, True
        )
        _randomize_parameters(network)
        checkpoint = {
            "network_weights": network.state_dict(),
            "logging": {"mean_fg_dice": [np.float32(0.5)], "lrs": [np.float64(0.01)]},
            "init_args": {"configuration": name, "device": torch.device("cpu")},
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": tuple(range(dims)),
        }
        (directory / f"fold_{fold}").mkdir(parents=True)
        torch.save(checkpoint, directory / f"fold_{fold}" / "checkpoint_final.pth")
    (directory / "plans.json").write_text(json.dumps(plans))
    (directory / "dataset.json").write_text(json.dumps(dataset))
    return directory


def _randomize_parameters(network):
    """Randomize biases, scales and statistics, whose initial values of 0 and 1 would hide errors."""
    for name, tensor in dict([*network.named_parameters(), *network.named_buffers()]).items():
        if tensor.ndim == 1:
            tensor.data = 0.1 * torch.randn(len(tensor)) + name.endswith(("weight", "running_var"))


def save_scans(images, directory, pattern):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / pattern.format(index) for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        sitk.WriteImage(image, path)
    return paths


def predict_with_nnunet(directory, paths, best=False):
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        predictor = nnUNetPredictor(use_mirroring=best, device=torch.device("cpu"), allow_tqdm=False)
        predictor.initialize_from_trained_model_folder(str(directory), None if best else (0,))
        array, properties = predictor.plans_manager.image_reader_writer_class().read_images(
            list(map(str, paths))
        )
        predictor.predict_single_npy_array(array, properties, None, str(paths[0].parent / "peer"))
    return sitk.GetArrayFromImage(sitk.ReadImage(paths[0].parent / "peer.nii.gz"))


class _ExportWrapper(torch.nn.Module):
    def __init__(self, network, channels_last, softmax):
        super().__init__()
        self.network, self.channels_last, self.softmax = network, channels_last, softmax

    def forward(self, x):
        x = self.network(x.permute(0, 4, 1, 2, 3) if self.channels_last else x)
        x = x.permute(0, 2, 3, 4, 1) if self.channels_last else x
        return x.softmax(-1 if self.channels_last else 1) if self.softmax else x


def export_onnx(module, example, path, opset=13):
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (example,), path, input_names=["input"], opset_version=opset, dynamo=False
        )


def write_raidionics(
    directory,
    *,
    sequences=("T1-CE", "T1-w"),
    size=(24, 32, 28),
    widths=(4, 8, 8),
    folds=("fold_0",),
    **settings,
):
    """Write a post-operative AGU-Net. A fold named "." is beside the settings, as in version 1.2."""
    preprocessing = {
        "output_spacing": "1.0, 1.0, 1.0",
        "background_cropping": "brain_mask  # or minimum",
        "new_axial_size": ", ".join(map(str, size)),
        "intensity_clipping_range": "0, 99.995",
        "normalization_method": "zeromean",
        "number_inputs": len(sequences),
    }
    training = {"nb_classes": 2, "classes": "background, Tumor", "optimal_thresholds": "0.6, 0.4"}
    training["deep_supervision"] = "true"
    for key, value in settings.items():
        (training if key.startswith(("patch", "activation", "slab")) else preprocessing)[key] = value
    sections = {"Default": {"imaging_modality": "MRI"}, "PreProcessing": preprocessing, "Training": training}
    channels = len(sequences) + ("diffloader_pairs" in settings)
    channels_last = settings.get("channels_order") != "channels_first"
    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        network = AGUNet(channels, 2, widths)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm3d):
                module.momentum = 1.0
        with (
            torch.no_grad()
        ):  # Statistics from a scan, without which an untrained network's output is constant.
            scans = [
                sitk.GetArrayFromImage(create_phantom((32, 32, 32), seed=i)) / 200 - 0.5
                for i in range(channels)
            ]
            network(torch.from_numpy(np.stack(scans))[None])
            logits = network.eval()(torch.from_numpy(np.stack(scans))[None])[0]
            network.heads[-1].bias[1] -= (logits[1] - logits[0]).flatten().quantile(0.9) + 0.4
        example = torch.zeros(1, *size, channels) if channels_last else torch.zeros(1, channels, *size)
        softmax = settings.get("activation_layer_included") != "false"
        export_onnx(_ExportWrapper(network, channels_last, softmax), example, directory / fold / "model.onnx")
    lines = [
        f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in keys.items()) for name, keys in sections.items()
    ]
    (directory / "pre_processing.ini").write_text("\n".join(lines))
    special_inputs = {"preop": (0, "T1-CE", None), "mask": (0, "T1-CE", "Tumor")}
    input_specs = [special_inputs.get(sequence, (1, sequence, None)) for sequence in sequences]
    inputs = {
        i: dict(zip(("timestamp", "sequence", "labels"), item, strict=True))
        for i, item in enumerate(input_specs)
    }
    steps = {
        "1": {"task": "Segmentation", "inputs": {"0": inputs[0]}, "target": ["Brain"]},
        "2": {"task": "Registration"},
        "3": {"task": "Segmentation", "inputs": inputs, "target": ["Tumor"]},
    }
    (directory / "pipeline.json").write_text(json.dumps(steps))
    return directory


def write_raidionics_config(model, scans, brain, best=False):
    """Write raidionicsseg's configuration. It reads `inputN.nii.gz` from `scans`, and writes labels there."""
    path = scans / "run.ini"
    path.write_text(
        f"[System]\ngpu_id=-1\ninputs_folder={scans}\noutput_folder={scans}\nmodel_folder={model}\n"
        f"[Runtime]\nreconstruction_method=thresholding\nreconstruction_order=resample_first\n"
        f"folds_ensembling={best}\n[Neuro]\nbrain_segmentation_filename={brain}\n"
    )
    return path


def compute_dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))
