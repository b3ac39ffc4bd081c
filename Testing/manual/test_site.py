"""The manual builds as a self-contained site, and references to its pages resolve."""

import re
import shutil
import subprocess
import sys

import pytest
import write_reference

from manual.pages import ROOT


def build_site(directory):
    """Return the exit status and the output, without color codes."""
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    return process.returncode, re.sub(r"\x1b\[[\d;]*m", "", process.stdout + process.stderr)


@pytest.fixture(scope="module")
def site():
    status, output = build_site(ROOT)
    assert status == 0, output
    return ROOT / "build/manual"


def test_reference_pages_are_current():
    for name, text in write_reference.generate_pages().items():
        stored = (write_reference.OUTPUT_DIRECTORY / name).read_text(encoding="utf-8")
        assert stored == text, "Run `python scripts/tasks.py docs`."


def test_navigation_lists_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text(encoding="utf-8"))
    assert sorted(ROOT / "docs" / name for name in listed) == sorted((ROOT / "docs").rglob("*.md"))


def test_site_loads_no_external_resource(site):
    pattern = r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="(?:https?:)?//|url\(["\']?https?:'
    paths = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert paths and [path for path in paths if re.search(pattern, path.read_text(encoding="utf-8"))] == []


def test_references_from_the_repository_resolve(site):
    suffixes = "md", "py", "json", "txt"
    directories = [path for path in ROOT.iterdir() if path.name[0] != "." and path.name != "build"]
    paths = [path for suffix in suffixes for path in ROOT.glob(f"*.{suffix}")]
    paths += [path for parent in directories for suffix in suffixes for path in parent.rglob(f"*.{suffix}")]
    pattern = r"(?<![\w./-])(?:/|\./)?docs/([\w/-]+\.(?:md|png))(?:#([\w-]+))?"
    broken = []
    for path in paths:
        for name, anchor in re.findall(pattern, path.read_text(encoding="utf-8", errors="replace")):
            target = site / name.replace(".md", ".html")
            if not target.is_file() or (
                anchor and f'id="{anchor}"' not in target.read_text(encoding="utf-8")
            ):
                broken.append((path.relative_to(ROOT).as_posix(), name, anchor))
    assert broken == []


def test_broken_link_and_anchor_fail_the_build(tmp_path):
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text("# Title\n\n[a](missing.md) [b](#missing)\n")
    status, output = build_site(tmp_path)
    assert status != 0
    assert all(f"{kind} does not exist" in output for kind in ("page", "anchor"))
