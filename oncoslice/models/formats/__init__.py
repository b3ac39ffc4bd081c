"""Detection and reading of the supported model formats: OncoSlice's, nnU-Net v2, MONAI and Raidionics."""

import configparser
import csv
import pkgutil
from dataclasses import replace
from pathlib import Path

from oncoslice.core.errors import ModelError
from oncoslice.models.card import ModelCard
from oncoslice.models.model import CARD_FILE, Model

READERS = {
    CARD_FILE: "oncoslice.models.model:read_model",
    "fold_*/*.pth": "oncoslice.models.formats.nnunet:read_nnunet",
    "fold_*/checkpoint_*.safetensors": "oncoslice.models.formats.nnunet:read_nnunet",
    "pre_processing.ini": "oncoslice.models.formats.raidionics:read_raidionics",
    "configs/metadata.json": "oncoslice.models.formats.monai_bundle:read_bundle",
    "model.pt": "oncoslice.models.formats.auto3dseg:read_auto3dseg",
}
"""By the glob pattern that identifies a model directory. `plans.json` does not: predictions have one too."""
UNSUPPORTED_FORMATS = {"plans.pkl": "an nnU-Net v1 model"}
MAX_DEPTH = 5
TEXT_FILES = (
    *(CARD_FILE, "plans.json", "dataset.json", "pre_processing.ini"),
    *("configs/metadata.json", "configs/inference.json", "labels.csv"),
)
MAX_TEXT_BYTES = 64 * 2**20
_PARSE_ERRORS = (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)


def find_model_directories(root: Path, source: str | Path) -> list[Path]:
    """Find the models in a directory tree.

    Args:
        root: A model directory, or a directory at most `MAX_DEPTH` levels above some.
        source: The name of `root` in error messages.

    Returns:
        The model directories, of which there is at least one.

    Raises:
        ModelError: If there is no model in a supported format.
    """
    if directories := search_directory(root):
        return directories
    for pattern, description in UNSUPPORTED_FORMATS.items():
        if any(any(root.glob("*/" * depth + pattern)) for depth in range(MAX_DEPTH)):
            raise ModelError(f"{source} is {description}, which is not supported.")
    raise ModelError(
        f"{source} has no OncoSlice, nnU-Net v2, MONAI or Raidionics model ({', '.join(READERS)})."
    )


def search_directory(root: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """Return the model directories at most `depth` levels below `root`, which need not exist."""
    if any(any(root.glob(pattern)) for pattern in READERS):
        return [root]
    children = sorted(path for path in root.glob("[!.]*") if path.is_dir() and path.name != "__MACOSX")
    return [directory for child in children if depth for directory in search_directory(child, depth - 1)]


def read_model_directory(directory: Path) -> Model:
    """Read a model in any supported format.

    Args:
        directory: A result of `find_model_directories`.

    Returns:
        The model, whose card has passed the same validation as a stored one.

    Raises:
        ModelError: If a file is missing, too large or invalid, or uses an unsupported feature.
    """
    pattern = next(pattern for pattern in READERS if any(directory.glob(pattern)))
    try:
        for path in (directory / name for name in TEXT_FILES):
            if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
                raise ValueError(f"{path.name} is over the limit of {MAX_TEXT_BYTES >> 20} MB")
        model: Model = pkgutil.resolve_name(READERS[pattern])(directory)
        return replace(model, card=ModelCard.from_json(model.card.to_json().encode(), str(directory)))
    except FileNotFoundError as error:
        raise ModelError(f"The model in {directory} lacks {Path(error.filename).name}.") from error
    except KeyError as error:
        raise ModelError(f"The model in {directory} cannot be used: the entry {error} is missing.") from error
    except (*_PARSE_ERRORS, configparser.Error, csv.Error) as error:
        raise ModelError(f"The model in {directory} cannot be used: {error}.") from error
