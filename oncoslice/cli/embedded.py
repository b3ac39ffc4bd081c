"""Runs a command in the worker of Slicer's headless mode."""

from collections.abc import Sequence
from typing import Any

import SimpleITK as sitk

from oncoslice.cli.main import build_parser, run_action
from oncoslice.core.task_spec import get_parameters
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.results import Result

Inputs = dict[str, sitk.Image | Segmentation]


def run_command(argv: Sequence[str], for_scene: bool) -> tuple[Result, Inputs] | None:
    """Parse and run a command.

    Args:
        argv: The arguments, without the program name.
        for_scene: Whether to return the data to load into the scene.

    Returns:
        With `for_scene`, the result and the images that the command read. Otherwise `None`.

    Raises:
        SystemExit: `argv` is invalid or requests help.
    """
    arguments = build_parser().parse_args(argv)
    result = run_action(arguments)
    return (result, _read_inputs(arguments.request(arguments))) if for_scene else None


def _read_inputs(request: Any) -> Inputs:
    """Read the request's 3D images and masks."""
    inputs: Inputs = {}
    for item in get_parameters(request.__class__).values():
        value = getattr(request, item.field_name, None)  # Option groups are not fields of the request.
        if item.is_input and value is not None and (item.named or not item.multiple):
            read = read_mask if item.kind == "mask" else read_image
            for name, source in value.items() if item.named else [(item.name, value)]:
                inputs[name] = read(source, name, [])
    return inputs
