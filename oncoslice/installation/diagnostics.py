"""A description of the installation for a bug report, without paths, user names, host names or patient data.

Each probe runs in its own process, so a package that crashes or hangs on import loses only its section.
"""

import getpass
import os
import platform
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from oncoslice import __version__
from oncoslice.jobs import bootstrap

PROBES = {
    "Worker's Python": "print_python",
    "Native libraries": "print_imports",
    "Device and kernels": "print_device",
    "Model store": "print_store",
}
TIMEOUT_SECONDS = 120
_PATH_PATTERN = re.compile(r"(?:[A-Za-z]:)?[\\/].*[\\/](?:(?=[\w.+-]+\.(?:dll|dylib|py|pyd|so)\b)|[^'\"]*)")
"""Greedy, because a directory's name may contain spaces and quotes. Only a library's file name remains."""


def collect_diagnostics(
    executable: str = sys.executable,
    environment: Mapping[str, str] = os.environ,
    application: Mapping[str, str] | None = None,
) -> str:
    """Describe the system, a Python, its packages, the device, the CPU kernels and the model store.

    Args:
        executable: The Python that runs the models.
        environment: The environment variables with which it starts.
        application: Further properties for the first section, such as Slicer's version.

    Returns:
        Plain text. A probe that fails is reported in it.
    """
    properties = {
        "OncoSlice": __version__,
        **(application or {}),
        "System": platform.platform(),
        "Logical processors": str(os.cpu_count()),
    }
    sections = ["\n".join(f"{key}: {value}" for key, value in properties.items())]
    for title, function in PROBES.items():
        output = _run_probe(function, executable, environment)
        sections.append(f"{title}\n{textwrap.indent(output, '  ')}")
    return "\n\n".join(sections)


def _run_probe(function: str, executable: str, environment: Mapping[str, str]) -> str:
    settings = {name: value for name, value in os.environ.items() if name.startswith("ONCOSLICE_")}
    try:
        process = subprocess.run(
            [executable, bootstrap.__file__, f"oncoslice.installation.probes:{function}"],
            env={**environment, **settings, **bootstrap.ENVIRONMENT, "PYTHONFAULTHANDLER": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except subprocess.TimeoutExpired:
        return f"Failed: no response within {TIMEOUT_SECONDS} s."
    except OSError as error:
        return f"Failed: this Python cannot be started: {error.strerror}."
    lines = process.stdout.splitlines()
    if process.returncode:
        # The exception follows the last indented line of a traceback, and may have several lines.
        message = " ".join(re.split(r"(?m)^  .*$", process.stderr)[-1].split())
        lines.append(f"Failed with status {process.returncode}. {message}".strip())
    return "\n".join(map(_redact_line, lines))


def _redact_line(text: str) -> str:
    """Remove paths, and the user's and the host's names, which a library's error message may contain."""
    names = {platform.node(), platform.node().partition(".")[0], Path("~").expanduser().name}
    with suppress(OSError, KeyError):  # The user has no name in some containers.
        names.add(getpass.getuser())
    text = _PATH_PATTERN.sub("[path]", text)
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", "[name]", text)
    return text
