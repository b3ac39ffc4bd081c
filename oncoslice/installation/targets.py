"""The systems for which an offline bundle can be prepared."""

from dataclasses import dataclass

PYTHON_VERSION = "3.12"
"""The version of Slicer's Python."""


@dataclass(frozen=True)
class Target:
    """An operating system: its wheel platform tags, and its values of the environment markers."""

    tags: tuple[str, ...]
    os_name: str
    sys_platform: str
    platform_system: str
    platform_machine: str

    def get_markers(self) -> dict[str, str]:
        """Return the environment markers of Slicer's Python version on this system."""
        markers = {name: value for name, value in vars(self).items() if name != "tags"}
        return markers | {"python_version": PYTHON_VERSION, "python_full_version": f"{PYTHON_VERSION}.10"}


_LINUX_TAGS = (*(f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)), "manylinux2014_x86_64")
TARGETS = {
    "windows": Target(("win_amd64",), "nt", "win32", "Windows", "AMD64"),
    "linux": Target(_LINUX_TAGS, "posix", "linux", "Linux", "x86_64"),
    "macos": Target(("macosx_14_0_arm64",), "posix", "darwin", "Darwin", "arm64"),
}
