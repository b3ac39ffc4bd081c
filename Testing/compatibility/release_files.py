"""Files of format version 1, as commit 0a3c5cf wrote them with `write_release_files.py`."""

import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    """A fresh copy of the files, as the working directory."""
    with tarfile.open(Path(__file__).with_name("release-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path
