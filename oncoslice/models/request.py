"""The request to install a model, which the command line and the worker run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oncoslice.core.errors import InputError
from oncoslice.models.orientation import ORIENTATIONS
from oncoslice.results import Request


@dataclass(frozen=True)
class InstallRequest(Request):
    """A model to install. The caller must obtain the user's consent before requesting a download."""

    runner = "oncoslice.models.install:run_install"

    source: str
    """A name in the catalog, an HTTP or HTTPS URL, a zip file or a directory.

    With `orientation` or `inputs`, it may be the name of an installed model, whose card is then updated.
    """
    name: str | None = None
    sha256: str | None = None
    orientation: str | None = None
    """The orientation of the training scans: an axis code such as "RAS", or "stored"."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """New input names, such as `{"1": "pet"}`, by the channel's index or its name in the model."""

    def __post_init__(self) -> None:
        if self.orientation not in (None, *ORIENTATIONS):
            raise InputError(f"Invalid orientation '{self.orientation}': expected an axis code or 'stored'.")
