"""The entry script of a child process: `python bootstrap.py MODULE:FUNCTION [PATH]...`."""

import importlib
import pkgutil
import sys
from pathlib import Path

ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}
"""The variables with which this script must be started."""

if __name__ == "__main__":
    # Import the caller's copy of oncoslice, without letting its sibling packages shadow this Python's.
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    importlib.import_module("oncoslice")
    sys.path.append(sys.path.pop(0))
    pkgutil.resolve_name(sys.argv[1])(*map(Path, sys.argv[2:]))
