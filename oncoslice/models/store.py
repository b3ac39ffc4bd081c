"""The model store, and the resolution of a name, directory or zip file to a `Model`.

This module imports torch only to open an nnU-Net or MONAI directory that is not installed.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from oncoslice.core.errors import ModelError, OncoSliceError
from oncoslice.core.filesystem import write_atomically
from oncoslice.core.output_directory import RECORD
from oncoslice.core.warnings import TaskWarning
from oncoslice.models.archive import extract_archive
from oncoslice.models.card import ModelCard
from oncoslice.models.catalog import apply_run_settings, find_entry, find_entry_by_file_name
from oncoslice.models.formats import find_model_directories, read_model_directory, search_directory
from oncoslice.models.model import CARD_FILE, WEIGHTS_PATTERN, Model, get_weight_files, read_model
from oncoslice.models.request import InstallRequest

BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"
SUPERSEDED_DIRECTORY = Path(__file__).parent / "superseded"
"""The released versions of bundled models that have been replaced. Fine-tuning runs resume from them."""
MAX_CACHED_ARCHIVES = 3


class NameInUseError(ModelError):
    """Another model has the name."""


def get_data_directory() -> Path:
    """Return `ONCOSLICE_HOME`, or OncoSlice's directory in the user's application data."""
    # Slicer's own process calls this, and Slicer does not ship platformdirs.
    if home := os.environ.get("ONCOSLICE_HOME"):
        return Path(home)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local") / "OncoSlice"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/OncoSlice"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "oncoslice"


def get_models_directory() -> Path:
    """Return the directory of the installed models."""
    return get_data_directory() / "models"


def list_models(task: str | None = None, modalities: Collection[Collection[str]] = ()) -> list[Model]:
    """List the valid installed models, then the bundled ones.

    Args:
        task: If set, only the models of this task are listed.
        modalities: The sets of input modalities with which a model of another task is also listed.

    Returns:
        The models.
    """
    models = []
    for root in (get_models_directory(), BUNDLED_DIRECTORY):
        for card in _list_cards(root):
            with suppress(ModelError, OSError):
                models.append(read_model(card.parent))
    return [model for model in models if task is None or model.card.supports_task(task, modalities)]


def open_model(source: str | Path | Model, *, score: Callable[[ModelCard], int] | None = None) -> Model:
    """Open a model without installing it.

    Args:
        source: A model's name, directory or zip file.
        score: If `source` contains several models, the one with the highest score is opened.

    Returns:
        The model.

    Raises:
        ModelError: If `source` contains no valid model, or several with no unique highest score.
    """
    if isinstance(source, Model):
        return source
    root = _locate_source(source)
    directories = find_model_directories(root, source)
    entry = find_entry_by_file_name(Path(source).name)

    def read_variant(directory: Path) -> Model:
        model = read_model_directory(directory)
        return replace(model, card=apply_run_settings(model.card, entry)) if entry else model

    if len(directories) == 1:
        return read_variant(directories[0])
    if score:
        with suppress(ModelError):
            best, second, *_ = sorted(map(read_variant, directories), key=lambda model: -score(model.card))
            if score(best.card) > score(second.card):
                return best
    if Path(source).is_file():
        names = ", ".join(directory.relative_to(root).as_posix() for directory in directories)
        raise ModelError(f"{source} contains several models: {names}. Install it, and choose one by name.")
    names = ", ".join((Path(source) / directory.relative_to(root)).as_posix() for directory in directories)
    raise ModelError(f"{source} contains several models. Choose one of {names}.")


def find_models_to_update(request: InstallRequest) -> list[Path]:
    """Find the installed models that `request` updates instead of installing one.

    Args:
        request: The installation request.

    Returns:
        The model directories. Empty unless `request` sets an orientation or inputs, has no `name`, and its
        source is a model name rather than an existing path.
    """
    if not (request.orientation or request.inputs) or request.name or Path(request.source).exists():
        return []
    return [
        model.directory
        for model in list_models()
        if request.source in (model.card.name, model.card.name.partition("/")[0])
        and model.directory.is_relative_to(get_models_directory())
    ]


def is_installed(name: str) -> bool:
    """Return whether the store's directory `name` contains a model, and not only a user's other files."""
    return bool(search_directory(get_models_directory() / name))


def check_name_unused(name: str) -> None:
    """Check that a new model can be stored under a name.

    Args:
        name: The name of its directory.

    Raises:
        NameInUseError: If an installed or a bundled model has the name.
    """
    if is_installed(name) or (BUNDLED_DIRECTORY / name).exists():
        raise NameInUseError(f"A model named '{name}' already exists. Remove it, or give another name.")


def list_installed_files(name: str) -> list[Path]:
    """List the files that an installed model consists of. Its directory may also contain a user's files.

    Args:
        name: The name of a model, or of all its variants.

    Returns:
        The weight files, then the card, of each variant. Empty if there is no such model.
    """
    root = get_models_directory()
    cards = {path.parent.relative_to(root).as_posix(): path for path in _list_cards(root)}
    files = []
    for variant in [name] if name in cards else [key for key in cards if key.partition("/")[0] == name]:
        directory = cards[variant].parent
        try:
            card = ModelCard.from_json(cards[variant].read_bytes(), variant)
        except OncoSliceError:
            weights = [path for path in directory.iterdir() if WEIGHTS_PATTERN.fullmatch(path.name)]
        else:
            if variant not in (name, card.name):  # A user's copy of a variant.
                continue
            weights = list(get_weight_files(card, directory))
        files += [path for path in (*weights, cards[variant]) if path.is_file()]
    return files


def remove_model(name: str) -> list[TaskWarning]:
    """Delete the card and the weights of an installed model, or of all its variants. Other files remain.

    Args:
        name: The name of the model. If its directory is a link, only the link is deleted.

    Returns:
        A notice that names the directory, if files remain in it.

    Raises:
        ModelError: If the model is bundled or not installed.
    """
    root = get_models_directory()
    if name in (path.name for path in root.glob("[!.]*") if _is_link(path)):
        (root / name).unlink()
        return []
    if not (files := list_installed_files(name)):
        is_bundled = name in (path.name for path in BUNDLED_DIRECTORY.glob("*"))
        reason = "part of OncoSlice" if is_bundled else "not installed"
        if name in (path.name for path in root.glob("[!.]*")) and is_installed(name):
            reason = f"a folder of another format that was copied to {root} by hand"
        raise ModelError(f"'{name}' is {reason}, so it was not removed.")
    if _is_link(top_directory := root / name.partition("/")[0]):
        raise ModelError(
            f"'{name}' is in a linked folder, so it was not removed. Remove '{top_directory.name}'."
        )
    for path in files:
        with suppress(FileNotFoundError):  # The link to its directory is deleted already.
            (path.parent if _is_link(path.parent) else path).unlink()
    for directory in sorted({top_directory, *(path.parent for path in files)}, reverse=True):
        if directory.is_dir() and all(path.name == RECORD for path in directory.iterdir()):
            (directory / RECORD).unlink(missing_ok=True)
            directory.rmdir()
    message = f"Files that are not part of the model were kept in {root / name}."
    return [TaskWarning("files_kept", message, "info")] if (root / name).exists() else []


def _is_link(path: Path) -> bool:
    return path.is_symlink() or path.is_junction()


def _list_cards(root: Path) -> list[Path]:
    return sorted([*root.glob(f"[!.]*/{CARD_FILE}"), *root.glob(f"[!.]*/[!.]*/{CARD_FILE}")])


def _locate_source(source: str | Path) -> Path:
    path = Path(source).expanduser()
    store_paths = (
        [] if str(source).startswith(".") else [get_models_directory() / path, BUNDLED_DIRECTORY / path]
    )
    if len(path.parts) == 1 and not is_installed(path.name):
        store_paths = store_paths[1:]
    for directory in (*store_paths, path) if str(source) else ():
        if directory.is_dir():
            return directory.parent if directory.name.startswith("fold_") else directory
    if path.name == "model.pt" and (path.parent.parent / "configs/metadata.json").is_file():
        return path.parent.parent
    if path.is_file():
        return path.parent if path.name in (CARD_FILE, "model.pt") else _extract_cached(path)
    if find_entry(str(source)):
        raise ModelError(f"The model '{source}' is not installed. Run: oncoslice models install {source}")
    raise ModelError(f"There is no model named '{source}', and no such folder or zip.")


def _extract_cached(archive: Path) -> Path:
    """Return the extracted content of `archive`. The last `MAX_CACHED_ARCHIVES` are cached."""
    status, cache = archive.stat(), get_data_directory() / "unpacked"
    identity = repr((archive.resolve(), status.st_size, status.st_mtime_ns))
    directory = cache / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if not directory.is_dir():
        try:
            with write_atomically(directory) as staging:
                extract_archive(archive, staging / archive.stem)
        except OSError:
            if not directory.is_dir():  # Otherwise another process unpacked it first.
                raise
    os.utime(directory)
    for stale in sorted(cache.glob("[!.]*"), key=lambda path: path.stat().st_mtime)[:-MAX_CACHED_ARCHIVES]:
        shutil.rmtree(stale, ignore_errors=True)
    return directory / archive.stem
