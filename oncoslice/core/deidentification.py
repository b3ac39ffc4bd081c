"""Keeps the names of DICOM files and directories out of results, messages and stored records.

Exports name their directories after patients in unpredictable ways, so no name is compared with a header:
a path is shown only if it is known to be unrelated to DICOM data.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from oncoslice.core.errors import OncoSliceError, describe_error
from oncoslice.core.warnings import TaskWarning

MAX_SEARCHED_FILES = 5000
"""Number of files of a directory tree that are inspected to decide whether it contains DICOM."""
_NON_DICOM_NAME = re.compile(
    r".*\.(nii|gz|nrrd|nhdr|mha|mhd|mgz|hdr|png|tiff?|jpe?g|jp2|bmp|pgm|csv|tsv|xlsx?|txt|json|html|pdf|zip)",
    re.IGNORECASE,
)
_PATH_START = re.compile(r"""(?<![^\s'"(])[^\s'"(]*?[/\\](?=\S)""")
_PATH_END = re.compile(r"""(?=[.,:;'")]*(\s|$))""")
_MISSING_PARTS = re.compile(r"[/\\](.*?(?=,? does not exist)|\S*\w)")
_DIGEST = re.compile(r"<[0-9a-f]{10}>")
_PLACEHOLDER = re.compile(
    r"anon[a-z]*|unknown|none|removed|redacted|patient|pat|subject|sub|case|test|name|phantom"
    r"|mr|mrs|ms|dr|de|ct|mri|pet|fdg|0*"
)
_names_by_digest: dict[Path, dict[str, str]] = {}


@dataclass(frozen=True)
class Redactor:
    """Replaces paths in text by their position in an input, such as `[t1ce: folder 2, file 17]`."""

    inputs: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """Absolute paths by input name."""
    output_directory: Path | None = None
    enabled: bool = True
    """False if the user asked for identifiers."""

    def redact(self, value: Any) -> Any:
        """Redact the paths in a value.

        Args:
            value: A string, or nested lists, tuples and dictionaries.

        Returns:
            A redacted copy. Dictionary keys and values of other types are unchanged.
        """
        if isinstance(value, dict):
            return {key: self.redact(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.redact, value))
        if not (self.enabled and isinstance(value, str)):
            return value
        parts, index = [], 0
        for start, end in _find_paths(value):
            parts += [value[index:start], self.format_path(value[start:end])]
            index = end
        text = "".join([*parts, value[index:]])
        return value.with_message(text) if isinstance(value, TaskWarning) else text

    def format_error(self, error: BaseException) -> str:
        """Format an error for display.

        Args:
            error: Any exception.

        Returns:
            Its redacted message.
        """
        return str(self.redact(describe_error(error)))

    def format_path(self, text: str | Path) -> str:
        """Format a path for display.

        Args:
            text: The path.

        Returns:
            The path unchanged, its file name alone, or its position, whichever is safe to show.
        """
        path = Path(os.path.normpath(Path(text).absolute()))
        if not self.enabled or path == self.output_directory or _DIGEST.search(path.as_posix()):
            return str(text)
        is_output = self.output_directory is not None and path.is_relative_to(self.output_directory)
        is_exposed = self._has_dicom_input and not is_output
        if is_non_dicom_file(path):
            is_exposed |= path.parent != self.output_directory and contains_dicom(path.parent)
            return path.name if is_exposed else str(text)
        name, root = self._find_input(path)
        if os.path.isdir(path):  # noqa: PTH112
            is_exposed |= contains_dicom(path)
            is_exposed |= bool(name) and not is_output and not any(map(is_non_dicom_file, _list_files(path)))
        else:
            is_exposed |= bool(name) or may_be_dicom(path) or contains_dicom(path.parent)
        if not is_exposed:
            return str(text)
        levels = [level for level in (*reversed(path.parents), path) if root in level.parents]
        position = ", ".join(filter(None, map(_format_position, levels)))
        if not position and (count := sum(not os.path.lexists(p) for p in (path, *path.parents))):
            position = "last path component" if count == 1 else f"last {count} path components"
        return f"[{name or 'DICOM'}{': ' * bool(position)}{position}]"

    def format_stored_paths(self, paths: Sequence[Path]) -> list[str]:
        """Format paths for a result file.

        Args:
            paths: The paths to store.

        Returns:
            Absolute paths. If one of them would be redacted, all are encoded.
        """
        texts = [str(path.absolute()) for path in paths]
        return texts if texts == [*map(self.format_path, texts)] else encode_paths(paths)

    @cached_property
    def _has_dicom_input(self) -> bool:
        return any(contains_dicom(p) or may_be_dicom(p) for paths in self.inputs.values() for p in paths)

    def _find_input(self, path: Path) -> tuple[str, Path]:
        """Return the input that contains `path`, or "", and the directory from which positions count."""
        for level in (path, *path.parents):
            for name, paths in self.inputs.items():
                if level in paths:
                    return name, level.parent if os.path.isfile(level) else level  # noqa: PTH113
        siblings = [
            name
            for name, paths in self.inputs.items()
            if any(other.parent == path.parent and may_be_dicom(other) for other in paths)
        ]
        return siblings[0] if len(siblings) == 1 else "", path.parent


_active_redactor: ContextVar[Redactor | None] = ContextVar("redactor", default=None)


def get_redactor() -> Redactor:
    """Return the redactor of the innermost `deidentify` block, or a default one."""
    return _active_redactor.get() or Redactor()


@contextmanager
def deidentify(
    inputs: Mapping[str, Iterable[str | Path]],
    output_directory: str | Path | None = None,
    identifiers: bool = False,
) -> Iterator[Redactor]:
    """Redact the message of any exception that leaves the block. A nested block extends the outer one.

    Args:
        inputs: The files and directories that are read, by the name that messages use for them.
        output_directory: The directory that is written to, whose path is shown.
        identifiers: Whether the user asked for identifiers, which turns redaction off.

    Yields:
        The redactor, for results and progress messages.

    Raises:
        OncoSliceError: In place of an exception whose message contained a redacted path.
    """
    outer = get_redactor()
    redactor = replace(
        outer,
        inputs={name: [*map(_normalize_path, paths)] for name, paths in inputs.items()} | dict(outer.inputs),
        output_directory=_normalize_path(output_directory) if output_directory else outer.output_directory,
        enabled=outer.enabled and not identifiers,
    )
    token = _active_redactor.set(redactor)
    try:
        yield redactor
    except Exception as error:
        if not redactor.enabled:
            vars(error)["identifiers"] = True  # The enclosing blocks leave the message unchanged too.
        original = describe_error(error)
        if "identifiers" in vars(error) or (message := redactor.redact(original)) == original:
            raise
        if not isinstance(error, OncoSliceError):
            raise OncoSliceError(message) from None
        error.args = (message,)
        raise error from None
    finally:
        _active_redactor.reset(token)


def is_non_dicom_file(path: Path) -> bool:
    """Return whether a file's name is on the allow-list.

    Args:
        path: The path to check.

    Returns:
        True if it has another format's suffix, and is neither a directory nor DICOM.
    """
    return bool(_NON_DICOM_NAME.fullmatch(path.name)) and not (os.path.isdir(path) or may_be_dicom(path))  # noqa: PTH112


def may_be_dicom(path: Path) -> bool:
    """Return whether a file may be DICOM, even a corrupt one.

    Args:
        path: The path to check.

    Returns:
        True if it has the suffix or the first bytes of DICOM, or is unreadable and not on the allow-list.
    """
    start = b""
    try:
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(132)
    except OSError:
        return not _NON_DICOM_NAME.fullmatch(path.name)
    return (
        path.suffix.lower() in (".dcm", ".ima") or start[128:] == b"DICM" or start[:2] in (b"\2\0", b"\b\0")
    )


def contains_dicom(directory: Path) -> bool:
    """Return whether a directory contains DICOM.

    Args:
        directory: The directory to search at any depth.

    Returns:
        True if it has a DICOM file other than an exported result.
    """
    return any(
        not (_NON_DICOM_NAME.fullmatch(path.name) or path.name.startswith("segmentation."))
        and may_be_dicom(path)
        for path in _list_files(directory)
    )


def make_pseudonym(*values: str) -> str:
    """Return eight hexadecimal digits that depend only on `values`, which include a DICOM UID."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]


def encode_paths(paths: Iterable[Path]) -> list[str]:
    """Return absolute paths with a digest in place of each name. `decode_paths` is the inverse.

    A name stays if its parent directory cannot be listed, because it could not be recovered.

    Args:
        paths: Existing files or directories.

    Returns:
        The encoded paths, with forward slashes.
    """
    lookup = _NameLookup()
    encoded: dict[Path, str] = {}

    def encode(path: Path) -> str:
        if path not in encoded and path.parent != path:
            digest = _hash_name(path.name)
            if path.name != ".." and lookup.find_name(path.parent, digest) is None:
                # A case-insensitive file system accepts spellings that its listing does not contain.
                names = _names_by_digest[path.parent].items()
                digest = next((key for key, name in names if _fold(name) == _fold(path.name)), path.name)
            encoded[path] = f"{encode(path.parent).rstrip('/')}/{'..' if path.name == '..' else digest}"
        return encoded.get(path, path.as_posix())

    return [encode(path.absolute()) for path in paths]


def decode_paths(encoded_paths: Iterable[str]) -> list[Path]:
    """Return the paths that `encode_paths` encoded. A name that no longer exists keeps its digest.

    Args:
        encoded_paths: Encoded or ordinary paths.

    Returns:
        The paths, in order.
    """
    lookup, paths = _NameLookup(), []
    for text in encoded_paths:
        path = Path()
        for part in Path(text).parts:
            path /= (_DIGEST.fullmatch(part) and lookup.find_name(path, part)) or part
        paths.append(path)
    return paths


class _NameLookup:
    """Finds names by digest in the process's cache, and lists a directory again at most once."""

    def __init__(self) -> None:
        self._listed: set[Path] = set()

    def find_name(self, directory: Path, digest: str) -> str | None:
        if digest not in _names_by_digest.get(directory, ()) and directory not in self._listed:
            self._listed.add(directory)
            _names_by_digest[directory] = {_hash_name(path.name): path.name for path in directory.glob("*")}
        return _names_by_digest[directory].get(digest)


def is_placeholder(text: str) -> bool:
    """Return whether a value is an anonymization placeholder.

    Args:
        text: A patient's name or ID.

    Returns:
        True if `text` is what anonymizers write in place of a name or an ID.
    """
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", _fold(text))))


def split_name(text: str) -> list[str]:
    """Split a name into normalized tokens.

    Args:
        text: The name.

    Returns:
        Its words and numbers, spelled alike for "Müller", "MUELLER" and "Muller".
    """
    letters = _fold(text).translate(str.maketrans("øæœłđðıþ", "oaolddit", "'\u2019"))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[aou])e+|(?<=a)a", "", letters))


def mask_identifiers(text: str, tags: Any) -> str:
    """Mask the patient's name and numbers in free text from a header, such as a series description.

    Args:
        text: The value of the tag that is shown.
        tags: A `pydicom.Dataset`, or a dictionary by DICOM keyword.

    Returns:
        `text` with `[hidden]` in place of each word that contains an identifier.
    """
    name = str(tags.get("PatientName") or "")
    names = {
        word for word in split_name(name) if len(word) > 1 and word.isalpha() and not is_placeholder(word)
    }
    keywords = ("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
    values = [value for keyword in keywords for value in str(tags.get(keyword) or "").split("\\")]
    numbers = {"".join(split_name(value)).lstrip("0") for value in values if not is_placeholder(value)}
    substrings = {word for word in names if len(word) > 4} | {number for number in numbers if len(number) > 3}

    def mask_word(word: str) -> str:
        parts = split_name(word)
        return "[hidden]" if names & {*parts} or any(item in "".join(parts) for item in substrings) else word

    return " ".join(map(mask_word, text.split()))


def _find_paths(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each path. Names contain spaces, so the file system decides."""
    end = 0
    for match in _PATH_START.finditer(text) if "/" in text or "\\" in text else ():
        if (start := match.start()) < end or not os.path.lexists(match[0]):
            continue
        window = text[start : start + 1024]
        ends = {m.start() for m in (*_PATH_END.finditer(window), *re.finditer(r"[/\\]", window))}
        length = next((n for n in sorted(ends, reverse=True) if os.path.lexists(window[:n])), 0)
        if window[:length].endswith(".") and os.path.lexists(window[: length - 1]):
            length -= 1  # Windows ignores the period that ends a sentence.
        missing = _MISSING_PARTS.match(window, length)
        if length > len(match[0]) or (missing and Path(window[: missing.end()]).is_absolute()):
            end = start + (missing.end() if missing else length)
            yield start, end


def _format_position(path: Path) -> str:
    """Return the rank of `path` among the files, or the directories, beside it in natural sort order."""
    is_directory = os.path.isdir(path)  # noqa: PTH112
    _, directories, files = next(os.walk(path.parent), ("", [], []))
    names = [name for name in (directories if is_directory else files) if name[0] != "." or name == path.name]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(40), name.casefold()))
    noun = "folder" if is_directory else "file"
    return f"{noun} {names.index(path.name) + 1}" if path.name in names else ""


def _list_files(directory: Path) -> Iterator[Path]:
    walk = islice(os.walk(directory, followlinks=True), MAX_SEARCHED_FILES)
    return islice((Path(parent, name) for parent, _, names in walk for name in names), MAX_SEARCHED_FILES)


def _normalize_path(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def _hash_name(name: str) -> str:
    return f"<{hashlib.sha256(os.fsencode(name)).hexdigest()[:10]}>"


def _fold(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
