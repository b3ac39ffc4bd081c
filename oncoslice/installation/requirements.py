"""The lists of required packages in `oncoslice/requirements/`, which `pyproject.toml` reads too."""

import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

REQUIREMENTS_DIRECTORY = Path(__file__).parents[1] / "requirements"


def read_requirements(*names: str) -> dict[str, str]:
    """Read the lists `NAME.txt`, and return their requirement specifiers by package name."""
    paths = [REQUIREMENTS_DIRECTORY / f"{name}.txt" for name in names]
    lines = [line for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    return {match[0]: line for line in lines if (match := re.match(r"\w[\w.-]*", line))}


def get_installed_version(package: str) -> str | None:
    """Return the version of `package` without importing it, or `None` if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def write_constraints(directory: Path, packages: Iterable[str]) -> Path:
    """Write a pip constraints file that pins packages to their installed versions.

    Args:
        directory: The directory of the new file.
        packages: The package names. Those that are not installed are omitted.

    Returns:
        The file.
    """
    lines = [f"{name}=={version}" for name in packages if (version := get_installed_version(name))]
    (path := directory / "constraints.txt").write_text("\n".join(lines), encoding="utf-8")
    return path
