"""Conversion of nnU-Net's `plans.json` to parts of a card. Unsupported settings raise `ValueError`."""

from typing import Any

from oncoslice.models.card import Normalization, Preprocessing

Json = dict[str, Any]

_READERS = {"SimpleITKIO": "native", "NibabelIO": "native"}
_READERS |= {f"{name}WithReorient": "RAS" for name in _READERS}
_NORMS = {f"{name}Norm{n}d": name.lower() for name in ("Instance", "Batch") for n in (2, 3)}
_KNOWN_ARGUMENTS = {
    *("n_stages", "features_per_stage", "conv_op", "kernel_sizes", "strides", "conv_bias"),
    *("n_conv_per_stage", "n_blocks_per_stage", "n_conv_per_stage_decoder", "norm_op", "norm_op_kwargs"),
    *("dropout_op", "dropout_op_kwargs", "nonlin", "nonlin_kwargs", "deep_supervision"),
}
MAX_LEVELS, MAX_DEPTH = 12, 64


def _lookup(description: str, name: Any, supported: Json) -> Any:
    """Look up the name of a Python object in `supported`. Such names are never imported."""
    if (class_name := str(name).rpartition(".")[2]) not in supported:
        raise ValueError(f"its {description} {name} is not supported")
    return supported[class_name]


def resolve_configuration(plans: Json, name: str) -> Json:
    """Resolve the inheritance of a configuration.

    Args:
        plans: The content of `plans.json`.
        name: The configuration name, such as "3d_fullres".

    Returns:
        The configuration, merged with those that it inherits from.

    Raises:
        ValueError: If a configuration is missing or inherits from itself, or `name` is a cascade.
    """
    merged: Json = {}
    chain = [name]
    while chain[-1]:
        if chain[-1] not in plans["configurations"] or chain[-1] in chain[:-1]:
            raise ValueError(f"its configuration {chain[-1]} is missing or inherits from itself")
        merged = plans["configurations"][chain[-1]] | merged
        chain.append(plans["configurations"][chain[-1]].get("inherits_from"))
    if merged.get("previous_stage"):
        raise ValueError(f"{name} is an unsupported cascade; use its 3d_fullres or 3d_lowres model")
    return merged


def parse_preprocessing(plans: Json, config: Json) -> Preprocessing:
    """Parse the preprocessing of a configuration.

    Args:
        plans: The content of `plans.json`.
        config: The result of `resolve_configuration`.

    Returns:
        The preprocessing. A 2D configuration gets a leading axis with a patch size of 1.

    Raises:
        ValueError: If the preprocessor, label manager, resampler or image reader is unsupported.
    """
    preprocessor = config.get("preprocessor_name", "DefaultPreprocessor")
    _lookup("preprocessor", preprocessor, {"DefaultPreprocessor": 0})
    _lookup("label manager", plans.get("label_manager", "LabelManager"), {"LabelManager": 0})
    options = _parse_resampler(config, "data") | _parse_resampler(config, "probabilities")
    is_2d = len(config["patch_size"]) == 2
    spacing: Any = (None,) * is_2d + tuple(map(float, config["spacing"]))
    patch: Any = (1,) * is_2d + tuple(config["patch_size"])
    return Preprocessing(
        method="nnunet",
        orientation=_lookup("image reader", plans["image_reader_writer"], _READERS),
        transpose=tuple(plans["transpose_forward"]),
        spacing=spacing,
        crop="nonzero",
        patch_size=patch,
        options=options,
    )


def _parse_resampler(config: Json, kind: str) -> Json:
    """Return the card's options for the settings that differ from nnU-Net's default resampler."""
    names = {"resample_data_or_seg_to_shape": 3, "resample_torch_fornnunet": 1}
    default_order = _lookup("resampler", config[f"resampling_fn_{kind}"], names)
    settings = dict(config[f"resampling_fn_{kind}_kwargs"])
    order, separate_z = settings.get("order", default_order), settings.get("force_separate_z")
    if default_order == 3 and "force_separate_z" not in settings:
        separate_z = False
    supported = {
        "order": (1, 3) if kind == "data" else (1,),
        "force_separate_z": (None, False),
        **{"is_seg": (False,), "order_z": (0,), "memefficient_seg_resampling": (False, True)},
        **{"mode": ("linear",), "aniso_axis_mode": ("nearest-exact",)},
    }
    if unsupported := {
        k: v for k, v in (settings | {"order": order}).items() if v not in supported.get(k, ())
    }:
        raise ValueError(f"its resampler's settings {unsupported} are not supported")
    options = {
        "linear_data": kind == "data" and order == 1,
        f"interpolate_{kind}_slices": separate_z is False,
    }
    return {key: True for key, is_set in options.items() if is_set}


def parse_normalization(plans: Json, config: Json, channel: int) -> Normalization:
    """Parse the normalization of one input channel.

    Args:
        plans: The content of `plans.json`.
        config: The result of `resolve_configuration`.
        channel: The channel index.

    Returns:
        The normalization.

    Raises:
        ValueError: If the scheme is unsupported.
    """
    is_masked = config["use_mask_for_norm"][channel]
    schemes = {
        "ZScoreNormalization": Normalization("masked_zscore" if is_masked else "zscore"),
        "NoNormalization": Normalization(),
        "RescaleTo01Normalization": Normalization("minmax"),
        "RGBTo01Normalization": Normalization("fixed", 0.0, 255.0),
        "CTNormalization": None,
    }
    if scheme := _lookup("normalization", config["normalization_schemes"][channel], schemes):
        return scheme
    prefix = "foreground_intensity_properties"
    statistics = (plans.get(f"{prefix}_per_channel") or plans[f"{prefix}_by_modality"])[str(channel)]
    clip = (statistics["percentile_00_5"], statistics["percentile_99_5"])
    return Normalization("fixed", statistics["mean"], max(statistics["std"], 1e-8), clip)


def parse_unet_options(config: Json) -> Json:
    """Parse the network architecture of a configuration.

    Args:
        config: The result of `resolve_configuration`.

    Returns:
        The arguments of `networks.unet.UNet`, except for the channel counts.

    Raises:
        ValueError: If the network's class, settings or size are unsupported.
    """
    architecture = config.get("architecture") or _convert_old_plans(config)
    classes = {"PlainConvUNet": False, "ResidualEncoderUNet": True}
    residual = _lookup("network", architecture["network_class_name"], classes)
    kwargs = architecture["arch_kwargs"]
    if unknown := sorted(key for key in kwargs.keys() - _KNOWN_ARGUMENTS if kwargs[key]):
        raise ValueError(f"its network setting {unknown[0]} is not supported")
    levels, ndim = kwargs["n_stages"], len(config["patch_size"])
    if not 2 <= levels <= MAX_LEVELS:
        raise ValueError(f"its network has {levels} stages, and from 2 to {MAX_LEVELS} are supported")

    def broadcast(value: Any, count: int) -> list[Any]:
        return [value] * count if isinstance(value, int) else list(value)

    def get_sizes(key: str) -> list[list[int]]:
        return [[1] * (3 - ndim) + broadcast(size, ndim) for size in broadcast(kwargs[key], levels)]

    depths = broadcast(kwargs["n_blocks_per_stage" if residual else "n_conv_per_stage"], levels)
    decoder_depths = broadcast(kwargs["n_conv_per_stage_decoder"], levels - 1)
    if max(*depths, *decoder_depths) > MAX_DEPTH:
        raise ValueError(f"a stage of its network has over {MAX_DEPTH} blocks")
    slope = (kwargs.get("nonlin_kwargs") or {}).get("negative_slope", 0.01)
    return {
        "widths": broadcast(kwargs["features_per_stage"], levels),
        "strides": get_sizes("strides"),
        "kernels": get_sizes("kernel_sizes"),
        "depths": depths,
        "decoder_depths": decoder_depths,
        "residual": residual,
        "norm": _lookup("normalization layer", kwargs["norm_op"], _NORMS),
        "eps": (kwargs.get("norm_op_kwargs") or {}).get("eps", 1e-5),
        "slope": _lookup("activation", kwargs["nonlin"], {"LeakyReLU": slope, "ReLU": 0.0}),
    }


def _convert_old_plans(config: Json) -> Json:
    """Convert the network settings of nnU-Net plans without an `architecture` entry to the current form."""
    depths = config["n_conv_per_stage_encoder"]
    base, maximum = config["UNet_base_num_features"], config["unet_max_num_features"]
    arguments = {
        "n_stages": len(depths),
        "features_per_stage": [min(base * 2**level, maximum) for level in range(len(depths))],
        "kernel_sizes": config["conv_kernel_sizes"],
        "strides": config["pool_op_kernel_sizes"],
        "n_conv_per_stage": depths,
        "n_blocks_per_stage": depths,
        "n_conv_per_stage_decoder": config["n_conv_per_stage_decoder"],
        "norm_op": "InstanceNorm3d",
        "nonlin": "LeakyReLU",
    }
    return {"network_class_name": config["UNet_class_name"], "arch_kwargs": arguments}
