"""Offline bundles: directories that carry the packages and models to a computer without network access.

A bundle has a manifest, wheels in `packages/`, and model directories or zip files in `models/`.
"""

import importlib
import json
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.filesystem import open_staging_directory, write_atomically
from oncoslice.core.output_directory import check_writable
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.versioned_json import read_versioned_json, write_json
from oncoslice.installation.requirements import read_requirements, write_constraints
from oncoslice.installation.targets import PYTHON_VERSION, TARGETS
from oncoslice.models import catalog, store
from oncoslice.models.download import download_file
from oncoslice.models.request import InstallRequest

FORMAT = 1
MANIFEST = "oncoslice-offline.json"
REQUIREMENT_LISTS = ("base", "onnx")
PIP_ERROR_LINE_COUNT = 12


def prepare_bundle(
    output: Path, target: str = "windows", models: Sequence[str] = (), progress: Progress = SILENT
) -> None:
    """Download the packages for another computer, and collect models. pip's settings select the index.

    Args:
        output: The new directory. It appears only when it is complete.
        target: The other computer's system, a key of `TARGETS`.
        models: Names of installed models, which are copied, or of published ones, which are downloaded.
        progress: Receives the progress.

    Raises:
        InputError: `output` is not empty, or a model is unknown.
        OncoSliceError: A download failed.
    """
    check_writable(output)
    if output.exists() and any(output.iterdir()):
        raise InputError(f"{output} is not empty. Choose a new folder for the bundle.")
    with write_atomically(output.resolve()) as staging:
        _collect_models(models, staging / "models", progress.create_subrange(0, 0.3))
        progress(0.3, f"Downloading the packages for Python {PYTHON_VERSION} on {target}")
        arguments = ["download", "--only-binary=:all:", f"--dest={staging / 'packages'}"]
        arguments += [f"--platform={tag}" for tag in TARGETS[target].tags]
        arguments += [f"--python-version={PYTHON_VERSION}", "--implementation=cp"]
        arguments += read_requirements(*REQUIREMENT_LISTS, "slicer").values()
        _run_pip(arguments, TARGETS[target].get_markers())
        write_json(staging / MANIFEST, {"format": FORMAT, "platform": target, "python": PYTHON_VERSION})
        if output.exists():
            output.resolve().rmdir()  # Windows renames nothing onto a directory.


def install_bundle(bundle: Path, progress: Progress = SILENT) -> list[str]:
    """Install a bundle's packages into this Python, and its models into the store, without the network.

    Args:
        bundle: A directory that `prepare_bundle` wrote.
        progress: Receives the progress.

    Returns:
        The messages for the user.

    Raises:
        InputError: `bundle` is no bundle, or was prepared for another system or Python version.
        OncoSliceError: pip failed, or a model is invalid.
    """
    if not (bundle / MANIFEST).is_file():
        raise InputError(f"{bundle} is not an offline bundle: it has no {MANIFEST}.")
    manifest = read_versioned_json(bundle / MANIFEST, FORMAT)
    system = next((name for name, item in TARGETS.items() if item.sys_platform == sys.platform), sys.platform)
    python = ".".join(platform.python_version_tuple()[:2])
    if (manifest.get("platform"), manifest.get("python")) != (system, python):
        raise InputError(
            f"The bundle is for Python {manifest.get('python')} on {manifest.get('platform')}, "
            f"and this is Python {python} on {system}."
        )
    progress(0, "Installing the packages")
    with tempfile.TemporaryDirectory() as directory:
        constraints = write_constraints(Path(directory), read_requirements("slicer"))
        arguments = ["install", "--no-index", f"--find-links={bundle.absolute() / 'packages'}"]
        _run_pip([*arguments, f"--constraint={constraints}", *read_requirements(*REQUIREMENT_LISTS).values()])
    importlib.invalidate_caches()
    return [
        "The packages are installed.",
        *_install_models(bundle / "models", progress.create_subrange(0.7, 1)),
    ]


def _run_pip(arguments: Sequence[str], markers: Mapping[str, str] | None = None) -> None:
    script = Path(__file__).with_name("pip_target.py")
    process = subprocess.run(
        [sys.executable, "-P", script, json.dumps(markers or {}), *arguments, "--disable-pip-version-check"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if process.returncode:
        details = "\n".join(process.stderr.strip().splitlines()[-PIP_ERROR_LINE_COUNT:])
        raise OncoSliceError(f"pip {arguments[0]} failed with status {process.returncode}: {details}")


def _collect_models(names: Sequence[str], directory: Path, progress: Progress) -> None:
    installed = {name: store.list_installed_files(name) for name in names}
    if unknown := [name for name, files in installed.items() if not files and not catalog.find_entry(name)]:
        raise InputError(f"Invalid model '{unknown[0]}': expected an installed or a published model's name.")
    directory.mkdir(parents=True)
    for name, files in installed.items():
        for path in files:
            destination = directory / path.relative_to(store.get_models_directory())
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)
        if not files and (entry := catalog.find_entry(name)):
            with open_staging_directory(directory) as staging:
                download_file(entry.url, staging / "partial", progress)
                (staging / "partial").rename(directory / catalog.get_file_name(entry.url))


def _install_models(directory: Path, progress: Progress) -> list[str]:
    messages = []
    for source in sorted(directory.glob("[!.]*")):
        if source.is_dir() or source.suffix.lower() == ".zip":
            try:
                result = InstallRequest(str(source.absolute())).run(progress)
                messages += [result.finding, *result.warnings]
            except store.NameInUseError:
                messages.append(f"Skipped {source.name}: a model of its name is installed already.")
    return messages
