"""Installation of the worker's dependencies into Slicer's Python. Callers obtain the user's consent."""

import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from oncoslice.core.errors import OncoSliceError, describe_error
from oncoslice.installation.requirements import get_installed_version, read_requirements, write_constraints
from oncoslice.jobs.pool import stop_idle_worker

SLICER_PACKAGES = tuple(read_requirements("slicer"))
_BASE = read_requirements("base")
TORCH = _BASE["torch"]
TRANSFORMERS = (_BASE["monai"], _BASE["einops"])
"""Installed into Slicer only when a network needs them."""
REQUIRED = tuple(
    line for name, line in _BASE.items() if name not in SLICER_PACKAGES and line not in TRANSFORMERS
)
ONNX = tuple(read_requirements("onnx").values())

OTHER_PYTHON = "choose a Python that has oncoslice installed under Advanced, Worker's Python"
OFFLINE_BUNDLE = "install an offline bundle under Advanced"

_installed_requirements: set[str] = set()


def find_missing_packages(extra: Sequence[str] = ()) -> list[str]:
    """Find unsatisfied requirements without importing a package.

    Args:
        extra: Requirement specifiers to check in addition to `REQUIRED`.

    Returns:
        The unsatisfied specifiers.
    """
    _installed_requirements.update(
        text for text in {*REQUIRED, *extra} - _installed_requirements if _is_satisfied(Requirement(text))
    )
    return [text for text in (*REQUIRED, *extra) if text not in _installed_requirements]


def _is_satisfied(requirement: Requirement) -> bool:
    version = get_installed_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def install_packages(extra: Sequence[str] = ()) -> None:
    """Download and install the missing packages, without asking.

    Args:
        extra: Requirements in addition to `REQUIRED`.

    Raises:
        OncoSliceError: The installation failed, or the PyTorch extension is missing.
    """
    if not (missing := find_missing_packages(extra)):
        return
    stop_idle_worker()
    try:
        with tempfile.TemporaryDirectory() as directory:
            constraints = write_constraints(Path(directory), SLICER_PACKAGES)
            if TORCH in missing:
                _install_torch(constraints)
            importlib.import_module("slicer.packaging").pip_ensure(
                [text for text in missing if text != TORCH],
                constraints=constraints,
                prompt_install=False,
                prompt_restart=False,
                skip_in_testing=False,
                requester="OncoSlice",
            )
    except OncoSliceError:
        raise
    except Exception as error:
        raise OncoSliceError(
            f"Installing packages failed. Check the network, {OFFLINE_BUNDLE}, or {OTHER_PYTHON}. "
            f"({describe_error(error)})"
        ) from error


def _install_torch(constraints: Path) -> None:
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        raise OncoSliceError(f"There is no {TORCH} for Slicer's Python on macOS. Please {OTHER_PYTHON}.")
    try:
        extension = importlib.import_module("PyTorchUtils")
    except ModuleNotFoundError as error:
        raise OncoSliceError(
            "Install the PyTorch extension in the Extensions Manager and restart Slicer, "
            f"{OFFLINE_BUNDLE}, or {OTHER_PYTHON}."
        ) from error
    # The extension has no constraints argument. pip splits this variable at spaces, which a URL lacks.
    previous_constraints = os.environ.get("PIP_CONSTRAINT", "")
    os.environ["PIP_CONSTRAINT"] = f"{previous_constraints} {constraints.as_uri()}"
    try:
        extension.PyTorchUtilsLogic().installTorch(torchVersionRequirement=str(Requirement(TORCH).specifier))
    except (ImportError, OSError):
        # The extension finally imports torch, which can conflict with Slicer's shared libraries.
        if not _is_satisfied(Requirement(TORCH)):
            raise
    finally:
        os.environ["PIP_CONSTRAINT"] = previous_constraints
