"""Downloads of model files, which resume after a dropped connection or a restart."""

import hashlib
import http.client
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from oncoslice import __version__
from oncoslice.core.errors import ModelError
from oncoslice.core.filesystem import acquire_file_lock
from oncoslice.core.progress import Progress
from oncoslice.models.archive import MAX_BYTES
from oncoslice.models.store import get_data_directory

MAX_ATTEMPTS, TIMEOUT_SECONDS = 4, 30
MIN_PROGRESS_BYTES = 2**20
"""An attempt that adds this many bytes resets the count of failed attempts."""
STALE_SECONDS = 30 * 24 * 3600
FIREWALL_HINT = "Behind a firewall, download it on another computer and install it from the file."
RESUME_HINT = "Install it again to resume the download."


class ChecksumError(ModelError):
    """A model file differs from the expected one."""


def compute_digest(path: Path, algorithm: str = "sha256") -> str:
    """Return the hexadecimal digest of the file `path`, with one of `hashlib`'s algorithms."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


@contextmanager
def open_download(url: str, sha256: str | None, progress: Progress) -> Iterator[Path]:
    """Download a file with the system's proxy settings.

    The file is deleted when the block succeeds or raises `ModelError`. After a cancellation, a crash or a
    network failure, the next call continues with the bytes that were received.

    Args:
        url: The HTTP or HTTPS URL.
        sha256: The digest that the user expects. A file that raised `ChecksumError` is reused if it matches.
        progress: Receives the progress.

    Yields:
        The complete file.

    Raises:
        InputError: If another process is downloading `url`.
        ModelError: If the server is unreachable or returns no model, or the file does not fit on the disk.
    """
    (root := get_data_directory() / "downloads").mkdir(parents=True, exist_ok=True)
    directory = root / hashlib.sha256(url.encode()).hexdigest()[:16]
    with acquire_file_lock(directory.with_suffix(".lock"), f"{url} is already being downloaded."):
        for other in (path for path in root.iterdir() if path.is_dir()):
            if time.time() - max(p.stat().st_mtime for p in (other, *other.iterdir())) > STALE_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
        directory.mkdir(exist_ok=True)
        partial, complete, rejected = (directory / name for name in ("partial", "model.zip", "rejected"))
        if sha256 and rejected.is_file() and compute_digest(rejected) == sha256.lower():
            rejected.replace(complete)
        rejected.unlink(missing_ok=True)
        if not complete.is_file():
            download_file(url, partial, progress)
            partial.replace(complete)
        try:
            yield complete
        except ChecksumError:
            complete.replace(rejected)
            raise
        except ModelError:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        shutil.rmtree(directory, ignore_errors=True)


def download_file(url: str, path: Path, progress: Progress) -> None:
    """Download a file, or the rest of it, and retry after a dropped connection.

    Args:
        url: The HTTP or HTTPS URL.
        path: The destination, in a directory of its own: the server's validator is stored beside it.
        progress: Receives the progress.

    Raises:
        ModelError: If the server is unreachable or returns no model, or the file does not fit on the disk.
    """
    failure_count = 0
    with path.open("ab") as file:
        while failure_count < MAX_ATTEMPTS:
            start = file.tell()
            try:
                with suppress(ConnectionError, TimeoutError, http.client.HTTPException):
                    return _resume_download(url, file, path.with_name("validator"), progress)
            except urllib.error.HTTPError as error:
                error.close()
                if error.code != http.client.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise ModelError(
                        f"{url} returned {error.code} {error.reason}. {FIREWALL_HINT}"
                    ) from error
                file.truncate(file.seek(0))
            except urllib.error.URLError as error:
                hint = RESUME_HINT if start else FIREWALL_HINT
                raise ModelError(f"{url} cannot be reached: {error.reason}. {hint}") from error
            failure_count = 0 if file.tell() - start >= MIN_PROGRESS_BYTES and start else failure_count + 1
    raise ModelError(f"The connection to {url} dropped {MAX_ATTEMPTS} times. {RESUME_HINT} {FIREWALL_HINT}")


def _resume_download(url: str, file: BinaryIO, validator_path: Path, progress: Progress) -> None:
    """Append the missing bytes. The server sends the whole file if the stored validator is outdated."""
    headers = {"User-Agent": f"OncoSlice/{__version__}"}  # Zenodo rejects urllib's default.
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
        if validator_path.is_file() and (validator := validator_path.read_text(encoding="utf-8")):
            headers["If-Range"] = validator
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.build_opener().open(request, timeout=TIMEOUT_SECONDS) as response:
        if response.headers.get_content_type() == "text/html":
            raise ModelError(f"{url} returned a web page instead of a model. {FIREWALL_HINT}")
        if response.status != http.client.PARTIAL_CONTENT:
            file.truncate(file.seek(0))
            tag = response.headers.get("ETag", "")  # If-Range does not accept a weak tag.
            validator = tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
            validator_path.write_text(validator, encoding="utf-8")
        total = file.tell() + (response.length or 0)
        if total <= MAX_BYTES and total - file.tell() > (
            free := shutil.disk_usage(validator_path.parent).free
        ):
            raise ModelError(f"{url} has {total / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free.")
        while chunk := response.read1(2**20):
            file.write(chunk)
            if max(total, file.tell()) > MAX_BYTES:
                file.truncate(0)
                raise ModelError(f"{url} is larger than the limit of {MAX_BYTES >> 30} GB.")
            progress(file.tell() / max(total, file.tell()), "Downloading the model")
        if file.tell() < total:
            raise ConnectionError
