"""Installation of models: download, verify, convert to OncoSlice's format, and move into the store."""

import re
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from oncoslice.core.errors import ModelError
from oncoslice.core.filesystem import open_staging_directory, write_atomically
from oncoslice.core.output_directory import RECORD, OutputDirectory
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.models import catalog
from oncoslice.models.archive import extract_archive
from oncoslice.models.card import ModelCard
from oncoslice.models.catalog import CatalogEntry
from oncoslice.models.download import ChecksumError, compute_digest, open_download
from oncoslice.models.formats import find_model_directories, read_model_directory
from oncoslice.models.formats.onnx_file import check_onnx
from oncoslice.models.model import CARD_FILE, Model, get_weight_files
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import (
    check_name_unused,
    find_models_to_update,
    get_data_directory,
    get_models_directory,
)
from oncoslice.models.vocabulary import rename_inputs
from oncoslice.models.weights import load_network, save_model
from oncoslice.results import Result

STALE_STAGING_SECONDS = 24 * 3600


def run_install(request: InstallRequest, progress: Progress) -> Result:
    """Install a model atomically, or update the cards of an installed one.

    Args:
        request: The source of the model and its settings.
        progress: Receives the progress.

    Returns:
        A result whose measurements are the `installed` names and the zip file's `sha256`.

    Raises:
        ModelError: If the name is in use, or the source is unreachable, corrupt or unsupported.
    """
    if directories := find_models_to_update(request):
        return _update_cards(directories, request)
    warnings: list[TaskWarning] = []
    if request.name or catalog.find_entry(request.source):  # Fail before a long download.
        check_name_unused(_sanitize_name(request.name or request.source))
    for orphan in get_models_directory().glob(".staging-*"):  # Left by a killed installation.
        if time.time() - orphan.stat().st_mtime > STALE_STAGING_SECONDS:
            shutil.rmtree(orphan, ignore_errors=True)
    with open_staging_directory(get_models_directory()) as staging, ExitStack() as exit_stack:
        source = _fetch_source(request, staging, exit_stack, progress.create_subrange(0, 0.8))
        root, entry, digest, matches_checksum = source
        models = _read_models(root, request.source, warnings)
        default_name = entry.name if entry else root.name if len(models) > 1 else models[0].card.name
        check_name_unused(name := _sanitize_name(request.name or default_name))
        is_published = matches_checksum or (entry is not None and request.source in (entry.name, entry.url))
        if entry and not is_published:
            message = (
                f"This file is named like the published model {entry.name}, but no published checksum "
                "confirms that it is that model. Its card does not claim the authors' validation."
            )
            warnings.append(TaskWarning("model_identity_unverified", message))
        names = [f"{name}/{variant}" for variant in _get_variant_names(models)] if models[1:] else [name]
        for index, (model, full_name) in enumerate(zip(models, names, strict=True)):
            progress(0.8 + 0.2 * index / len(models), "Checking the model")
            card = _apply_request(_apply_entry(model.card, full_name, entry, is_published), request)
            _convert_model(replace(model, card=card), staging / "out" / full_name)
            warnings += model.collect_warnings()
        if entry and digest and is_published and not matches_checksum:
            warnings += _record_digest(entry, digest)
        _move_into_store(staging / "out" / name, get_models_directory() / name)
    measurements = {"installed": names, "sha256": digest}
    return Result("Model store", f"Installed {', '.join(names)}.", measurements, warnings=warnings)


def _move_into_store(source: Path, destination: Path) -> None:
    """Rename `source`, or merge it with the user's files that remain of a removed model's directory."""
    if not destination.exists():
        source.rename(destination)
        return
    for record in list(source.rglob(RECORD)):
        record.unlink()
    OutputDirectory(destination, "installed model").publish(source, last=CARD_FILE)


def _fetch_source(
    request: InstallRequest, staging: Path, exit_stack: ExitStack, progress: Progress
) -> tuple[Path, CatalogEntry | None, str | None, bool]:
    """Return the source's directory, entry and SHA-256, and whether it has the entry's published checksum."""
    entry, archive = catalog.find_entry(request.source), Path(request.source).expanduser()
    url, file_name = entry.url if entry else request.source, archive.name
    if urlsplit(url).scheme in ("http", "https"):
        file_name = catalog.get_file_name(url)
        archive = exit_stack.enter_context(
            open_download(url, request.sha256, progress.create_subrange(0, 0.9))
        )
    elif archive.is_dir():
        return archive.resolve(), catalog.find_entry_by_file_name(archive.resolve().name), None, False
    elif not archive.is_file():
        raise ModelError(f"'{request.source}' is not in the catalog, and there is no such folder or zip.")
    digest = compute_digest(archive)
    entry = entry or next((e for e in catalog.CATALOG if e.sha256 == digest), None)
    entry = entry or catalog.find_entry_by_file_name(file_name)
    algorithm, expected = (entry and entry.checksum) or ("sha256", None)
    actual = digest if algorithm == "sha256" else compute_digest(archive, algorithm)
    matches_checksum = actual == expected
    if request.sha256:
        algorithm, actual, expected = "sha256", digest, request.sha256.lower()
    elif entry and url == entry.url and not expected:
        expected = _read_recorded_digest(entry)
    elif entry and catalog.get_file_stem(file_name) == entry.former_file_stem:
        expected = None
    if expected and actual != expected:
        raise ChecksumError(
            f"{file_name} is damaged or was changed: {catalog.ALGORITHM_NAMES[algorithm]} {actual}, expected "
            f"{expected}. Download it again. If its authors have replaced the file and you trust the new "
            f"one, install it with --sha256 {digest}."
        )
    directory = staging / "in" / _sanitize_name(Path(file_name).stem or "model")
    extract_archive(archive, directory, progress.create_subrange(0.9, 1))
    return directory, entry, digest, matches_checksum


def _read_models(root: Path, source: str, warnings: list[TaskWarning]) -> list[Model]:
    """Read the valid models under `root`. If there are none, raise the first error."""
    models, errors = [], []
    for directory in find_model_directories(root, source):
        try:
            models.append(read_model_directory(directory))
        except ModelError as error:
            errors.append(error)
    if not models:
        raise errors[0]
    warnings.extend(TaskWarning("model_skipped", f"Skipped: {error}") for error in errors)
    return models


def _get_variant_names(models: list[Model]) -> list[str]:
    names = [_sanitize_name(model.card.name) for model in models]
    return [name if names.count(name) == 1 else f"{name}-{index + 1}" for index, name in enumerate(names)]


def _apply_entry(card: ModelCard, name: str, entry: CatalogEntry | None, is_published: bool) -> ModelCard:
    """Set the name and the run settings of `entry`. Its provenance is added only if `is_published`."""
    if entry:
        card = replace(catalog.apply_run_settings(card, entry), task=entry.task, stages=entry.stages)
    if entry and is_published:
        keys = ("trained_on", "validated_on", "license", "credit")
        title = f"{entry.title} ({card.name})" if "/" in name else entry.title
        card = replace(card, title=title, **{key: getattr(entry, key) for key in keys})
    return replace(card, name=name)


def _apply_request(card: ModelCard, request: InstallRequest) -> ModelCard:
    declared, requested = card.preprocessing.orientation, request.orientation
    if requested and declared == "native":
        card = card.with_preprocessing(declared_orientation=requested)
    elif requested not in (None, declared):
        raise ModelError(f"The model '{card.name}' states the orientation {declared}, not {requested}.")
    return rename_inputs(card, request.inputs)


def _update_cards(directories: list[Path], request: InstallRequest) -> Result:
    cards = [_apply_request(read_model_directory(directory).card, request) for directory in directories]
    for directory, card in zip(directories, cards, strict=True):
        with write_atomically(directory / CARD_FILE) as path:
            path.write_text(card.to_json(), encoding="utf-8")
    names = [card.name for card in cards]
    return Result("Model store", f"Updated {', '.join(names)}.", {"installed": names, "sha256": None})


def _convert_model(model: Model, directory: Path) -> None:
    """Write `model` in OncoSlice's format. Every fold is loaded, so that a corrupt one fails now."""
    if model.card.network.architecture != "onnx":
        states = (load_network(model, fold).state_dict() for fold in range(len(model.weights)))
        save_model(directory, model.card, *states)
        return
    directory.mkdir(parents=True)
    for source, target in zip(model.weights, get_weight_files(model.card, directory), strict=True):
        check_onnx(source)
        shutil.copyfile(source, target)
    (directory / CARD_FILE).write_text(model.card.to_json(), encoding="utf-8")


def _sanitize_name(name: str) -> str:
    """Return `name` as one path component that is valid on every operating system."""
    if not (sanitized := re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:100]):
        raise ModelError(f"Invalid model name '{name}': expected at least one letter or digit.")
    return sanitized


def _get_digest_path(entry: CatalogEntry) -> Path:
    return get_data_directory() / "checksums" / f"{entry.name}.sha256"


def _read_recorded_digest(entry: CatalogEntry) -> str | None:
    path = _get_digest_path(entry)
    return path.read_text(encoding="ascii") if path.is_file() else None


def _record_digest(entry: CatalogEntry, digest: str) -> list[TaskWarning]:
    """Record the digest of a download that no published checksum confirms."""
    recorded = _read_recorded_digest(entry)
    with write_atomically(_get_digest_path(entry)) as path:
        path.write_text(digest, encoding="ascii")
    if entry.checksum or recorded not in (None, digest):
        message = f"The file of {entry.name} has been replaced, so the catalog's description may be outdated."
        return [TaskWarning("model_file_replaced", message)]
    message = f"No checksum is published for {entry.name}. This copy's was recorded: {digest}."
    return [] if recorded else [TaskWarning("checksum_recorded", message, "info")]
