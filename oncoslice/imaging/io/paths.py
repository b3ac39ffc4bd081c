"""File names that ITK can open."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def get_itk_path(path: Path, writing: bool = False) -> Iterator[str]:
    """Provide a file name under which ITK can read or write `path`.

    ITK interprets names as UTF-8, which fails for non-ASCII names on Windows and under other locales. In that
    case it receives a temporary copy.

    Args:
        path: The file.
        writing: Whether ITK writes the file, which is then moved to `path` on exit.
    """
    name = str(path)
    if name.isascii() or (sys.platform != "win32" and os.fsencode(name) == name.encode(errors="replace")):
        yield name
        return
    # On Windows, the default directory contains the user's name. The new one is private in either parent.
    parent = None if tempfile.gettempdir().isascii() else os.environ.get("PROGRAMDATA")
    with tempfile.TemporaryDirectory(prefix="oncoslice-", dir=parent) as directory:
        temporary_path = Path(directory, "image" + "".join(s for s in path.suffixes[-2:] if s.isascii()))
        if not writing:
            shutil.copyfile(path, temporary_path)
        yield str(temporary_path)
        if writing:
            shutil.move(temporary_path, path)
