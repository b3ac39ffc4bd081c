"""Safe extraction of an untrusted model zip file."""

import shutil
import zipfile
import zlib
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from oncoslice.core.errors import ModelError
from oncoslice.core.progress import SILENT, Progress

MAX_BYTES = 32 * 2**30
MODEL_SUFFIXES = (".json", ".ini", ".txt", ".pth", ".pt", ".csv", ".yaml", ".onnx", ".safetensors", ".pkl")
"""Published zip files also contain logs and validation scans, which are not extracted."""


def extract_archive(archive: Path, directory: Path, progress: Progress = SILENT) -> None:
    """Extract the model files of a zip file.

    Args:
        archive: The zip file.
        directory: The destination.
        progress: Receives the progress.

    Raises:
        ModelError: If the file is corrupt or too large, or a member's path is outside `directory`.
    """
    try:
        with zipfile.ZipFile(archive) as zip_file:
            paths = {member: PureWindowsPath(member.filename) for member in zip_file.infolist()}
            for member, path in paths.items():
                if path.anchor or ".." in path.parts or ":" in member.filename:
                    raise ModelError(
                        f"{archive.name} was rejected: '{member.filename}' leads out of its folder."
                    )
            members = [m for m, path in paths.items() if path.suffix in MODEL_SUFFIXES and not m.is_dir()]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ModelError(f"{archive.name} unpacks to more than the limit of {MAX_BYTES >> 30} GB.")
            # Windows limits paths to 260 characters. The innermost shared directory may name the model.
            levels = zip(*(paths[member].parts[:-1] for member in members), strict=False)
            shared_depth = len(list(takewhile(lambda names: len({*names}) == 1, levels)))
            directory.mkdir(parents=True, exist_ok=True)
            for index, member in enumerate(members):
                progress(index / len(members), "Unpacking the model")
                target = directory.joinpath(*paths[member].parts[max(shared_depth - 1, 0) :])
                target.parent.mkdir(parents=True, exist_ok=True)
                with zip_file.open(member) as source, target.open("wb") as destination:
                    shutil.copyfileobj(source, destination, 2**20)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ModelError(f"{archive.name} is truncated, damaged or not a zip file: {error}.") from error
