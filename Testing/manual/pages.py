"""The manual's pages and their code blocks."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_code_blocks(page, language=r"\w*"):
    """Return the fenced blocks of `page` whose language matches the pattern `language`."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [code for name, code in blocks if re.fullmatch(language, name)]


def split_commands(code):
    """Return the words of each line of a shell block, without comments."""
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
