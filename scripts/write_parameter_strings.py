"""Write the labels, help and choices that requests declare as a Python file that Qt's lupdate can read.

    python scripts/write_parameter_strings.py FILE.py

The engine cannot import `slicer.i18n`, so the panels translate these strings when they display them.
"""

import json
import sys
from pathlib import Path

from oncoslice.registry import TASKS

CONTEXT = "OncoSlice.Parameters"
"""Equals `oncoslice.panels.messages.SPEC_CONTEXT`, which only Slicer can import."""


def format_catalog() -> str:
    """Return source code with one `translate` call for each declared string."""
    parameters = [item for spec in TASKS.values() for item in spec.parameters.values()]
    texts = {text for item in parameters for text in (item.label, item.help, *item.choices.values())}
    return "".join(
        f'translate("{CONTEXT}", {json.dumps(text, ensure_ascii=False)})\n' for text in sorted(texts)
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(format_catalog(), encoding="utf-8")
